"""One normal density per class: their values, their overlap and samples from them."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular, svd

from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, to_core
from kernelrs.kernels._bound import affine, bands


class Normals:
    """The densities of some of the features.

    `factors` holds a lower Cholesky factor per class, or one for all, or a row of deviations per class.
    """

    def __init__(self, means: Doubles, factors: Doubles, features: NDArray[np.intp]) -> None:
        # Products are taken about a point within the data, so that an offset does not cancel in them.
        # A far class must not drag it away, so it is the median of the means that lies nearest to zero.
        ordered = np.sort(means, axis=0)
        self._centre = np.clip(0, ordered[(len(means) - 1) // 2], ordered[len(means) // 2])
        self._features, self._factors = features, factors
        self._means = (means - self._centre)[:, features]
        self.is_tied = factors.ndim == 3 and len(factors) == 1
        deviations = factors if factors.ndim == 2 else factors.diagonal(axis1=1, axis2=2)
        self._constants = -np.log(deviations).sum(axis=1) - len(features) * math.log(2 * math.pi) / 2
        if factors.ndim == 2 or not len(features):
            self._roots = 1 / factors
        else:
            self._roots = np.array([lapack.dtrtri(factor.T)[0].T for factor in factors])
        # The log density is `_polynomial` less half of the squared lengths of `_whiten`, of those that exist.
        self._polynomial = self._whiten = None
        if factors.ndim == 2:
            white = self._means * self._roots
            slopes = np.vstack(
                [self._widened(white * self._roots), self._widened(-np.square(self._roots) / 2)]
            )
        else:
            white = (self._roots @ self._means[:, :, None])[:, :, 0]
            self._whiten = affine(self._widened(self._roots), 0.0 if self.is_tied else -white, self._centre)
            if not self.is_tied:
                return
            slopes = self._widened(white @ self._roots[0])
        self._polynomial = affine(slopes, self._constants - np.square(white).sum(axis=1) / 2, self._centre)

    def _widened(self, rows: Doubles) -> Doubles:
        """Rows over the features in use, as columns over all features."""
        widened = np.zeros((*rows.shape[:-1], len(self._centre)))
        widened[..., self._features] = rows
        return widened.swapaxes(-1, -2)

    def log_densities(self, X: Matrix, *, relative: bool = False) -> Doubles:
        """With `relative`, a term that all classes share may be left out."""
        samples, threads = to_core(X), thread_count(None)
        values = self._polynomial.values(samples, threads) if self._polynomial else self._constants
        if self._whiten and not (relative and self.is_tied):
            halves = self._whiten.squared_lengths(samples, threads)
            halves *= 0.5
            with np.errstate(invalid="ignore"):
                values = np.subtract(values, halves, out=values if self.is_tied else halves)
        if not np.isfinite(values).all():
            # Distances that overflow leave NaN or either infinity.
            values = np.where(np.isfinite(values), values, -np.inf)
            if np.isinf(values.max(axis=1)).any():
                raise ValueError("A sample's distance from every class overflows. Scale the data.")
        return values

    def sample_log_densities(self, label: int, count: int, rng: np.random.RandomState) -> Doubles:
        """Relative log densities, under every class, of points drawn from one."""
        factor, parts = self._factors[label % len(self._factors)], []
        for rows in bands(count, len(self._centre)):
            noise = rng.standard_normal((len(range(count)[rows]), len(self._features)))
            points = self._means[label] + (noise * factor if factor.ndim == 1 else noise @ factor.T)
            parts.append(self.log_densities(self._widened(points).T + self._centre, relative=True))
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
