"""One normal density per class: their values, their overlap and samples from them."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack, solve_triangular, svd

from kernelrs._algebra.ridge import multiply
from kernelrs._validation import Doubles, Matrix
from kernelrs.kernels._bound import bands, dense_doubles

# Values per band, so that its several passes stay in cache.
_BAND_VALUES = 1 << 18
# From this many features on, a triangular product per class beats one full product for all.
_TRIANGULAR_FEATURES = 96


class Normals:
    """The densities of some of the features.

    `factors` holds a lower Cholesky factor per class, or one for all, or a row of deviations per class.
    """

    def __init__(self, means: Doubles, factors: Doubles, features: NDArray[np.intp]) -> None:
        self._features = None if len(features) == means.shape[1] else features
        # Products are taken about a point within the data, so that an offset does not cancel in them.
        self._centre = means[:, features].mean(axis=0)
        self._means, self._factors = means[:, features] - self._centre, factors
        self.is_tied = factors.ndim == 3 and len(factors) == 1
        deviations = factors if factors.ndim == 2 else factors.diagonal(axis1=1, axis2=2)
        self._constants = -np.log(deviations).sum(axis=1) - len(features) * math.log(2 * math.pi) / 2
        if factors.ndim == 2 or not len(features):
            self._roots = 1 / factors
        else:
            self._roots = np.array([lapack.dtrtri(factor.T)[0].T for factor in factors])
        if factors.ndim == 2:
            self._whitened = self._means * self._roots
            self._slopes = self._whitened * self._roots
        else:
            self._whitened = (self._roots @ self._means[:, :, None])[:, :, 0]
            self._slopes = (self._whitened[:, None] @ self._roots)[:, 0]
        self._lengths = np.square(self._whitened).sum(axis=1)

    def log_densities(self, X: Matrix, *, relative: bool = False) -> Doubles:
        """With `relative`, a term that all classes share may be left out."""
        values = np.empty((X.shape[0], len(self._means)))
        is_small = self._factors.ndim == 3 and not self.is_tied and len(self._centre) < _TRIANGULAR_FEATURES
        for rows in bands(X.shape[0], self._means.size if is_small else X.shape[1], _BAND_VALUES):
            band = dense_doubles(X[rows])
            band = band if self._features is None else band.take(self._features, axis=1)
            values[rows] = self._of_centred(band - self._centre, relative)
        return values

    def _of_centred(self, points: Doubles, relative: bool) -> Doubles:
        n_classes, width = self._means.shape
        if not width:
            return np.zeros((len(points), n_classes))
        if self._factors.ndim == 2 or self.is_tied:
            distances = self._lengths - 2 * multiply(points, self._slopes.T)
            if not self.is_tied:
                distances += multiply(np.square(points), np.square(self._roots).T)
            elif not relative:
                distances += _squared_lengths(points, self._roots[0])[:, None]
        elif width < _TRIANGULAR_FEATURES:
            white = multiply(points, self._roots.reshape(-1, width).T).reshape(-1, n_classes, width)
            white -= self._whitened
            distances = np.einsum("ikj,ikj->ik", white, white)
        else:
            pairs = zip(self._means, self._roots, strict=True)
            distances = np.column_stack([_squared_lengths(points - mean, root) for mean, root in pairs])
        # Distances that overflow leave NaN.
        return np.asarray(self._constants - np.fmin(distances, np.inf) / 2)

    def sample_log_densities(self, label: int, count: int, rng: np.random.RandomState) -> Doubles:
        """Relative log densities, under every class, of points drawn from one."""
        factor, parts = self._factors[label % len(self._factors)], []
        for rows in bands(count, self._means.size):
            noise = rng.standard_normal((len(range(count)[rows]), len(self._centre)))
            points = self._means[label] + (noise * factor if factor.ndim == 1 else noise @ factor.T)
            parts.append(self._of_centred(points, relative=True))
        return np.concatenate(parts)

    def contrast(self, first: int, second: int) -> tuple[Doubles, Doubles]:
        """The second's mean and variances along axes in which the first is the standard normal."""
        gap = self._means[second] - self._means[first]
        if self._factors.ndim == 2:
            return gap * self._roots[first], np.square(self._factors[second] * self._roots[first])
        if self.is_tied or not len(gap):
            return self._roots[0] @ gap, np.ones(len(gap))
        axes, deviations, _ = svd(solve_triangular(self._factors[first], self._factors[second], lower=True))
        return axes.T @ (self._roots[first] @ gap), deviations**2


def chernoff_distance(s: float, mean: Doubles, variances: Doubles) -> float:
    """-ln of the integral of p^s q^(1-s), for the standard normal p and an axis-parallel normal q."""
    mixed = 1 - s + s * variances
    return float((s * (1 - s) * mean**2 / mixed + np.log(mixed) - s * np.log(variances)).sum() / 2)


def _squared_lengths(points: Doubles, root: Doubles) -> Doubles:
    """|root x|^2 for each row, which it overwrites."""
    white = blas.dtrmm(1.0, root.T, points.T, trans_a=True, overwrite_b=True).T
    return np.asarray(np.einsum("ij,ij->i", white, white))
