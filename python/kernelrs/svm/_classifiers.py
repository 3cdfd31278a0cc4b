"""Support vector classification, one against one."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._labels import encode_labels
from kernelrs._validation import Doubles, Matrix, MatrixLike, class_weights, validate_samples, validate_target
from kernelrs.kernels._bound import bands
from kernelrs.kernels._learned import refuse_label_leak
from kernelrs.svm._base import C_RULE, NU_RULE, BaseSVM, pair_number


def margins_of(decisions: Doubles, labels: NDArray[Any]) -> Doubles:
    """y f(x) against each other class, from what `_own_decisions` returns."""
    return np.where(np.arange(len(decisions))[:, None] >= labels, decisions, -decisions)


class BaseSVC(ClassifierMixin, BaseSVM):
    _rules: ClassVar = {
        **BaseSVM._rules,
        # scikit-learn's own default is the word, which arrives with its `get_params()`.
        "probability": rules.BOOLEAN | rules.one_of("deprecated"),
        "class_weight": rules.CLASS_WEIGHT,
        "decision_function_shape": rules.one_of("ovr", "ovo"),
        "break_ties": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
    }

    def _targets(self, y: Any, weights: Doubles) -> tuple[Doubles, list[float]]:
        self.classes_, labels = encode_labels(validate_target(self, y, len(weights)), self.n_jobs)
        if len(self.classes_) < 2:
            raise ValueError(
                f"The number of classes has to be greater than one; got {len(self.classes_)} class"
            )
        self.__dict__.pop("_vote_order", None)
        self.class_weight_ = class_weights(self.class_weight, self.classes_, labels, weights)
        return labels.astype(np.float64), self.class_weight_.tolist()

    def _wants_probabilities(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"

    def _probability_seed(self) -> int | None:
        if not self._wants_probabilities():
            return None
        refuse_label_leak(self.kernel, "probability=True")
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _own_decisions(self, X: Matrix, labels: NDArray[Any]) -> Doubles:
        """For valid samples, their decision values in the layout of `dual_coef_` and LIBSVM's signs."""
        n_classes, own = len(self.classes_), labels.astype(np.intp)[:, None]
        other = np.arange(n_classes - 1) + (np.arange(n_classes - 1) >= own)
        pairs = pair_number(own, other, n_classes)
        parts = list(bands(len(labels), len(self.intercept_)))
        # A slice of a sparse matrix is a copy.
        outputs = (self._apply(X[band] if parts[1:] else X, "pairs", validate=False) for band in parts)
        decisions = [
            np.take_along_axis(values, pairs[band], axis=1)
            for values, band in zip(outputs, parts, strict=True)
        ]
        return np.ascontiguousarray(np.concatenate(decisions).T)

    def decision_function(self, X: MatrixLike) -> Doubles:
        """For two classes a vector, positive for the second. Otherwise a column per class or per pair."""
        if len(getattr(self, "classes_", ())) <= 2:
            return 0.0 - self._apply(X, "pairs").ravel()
        return self._apply(X, "scores" if self.decision_function_shape == "ovr" else "pairs")

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The class that wins most of its pairs."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self.break_ties and len(getattr(self, "classes_", ())) > 2:
            winners = self._apply(X, "scores").argmax(axis=1)
        elif (order := getattr(self, "_vote_order", None)) is not None:
            winners = order[self._votes(X)[:, order].argmax(axis=1)]
        else:
            winners = self._apply(X, "label").ravel().astype(np.intp)
        labels: NDArray[Any] = self.classes_.take(winners)
        return labels

    def _vote_thresholds(self) -> Doubles:
        """What a pair's value must exceed for its first class to win.

        In a model from a LIBSVM file, `_vote_order` has the classes as the file lists them. The later of a
        pair wins at zero, and the earlier wins a tied vote.
        """
        listed = np.argsort(getattr(self, "_vote_order", range(len(self.classes_))))
        first, second = np.triu_indices(len(listed), 1)
        return np.where(listed[first] > listed[second], -np.finfo(float).tiny, 0)

    def _votes(self, X: MatrixLike) -> Doubles:
        X, thresholds = validate_samples(self, X, reset=False), self._vote_thresholds()
        votes = np.zeros((X.shape[0], len(self.classes_)))
        ends = np.arange(len(self.classes_) - 1, 1, -1).cumsum()
        for band in bands(len(votes), len(thresholds)):
            wins = self._apply(X[band], "pairs", validate=False) > thresholds
            for first, won in enumerate(np.split(wins, ends, axis=1)):
                votes[band, first] += won.sum(axis=1)
                votes[band, first + 1 :] += ~won
        return votes

    @available_if(_wants_probabilities)
    def predict_proba(self, X: MatrixLike) -> Doubles:
        """The probability of each class. Needs `probability=True`."""
        if hasattr(self, "_sigmoids") and not self._sigmoids.size:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._apply(X, "probabilities")

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: MatrixLike) -> Doubles:
        """The logarithm of `predict_proba`."""
        logarithms: Doubles = np.log(self.predict_proba(X))
        return logarithms

    @property
    def probA_(self) -> Doubles:
        """Each pair's A in Platt's sigmoid 1 / (1 + exp(A f + B))."""
        return np.asarray(self._sigmoids[0])

    @property
    def probB_(self) -> Doubles:
        """Each pair's B in Platt's sigmoid."""
        return np.asarray(self._sigmoids[1])


class SVC(BaseSVC):
    """C-support vector classification.

    Parameters
    ----------
    C : float, default=1.0
        The cost of violating the margin. Infinity is the hard margin.
    loss : "hinge" or "squared_hinge", default="hinge"
        A violation v costs C v, or (C / 2) v^2.
    solver : "auto", "smo", "chunking", "osuna" or "svmlight", default="auto"
        The rule for working sets. All reach the same objective, and "auto" does so soonest.
    probability : bool, default=False
        Whether to calibrate `predict_proba` by five-fold cross-validation.
    class_weight : dict or "balanced", default=None
    decision_function_shape : "ovr" or "ovo", default="ovr"
    break_ties : bool, default=False
        Whether tied votes go to the most confident class, and not to the first.
    random_state : int or RandomState, default=None
        Shuffles the folds of `probability`.
    {common}
    classes_, class_weight_, probA_, probB_
        As in scikit-learn.
    """

    _rules: ClassVar = {
        **BaseSVC._rules,
        "C": C_RULE,
        "loss": rules.one_of("hinge", "squared_hinge"),
        "solver": rules.one_of("auto", "smo", "chunking", "osuna", "svmlight"),
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        loss: str = "hinge",
        solver: str = "auto",
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> _core.Formulation:
        return _core.Formulation.c_svc(self.C, self.loss == "squared_hinge")


class NuSVC(BaseSVC):
    """Nu-support vector classification.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the samples violates the margin, and at least this share supports it.
    probability : bool, default=False
        Whether to calibrate `predict_proba` by five-fold cross-validation.
    class_weight : dict or "balanced", default=None
    decision_function_shape : "ovr" or "ovo", default="ovr"
    break_ties : bool, default=False
        Whether tied votes go to the most confident class, and not to the first.
    random_state : int or RandomState, default=None
        Shuffles the folds of `probability`.
    {common}
    classes_, class_weight_, probA_, probB_
        As in scikit-learn.
    """

    _rules: ClassVar = {**BaseSVC._rules, "nu": NU_RULE}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> _core.Formulation:
        return _core.Formulation.nu_svc(self.nu)
