"""Regularised least squares on a kernel basis, in memory that does not grow with the samples.

With F = K(X, basis), minimise sum_i w_i |y_i - F_i u - b|^2 + ridge u'Pu, where the intercept b is free and
P is the identity or K(basis, basis). One pass over bands of F gathers the centred normal equations.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack, qr
from sklearn.utils import check_random_state

from kernelrs import _core
from kernelrs._algebra.ridge import EPSILON, Spectrum, factorise, multiply, resolvable, squarable
from kernelrs._algebra.scores import SignedTargets, Targets
from kernelrs._memory import require_square_matrices
from kernelrs._validation import Doubles, Matrix
from kernelrs.kernels._bound import BoundKernel, Product, affine, bands, linear_product, take_rows

# The share of the ridge that rounding in the normal equations may reach.
_ROUNDING_ALLOWED = 1e-6
# Rows from which a mean is guessed.
_SURVEYED = 64
_MEDIAN_ROWS = 8
# Draws for each row of a basis, before all the rows are searched for distinct ones.
_DRAWS = 8


def draw_basis(X: Matrix, weights: Doubles, size: int, random_state: Any, threads: int) -> NDArray[np.intp]:
    """Up to `size` distinct rows, drawn in proportion to their weights, in ascending order."""
    rng = check_random_state(random_state)
    if len(weights) > _DRAWS * size:
        drawn = rng.randint(len(weights), size=_DRAWS * size).astype(np.intp)
        drawn = drawn[rng.random_sample(len(drawn)) < weights[drawn] / weights.max()]
        if len(drawn) >= size:
            positions = _projection(X, drawn)(take_rows(X, drawn), threads)
            if len(first := np.unique(positions, return_index=True)[1]) >= size:
                chosen: NDArray[np.intp] = drawn[np.sort(first)[:size]]
                return np.sort(chosen)
    rows = np.flatnonzero(weights)
    positions = _projection(X, rows)(X, threads)[rows, 0]
    _, first, copies = np.unique(positions, return_index=True, return_inverse=True)
    totals = np.bincount(first[copies], weights[rows])
    first.sort()
    waits = np.log(rng.exponential(size=len(first))) - np.log(totals[first])
    winners: NDArray[np.intp] = rows[first[np.argsort(waits)[:size]]]
    return np.sort(winners)


def _projection(X: Matrix, rows: NDArray[np.intp]) -> Product:
    """Onto a random direction. Rows that it cannot tell apart are equal, to within a kernel's rounding."""
    direction = np.sin(np.arange(1.0, X.shape[1] + 1) ** 2)[:, None] / (2 * X.shape[1])
    if not isinstance(X, np.ndarray):
        return linear_product(direction)
    return linear_product(direction, origin=rough_median(X[rows[:: 1 + len(rows) // _MEDIAN_ROWS]]))


def rough_median(X: NDArray[Any]) -> NDArray[Any]:
    """Of a few rows, as an origin. From an outlier, all the other rows would look alike."""
    few = np.sort(X[:: -(-len(X) // _MEDIAN_ROWS)], axis=0)
    return np.asarray(few[len(few) // 2])


class BasisRidge:
    """The problem for targets of shape (n_samples, n_outputs), ready to be solved for any of `ridges`.

    With `kernel_penalty`, P is K(basis, basis), which gives kernel ridge regression on the Nystroem features.
    """

    _scatter: Doubles
    _cross: Doubles
    _drift: Doubles

    def __init__(
        self,
        bound: BoundKernel,
        X: Matrix,
        targets: Targets,
        weights: Doubles,
        ridges: Sequence[float],
        threads: int,
        *,
        kernel_penalty: bool = False,
    ) -> None:
        require_square_matrices(bound.size, 4 if kernel_penalty else 3, "Use a smaller basis (n_basis).")
        (self._bound, self._X), self._targets, self._weights = bound.tabulated(X, threads), targets, weights
        self._total, self._least, self._threads = weights.sum(), 0.0, threads
        self._spectrum: Spectrum | None = None
        # The change of variables that makes P the identity is applied to the sums if they can bear it, and
        # otherwise to each band, which takes twice as long but does not square the condition number.
        self._whitening, whitens_bands = None, False
        if kernel_penalty:
            gram = bound.gram(X, threads)
            largest = max(gram.max(), -gram.min())
            self._least = 4 * EPSILON * largest * self._total
            self._whitening = _inverse_root(gram, largest)
            rounding = EPSILON * self._total * np.square(largest * self._whitening).sum()
            whitens_bands = bool(rounding > _ROUNDING_ALLOWED * min(ridges))
        self._ridges = [max(ridge, self._least) for ridge in ridges]
        self._gather(self._whitening if whitens_bands else None)
        if self._whitening is not None and not whitens_bands:
            half = blas.dtrmm(1.0, self._whitening, self._scatter, lower=True, overwrite_b=True)
            self._scatter = blas.dtrmm(
                1.0, self._whitening, half, side=1, lower=True, trans_a=1, overwrite_b=True
            )
            self._cross = multiply(self._whitening, self._cross)
            self._drift = blas.dtrmv(self._whitening, self._drift, lower=True)

    def solve(self, ridge: float) -> tuple[Doubles, Doubles]:
        """u, of shape (basis size, n_outputs), and b."""
        return self._solution(resolvable(ridge, self._least, self._weights))

    def loo_errors(self) -> Doubles:
        """For each ridge, the weighted mean square of `loo_residuals`."""
        return self._leave_out[0]

    def loo_residuals(self, index: int) -> Doubles:
        """For one of the ridges, each target less its prediction by a fit without it."""
        slacks, (coefficients, intercepts) = self._leave_out[1], self._solution(self._ridges[index])
        residuals = self._bound.product(coefficients, self._threads)(self._X, self._threads)
        for rows in bands(len(residuals), residuals.shape[1], 1 << 16):
            residuals[rows] = (self._targets[rows] - intercepts - residuals[rows]) / slacks[index, rows, None]
        return residuals

    def _solution(self, ridge: float) -> tuple[Doubles, Doubles]:
        if self._spectrum is None:
            white = factorise(self._scatter.copy("F"), ridge).times(self._cross)
        else:
            white = self._spectrum.solve(self._cross, [ridge])[0]
        coefficients = self._unwhitened(white)
        return coefficients, self._target_mean - self._drift @ white - self._shift @ coefficients

    def _unwhitened(self, columns: Doubles) -> Doubles:
        return columns if self._whitening is None else multiply(self._whitening.T, columns)

    @functools.cached_property
    def _leave_out(self) -> tuple[Doubles, Doubles]:
        """Each ridge's error, and one less each sample's leverage, with a row per ridge."""
        spectrum = self._spectrum = Spectrum(self._scatter.copy("F"))
        (n_samples, n_outputs), n_ridges, size = self._targets.shape, len(self._ridges), self._bound.size
        rotate = affine(self._unwhitened(spectrum.vectors), -self._drift @ spectrum.vectors, self._shift)
        fit = affine(spectrum.coordinates(self._cross, self._ridges), np.tile(self._target_mean, n_ridges))
        on_squares = np.vstack([np.zeros((size, n_ridges)), spectrum.gains(self._ridges)])
        variance = affine(on_squares, 1 / self._total, np.zeros(size))
        errors, slacks = np.zeros(n_ridges), np.empty((n_ridges, n_samples))
        for rows in bands(n_samples, max(size, n_ridges * n_outputs)):
            scores = rotate.values(self._bound.block(self._X[rows], self._threads), self._threads)
            weights, slack = self._weights[rows], slacks[:, rows]
            # The samples go last, since NumPy's loops over a short axis are slow.
            np.multiply(variance.values(scores, self._threads).T, -weights, out=slack)
            np.maximum(np.add(slack, 1, out=slack), EPSILON, out=slack)
            fitted = fit.values(scores, self._threads).T.reshape(n_ridges, n_outputs, -1)
            misses = np.subtract(fitted, self._targets[rows].T, order="C")
            misses *= (np.sqrt(weights / self._total) / slack)[:, None]
            errors += np.einsum("rki,rki->r", misses, misses)
        return errors / n_outputs, slacks

    def _gather(self, whitening: Doubles | None) -> None:
        """The centred sums, and the drift from `_shift` to the mean, of the bands after `whitening`."""
        size, targets, threads = self._bound.size, self._targets, self._threads
        # Sums about a point near the mean do not cancel when they are centred.
        surveyed = np.append(
            self._weights.argmax(), np.arange(0, targets.shape[0], 1 + targets.shape[0] // _SURVEYED)
        )
        shares = self._weights[surveyed] / self._weights[surveyed[0]]
        self._shift = _mean(self._bound.block(take_rows(self._X, surveyed), threads), shares)
        target_shift = _mean(targets[surveyed], shares)
        whiten = None if whitening is None else affine(whitening.T, origin=self._shift)
        equations = _core.NormalEquations(
            [0.0] * size if whiten else self._shift.tolist(), target_shift.tolist()
        )
        for rows in bands(targets.shape[0], size):
            band = self._bound.block(self._X[rows], threads)
            equations.add(
                whiten.values(band, threads) if whiten else band,
                (targets.labels[rows], targets.classes.start)
                if isinstance(targets, SignedTargets)
                else np.require(targets[rows], float, "A"),
                np.require(self._weights[rows], float, "A"),
                threads=threads,
            )
        sums = squarable(equations.sums(threads=threads))
        means = sums[size] / self._total
        centred = blas.dger(-1.0, means, sums[size, :size], a=sums[:size].T, overwrite_a=True)
        self._drift, self._target_mean = means[:size], target_shift + means[size + 1 :]
        self._scatter, self._cross = np.asfortranarray(centred[:size]), centred[size + 1 :].T.copy()


def _mean(rows: Doubles, weights: Doubles) -> Doubles:
    """Exact for a constant column."""
    return np.asarray(rows[0] + np.einsum("i,ij->j", weights / weights.sum(), rows - rows[0]))


def _inverse_root(gram: Doubles, largest: float) -> Doubles:
    """The lower triangular T with T K T' = I. An indefinite K is replaced by its absolute value."""
    jitter = 4 * len(gram) * EPSILON * (largest or 1.0)
    np.fill_diagonal(gram, gram.diagonal() + jitter)
    lower, failed = lapack.dpotrf(gram.T, lower=True)
    if failed:
        spectrum = Spectrum(gram.T)
        lower = qr((spectrum.vectors * np.sqrt(abs(spectrum.values) + jitter)).T, mode="r")[0].T
    root: Doubles = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
    return root
