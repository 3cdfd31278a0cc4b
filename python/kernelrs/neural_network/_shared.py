"""Parameter rules, targets and class labels, as several of the networks need them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_array, check_consistent_length

from kernelrs import _core
from kernelrs._parameters import Rule, integer
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    class_weights,
    finite_doubles,
    to_dense,
    validate_target,
)

ARRAY_LIKE = Rule("an array-like", lambda value: hasattr(value, "__len__") and not isinstance(value, str))
PATIENCE = integer(1) | Rule("inf", lambda value: isinstance(value, float) and value == math.inf)
SERIAL_SHUFFLE = 100_000


def documented[Class: type](**parts: str) -> Callable[[Class], Class]:
    """Fills text that several classes share into the braces of a class's docstring."""

    def fill(estimator: Class) -> Class:
        for name, text in parts.items():
            estimator.__doc__ = (estimator.__doc__ or "").replace(f"{{{name}}}", text)
        return estimator

    return fill


def validate_targets(model: Any, y: MatrixLike, samples: Matrix) -> Matrix:
    """A vector, or a dense or sparse matrix of several columns."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    if len(shape) != 2 or shape[1] == 1:
        return validate_target(model, y, samples.shape[0])
    check_consistent_length(samples, y)
    return check_array(y, accept_sparse="csr", dtype=None, input_name="y")


def real_targets(targets: Matrix) -> Doubles:
    """Finite numbers, with a column per output."""
    values = finite_doubles(to_dense(targets), "y")
    return values.reshape(len(values), -1)


def classes_to_learn(model: Any, classes: ArrayLike | None) -> NDArray[Any]:
    """The classes of a call to `partial_fit`: those of the first call, which must name them."""
    if model.class_weight == "balanced":
        raise ValueError(
            "class_weight='balanced' needs all samples at once. Give partial_fit a dict instead."
        )
    known: NDArray[Any] | None = getattr(model, "classes_", None)
    if known is None:
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return np.asarray(unique_labels(np.ravel(np.asarray(classes))))
    if classes is not None and not np.array_equal(np.unique(np.asarray(classes)), known):
        raise ValueError(
            f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known!r}"
        )
    return known


def shuffle(rows: NDArray[np.int64], random: np.random.RandomState, n_jobs: int | None) -> None:
    """In place: as scikit-learn would, or on all threads if the rows are many."""
    if len(rows) <= SERIAL_SHUFFLE:
        random.shuffle(rows)
    else:
        _core.shuffle(rows, int(random.randint(2**62, dtype=np.int64)), thread_count(n_jobs))


def class_factors(model: Any, labels: NDArray[np.intp], weights: Doubles) -> Doubles:
    """What `class_weight` multiplies each sample's weight by."""
    factors = class_weights(model.class_weight, model.classes_, labels, weights)[labels]
    if not (factors * weights).any():
        raise ValueError("class_weight leaves no sample with a weight above zero.")
    return factors
