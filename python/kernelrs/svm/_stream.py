"""What the classifiers that learn as data arrives share: the rows that they hold, and their solution."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._labels import encode_labels
from kernelrs._progress import Report
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    class_weights,
    to_dense,
    validate_samples,
    validate_target,
    validate_weights,
)
from kernelrs.kernels._base import Kernel
from kernelrs.kernels._bound import finite_samples, take_rows
from kernelrs.svm._base import COMPUTED_KERNEL, without
from kernelrs.svm._classifiers import BaseSVC, margins_of

# Fewer samples say too little about the variance that gamma="scale" needs.
_SETTLING = 20


class Rows(NamedTuple):
    """Samples with their part of the solution, in LIBSVM's layout and signs. No array is ever written to."""

    X: Matrix
    labels: NDArray[np.uint32]
    weights: Doubles
    # Numbers in order of arrival.
    keys: NDArray[np.uint64]
    # A row for each class other than the sample's own. The decision value of a new sample is NaN.
    coefficients: Doubles
    decisions: Doubles

    def take(self, positions: NDArray[np.intp]) -> Rows:
        X = take_rows(self.X, positions)
        return Rows(X, *(values.take(positions, axis=-1) for values in self[1:]))  # type: ignore[arg-type]

    def joined(self, new: Rows) -> Rows:
        if isinstance(self.X, np.ndarray):
            X: Any = np.concatenate([self.X, to_dense(new.X)])
        else:
            X = sp.vstack([self.X, type(self.X)(new.X)], format="csr")
        pairs: Any = zip(self[1:], new[1:], strict=True)
        return Rows(X, *(np.concatenate(pair, axis=-1) for pair in pairs))

    def margins(self) -> Doubles:
        """y f(x) against each other class."""
        return margins_of(self.decisions, self.labels)


def _unsolved(n_classes: int, count: int) -> tuple[Doubles, Doubles]:
    """The coefficients and decision values of new samples."""
    return np.zeros((n_classes - 1, count)), np.full((n_classes - 1, count), np.nan)


