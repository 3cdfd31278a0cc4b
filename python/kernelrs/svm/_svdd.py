"""Support vector data description (Tax and Duin 2004): the smallest ball in feature space."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OutlierMixin

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._progress import Report
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, validate_samples
from kernelrs.kernels._bound import BoundKernel, no_overflow
from kernelrs.kernels._names import is_plain_callable
from kernelrs.svm._base import COMPUTED_KERNEL, NU_RULE, BaseSVM, Start

# Samples from which the size of the data in feature space is guessed.
_SURVEYED = 16


def _tolerance_scale(bound: BoundKernel, weights: Doubles, threads: int) -> float:
    """The median squared distance between samples, up to 1. An absolute `tol` can exceed a small ball."""
    rows = np.flatnonzero(weights)
    gram = bound.select(rows[:: 1 + len(rows) // _SURVEYED]).gram(None, threads)
    norms = np.add.outer(gram.diagonal(), gram.diagonal())
    squares = norms - 2 * gram
    # Smaller distances are rounding.
    squares = np.sort(squares[squares > 1e-10 * abs(norms)])
    return min(1.0, float(squares[len(squares) // 2])) if len(squares) else 1.0


class SVDD(OutlierMixin, BaseSVM):
    """Finds the smallest ball that holds most of the samples. The kernel cannot be "precomputed".

    Parameters
    ----------
    nu : float, default=0.1
        At most this share of the samples lies outside.
    C : float, default=None
        If given, it replaces nu by 1 / (C n_samples). At 1 or more, the ball holds every sample.
    {common}
    radius_ : float
    offset_ : float
        Minus the squared radius. `dual_coef_` sums to 1, and gives the centre.
    """

    _rules: ClassVar = {
        **BaseSVM._rules,
        "kernel": COMPUTED_KERNEL,
        "nu": NU_RULE,
        "C": rules.NONE | rules.number(0, brackets="(]"),
    }
    _tol_scale = 1.0

    def __init__(
        self,
        *,
        nu: float = 0.1,
        C: float | None = None,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: MatrixLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the ball to the samples X. `y` is ignored."""
        super().fit(X, y, sample_weight)
        return self

    def _targets(self, y: Any, weights: Doubles) -> tuple[Doubles, list[float]]:
        self._nu = self.nu
        if self.C is not None:
            if self.C * weights.sum() < 1 - 1e-12:
                raise ValueError(f"C must be at least 1 / n_samples = {1 / weights.sum():.3g}. Got {self.C}.")
            # A bound above 1 cannot bind.
            self._nu = min(1.0, max(1 / self.C, weights[weights > 0].min()) / weights.sum())
        return np.zeros(len(weights)), [1.0]

    def _formulation(self) -> _core.Formulation:
        return _core.Formulation.ball(self._nu)

    def _trainer(self, formulation: _core.Formulation, **overrides: Any) -> _core.SvmTrainer:
        return super()._trainer(formulation, tol=self.tol * self._tol_scale, **overrides)

    def _train(
        self, X: MatrixLike, y: Any, sample_weight: ArrayLike | None, report: Report | None
    ) -> str | None:
        X = validate_samples(self, X, reset=True) if is_plain_callable(self.kernel) else X
        return super()._train(X, y, sample_weight, report)

    def _solve(
        self,
        X: Any,
        targets: Doubles,
        weights: Doubles,
        class_weights: list[float],
        start: Start | None,
        report: Report | None,
    ) -> str | None:
        threads, total = thread_count(self.n_jobs), self._nu * weights.sum()
        bound = BoundKernel(self.kernel_, X).centred()
        if bound.origin is not None and not weights.all():
            # A sample without weight must not move the origin.
            bound = bound._replace(
                basis=np.where(weights[:, None] > 0, X, X[weights.argmax()]), origin=None
            ).centred()
        diagonal = no_overflow(bound.diagonal(X, threads))
        self._tol_scale = _tolerance_scale(bound, weights, threads)
        early_stop = super()._solve(bound.basis, diagonal, weights, class_weights, start, report)
        self.support_vectors_, self._origin = X[self.support_].astype(np.float64), bound.origin
        self.dual_coef_, self.intercept_ = self.dual_coef_ / total, self.intercept_ / total
        self.kkt_gap_, self.objective_ = 2 * self.kkt_gap_ / total, 2 * self.objective_ / total**2
        self.margin_, shares = self.margin_ * total, self._core_coefficients().T
        products = bound.select(self.support_.astype(np.intp)).product(shares, threads)(
            self.support_vectors_, threads
        )
        self._centre_norm = float((shares * products).sum())
        # Rounding must not put the samples on the sphere outside it.
        slack = 1e-13 * abs(diagonal[self.support_]).max()
        self.offset_ = -float(2 * self.intercept_[0] + self._centre_norm + slack)
        self.radius_ = max(-self.offset_, 0.0) ** 0.5
        return early_stop

    def _build_handle(self) -> Any:
        self._check_shapes()
        basis = self.support_vectors_ if self._origin is None else self.support_vectors_ - self._origin
        bound, centre_norm = BoundKernel(self.kernel_, basis, self._origin), self._centre_norm
        product = bound.product(self._core_coefficients().T, thread_count(self.n_jobs))
        return lambda X, threads: 2 * product(X, threads)[:, 0] - bound.diagonal(X, threads) - centre_norm

    def score_samples(self, X: MatrixLike) -> Doubles:
        """Minus the squared distance from the centre."""
        score: Callable[[Matrix, int], Doubles] = self._handle()
        return no_overflow(score(validate_samples(self, X, reset=False), thread_count(self.n_jobs)))

    def decision_function(self, X: MatrixLike) -> Doubles:
        """The squared radius less the squared distance from the centre: positive inside."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: MatrixLike) -> NDArray[np.intp]:
        """1 inside the ball, and -1 outside."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
