"""What the multilayer classifier and regressor share: parameters, initial weights and the course of a fit."""

import itertools
import math
from numbers import Integral
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.callback import with_callbacks
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._estimator import Estimator
from kernelrs._progress import ProgressMixin
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Matrix,
    MatrixLike,
    is_single,
    to_core,
    validate_samples,
    validate_weights,
)
from kernelrs.neural_network._shared import ARRAY_LIKE, PATIENCE, documented, validate_targets
from kernelrs.neural_network._training import Examples, Training

FRACTION = rules.number(0, 1, "[)")


PARAMETERS = """hidden_layer_sizes : int or sequence of int, default=(100,)
        The number of units in each hidden layer.
    activation : {"identity", "logistic", "tanh", "relu", "leaky_relu", "piecewise_linear"}, default="relu"
        The hidden units. "leaky_relu" has slope 0.01 below zero; "piecewise_linear" clips to [-1, 1].
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        "lbfgs" always takes the full batch, and ignores the learning rate and `early_stopping`.
    alpha : float, default=0.0001
        Each batch's summed loss gains `alpha` times half the sum of the squared weights.
    batch_size : int, "auto" or "full", default="auto"
        Samples per update. "auto" is at most 200.
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        The schedule of "sgd". "invscaling" divides the first rate by ``(t_ + 1) ** power_t`` after each
        epoch; "adaptive" divides the rate by 5 whenever training stalls.
    learning_rate_init : float, default=0.001
    power_t : float, default=0.5
    max_iter : int, default=200
        The most epochs, or iterations of "lbfgs".
    shuffle : bool, default=True
        Whether each epoch takes the samples in a new order.
    random_state : int, RandomState or None, default=None
        Draws the first weights, the held-out samples, the orders and the dropout.
    tol : float, default=1e-4
        The least gain in loss or validation score that counts; for "lbfgs", a bound on the gradient.
    verbose : bool or int, default=False
        True shows a progress bar, and 2 or more also prints a line per iteration.
    warm_start : bool, default=False
        Whether `fit` starts from the present weights.
    momentum : float, default=0.9
    nesterovs_momentum : bool, default=True
        Both for "sgd".
    early_stopping : bool, default=False
        Whether to stop when the validation score stalls, and keep the weights that scored best.
    validation_fraction : float, default=0.1
        The share of the samples that `early_stopping` holds out, unless `fit` gets `X_val`.
    beta_1, beta_2, epsilon : float, default=0.9, 0.999, 1e-8
        Adam's two rates of decay, and what it adds to its divisor.
    n_iter_no_change : int or inf, default=10
        Training has stalled after more epochs than this in a row without a gain of `tol`.
    max_fun : int, default=15000
        The most evaluations of the loss by "lbfgs".
    dropout : float, default=0.0
        The probability that a hidden unit is silent for a training sample.
    target_loss : float, default=None
        Stop once `loss_` is at most this.
    max_time : float, default=None
        Stop after this many seconds, with a usable model and a `ConvergenceWarning`.
    n_jobs : int, default=None
        Threads: all cores by default. Their number does not change the result."""

ATTRIBUTES = """coefs_, intercepts_ : list of ndarray
        Each layer's weights, of shape (inputs, units), and biases. Predictions follow edits to them.
    loss_, best_loss_ : float
        The last and the least loss, with the penalty. `best_loss_` is None with `early_stopping`.
    loss_curve_ : list of float
        The loss of each iteration. In an epoch it is the mean over the batches, each before its update.
    validation_loss_curve_, validation_scores_ : list of float or None
        The validation set's loss, without the penalty, and its `score`, after each iteration.
    best_validation_score_ : float or None
    n_iter_, t_ : int
        The iterations of the last call, and the samples seen by "sgd" and "adam" in all calls.
    n_features_in_, n_layers_, n_outputs_ : int
    feature_names_in_ : ndarray of str, if the samples had named columns
    out_activation_ : str"""

DOCUMENTED = documented(parameters=PARAMETERS, attributes=ATTRIBUTES)


