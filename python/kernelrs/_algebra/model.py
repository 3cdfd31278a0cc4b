"""What the estimators that predict by K(X, support) @ W + b, and fit it by least squares, share."""

from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from kernelrs import _parameters as rules
from kernelrs._algebra.memory import require_square_matrices
from kernelrs._estimator import Estimator
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, validate_samples
from kernelrs.kernels._bound import BoundKernel, Product, finite_samples
from kernelrs.kernels._leaves import GAMMA
from kernelrs.kernels._names import KERNEL, is_precomputed


def _are_positive(values: Any) -> bool:
    is_vector = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim == 1)
    return is_vector and len(values) > 0 and all(map(rules.POSITIVE.accepts, values))


CANDIDATES = rules.POSITIVE | rules.Rule("a list of such floats", _are_positive)


class Path(Protocol):
    """A least-squares problem that is ready for several ridges."""

    def solve(self, ridge: float) -> tuple[Doubles, Doubles]: ...

    def loo_residuals(self) -> Doubles: ...


def choose_by_loo(path: Path, weights: Doubles) -> tuple[int, Doubles, Doubles]:
    """The position of the best ridge, its residuals, and each ridge's mean squared leave-one-out error."""
    residuals = path.loo_residuals()
    errors = np.square(residuals).mean(axis=2) @ weights / weights.sum()
    best = int(np.nan_to_num(errors, nan=np.inf).argmin())
    return best, residuals[best], errors


class KernelModel(Estimator):
    _rules: ClassVar = {
        "kernel": KERNEL,
        "degree": rules.NON_NEGATIVE,
        "gamma": GAMMA,
        "coef0": rules.FINITE,
        "n_basis": rules.NONE | rules.integer(1),
        "random_state": rules.RANDOM_STATE,
        "n_jobs": rules.N_JOBS,
    }

    kernel: Any
    n_basis: int | None
    random_state: Any
    n_jobs: int | None
    dual_coef_: Doubles
    _offsets: Doubles

    def _choose_support(self, X: Matrix, y: NDArray[Any], weights: Doubles) -> None:
        """Takes the samples of positive weight, or `n_basis` of them."""
        threads, support = thread_count(self.n_jobs), np.flatnonzero(weights)
        if self.n_basis is not None and self.n_basis < len(support):
            support = np.sort(check_random_state(self.random_state).permutation(support)[: self.n_basis])
        bound = BoundKernel.fit(self, finite_samples(X, threads), y, weights, threads).select(support)
        self.kernel_, self.support_ = bound.kernel, support
        self.support_vectors_ = np.empty((0, 0)) if is_precomputed(bound.kernel) else bound.basis

    def _bound(self) -> BoundKernel:
        return BoundKernel(
            self.kernel_, self.support_ if is_precomputed(self.kernel_) else self.support_vectors_
        )

    def _gram(self, bound: BoundKernel, X: Matrix, copies: int) -> Doubles:
        require_square_matrices(bound.size, copies, "Set n_basis to expand on fewer samples.")
        return bound.gram(X, thread_count(self.n_jobs))

    def _build_handle(self) -> Product:
        return self._bound().product(self.dual_coef_.T, thread_count(self.n_jobs))

    def _outputs(self, X: MatrixLike) -> Doubles:
        product: Product = self._handle()
        return product(validate_samples(self, X, reset=False), thread_count(self.n_jobs)) + self._offsets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        return tags
