"""Kernel ridge regression with a free intercept, in its dual form, and its exact leave-one-out residuals.

Solves M [c; b] = [y; 0] for M = [[K + ridge / w, 1], [1', 0]]. Leaving sample i out changes its residual to
c_i / (M^-1)_ii (Cawley and Talbot, 2004). M is indefinite, so the work is done on A = SKS + ridge I, where
S = diag(s) holds the roots of the weights.
"""

import functools
from collections.abc import Sequence

import numpy as np

from kernelrs._algebra.ridge import EPSILON, Spectrum, factorise, multiply, resolvable
from kernelrs._validation import Doubles


class DualRidge:
    """The problem for positive weights, decomposed once for all of `ridges`. It overwrites `gram`.

    One ridge needs no more memory than that, and several need two more such matrices.
    With `squared`, K is the square of the matrix, which is ridge regression on the matrix's columns.
    """

    def __init__(
        self,
        gram: Doubles,
        targets: Doubles,
        weights: Doubles,
        ridges: Sequence[float],
        *,
        squared: bool = False,
    ) -> None:
        self._least = 0.0 if squared else 4 * EPSILON * float(weights @ abs(gram.diagonal()))
        self._ridges = ridges = [max(ridge, self._least) for ridge in ridges]
        self._weights, self._roots = weights, np.sqrt(weights)[:, None]
        if (weights != 1).any():
            gram *= self._roots
            gram *= self._roots.T
        self._target_mean = weights @ targets / weights.sum()
        right = self._roots * np.column_stack([np.ones(len(targets)), targets - self._target_mean])
        self._spectrum = Spectrum(gram.T) if squared or len(ridges) > 1 else None
        if self._spectrum is None:
            self._inverse = factorise(gram, ridges[0])
            solved = self._inverse.times(right)[None]
        else:
            self._spectrum.values **= 1 + squared
            solved = self._spectrum.solve(right, ridges)
        # Each has a leading axis over the ridges: A^-1 s, s'A^-1 s, b less the mean target, and c / s.
        self._border = solved[:, :, :1]
        sums = (self._roots * solved).sum(axis=1, keepdims=True)
        self._corner, self._intercepts = sums[:, :, :1], sums[:, :, 1:] / sums[:, :, :1]
        self._scaled = solved[:, :, 1:] - self._border * self._intercepts

    def solve(self, ridge: float) -> tuple[Doubles, Doubles]:
        """c, of shape (n_samples, n_outputs), and b, for one of the ridges."""
        index = self._ridges.index(resolvable(ridge, self._least, self._weights))
        return self._roots * self._scaled[index], self._target_mean + self._intercepts[index, 0]

    def loo_errors(self) -> Doubles:
        """For each ridge, the weighted mean square of `loo_residuals`."""
        return np.asarray(np.square(self._residuals).mean(axis=2) @ (self._weights / self._weights.sum()))

    def loo_residuals(self, index: int) -> Doubles:
        """For one of the ridges, each target less its prediction by a fit without it."""
        return np.asarray(self._residuals[index])

    @functools.cached_property
    def _residuals(self) -> Doubles:
        if self._spectrum is None:
            diagonals = self._inverse.diagonal()[None]
        else:
            diagonals = multiply(np.square(self._spectrum.vectors), self._spectrum.gains(self._ridges)).T
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(
                self._scaled / (self._roots * (diagonals[:, :, None] - self._border**2 / self._corner))
            )

    def explained_variance(self, block: Doubles) -> Doubles:
        """h'M^-1 h for h = [k; 1] and each row k of `block`, which it overwrites. For a single ridge."""
        block *= self._roots.T
        drift = 1 - multiply(block, self._border[0])[:, 0]
        return np.asarray(self._inverse.quadratic(block) - drift**2 / self._corner.item())
