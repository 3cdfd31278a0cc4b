"""A fitted `SVC` as the criteria see it: one two-class machine per pair, in the notation of their papers.

alpha is unsigned, c = sign * alpha, and f = K c + b is positive for the first class of a pair. The free
vectors F have 0 < alpha < bound. The squared hinge is the hard margin on K + diag(shift).
"""

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from kernelrs import _core
from kernelrs._algebra.ridge import lapack_threads
from kernelrs._memory import require_square_matrices
from kernelrs._parameters import check_parameters
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    as_matrix,
    refuse_underflow,
    to_core,
    validate_weights,
)
from kernelrs.kernels._bound import BoundKernel, take_rows
from kernelrs.kernels._learned import refuse_label_leak
from kernelrs.kernels._leaves import Linear
from kernelrs.kernels._names import fitted_kernel, is_plain_callable, is_precomputed
from kernelrs.model_selection._chains import is_indefinite
from kernelrs.model_selection._folds import Data, Rows, fitted_head, head_of, last_step
from kernelrs.model_selection._kernel_gradient import Gradient, contracted, prefixed
from kernelrs.svm import SVC

# Relative to the diagonal. It makes H invertible where free vectors depend on each other.
RIDGE = 1e-12
# The most rows, and the fewest features, for which the kernel matrix is computed only once.
_TABLE_ROWS, _TABLE_FEATURES = 2048, 100


class NotApplicableError(ValueError):
    """A criterion was asked outside the conditions under which it holds."""


def require(condition: Any, name: str, reason: str) -> None:
    if not condition:
        raise NotApplicableError(f"{name} {reason}")


def require_independent_rows(name: str, model: Any, groups: Any) -> None:
    require(
        groups is None,
        name,
        "leaves out one row at a time, so it cannot respect groups. Use cross-validation.",
    )
    refuse_label_leak(getattr(model, "kernel", None), name)


def preprocessed(name: str, estimator: Any, data: Data) -> Data:
    """What a pipeline's last step trains on. The other steps see all rows, and so must not see y."""
    head = head_of(estimator)
    try:
        return fitted_head(head, data._replace(y=None))[1]._replace(y=data.y)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        # If y is not the reason, this raises the steps' own error.
        fitted_head(head, data)
        reason = "cannot leave rows out of preprocessing that learns from y. Use cross-validation."
        raise NotApplicableError(f"{name} {reason}") from error


def require_svc(name: str, estimator: Any, margin: str | None = None) -> SVC:
    """`margin` is "hinge" for that loss, or "hard" for the hard margin and the squared hinge."""
    model = last_step(estimator)[1]
    require(type(model) is SVC, name, f"is defined for kernelrs.svm.SVC, and not for {type(model).__name__}.")
    svc: SVC = model
    check_parameters(svc, svc._rules)
    require(not is_indefinite(svc), name, "needs a positive semidefinite kernel.")
    require(margin != "hinge" or model.loss == "hinge", name, 'holds only for loss="hinge".')
    is_hard = model.loss == "squared_hinge" or math.inf == model.C
    require(margin != "hard" or is_hard, name, 'holds only for loss="squared_hinge" or C=inf.')
    return svc


def _repays_a_table(X: Matrix, kernel: Any) -> bool:
    """The linear kernel is cheap through w, and is centred only when the core computes it."""
    is_costly = (
        kernel not in ("linear", "precomputed") if isinstance(kernel, str) else not isinstance(kernel, Linear)
    )
    fits = X.shape[0] <= _TABLE_ROWS and X.shape[1] >= _TABLE_FEATURES
    return bool(fits and is_costly and not is_plain_callable(kernel))


class Analysis:
    """An estimator's last step, which is an `SVC`, fitted on data that the other steps have prepared.

    With `tabulates`, a small matrix of costly values is computed once, and `model` takes that in place of X.
    """

    def __init__(self, estimator: Any, data: Data, *, tabulates: bool = False) -> None:
        self.prefix, self.given = last_step(estimator)
        self.model, self.threads = clone(self.given), thread_count(self.given.n_jobs)
        self.X = self.inputs = as_matrix(data.X)
        self.model.probability, self.weights = False, validate_weights(data.weights, self.X.shape[0])
        self.kernel: Any
        if tabulates and _repays_a_table(self.X, self.model.kernel):
            refuse_underflow(self.X)
            self.kernel = fitted_kernel(self.model, self.X, None, self.weights, self.threads)
            self.inputs = BoundKernel(self.kernel, self.X).gram(self.X, self.threads)
            self.model.kernel = "precomputed"
            self.model.fit(self.inputs, data.y, data.weights)
        else:
            self.kernel = self.model.fit(self.X, data.y, data.weights).kernel_
        self.labels = np.searchsorted(self.model.classes_, np.ravel(data.y))
        self.pairs = list(itertools.combinations(range(len(self.model.classes_)), 2))
        self.coefficients = self.model._core_coefficients()

    @classmethod
    def on_all_rows(
        cls,
        name: str,
        margin: str | None,
        estimator: Any,
        X: MatrixLike,
        y: Any,
        weights: ArrayLike | None,
        groups: Any,
    ) -> Analysis:
        require_independent_rows(name, require_svc(name, estimator, margin), groups)
        return cls(estimator, preprocessed(name, estimator, Data.checked(X, y, weights)), tabulates=True)

    @functools.cached_property
    def decisions(self) -> Doubles:
        """f at each training row, with a column per pair."""
        return np.asarray(self.model._apply(self.inputs, "pairs"))

    def machines(self) -> list[Machine]:
        """Those that have both of their classes."""
        machines = (Machine(self, pair) for pair in range(len(self.pairs)))
        return [machine for machine in machines if machine.alpha.any()]

    def mean(self, values: NDArray[Any]) -> float:
        return float(np.average(values, weights=self.weights))

    def named(self, kernel_gradient: Gradient, in_cost: float) -> Gradient:
        """Under the names that `set_params` takes."""
        own = prefixed("kernel__", kernel_gradient)
        if isinstance(self.given.kernel, str):
            own = {name: value for name, value in kernel_gradient.items() if name in self.model._rules}
        return prefixed(self.prefix, {"C": in_cost} | own)


