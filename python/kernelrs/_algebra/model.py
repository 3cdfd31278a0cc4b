"""What the estimators that predict by K(X, support) @ W + b, and fit it by least squares, share."""

from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from kernelrs import _parameters as rules
from kernelrs._algebra.basis import draw_basis
from kernelrs._algebra.scores import decided
from kernelrs._estimator import Estimator
from kernelrs._memory import require_square_matrices
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, validate_samples
from kernelrs.kernels._bound import BoundKernel, Product, bands, finite_samples
from kernelrs.kernels._leaves import GAMMA
from kernelrs.kernels._names import KERNEL, is_precomputed


def _are_positive(values: Any) -> bool:
    is_vector = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim == 1)
    return is_vector and len(values) > 0 and all(map(rules.POSITIVE.accepts, values))


CANDIDATES = rules.POSITIVE | rules.Rule("a list of such floats", _are_positive)


class Path(Protocol):
    """A least-squares problem that is ready for several ridges."""

    def solve(self, ridge: float) -> tuple[Doubles, Doubles]: ...

    def loo_errors(self) -> Doubles: ...

    def loo_residuals(self, index: int) -> Doubles: ...


def choose_by_loo(path: Path) -> tuple[int, Doubles]:
    """The position of the best ridge, and each ridge's mean squared leave-one-out error."""
    errors = path.loo_errors()
    return int(np.nan_to_num(errors, nan=np.inf).argmin()), errors


class KernelModel(Estimator):
    _sources: ClassVar[tuple[str, ...]] = ("support_", "support_vectors_", "dual_coef_")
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
        """Takes the samples of positive weight, or `n_basis` distinct ones."""
        threads = thread_count(self.n_jobs)
        bound = BoundKernel.fit(self, finite_samples(X, threads), y, weights, threads)
        if self.n_basis is None:
            support = np.flatnonzero(weights)
        else:
            support = draw_basis(X, weights, self.n_basis, self.random_state, threads)
        bound = bound.select(support)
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


class OneAgainstRest(ClassifierMixin, KernelModel):
    """A model with an output per class, or one for two classes."""

    classes_: NDArray[Any]

    def decision_function(self, X: MatrixLike) -> Doubles:
        """Of shape (n_samples,) and positive for the second class of two, or else a column per class."""
        return self._shaped(self._outputs(X))

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The class of greatest decision value."""
        product: Product = self._handle()
        samples, threads = validate_samples(self, X, reset=False), thread_count(self.n_jobs)
        parts = list(bands(samples.shape[0], len(self._offsets)))
        outputs = (
            product(samples[rows] if parts[1:] else samples, threads) + self._offsets for rows in parts
        )
        return np.concatenate([decided(self.classes_, self._shaped(part)) for part in outputs])

    def _shaped(self, outputs: Doubles) -> Doubles:
        return outputs[:, 0] if len(self.classes_) == 2 else outputs
