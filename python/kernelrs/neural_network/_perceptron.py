"""Rosenblatt's perceptron."""

import sys
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.callback import with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._algebra.scores import decided
from kernelrs._estimator import Estimator
from kernelrs._labels import encode_labels, positions
from kernelrs._progress import ProgressMixin
from kernelrs._threads import thread_count
from kernelrs._validation import (
    MatrixLike,
    to_core,
    validate_samples,
    validate_target,
    validate_weights,
)
from kernelrs.kernels._bound import linear_product
from kernelrs.neural_network._shared import (
    PATIENCE,
    class_factors,
    classes_to_learn,
)


class Perceptron(ClassifierMixin, ProgressMixin, Estimator):
    """Threshold units, one per class or one for two classes, trained by error correction.

    A unit that gets a sample wrong adds ``eta0`` times the sample to its weights if it should have fired,
    and subtracts it otherwise. It stops once it makes no errors, or no longer makes fewer.

    Parameters
    ----------
    activation : {"sign", "step"}, default="sign"
        At a sum of zero a sign unit is undecided, and so always wrong; a step unit is off.
    algorithm : {"online", "batch"}, default="online"
        Whether the corrections take effect after each sample, or together after each epoch.
    eta0 : float, default=1.0
    fit_intercept : bool, default=True
    keep_best : bool, default=True
        Whether each unit ends with the weights, among those after each epoch, that made the fewest errors.
        Otherwise it ends with the last, which are arbitrary when the classes are not separable.
    max_iter : int, default=1000
        The most epochs.
    tol : float, default=1e-3
        An epoch is idle unless it lowers a unit's least error rate by more than this.
    n_iter_no_change : int, inf or "auto", default="auto"
        A unit stops after this many idle epochs in a row: by default 5 online, and 100 in batch, where an
        epoch is one correction. With inf it goes on until it separates its class, or until `max_iter`.
    shuffle : bool, default=True
        Whether each epoch takes the samples in a new order.
    class_weight : dict or "balanced", default=None
        Multiplies each class's corrections and errors.
    warm_start : bool, default=False
        Whether `fit` starts from the present weights, and not from zero.
    random_state : int, RandomState or None, default=0
    verbose : bool, default=False
        Whether to show a progress bar.
    n_jobs : int, default=None
        Threads: all cores by default. Their number does not change the result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_units, n_features)
    intercept_ : ndarray of shape (n_units,)
    n_iter_ : int
        The epochs of the unit that trained longest.
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if the samples had named columns
    """

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "activation": rules.one_of("sign", "step"),
        "algorithm": rules.one_of("online", "batch"),
        "eta0": rules.POSITIVE,
        "fit_intercept": rules.BOOLEAN,
        "keep_best": rules.BOOLEAN,
        "max_iter": rules.integer(1),
        "tol": rules.NON_NEGATIVE,
        "n_iter_no_change": PATIENCE | rules.one_of("auto"),
        "shuffle": rules.BOOLEAN,
        "class_weight": rules.CLASS_WEIGHT,
        "warm_start": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
        "verbose": rules.VERBOSE,
        "n_jobs": rules.N_JOBS,
    }

    classes_: NDArray[Any]
    coef_: NDArray[Any]
    intercept_: NDArray[Any]

    def __init__(
        self,
        *,
        activation: str = "sign",
        algorithm: str = "online",
        eta0: float = 1.0,
        fit_intercept: bool = True,
        keep_best: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_iter_no_change: float | str = "auto",
        shuffle: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.activation = activation
        self.algorithm = algorithm
        self.eta0 = eta0
        self.fit_intercept = fit_intercept
        self.keep_best = keep_best
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.shuffle = shuffle
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    @with_callbacks
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on dense or sparse samples `X` with labels `y`. Negative weights count as zero."""
        with self._fitting():
            if not self._train(X, y, sample_weight, incremental=False):
                message = f"Some unit was still making corrections after max_iter={self.max_iter} epochs."
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    @with_callbacks
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch, and keep its last weights. The first call must name all `classes`."""
        with self._fitting():
            self.classes_ = classes_to_learn(self, classes)
            self._train(X, y, sample_weight, incremental=True)
        return self

    def decision_function(self, X: MatrixLike) -> NDArray[Any]:
        """The units' sums, of shape (n_samples,) for two classes and otherwise (n_samples, n_classes)."""
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        product = linear_product(np.transpose(self.coef_), self.intercept_)
        sums = product(validate_samples(self, X, reset=False), thread_count(self.n_jobs))
        return sums[:, 0] if sums.shape[1] == 1 else sums

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The class whose unit has the largest sum."""
        sums = self.decision_function(X)
        return decided(self.classes_, sums)

    def _train(self, X: MatrixLike, y: ArrayLike, sample_weight: Any, *, incremental: bool) -> bool:
        is_new = not (hasattr(self, "coef_") and (self.warm_start or incremental))
        samples = validate_samples(self, X, reset=is_new)
        target = validate_target(self, y, samples.shape[0])
        if is_new and not incremental:
            self.classes_, labels = encode_labels(target, self.n_jobs)
        else:
            labels = positions(self.classes_, target, self.n_jobs)
        if len(self.classes_) < 2:
            raise ValueError("The perceptron needs at least two classes, and got one class.")
        weights = validate_weights(sample_weight, len(labels))
        if self.class_weight is not None:
            weights = weights * class_factors(self, labels, weights)
        is_binary = len(self.classes_) == 2
        parameters = np.zeros((1 if is_binary else len(self.classes_), samples.shape[1] + 1))
        if not is_new:
            parameters[:, :-1], parameters[:, -1] = self.coef_, self.intercept_
        patience = self.n_iter_no_change
        if isinstance(patience, str):
            patience = 5 if self.algorithm == "online" else 100
        shuffles = self.shuffle and self.algorithm == "online"
        with self._reporting("errors", X, y, sample_weight) as report:
            self.n_iter_, settled = _core.train_perceptron(
                to_core(samples),
                labels - is_binary,
                weights,
                parameters,
                rate=self.eta0,
                fit_intercept=self.fit_intercept,
                step_units=self.activation == "step",
                batch=self.algorithm == "batch",
                keep_best=self.keep_best and not incremental,
                max_epochs=1 if incremental else min(self.max_iter, sys.maxsize),
                tolerance=self.tol * weights.sum(),
                patience=int(min(patience, sys.maxsize)),
                seed=int(check_random_state(self.random_state).randint(2**31)) if shuffles else None,
                threads=thread_count(self.n_jobs),
                progress=report,
            )
            self.coef_, self.intercept_ = (
                parameters[:, :-1].astype(samples.dtype),
                parameters[:, -1].astype(samples.dtype),
            )
        return settled

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
