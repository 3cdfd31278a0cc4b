"""What the five SVMs share: the way into the core's solver, the fitted attributes, and the way out."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.callback import with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._estimator import Estimator
from kernelrs._progress import ProgressMixin, Report
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    MatrixLike,
    as_matrix,
    to_core,
    to_dense,
    validate_samples,
    validate_weights,
)
from kernelrs.kernels import Kernel, Linear
from kernelrs.kernels._leaves import GAMMA, VarianceOverflowError
from kernelrs.kernels._names import BY_NAME, KERNEL, fitted_kernel, is_plain_callable, is_precomputed
from kernelrs.svm import _function_kernel as function_kernel
from kernelrs.svm._forecast import warn_if_slow

C_RULE = rules.number(0, brackets="(]")
NU_RULE = rules.number(0, 1, "(]")
COMPUTED_KERNEL = rules.one_of(*BY_NAME) | rules.CALLABLE
# An earlier solution's support, coefficients and bound.
type Start = tuple[NDArray[np.uint32], Doubles, float]

COMMON_PARAMETERS = """\
kernel : str, Kernel or callable, default="rbf"
        A name such as "linear", "poly", "rbf" or "sigmoid", an object from `kernelrs.kernels`, a function
        that returns the matrix of two blocks of samples, or "precomputed".
    degree : int, default=3
    gamma : "scale", "auto" or float, default="scale"
    coef0 : float, default=0.0
        The parameters of a kernel that is given by name.
    tol : float, default=1e-3
        The largest optimality gap, in float64 and in units of the decision function.
    shrinking : bool, default=True
        Whether to set aside the samples that are far from the margin while solving.
    cache_size : float, default=200
        Megabytes for rows of the kernel matrix. It changes only the speed.
    verbose : bool, default=False
        Whether to show a progress bar.
    max_iter : int, default=-1
        The most steps for each pair of classes, or -1 for no limit.
    max_time : float, default=None
        Seconds after which to stop with a usable model and a warning.
    warm_start : bool, default=False
        Whether `fit` starts from the previous solution.
    n_jobs : int, default=all cores
        It changes only the speed.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, n_iter_, fit_status_, shape_fit_
        As in scikit-learn.
    kernel_ : Kernel, callable or "precomputed"
        The kernel, with gamma as a number.
    kkt_gap_, objective_, margin_ : ndarray of shape (n_pairs,)
        The optimality gap in float64, the dual objective as LIBSVM reports it, and 1 / |w|."""


def without(parameters: Mapping[str, rules.Rule], *names: str) -> dict[str, rules.Rule]:
    return {name: rule for name, rule in parameters.items() if name not in names}


def pair_number(own: NDArray[Any], other: NDArray[Any], n_classes: int) -> NDArray[Any]:
    """The position of a pair of classes in LIBSVM's order."""
    first, second = np.minimum(own, other), np.maximum(own, other)
    return np.asarray(first * n_classes - first * (first + 1) // 2 + second - first - 1)


class BaseSVM(ProgressMixin, Estimator):
    _sources = ("support_", "support_vectors_", "dual_coef_", "intercept_")
    _rules: ClassVar[Mapping[str, rules.Rule]] = {
        "kernel": KERNEL,
        "degree": rules.integer(0),
        "gamma": GAMMA,
        "coef0": rules.FINITE,
        "tol": rules.POSITIVE,
        "shrinking": rules.BOOLEAN,
        "cache_size": rules.POSITIVE,
        "verbose": rules.VERBOSE,
        "max_iter": rules.integer(-1),
        "max_time": rules.MAX_TIME,
        "warm_start": rules.BOOLEAN,
        "n_jobs": rules.N_JOBS,
    }
    # They must agree again when the model is next used.
    _resizable: ClassVar = {"support_": 0, "support_vectors_": 0, "dual_coef_": 1}

    kernel: Any
    tol: float
    shrinking: bool
    cache_size: float
    max_iter: int
    max_time: float | None
    warm_start: bool
    n_jobs: int | None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__:
            cls.__doc__ = cls.__doc__.replace("{common}", COMMON_PARAMETERS)

    def _store(self, parameters: dict[str, Any]) -> None:
        for name in self._rules:
            setattr(self, name, parameters[name])

    def _formulation(self) -> _core.Formulation:
        raise NotImplementedError

    def _targets(self, y: Any, weights: Doubles) -> tuple[Doubles, list[float]]:
        """The targets as the core takes them, and the weight of each class."""
        raise NotImplementedError

    def _probability_seed(self) -> int | None:
        return None

    @with_callbacks
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For `kernel="precomputed"`, the kernel matrix of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            A whole number has the effect of repeating the row. Negative weights count as zero.
        """
        with self._fitting(), self._reporting("gap", X, y, sample_weight) as report:
            early_stop = self._train(X, y, sample_weight, report)
        if early_stop:
            warnings.warn(self._explain(early_stop), ConvergenceWarning, stacklevel=3)
        return self

    def _train(
        self, X: MatrixLike, y: Any, sample_weight: ArrayLike | None, report: Report | None
    ) -> str | None:
        earlier = self._earlier_solution()
        if sp.issparse(X) and is_precomputed(self.kernel):
            raise TypeError("Sparse precomputed kernels are not supported.")
        if not is_plain_callable(self.kernel):
            X = validate_samples(self, X, reset=True)
        n_samples, threads = function_kernel.count(X), thread_count(self.n_jobs)
        weights = validate_weights(sample_weight, n_samples)
        targets, class_weights = self._targets(y, weights)
        self.kernel_ = self._fitted_kernel(X, targets, weights, threads)
        warn_if_slow(self, X, targets, class_weights, weights, threads)
        start = earlier if earlier and self.shape_fit_[0] <= n_samples else None
        return self._solve(X, targets, weights, class_weights, start, report)

    def _solve(
        self,
        X: Any,
        targets: Doubles,
        weights: Doubles,
        class_weights: list[float],
        start: Start | None,
        report: Report | None,
    ) -> str | None:
        """Trains with the fitted kernel, and sets the attributes. Returns why it stopped early."""
        formulation = self._formulation()
        fit = self._trainer(formulation).train(
            *self._kernel_source(X),
            targets,
            weights,
            class_weights=class_weights,
            warm_start=start,
            threads=thread_count(self.n_jobs),
            progress=report,
        )
        self._adopt(fit, X, formulation)
        return fit.early_stop

    def _trainer(self, formulation: _core.Formulation, **overrides: Any) -> _core.SvmTrainer:
        settings: dict[str, Any] = {
            "tol": self.tol,
            "shrinking": bool(self.shrinking),
            "cache_megabytes": self.cache_size,
            "max_iter": None if self.max_iter == -1 else min(self.max_iter, 2**63),
            "max_time": self.max_time,
            "probability_seed": None if "probability_seed" in overrides else self._probability_seed(),
            "solver": getattr(self, "solver", "auto"),
        }
        return _core.SvmTrainer(formulation, **settings | overrides)

    def _earlier_solution(self) -> Start | None:
        if not (self.warm_start and hasattr(self, "support_")):
            return None
        return self.support_.astype(np.uint32), self._core_coefficients(), self._bound

    def _fitted_kernel(self, X: Any, targets: Doubles, weights: Doubles, threads: int) -> Any:
        if is_precomputed(self.kernel) or is_plain_callable(self.kernel):
            return self.kernel
        try:
            return fitted_kernel(self, X, targets, weights, threads)
        except VarianceOverflowError as error:
            raise ValueError(f"The dual coefficients or intercepts are not finite, since {error}") from None

    def _kernel_source(self, X: Any) -> tuple[Any, Any]:
        """The `kernel` and `x` of `SvmTrainer.train`."""
        kernel = self.kernel_
        if isinstance(kernel, Kernel):
            return kernel._compiled(), to_core(X)
        if is_precomputed(kernel):
            return None, X
        if function_kernel.count(X) ** 2 <= function_kernel.BLOCK_VALUES:
            return None, function_kernel.evaluate(kernel, X, X)
        # One block on its own shows whether the function is symmetric.
        probe = function_kernel.take(X, np.arange(function_kernel.SMALL))
        _core.check_gram_matrix(function_kernel.evaluate(kernel, probe, probe))

        def block(rows: NDArray[np.uint32], columns: NDArray[np.uint32]) -> Doubles:
            return function_kernel.evaluate(
                kernel, function_kernel.take(X, rows), function_kernel.take(X, columns)
            )

        return block, None

    def _adopt(self, fit: _core.SvmFit, X: Any, formulation: _core.Formulation) -> None:
        """Sets the fitted attributes, in scikit-learn's layout."""
        self.support_, self._n_support = fit.support, fit.counts
        self.shape_fit_: tuple[int, ...] = X.shape if hasattr(X, "shape") else (len(X),)
        self.dual_coef_: Any = self._signed(fit.coefficients)
        self.intercept_: Doubles = self._signed(fit.intercepts)
        self.support_vectors_: Any = np.empty((0, 0))
        if isinstance(self.kernel_, Kernel):
            vectors = X.take(self.support_, axis=0) if isinstance(X, np.ndarray) else X[self.support_]
            self.support_vectors_ = vectors.astype(np.float64, copy=False)
            if not isinstance(X, np.ndarray):
                self.dual_coef_ = type(X)(self.dual_coef_)
        self._function_basis = None
        if is_plain_callable(self.kernel_):
            keeps_all = self.shape_fit_[0] <= function_kernel.SMALL or not len(self.support_)
            self._function_basis = function_kernel.take(
                X, np.arange(self.shape_fit_[0]) if keeps_all else self.support_
            )
        self._sigmoids, self._bound, self._kernel_values = fit.sigmoids, formulation.bound, fit.kernel_values
        self.n_iter_ = fit.steps if len(self._n_support) > 1 else int(fit.steps[0])
        self.kkt_gap_, self.objective_, self.margin_ = fit.gaps, fit.objectives, fit.margins
        self.fit_status_ = int(fit.early_stop is not None)

    def _sign(self) -> int:
        """With two classes, scikit-learn's decision function is the negative of LIBSVM's."""
        return -1 if len(self._n_support) == 2 else 1

    def _signed(self, values: ArrayLike) -> Doubles:
        """From either's signs to the other's, without copying the large matrix of many classes."""
        doubles = np.asarray(values, dtype=np.float64)
        return doubles if self._sign() == 1 else 0.0 - doubles

    def _explain(self, early_stop: str) -> str:
        scaling = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
        gap = f"The optimality gap is {self.kkt_gap_.max():.3g}, against tol={self.tol:g}."
        if np.isinf(self.kkt_gap_).any():
            gap = "The model is that of a random subsample."
        if early_stop == "max_iter":
            return f"Solver terminated early (max_iter={self.max_iter}).  {scaling} {gap}"
        if early_stop == "callback":
            return f"Solver terminated early, as a callback asked. {gap}"
        cause = "a small nu, which leaves no margin" if "C" not in self._rules else "a large C"
        if early_stop == "max_time":
            what = f"Solver terminated early (max_time={self.max_time})."
            return f"{what} {gap} Unscaled features slow it, as does {cause}."
        what = "Solver stalled at the limit of float64."
        if self.kkt_gap_.max() <= self.tol:
            gap = "Rounding errors in the decision function exceed tol."
        return f"{what} {gap} The likely cause is {cause}, unscaled features or a tiny tol."

    def _core_coefficients(self) -> Doubles:
        return self._signed(to_dense(self.dual_coef_))

    def _check_shapes(self) -> None:
        counts = {self._n_support.sum(), len(self.support_), *np.shape(self.dual_coef_)[1:]}
        if isinstance(self.kernel_, Kernel):
            counts.add(np.shape(self.support_vectors_)[0])
        if len(counts) > 1 or np.ndim(self.dual_coef_) != 2 or np.ndim(self.intercept_) != 1:
            raise ValueError(
                f"The internal representation of {type(self).__name__} was altered: the shapes of support_, "
                "n_support_, support_vectors_, dual_coef_ and intercept_ do not agree."
            )

    def _build_handle(self) -> _core.SvmModel:
        self._check_shapes()
        basis: Any
        if isinstance(self.kernel_, Kernel):
            vectors = (
                as_matrix(self.support_vectors_) if len(self.support_) else np.empty((0, self.shape_fit_[1]))
            )
            basis = self.kernel_._compiled(), to_core(vectors)
        else:
            basis = self._columns()
        intercepts = self._signed(self.intercept_).tolist()
        sizes, threads = self._n_support.tolist(), thread_count(self.n_jobs)
        return _core.SvmModel(
            basis, sizes, self._core_coefficients(), intercepts, self._sigmoids.tolist(), threads=threads
        )

    def _columns(self) -> tuple[list[int], int]:
        """Where the support vectors are in a row of given kernel values, and the width of that row."""
        width = self.shape_fit_[0]
        if self._function_basis is not None and (kept := function_kernel.count(self._function_basis)) < width:
            return list(range(kept)), kept
        return self.support_.tolist(), width

    def _apply(self, X: MatrixLike, output: str, *, validate: bool = True) -> Doubles:
        model: _core.SvmModel = self._handle()
        threads = thread_count(self.n_jobs)
        if self._function_basis is not None:
            blocks = function_kernel.row_blocks(self.kernel_, X, self._function_basis)
            return np.concatenate([model.apply(block, output, threads) for block in blocks])
        X = validate_samples(self, X, reset=False) if validate else X
        if not isinstance(X, np.ndarray) and not sp.issparse(self.support_vectors_):
            raise ValueError(f"cannot use sparse input in {type(self).__name__!r} trained on dense data")
        return model.apply(to_core(X), output, threads)

    @property
    def n_support_(self) -> NDArray[np.int32]:
        """The number of support vectors of each class."""
        check_is_fitted(self)
        return self._n_support

    @property
    def _gamma(self) -> float:
        """The name under which tools such as skl2onnx look for the fitted gamma."""
        gamma: float = getattr(self.kernel_, "gamma", 0.0)
        return gamma

    @property
    def coef_(self) -> Any:
        """The weights of a linear kernel, one row per pair of classes. Read-only."""
        if not isinstance(getattr(self, "kernel_", None), Linear):
            raise AttributeError("coef_ is only available when fitted with a linear kernel")
        weights = self._pair_coefficients() @ self.support_vectors_
        if not isinstance(weights, np.ndarray):
            weights = type(self.support_vectors_)(weights)
        (weights if isinstance(weights, np.ndarray) else weights.data).flags.writeable = False
        return weights

    def _pair_coefficients(self) -> sp.csr_array[np.float64]:
        """The coefficient of every support vector in every pair's decision function."""
        values, n_classes = sp.coo_array(self.dual_coef_), len(self._n_support)
        own = np.repeat(np.arange(n_classes), self._n_support)[values.col]
        other = values.row + (values.row >= own)
        pair = pair_number(own, other, n_classes)
        return sp.csr_array(
            (values.data, (pair, values.col)), (max(1, math.comb(n_classes, 2)), values.shape[1])
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "support_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags
