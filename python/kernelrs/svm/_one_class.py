"""Novelty detection with the one-class SVM."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OutlierMixin

from kernelrs import _core
from kernelrs._validation import Doubles, MatrixLike
from kernelrs.svm._base import NU_RULE, BaseSVM


class OneClassSVM(OutlierMixin, BaseSVM):
    """Finds a region that holds most of the samples.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the samples lies outside, and at least this share supports the boundary.
    {common}
    offset_ : ndarray of shape (1,)
        What `score_samples` exceeds `decision_function` by.
    """

    _rules: ClassVar = {**BaseSVM._rules, "nu": NU_RULE}

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> _core.Formulation:
        return _core.Formulation.one_class(self.nu)

    def _targets(self, y: Any, weights: Doubles) -> tuple[Doubles, list[float]]:
        return np.zeros(len(weights)), [1.0]

    def _adopt(self, fit: _core.SvmFit, X: Any, formulation: _core.Formulation) -> None:
        super()._adopt(fit, X, formulation)
        self.offset_ = -self.intercept_

    def fit(self, X: MatrixLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the region to the samples X. `y` is ignored."""
        super().fit(X, y, sample_weight)
        return self

    def decision_function(self, X: MatrixLike) -> Doubles:
        """Positive inside the region, and negative outside."""
        return self._apply(X, "pairs").ravel()

    def score_samples(self, X: MatrixLike) -> Doubles:
        """The decision function before its offset is subtracted."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: MatrixLike) -> NDArray[np.intp]:
        """1 inside the region, and -1 outside."""
        return 2 * self._apply(X, "label").ravel().astype(np.intp) - 1
