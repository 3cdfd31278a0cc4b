"""Parameter rules and class labels, as several of the networks need them."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernelrs._parameters import Rule, integer
from kernelrs._validation import Doubles, class_weights

ARRAY_LIKE = Rule("an array-like", lambda value: hasattr(value, "__len__") and not isinstance(value, str))
PATIENCE = integer(1) | Rule("inf", lambda value: isinstance(value, float) and value == math.inf)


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
        return np.unique(np.asarray(classes))
    if classes is not None and not np.array_equal(np.unique(np.asarray(classes)), known):
        raise ValueError(
            f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known!r}"
        )
    return known


def positions(classes: NDArray[Any], y: NDArray[Any]) -> NDArray[np.int64]:
    """Each label's position among the sorted classes."""
    try:
        places = np.minimum(np.searchsorted(classes, y), len(classes) - 1)
        is_known = np.array_equal(classes[places], y)
    except TypeError:
        is_known = False
    if not is_known:
        raise ValueError(
            f"`y` has classes not in `self.classes_`: it has {np.unique(y)}, and they are {classes}."
        )
    return places.astype(np.int64, copy=False)


def class_factors(model: Any, labels: NDArray[np.intp], weights: Doubles) -> Doubles:
    """What `class_weight` multiplies each sample's weight by."""
    factors = class_weights(model.class_weight, model.classes_, labels, weights)[labels]
    if not (factors * weights).any():
        raise ValueError("class_weight leaves no sample with a weight above zero.")
    return factors