class MultilayerPerceptron(ProgressMixin, Estimator):
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "hidden_layer_sizes": rules.integer(1) | ARRAY_LIKE,
        "activation": rules.one_of("identity", "logistic", "tanh", "relu", "leaky_relu", "piecewise_linear"),
        "solver": rules.one_of("lbfgs", "sgd", "adam"),
        "alpha": rules.NON_NEGATIVE,
        "batch_size": rules.one_of("auto", "full") | rules.integer(1),
        "learning_rate": rules.one_of("constant", "invscaling", "adaptive"),
        "learning_rate_init": rules.POSITIVE,
        "power_t": rules.NON_NEGATIVE,
        "max_iter": rules.integer(1),
        "shuffle": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
        "tol": rules.NON_NEGATIVE,
        "verbose": rules.VERBOSE,
        "warm_start": rules.BOOLEAN,
        "momentum": rules.number(0, 1, "[]"),
        "nesterovs_momentum": rules.BOOLEAN,
        "early_stopping": rules.BOOLEAN,
        "validation_fraction": FRACTION,
        "beta_1": FRACTION,
        "beta_2": FRACTION,
        "epsilon": rules.POSITIVE,
        "n_iter_no_change": PATIENCE,
        "max_fun": rules.integer(1),
        "dropout": FRACTION,
        "target_loss": rules.NONE | rules.NON_NEGATIVE,
        "max_time": rules.MAX_TIME,
        "n_jobs": rules.N_JOBS,
    }

    coefs_: list[NDArray[Any]]
    intercepts_: list[NDArray[Any]]
    _optimizer: SimpleNamespace | None

    def _store(self, arguments: dict[str, Any]) -> None:
        for name in self._rules:
            setattr(self, name, arguments[name])

    @with_callbacks
    def fit(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: MatrixLike = None,
        y_val: MatrixLike = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train the network, from new weights unless `warm_start` is set.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training samples. float32 samples give a float32 network, and all others a float64 one.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Labels, an indicator matrix of several labels per sample, or regression targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each sample's share of its batch's loss. Negative weights count as zero.
        X_val, y_val, sample_weight_val : as `X`, `y` and `sample_weight`, default=None
            A validation set, measured after every iteration. `early_stopping` uses it instead of holding
            out part of `X`.

        Returns
        -------
        self
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        with self._fitting():
            self._train(X, y, sample_weight, None if X_val is None else (X_val, y_val, sample_weight_val))
        return self

    def _has_partial_fit(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs a stochastic solver, 'sgd' or 'adam', and not 'lbfgs'.")
        return True

    def _train(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: Any,
        held_out: tuple[Any, Any, Any] | None,
        *,
        incremental: bool = False,
    ) -> None:
        if self.early_stopping and incremental:
            raise ValueError("partial_fit does not support early_stopping=True")
        if self.dropout and self.solver == "lbfgs":
            raise ValueError("dropout needs a stochastic solver, 'sgd' or 'adam', and not 'lbfgs'.")
        is_new = not (hasattr(self, "coefs_") and (self.warm_start or incremental))
        samples = self._samples(X, "X", reset=is_new)
        target = validate_targets(self, y, samples)
        n_outputs = self._learn_outputs(target, is_new=is_new, incremental=incremental)
        examples = self._examples(samples, target, sample_weight)
        random = check_random_state(self.random_state)
        if is_new:
            self._initialize(
                [samples.shape[1], *self._hidden_widths(), n_outputs],
                np.float32 if is_single(X, samples) else np.float64,
                random,
            )
        elif [len(biases) for biases in self.intercepts_] != [*self._hidden_widths(), n_outputs]:
            raise ValueError(
                "Training cannot go on with other hidden_layer_sizes or another number of outputs."
            )
        self.out_activation_ = self._output_activation()

        rows, validation = np.arange(samples.shape[0], dtype=np.int64), None
        if held_out is not None:
            validation = self._own_validation(*held_out, target_shape=target.shape[1:])
        elif self.early_stopping and self.solver != "lbfgs":
            rows, validation = self._hold_out(examples, rows, random)
        self._open_records(is_new=is_new, validating=validation is not None)
        with self._reporting("loss", X, y, sample_weight) as report:
            training = Training(self, examples, validation)
            if self.solver == "lbfgs":
                training.minimize(rows, report)
            else:
                training.descend(rows, random, report, incremental=incremental)

    def _samples(self, X: MatrixLike, name: str, *, reset: bool) -> Matrix:
        samples = validate_samples(self, X, reset=reset)
        _core.check_finite(to_core(samples), name, thread_count(self.n_jobs))
        return samples

    def _hidden_widths(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        widths = [sizes] if isinstance(sizes, Integral) else list(sizes)
        if not all(isinstance(width, Integral) and int(width) > 0 for width in widths):
            raise ValueError(f"hidden_layer_sizes must be > 0 and whole numbers, got {widths}.")
        return [int(width) for width in widths]

    def _initialize(self, widths: list[int], dtype: type, random: np.random.RandomState) -> None:
        """Draws weights that keep the signals' variance from layer to layer (Glorot and Bengio 2010)."""
        self.n_layers_, self.n_outputs_, self.t_ = len(widths), widths[-1], 0
        self.coefs_, self.intercepts_ = [], []
        for fan_in, width in itertools.pairwise(widths):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / (fan_in + width))
            layer: NDArray[Any] = random.uniform(-bound, bound, (fan_in + 1, width)).astype(dtype, copy=False)
            self.coefs_.append(layer[:-1])
            self.intercepts_.append(layer[-1])
        self._optimizer = None

    def _own_validation(
        self, X: MatrixLike, y: MatrixLike, sample_weight: Any, target_shape: tuple[int, ...]
    ) -> Examples:
        samples = self._samples(X, "X_val", reset=False)
        target = validate_targets(self, y, samples)
        if target.shape[1:] != target_shape:
            raise ValueError(f"y_val has shape {target.shape}, which does not match the columns of y.")
        return self._examples(samples, target, sample_weight)

    def _hold_out(
        self, examples: Examples, rows: NDArray[np.int64], random: np.random.RandomState
    ) -> tuple[NDArray[np.int64], Examples]:
        from sklearn.model_selection import train_test_split

        kept, held = train_test_split(
            rows, test_size=self.validation_fraction, random_state=random, stratify=self._strata(examples)
        )
        if len(held) < 2:
            raise ValueError(
                "The validation set is too small. Raise validation_fraction, or give more samples."
            )
        if examples.weights is not None and not (
            examples.weights[kept].any() and examples.weights[held].any()
        ):
            raise ValueError("early_stopping left no sample of non-zero weight on one side of its split.")
        return kept, examples.take(held)

    def _open_records(self, *, is_new: bool, validating: bool) -> None:
        """Starts or continues the curves, in new lists, so that a failed fit can restore the old ones."""

        def earlier(name: str, default: Any) -> Any:
            value = None if is_new else getattr(self, name, None)
            return default if value is None else value

        self.loss_curve_ = list(earlier("loss_curve_", []))
        self._no_improvement_count = earlier("_no_improvement_count", 0)
        self.best_loss_: Any = None if self.early_stopping else earlier("best_loss_", math.inf)
        self.best_validation_score_: Any = (
            earlier("best_validation_score_", -math.inf) if self.early_stopping else None
        )
        self.validation_scores_: Any = list(earlier("validation_scores_", [])) if validating else None
        self.validation_loss_curve_: Any = list(earlier("validation_loss_curve_", [])) if validating else None

    def _dtype(self) -> type:
        return np.float32 if np.asarray(self.coefs_[0]).dtype == np.float32 else np.float64

    def _outputs(self, samples: Matrix) -> NDArray[Any]:
        """Reads `coefs_` and `intercepts_` afresh, since users edit them."""
        dtype = self._dtype() if samples.dtype == np.float32 else np.float64
        layers: list[Any] = [
            (np.ascontiguousarray(weights, dtype), np.ascontiguousarray(biases, dtype))
            for weights, biases in zip(self.coefs_, self.intercepts_, strict=True)
        ]
        return _core.network_outputs(
            to_core(samples), layers, self.activation, self.out_activation_, thread_count(self.n_jobs)
        )

    def _apply(self, X: MatrixLike) -> NDArray[Any]:
        if not hasattr(self, "coefs_"):
            check_is_fitted(self, "coefs_")
        return self._outputs(validate_samples(self, X, reset=False))

    def _examples(self, samples: Matrix, target: Matrix, sample_weight: Any) -> Examples:
        weights = None if sample_weight is None else validate_weights(sample_weight, samples.shape[0])
        return Examples(samples, self._encode(target), weights, weights)

    def _learn_outputs(self, target: Matrix, *, is_new: bool, incremental: bool) -> int:
        """Records or checks what the outputs stand for, and returns their number."""
        raise NotImplementedError

    def _encode(self, target: Matrix) -> Matrix:
        raise NotImplementedError

    def _output_activation(self) -> str:
        raise NotImplementedError

    def _validation_score(self, outputs: NDArray[Any], validation: Examples) -> float:
        raise NotImplementedError

    def _strata(self, examples: Examples) -> NDArray[Any] | None:
        return None

    def _reported_error(self, error: float) -> float:
        return error

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
