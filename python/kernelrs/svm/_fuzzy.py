"""The fuzzy SVM (Lin and Wang 2002): samples that are atypical of their class count for less."""

from typing import Any, ClassVar

import numpy as np

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._progress import Report
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, as_matrix
from kernelrs.kernels._bound import BoundKernel, bands
from kernelrs.kernels._names import is_precomputed
from kernelrs.svm._base import C_RULE, Start
from kernelrs.svm._classifiers import BaseSVC


class FuzzySVC(BaseSVC):
    """An `SVC` in which each sample's cost is multiplied by its membership of its class.

    Distances are those of the kernel's feature space.

    Parameters
    ----------
    membership : "center" or "density", default="center"
        "center" is 1 - r / ((1 + delta) r_max), with r the distance to the class's mean. "density" is the
        weight of the class within `radius` of the sample. Either is divided by its largest value in the
        class. That step and "density" are ours.
    delta : float, default=0.01
        Keeps the farthest sample from being deleted.
    radius : float, default=0.75
        In units of the root mean square distance between two samples of the class.
    C, probability, class_weight, decision_function_shape, break_ties, random_state
        As for `SVC`.
    {common}
    memberships_ : ndarray of shape (n_samples,)
    """

    _rules: ClassVar = {
        **BaseSVC._rules,
        "C": C_RULE,
        "membership": rules.one_of("center", "density"),
        "delta": rules.POSITIVE,
        "radius": rules.POSITIVE,
    }

    def __init__(
        self,
        *,
        membership: str = "center",
        delta: float = 0.01,
        radius: float = 0.75,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        max_time: float | None = None,
        probability: bool = False,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> _core.Formulation:
        return _core.Formulation.c_svc(self.C, False)

    def _solve(
        self,
        X: Any,
        targets: Doubles,
        weights: Doubles,
        class_weights: list[float],
        start: Start | None,
        report: Report | None,
    ) -> str | None:
        samples, self.memberships_ = as_matrix(X), np.zeros(len(weights))
        if is_precomputed(self.kernel_):
            _core.check_gram_matrix(samples)
        for label in np.unique(targets[weights > 0]):
            rows = np.flatnonzero((targets == label) & (weights > 0))
            typicality = self._typicality(samples[rows], rows, weights[rows] / weights[rows].sum())
            # With many features no sample is near the mean, and a whole class would count for nothing.
            self.memberships_[rows] = typicality / typicality.max()
        return super()._solve(X, targets, weights * self.memberships_, class_weights, start, report)

    def _typicality(self, X: Any, rows: Any, shares: Doubles) -> Doubles:
        """For the samples X of one class, which are at `rows` of the training set."""
        threads, given = thread_count(self.n_jobs), is_precomputed(self.kernel_)
        bound = BoundKernel(self.kernel_, rows if given else X).centred()
        diagonal = X[np.arange(len(rows)), rows] if given else bound.diagonal(X, threads)
        means = bound.product(shares[:, None], threads)(X, threads)[:, 0]
        squares = np.maximum(diagonal - 2 * means + (shares * means).sum(), 0)
        if squares.max() <= 1e-12 * abs(diagonal).max():
            return np.ones(len(rows))
        if self.membership == "center":
            return np.asarray(1 - np.sqrt(squares / squares.max()) + self.delta)
        reach, density = self.radius**2 * 2 * (shares * squares).sum(), np.empty(len(rows))
        for band in bands(len(rows), len(rows)):
            near = bound.block(X[band], threads) - diagonal / 2 >= (diagonal[band, None] - reach) / 2
            density[band] = np.einsum("ij,j->i", near, shares)
        # A sample is near itself, whatever the rounding.
        return np.asarray(np.maximum(density, shares))