class StreamSVC(BaseSVC):
    _rules: ClassVar = {
        **without(BaseSVC._rules, "probability", "random_state", "warm_start", "verbose"),
        "kernel": COMPUTED_KERNEL,
        "C": rules.POSITIVE,
    }
    probability = warm_start = verbose = False
    C: float
    class_weight: Any
    _updater: _core.SvmUpdater

    def _formulation(self) -> _core.Formulation:
        return _core.Formulation.c_svc(self.C, False)

    @contextlib.contextmanager
    def _fitting(self) -> Iterator[None]:
        coefficients, slot = vars(self).get("dual_coef_"), vars(self).get("_slot")
        try:
            with super()._fitting():
                yield
            if slot and vars(self)["dual_coef_"] is coefficients:
                self._slot = slot
        except BaseException:
            # The updater remembers rows by key, and a call that fails gives its keys back.
            if hasattr(self, "_updater"):
                self._updater = _core.SvmUpdater()
            raise

    def _learn(self, new: Rows, report: Report | None, *, whole: bool) -> str | None:
        """Takes in some rows, which are the `whole` data in `fit`. Returns why it stopped early."""
        raise NotImplementedError

    def _train(
        self, X: MatrixLike, y: Any, sample_weight: ArrayLike | None, report: Report | None
    ) -> str | None:
        return self._learn(self._receive(X, y, sample_weight, None, first=True), report, whole=True)

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from more samples. The first call fixes the classes.

        The call that brings the samples to 20 fixes gamma="scale", and the first call any other kernel.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        classes : array-like, default=None
            All classes. The first call needs them if its `y` lacks some.
        sample_weight : array-like of shape (n_samples,), default=None
        """
        with self._fitting():
            new = self._receive(X, y, sample_weight, classes, first=not self.__sklearn_is_fitted__())
            early_stop = self._learn(new, None, whole=False)
        return self._warn(early_stop)

    def _warn(self, early_stop: str | None) -> Self:
        if early_stop:
            warnings.warn(self._explain(early_stop), ConvergenceWarning, stacklevel=3)
        return self

    def _receive(
        self, X: MatrixLike, y: Any, sample_weight: ArrayLike | None, classes: Any, *, first: bool
    ) -> Rows:
        X = finite_samples(validate_samples(self, X, reset=first))
        count, weights = X.shape[0], validate_weights(sample_weight, X.shape[0])
        y = validate_target(self, y, count)
        # A later label only has to be a known one, which is far cheaper to check.
        found, labels = (
            (y, np.zeros(1, np.intp)) if count == 1 and not first else encode_labels(y, self.n_jobs)
        )
        if first:
            self.classes_, self.n_samples_seen_ = found if classes is None else np.unique(classes), 0
            if len(self.classes_) < 2:
                raise ValueError("There is only one class. Name all of them in partial_fit's `classes`.")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"`classes={classes!r}` is not the same as on the first call: {self.classes_!r}")
        known = {label: position for position, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in found.tolist() if label not in known]:
            raise ValueError(
                f"y has the labels {unknown}, which are not among the classes {self.classes_!r}."
            )
        labels = np.array([known[label] for label in found.tolist()])[labels]
        keys = np.arange(self.n_samples_seen_, self.n_samples_seen_ + count, dtype=np.uint64)
        new = Rows(X, labels.astype(np.uint32), weights, keys, *_unsolved(len(known), count))
        totals = np.bincount(labels, weights, len(known)).astype(float)
        self._class_totals: Doubles = totals if first else self._class_totals + totals
        if restarts := not first and self._is_provisional():
            new = self._held().joined(new)
            new = Rows(*new[:4], *_unsolved(len(known), len(new.keys)))
        if first or restarts:
            self.kernel_ = self._fitted_kernel(
                new.X, new.labels.astype(float), new.weights, thread_count(self.n_jobs)
            )
            self._hold(new.take(np.arange(0)))
            self._intercepts = np.zeros(len(known) * (len(known) - 1) // 2)
            self._updater = _core.SvmUpdater()
        self.n_samples_seen_ += count
        return new

    def _is_provisional(self) -> bool:
        """Whether the next samples will change gamma, and so start the solution afresh."""
        if self.n_samples_seen_ >= _SETTLING:
            return False
        settings = self.kernel.get_params().values() if isinstance(self.kernel, Kernel) else [self.gamma]
        return any(isinstance(value, str) and value == "scale" for value in settings)

    def _hold(self, rows: Rows) -> None:
        self.__dict__.update({f"_held_{name}": values for name, values in rows._asdict().items()})

    def _held(self) -> Rows:
        return Rows(*(getattr(self, f"_held_{name}") for name in Rows._fields))

    def _class_weights(self) -> Doubles:
        return class_weights(
            self.class_weight, self.classes_, np.arange(len(self.classes_)), self._class_totals
        )

    def _update(self, rows: Rows, movable: NDArray[np.bool_] | None = None) -> tuple[Rows, str | None]:
        """Solves on `rows`, from their earlier solution, and makes the result the model."""
        self.class_weight_ = self._class_weights()
        costs = rows.weights if self.class_weight is None else rows.weights * self.class_weight_[rows.labels]
        formulation = self._formulation()
        fit, (coefficients, decisions, intercepts) = self._updater.update(
            self._trainer(formulation),
            *self._kernel_source(rows.X),
            rows.labels,
            costs,
            rows.keys,
            ledger=(rows.coefficients, rows.decisions, self._intercepts.tolist()),
            movable=movable,
            threads=thread_count(self.n_jobs),
        )
        self._intercepts = np.array(intercepts)
        self._drop_handle()
        self._adopt(fit, rows.X, formulation)
        if self._function_basis is not None:
            self._function_basis = rows.X[self.support_] if len(self.support_) else 0 * rows.X[:1]
        self.support_ = rows.keys[self.support_].astype(np.int64)
        self.shape_fit_ = (self.n_samples_seen_, rows.X.shape[1])
        return rows._replace(coefficients=coefficients, decisions=decisions), fit.early_stop

    def _columns(self) -> tuple[list[int], int]:
        return list(range(len(self.support_))), max(1, len(self.support_))

    @property
    def gamma_(self) -> Any:
        """The kernel's gamma, as the first samples fixed it."""
        return self.kernel_.gamma

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_updater", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._updater = _core.SvmUpdater()
