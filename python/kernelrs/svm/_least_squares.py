"""Least-squares support vector machines (Suykens and Vandewalle, 1999).

They minimise |w|^2 / 2 + (C / 2) sum_i weight_i (y_i - f(x_i))^2, which is one linear system for all outputs.
"""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from kernelrs._algebra.basis import BasisRidge
from kernelrs._algebra.dual import DualRidge
from kernelrs._algebra.model import CANDIDATES, KernelModel, OneAgainstRest, Path, choose_by_loo
from kernelrs._algebra.scores import SignedTargets, Targets, class_labels
from kernelrs._parameters import CLASS_WEIGHT
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    class_weights,
    finite_doubles,
    validate_samples,
    validate_target,
    validate_weights,
)
from kernelrs.kernels._bound import BoundKernel, Product, bands, linear_product
from kernelrs.kernels._learned import refuse_label_leak
from kernelrs.kernels._leaves import Linear
from kernelrs.kernels._names import is_precomputed


def _has_few_features(bound: BoundKernel) -> bool:
    """Then the linear kernel is solved for w itself, which is quicker and bears features of any scale."""
    return bound.origin is not None and len(bound.origin) < bound.size


class _LeastSquaresSvm(KernelModel):
    _sources = (*KernelModel._sources, "intercept_")
    _rules: ClassVar = KernelModel._rules | {"C": CANDIDATES}
    _primal: Doubles

    def __init__(
        self,
        *,
        C: ArrayLike = 1.0,
        kernel: Any = "rbf",
        degree: float = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        n_basis: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.n_basis = n_basis
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def leave_one_out_decision_(self) -> Doubles:
        """Each training sample's output under the fit that leaves it out, with the kernel unchanged."""
        check_is_fitted(self)
        refuse_label_leak(self.kernel, "leave_one_out_decision_")
        if self._loo is not None:
            return self._shaped(self._loo.copy())
        if self._weights is None:
            raise AttributeError(
                "With n_basis, leave_one_out_decision_ is kept only if C is a list, such as C=[1.0]."
            )
        outputs = self._targets.copy()
        path = self._exact_path(self._bound(), None, outputs[self.support_], self._weights, [1 / self.C_])
        outputs[self.support_] -= path.loo_residuals(0)
        return self._shaped(outputs)

    @property
    def coef_(self) -> Doubles:
        """The weights of the features, of shape (n_outputs, n_features), for the linear kernel."""
        check_is_fitted(self)
        if not isinstance(self.kernel_, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._primal.T.copy()

    def _fit(self, X: Matrix, y: NDArray[Any], targets: Targets, counts: Doubles, weights: Doubles) -> None:
        """`counts` are the samples' own weights, and `weights` include those of their classes."""
        candidates = np.array(self.C, dtype=np.float64, ndmin=1)
        ridges, threads, is_exact = (1 / candidates).tolist(), thread_count(self.n_jobs), self.n_basis is None
        self._choose_support(X, y, counts if weights is counts else np.where(weights > 0, counts, 0))
        bound, rows = self._bound(), self.support_ if is_exact else slice(None)
        path: Path
        if is_exact:
            path = self._exact_path(bound, X, targets[rows], weights[rows], ridges)
        else:
            path = BasisRidge(bound, X, targets, weights, ridges, threads, kernel_penalty=True)
        best, residuals = 0, None
        self.__dict__.pop("leave_one_out_errors_", None)
        # A precomputed matrix is not kept, so it could not be factorised again on demand.
        if np.ndim(self.C) or (is_exact and is_precomputed(self.kernel)):
            refuse_label_leak(self.kernel, "A list of C values")
            best, self.leave_one_out_errors_ = choose_by_loo(path)
            residuals = path.loo_residuals(best)
        self.C_ = float(candidates[best])
        self._weights = weights[rows] if is_exact else None
        self._targets = targets[: None if is_exact else 0].copy()
        self._keep(bound, *path.solve(ridges[best]))
        if is_exact and len(idle := np.flatnonzero(weights == 0)):
            # Leaving out a sample without weight changes nothing, so its prediction stands in for its target.
            self._targets[idle] = self._build_handle()(X[idle], threads) + self._offsets
        self._loo = None
        if residuals is not None and is_exact:
            self._loo = self._targets.copy()
            self._loo[rows] -= residuals
        elif residuals is not None:
            self._loo = np.subtract(targets[:], residuals, out=residuals)

    def _exact_path(
        self, bound: BoundKernel, X: Matrix, targets: Doubles, weights: Doubles, ridges: list[float]
    ) -> Path:
        if _has_few_features(bound):
            axes = BoundKernel(Linear(), np.eye(self.n_features_in_))
            return BasisRidge(axes, bound.basis, targets, weights, ridges, thread_count(self.n_jobs))
        return DualRidge(self._gram(bound, X, copies=1 if len(ridges) == 1 else 3), targets, weights, ridges)

    def _keep(self, bound: BoundKernel, coefficients: Doubles, offsets: Doubles) -> None:
        if not np.isfinite(coefficients).all():
            raise ValueError("The solution overflows. Scale the data and the weights, or lower C.")
        self._offsets, self.intercept_ = offsets, offsets.copy()
        if self._weights is not None and _has_few_features(bound):
            self._primal = coefficients
            residuals = self._targets[self.support_] - bound.basis @ coefficients - offsets
            coefficients = self.C_ * self._weights[:, None] * residuals
        elif isinstance(bound.kernel, Linear):
            self._primal = bound.basis.T @ coefficients
        if bound.origin is not None:
            coefficients = coefficients - coefficients.mean(axis=0)
            self.intercept_ = offsets - bound.origin @ self._primal
        self.dual_coef_ = coefficients.T.copy()

    def _bound(self) -> BoundKernel:
        return super()._bound().centred()

    def _build_handle(self) -> Product:
        is_linear = isinstance(self.kernel_, Linear)
        origin = self._bound().origin if is_linear else None
        product = linear_product(self._primal, origin=origin) if is_linear else super()._build_handle()
        # `_offsets` are about the origin and keep more digits, so `intercept_` counts only if it was edited.
        fitted = self._offsets if origin is None else self._offsets - origin @ self._primal
        if np.allclose(self.intercept_, fitted, rtol=1e-12, atol=0):
            return product
        edit = self.intercept_ - fitted
        return lambda X, threads: product(X, threads) + edit

    def _shaped(self, outputs: Doubles) -> Doubles:
        raise NotImplementedError


class LSSVC(OneAgainstRest, _LeastSquaresSvm):
    """The least-squares support vector classifier: each class's output is fitted to +1, and the rest to -1.

    Parameters
    ----------
    C : float or list of floats, default=1.0
        The weight of the squared errors. From a list, one decomposition finds the value whose leave-one-out
        outputs have the least mean squared error.
    kernel : str, Kernel or callable, default="rbf"
    degree : float, default=3
    gamma : float, "scale" or "auto", default="scale"
    coef0 : float, default=0.0
        These four are as for `SVC`.
    class_weight : dict or "balanced", default=None
    n_basis : int, default=None
        Expands on this many distinct random samples, while all samples stay in the loss. Memory then grows
        as the square of this number, and not of the number of samples.
    random_state : int or RandomState, default=None
        Draws those samples.
    n_jobs : int, default=all cores
        Threads for the kernel. Those of LAPACK are set through threadpoolctl.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
    support_ : ndarray of shape (n_support,)
    support_vectors_ : ndarray or sparse matrix of shape (n_support, n_features)
    dual_coef_ : ndarray of shape (n_outputs, n_support)
    intercept_ : ndarray of shape (n_outputs,)
        There is one output for two classes, and otherwise one per class.
    kernel_ : Kernel, callable or "precomputed"
    C_ : float
    leave_one_out_errors_ : ndarray of shape (len(C),)
        The mean squared leave-one-out error of each value, if `C` is a list.
    leave_one_out_decision_ : ndarray in the layout of `decision_function`
        For a single C, reading it costs about two fits.
    """

    _rules: ClassVar = _LeastSquaresSvm._rules | {"class_weight": CLASS_WEIGHT}

    def __init__(
        self,
        *,
        C: ArrayLike = 1.0,
        kernel: Any = "rbf",
        degree: float = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        n_basis: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(C=C, kernel=kernel, degree=degree, gamma=gamma, coef0=coef0)
        self.class_weight = class_weight
        self.n_basis = n_basis
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fits the classifier. Each sample's weight multiplies C."""
        with self._fitting():
            samples = validate_samples(self, X, reset=True)
            self.classes_, labels = class_labels(self, y, samples.shape[0])
            counts = weights = validate_weights(sample_weight, len(labels))
            self.class_weight_ = class_weights(self.class_weight, self.classes_, labels, counts)
            if self.class_weight is not None:
                weights = validate_weights(counts * self.class_weight_[labels], len(labels))
            self._fit(samples, labels, SignedTargets(labels, len(self.classes_)), counts, weights)
        return self


class LSSVR(MultiOutputMixin, RegressorMixin, _LeastSquaresSvm):
    """Least-squares support vector regression, which is ordinary kriging with a nugget of 1 / C.

    The parameters and attributes are those of `LSSVC`, without the classes. There is one output per column of
    y, and a list of C values is chosen from by the mean over all of them.
    """

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fits y, of shape (n_samples,) or (n_samples, n_outputs). Each sample's weight multiplies C."""
        with self._fitting():
            samples = validate_samples(self, X, reset=True)
            if y is not None and type(y) is not np.ndarray:
                y = check_array(y, ensure_2d=False, input_name="y")
            self._is_vector = y is None or np.ndim(y) != 2
            if self._is_vector:
                targets = finite_doubles(validate_target(self, y, samples.shape[0]), "y")[:, None]
            else:
                targets = check_array(y, dtype=np.float64, input_name="y")
                check_consistent_length(samples, targets)
            weights = validate_weights(sample_weight, len(targets))
            self._fit(samples, self._shaped(targets), targets, weights, weights)
        return self

    def predict(self, X: MatrixLike, return_std: bool = False) -> Any:
        """The predictions, and with `return_std` also their kriging errors, in the same shape.

        The error is that of the noise-free function: std^2 = s^2 (k(x, x) - h'M^-1 h), where M is the matrix
        of the fit, h = [k(X, x); 1], and s^2 = y'c / (n - 1) over the n samples of positive weight.
        Each such call factorises M again, so pass all the samples at once.
        """
        mean = self._shaped(self._outputs(X))
        return (
            (mean, self._shaped(self._deviations(validate_samples(self, X, reset=False))))
            if return_std
            else mean
        )

    def _deviations(self, X: Matrix) -> Doubles:
        if self._weights is None or is_precomputed(self.kernel_):
            raise ValueError(
                "return_std needs the exact model (n_basis=None) and a kernel that is not precomputed."
            )
        bound, targets, threads = self._bound(), self._targets[self.support_], thread_count(self.n_jobs)
        system = DualRidge(self._gram(bound, None, copies=1), targets, self._weights, [1 / self.C_])
        variances = bound.diagonal(X, threads)
        for rows in bands(X.shape[0], bound.size):
            variances[rows] -= system.explained_variance(bound.block(X[rows], threads))
        # The coefficients sum to zero, so centring changes only the rounding.
        scales = ((targets - targets.mean(axis=0)) * self.dual_coef_.T).sum(axis=0) / max(1, bound.size - 1)
        return np.asarray(np.sqrt(np.outer(variances.clip(0), scales.clip(0))))

    def _shaped(self, outputs: Doubles) -> Doubles:
        return outputs[:, 0] if self._is_vector else outputs
