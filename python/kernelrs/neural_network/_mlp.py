"""The multilayer perceptron as a classifier and as a regressor."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.callback import with_callbacks
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target

from kernelrs import _parameters as rules
from kernelrs._labels import encode_labels, positions
from kernelrs._validation import Matrix, MatrixLike, as_matrix
from kernelrs.neural_network._mlp_base import DOCUMENTED, MultilayerPerceptron
from kernelrs.neural_network._shared import class_factors, classes_to_learn, real_targets
from kernelrs.neural_network._training import Examples


@DOCUMENTED
class MLPClassifier(ClassifierMixin, MultilayerPerceptron):
    """A multilayer perceptron that classifies, trained by back-propagation.

    Parameters
    ----------
    {parameters}
    loss : {"log_loss", "squared_error"}, default="log_loss"
        Cross-entropy, or half the sum of squared errors of logistic outputs against targets of 0 and 1.
    class_weight : dict or "balanced", default=None
        Multiplies each class's losses, whatever the batch size. Not for several labels per sample.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    {attributes}
    """

    _rules: ClassVar[dict[str, rules.Rule]] = MultilayerPerceptron._rules | {
        "loss": rules.one_of("log_loss", "squared_error"),
        "class_weight": rules.CLASS_WEIGHT,
    }

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        loss: str = "log_loss",
        class_weight: dict[Any, float] | str | None = None,
        dropout: float = 0.0,
        target_loss: float | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    @available_if(MultilayerPerceptron._has_partial_fit)
    @with_callbacks
    def partial_fit(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch, going on from the present weights and optimiser.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : array-like of shape (n_classes,), default=None
            All classes that will ever appear. The first call needs them.

        Returns
        -------
        self
        """
        with self._fitting():
            self.classes_ = classes_to_learn(self, classes)
            self._train(X, y, sample_weight, None, incremental=True)
        return self

    def predict(self, X: MatrixLike) -> Matrix:
        """The likeliest class of each sample, or an indicator matrix of the labels above one half."""
        decisions = self._decide(self._apply(X))
        if decisions.ndim == 1:
            return self.classes_[decisions]
        return sp.csr_array(decisions) if self._label_form == "sparse" else decisions

    def predict_proba(self, X: MatrixLike) -> NDArray[Any]:
        """The probability of each class, in the order of `classes_`: shape (n_samples, n_classes)."""
        outputs = self._apply(X)
        if outputs.shape[1] == 1:
            return np.concatenate([1 - outputs, outputs], axis=1)
        if self.out_activation_ == "logistic" and self._label_form == "vector":
            outputs += np.finfo(outputs.dtype).tiny
            outputs /= outputs.sum(axis=1, keepdims=True)
        return outputs

    def predict_log_proba(self, X: MatrixLike) -> NDArray[Any]:
        """The logarithm of `predict_proba`."""
        probabilities = self.predict_proba(X)
        return np.log(probabilities, out=probabilities)

    def _decide(self, outputs: NDArray[Any]) -> NDArray[Any]:
        if self._label_form != "vector":
            return (outputs > 0.5).astype(int)
        if outputs.shape[1] > 1:
            return outputs.argmax(axis=1)  # type: ignore[no-any-return]
        return (outputs[:, 0] > 0.5) * (len(self.classes_) - 1)

    def _learn_outputs(self, target: Matrix, *, is_new: bool, incremental: bool) -> int:
        form = "vector" if target.ndim == 1 else "sparse" if sp.issparse(target) else "dense"
        if form != "vector" and (kind := type_of_target(target, "y")) != "multilabel-indicator":
            raise ValueError(f"Unknown label type: {kind}. A matrix of labels must hold only 0 and 1.")
        if not is_new and (form == "vector") != (getattr(self, "_label_form", form) == "vector"):
            raise ValueError("Training cannot change between one label and several labels per sample.")
        self._label_form = form
        if not incremental:
            classes = (
                encode_labels(target, self.n_jobs)[0] if form == "vector" else np.arange(target.shape[1])
            )
            if not (is_new or np.array_equal(classes, self.classes_)):
                raise ValueError(
                    "warm_start can only be used where `y` has the same classes as in the previous "
                    f"call to fit. Previously got {self.classes_}, `y` has {classes}"
                )
            self.classes_ = classes
        return len(self.classes_) if form != "vector" or len(self.classes_) > 2 else 1

    def _examples(self, samples: Matrix, target: Matrix, sample_weight: Any) -> Examples:
        examples = super()._examples(samples, target, sample_weight)
        if self.class_weight is None:
            return examples
        if target.ndim == 2:
            raise ValueError("class_weight needs one label per sample. Use sample_weight instead.")
        counts = np.ones(len(target)) if examples.weights is None else examples.weights
        weights = counts * class_factors(self, examples.targets.ravel().astype(np.intp), counts)
        # A batch's divisor ignores its classes: in a batch of one, they would cancel.
        return examples._replace(weights=weights, counts=counts * (weights.sum() / counts.sum()))

    def _encode(self, target: Matrix) -> Matrix:
        if target.ndim == 2:
            return as_matrix(target > 0, "y")
        labels = positions(self.classes_, target, self.n_jobs)
        return labels if len(self.classes_) > 2 else labels.astype(np.float32)[:, None]

    def _output_activation(self) -> str:
        is_exclusive = self._label_form == "vector" and self.n_outputs_ > 1
        return "softmax" if is_exclusive and self.loss == "log_loss" else "logistic"

    def _strata(self, examples: Examples) -> NDArray[Any] | None:
        return examples.targets.astype(bool) if self.n_outputs_ == 1 else None

    def _validation_score(self, outputs: NDArray[Any], validation: Examples) -> float:
        decisions = self._decide(outputs).reshape(len(outputs), -1)
        wrong = np.asarray(decisions != validation.targets.reshape(decisions.shape)).any(axis=1)
        return float(np.average(~wrong, weights=validation.counts))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@DOCUMENTED
class MLPRegressor(MultiOutputMixin, RegressorMixin, MultilayerPerceptron):
    """A multilayer perceptron that predicts one or more numbers, trained by back-propagation.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        Half the mean squared error, or half the Poisson deviance of exponential outputs.
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    _rules: ClassVar[dict[str, rules.Rule]] = MultilayerPerceptron._rules | {
        "loss": rules.one_of("squared_error", "poisson")
    }

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float = 0.0,
        target_loss: float | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    @available_if(MultilayerPerceptron._has_partial_fit)
    @with_callbacks
    def partial_fit(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> Self:
        """As `fit`, but for one epoch, going on from the present weights and optimiser."""
        with self._fitting():
            self._train(X, y, sample_weight, None, incremental=True)
        return self

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The outputs, of shape (n_samples,) if there is one and otherwise (n_samples, n_outputs)."""
        outputs = self._apply(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _learn_outputs(self, target: Matrix, *, is_new: bool, incremental: bool) -> int:
        return 1 if target.ndim == 1 else int(target.shape[1])

    def _encode(self, target: Matrix) -> Matrix:
        values = real_targets(target)
        if self.loss == "poisson" and values.min() < 0:
            raise ValueError("loss='poisson' needs targets that are not negative.")
        return values

    def _output_activation(self) -> str:
        return "exp" if self.loss == "poisson" else "identity"

    def _validation_score(self, outputs: NDArray[Any], validation: Examples) -> float:
        return float(r2_score(validation.targets, outputs, sample_weight=validation.weights))

    def _reported_error(self, error: float) -> float:
        # scikit-learn descends on the sum over the outputs, but reports their mean.
        return error / self.n_outputs_ if self.loss == "squared_error" else error
