"""Regularised least squares on a kernel basis, in memory that does not grow with the samples.

With F = K(X, basis), minimise sum_i w_i |y_i - F_i u - b|^2 + ridge u'Pu, where the intercept b is free and
P is the identity or K(basis, basis). One pass over bands of F gathers the centred normal equations.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import blas, lapack, qr

from kernelrs._algebra.memory import require_square_matrices
from kernelrs._algebra.ridge import EPSILON, Spectrum, factorise, multiply, resolvable
from kernelrs._validation import Doubles, Matrix
from kernelrs.kernels._bound import BoundKernel, bands

# The share of the ridge that rounding in the normal equations may reach.
_ROUNDING_ALLOWED = 1e-6


class BasisRidge:
    """The problem for targets of shape (n_samples, n_outputs), ready to be solved for any of `ridges`.

    With `kernel_penalty`, P is K(basis, basis), which gives kernel ridge regression on the Nystroem features.
    """

    def __init__(
        self,
        bound: BoundKernel,
        X: Matrix,
        targets: Doubles,
        weights: Doubles,
        ridges: Sequence[float],
        threads: int,
        *,
        kernel_penalty: bool = False,
    ) -> None:
        require_square_matrices(bound.size, 4 if kernel_penalty else 3, "Use a smaller basis (n_basis).")
        self._bound, self._X, self._weights, self._threads = bound, X, weights, threads
        self._least = 0.0
        self._target_mean = np.average(targets, axis=0, weights=weights)
        self._targets = targets - self._target_mean
        self._spectrum: Spectrum | None = None
        # The change of variables that makes P the identity is applied to the sums if they can bear it, and
        # otherwise to each band, which takes twice as long but does not square the condition number.
        self._whitening = self._band_whitening = None
        if kernel_penalty:
            gram = bound.gram(X, threads)
            largest = max(gram.max(), -gram.min())
            self._least = 4 * EPSILON * largest * weights.sum()
            self._whitening = _inverse_root(gram, largest)
            rounding = EPSILON * weights.sum() * np.square(largest * self._whitening).sum()
            if rounding > _ROUNDING_ALLOWED * min(ridges):
                self._band_whitening = self._whitening
        self._ridges = [max(ridge, self._least) for ridge in ridges]
        self._gather()

    def solve(self, ridge: float) -> tuple[Doubles, Doubles]:
        """u, of shape (basis size, n_outputs), and b."""
        ridge = resolvable(ridge, self._least)
        if self._spectrum is None:
            coefficients = factorise(self._scatter.copy("F"), ridge).times(self._cross)
        else:
            coefficients = self._spectrum.solve(self._cross, [ridge])[0]
        original = coefficients if self._whitening is None else multiply(self._whitening.T, coefficients)
        seen = original if self._band_whitening is None else coefficients
        return original, self._target_mean - self._mean @ seen

    def loo_residuals(self) -> Doubles:
        """Each target less its prediction by a fit without it, of shape (n_ridges, n_samples, n_outputs)."""
        spectrum = self._spectrum = self._spectrum or Spectrum(self._scatter.copy("F"))
        gains, solutions = spectrum.gains(self._ridges), spectrum.coordinates(self._cross, self._ridges)
        rotation = spectrum.vectors
        if self._whitening is not None and self._band_whitening is None:
            rotation = multiply(self._whitening.T, rotation)
        residuals = np.empty((len(self._ridges), *self._targets.shape))
        for rows, band in self._bands():
            band -= self._mean
            scores = multiply(band, rotation)
            fitted = multiply(scores, solutions).reshape(len(band), len(self._ridges), -1)
            variance = multiply(np.square(scores, out=scores), gains) + 1 / self._weights.sum()
            slack = np.maximum(1 - self._weights[rows, None] * variance, EPSILON)
            residuals[:, rows] = ((self._targets[rows, None] - fitted) / slack[:, :, None]).swapaxes(0, 1)
        return residuals

    def _bands(self) -> Iterator[tuple[slice, Doubles]]:
        for rows in bands(self._X.shape[0], self._bound.size):
            band = self._bound.block(self._X[rows], self._threads)
            if self._band_whitening is not None:
                band = blas.dtrmm(1.0, self._band_whitening, band.T, lower=True, overwrite_b=True).T
            yield rows, band

    def _gather(self) -> None:
        size, roots, total = self._bound.size, np.sqrt(self._weights)[:, None], self._weights.sum()
        right = np.hstack([roots, roots * self._targets])
        scatter, sums, shift = np.zeros((size, size), order="F"), np.zeros((size, right.shape[1])), None
        for rows, band in self._bands():
            if not roots[rows].any():
                continue
            # Sums about a point near the mean do not cancel when they are centred.
            if shift is None:
                shift = np.einsum("i,ij->j", self._weights[rows] / self._weights[rows].sum(), band)
            band -= shift
            if (roots[rows] != 1).any():
                band *= roots[rows]
            scatter = blas.dsyrk(1.0, band.T, 1.0, scatter, overwrite_c=True)
            sums += multiply(band.T, right[rows])
        drift = sums[:, 0] / total
        scatter = blas.dsyr(-total, drift, a=scatter, overwrite_a=True)
        scatter += np.triu(scatter, 1).T
        if not np.isfinite(scatter).all():
            raise ValueError("The kernel's values are too large to square. Scale the data.")
        self._mean, self._cross = shift + drift, sums[:, 1:]
        if self._whitening is not None and self._band_whitening is None:
            scatter = blas.dtrmm(1.0, self._whitening, scatter, lower=True, overwrite_b=True)
            scatter = blas.dtrmm(1.0, self._whitening, scatter, side=1, lower=True, trans_a=1)
            self._cross = multiply(self._whitening, self._cross)
        self._scatter = scatter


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