class Machine:
    """Its vectors run over `rows`, and its methods take positions among those."""

    def __init__(self, whole: Analysis, pair: int) -> None:
        model, (first, second) = whole.model, whole.pairs[pair]
        factors = whole.weights * model.class_weight_[whole.labels]
        self.whole, self.pair = whole, pair
        self.rows = np.flatnonzero(((whole.labels == first) | (whole.labels == second)) & (factors > 0))
        self.weights, self.signs = (
            whole.weights[self.rows],
            np.where(whole.labels[self.rows] == first, 1.0, -1.0),
        )
        # In LIBSVM's layout a vector has a row for each class but its own.
        c, support = np.zeros(len(factors)), model.support_
        c[support] = np.where(whole.labels[support] == first, *whole.coefficients[[second - 1, first]])
        self.c = c[self.rows]
        self.alpha, costs = abs(self.c), model.C * factors[self.rows]
        is_squared = model.loss == "squared_hinge"
        self.shift = 1 / costs if is_squared else np.zeros(len(costs))
        self.is_bounded = (self.alpha >= costs * (1 - 1e-9)) & (not is_squared)
        self.support, self.free = (
            np.flatnonzero(self.alpha),
            np.flatnonzero((self.alpha > 0) & ~self.is_bounded),
        )

    @property
    def margins(self) -> Doubles:
        return np.asarray(self.signs * self.whole.decisions[self.rows, self.pair])

    def samples(self, positions: Rows | slice) -> Matrix:
        return self._rows_of(self.whole.X, positions)

    def _rows_of(self, X: Matrix, positions: Rows | slice) -> Matrix:
        rows = self.rows[positions]
        return X if len(rows) == X.shape[0] else take_rows(X, rows)

    def kernel_on(self, positions: Rows | slice) -> BoundKernel:
        kernel = self.whole.model.kernel_
        return BoundKernel(
            kernel, self.rows[positions] if is_precomputed(kernel) else self.samples(positions)
        )

    def block(self, rows: Rows | slice, columns: Rows | slice) -> Doubles:
        return self.kernel_on(columns).block(self._rows_of(self.whole.inputs, rows), self.whole.threads)

    def diagonal(self) -> Doubles:
        if is_precomputed(self.whole.model.kernel_):
            return np.asarray(self.whole.inputs.diagonal()[self.rows], dtype=np.float64)
        bound = self.kernel_on(slice(None))
        return bound.diagonal(bound.basis, self.whole.threads)

    def solve(self, right: Doubles) -> Doubles:
        """H^-1 right."""
        with lapack_threads(len(right)):
            return np.asarray(np.linalg.solve(self._bordered(), right))

    def inverse(self, smoothing: Doubles | float = 0.0) -> Doubles:
        """(H + diag(smoothing, 0))^-1."""
        H, inner = self._bordered(), np.arange(len(self.free))
        H[inner, inner] += smoothing
        with lapack_threads(len(H)):
            return np.asarray(np.linalg.inv(H))

    def _bordered(self) -> Doubles:
        """H = [[K_FF + shift, 1], [1', 0]]."""
        size = len(self.free)
        require_square_matrices(size, 5, "Use cross-validation, or fewer rows.")
        H = np.ones((size + 1, size + 1))
        H[:size, :size], H[size, size] = self.block(self.free, self.free), 0
        inner = np.arange(size)
        H[inner, inner] += self.shift[self.free] + RIDGE * (H.diagonal().max() or 1)
        return H

    def ball(self, shift: Doubles) -> tuple[float, Doubles]:
        """R^2 for the smallest ball around the rows in feature space, and the weights of its centre."""
        model, everything = self.whole.model, slice(None)
        source: Any
        if is_precomputed(model.kernel_) or is_plain_callable(model.kernel_):
            require_square_matrices(len(self.rows), 2, "Use one of the kernels in kernelrs.kernels.")
            source = None, self.block(everything, everything)
        else:
            source = model.kernel_._compiled(), to_core(self.samples(everything))
        trainer = model._trainer(model._formulation())
        return _core.enclosing_ball(trainer, source, self.diagonal(), shift, threads=self.whole.threads)

    def contracted(self, X: Matrix, columns: Rows, weights: Callable[[slice], Doubles]) -> Gradient:
        return contracted(self.whole.kernel, X, self.samples(columns), weights, self.whole.threads)


_PARAMETERS = """Parameters
    ----------
    estimator : SVC, or a pipeline that ends in one
        gamma, class weights and preprocessing are fixed on all rows. Steps that need y are refused.
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    sample_weight : array-like of shape (n_samples,), default=None
        Multiplies a row's C, and its share in a mean.
    groups : None
        Refused, since the criterion takes the rows to be independent."""
_GRADIENT = """return_gradient : bool, default=False
        Whether to return a dict too, of derivatives in the logarithms of C and the kernel's parameters."""


def documented[Function: Callable[..., Any]](criterion: Function) -> Function:
    """Fills in the parameters that the criteria share."""
    text = "    " + inspect.cleandoc(criterion.__doc__ or "").replace("\n", "\n    ")
    criterion.__doc__ = text.replace("{parameters}", _PARAMETERS).replace("{gradient}", _GRADIENT).lstrip()
    return criterion
