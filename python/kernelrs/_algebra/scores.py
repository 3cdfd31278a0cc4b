"""From one score per class to decisions and posteriors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernelrs import _core
from kernelrs._labels import encode_labels
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, validate_target


def class_labels(
    estimator: Any, y: ArrayLike | None, n_samples: int
) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes, of which there must be two or more, and each label's position among them."""
    classes, labels = encode_labels(
        validate_target(estimator, y, n_samples), getattr(estimator, "n_jobs", None)
    )
    if len(classes) < 2:
        raise ValueError(f"{type(estimator).__name__} needs at least two classes, but y has only one class.")
    return classes, labels


class SignedTargets:
    """+1 for a class and -1 for the rest, in a column per class. Two classes need only the second column.

    Rows are written out only when they are indexed.
    """

    def __init__(self, labels: NDArray[np.intp], n_classes: int) -> None:
        self.labels, self.classes = labels, range(n_classes == 2, n_classes)
        self.shape = len(labels), len(self.classes)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Doubles:
        signs: Doubles = np.where(self.labels[rows, None] == np.asarray(self.classes), 1.0, -1.0)
        return signs


type Targets = Doubles | SignedTargets


def logarithm(probabilities: Doubles) -> Doubles:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def normalised(scores: Doubles, *, log: bool = False) -> Doubles:
    """Each row's softmax, or its logarithm. It overwrites the scores."""
    scores = np.ascontiguousarray(scores)
    _core.normalise(scores, log, thread_count(None))
    return scores


def difference(left: Doubles, right: Doubles | float) -> Doubles:
    """Zero, and not NaN, for equal infinities."""
    return np.asarray(np.subtract(left, right, out=np.zeros(len(left)), where=left != right))


def as_decision(scores: Doubles) -> Doubles:
    """scikit-learn's layout: for two classes, the second's score less the first's."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def best_columns(scores: Doubles) -> NDArray[np.intp]:
    """Each row's first greatest score. A single score per row is the second's lead over the first."""
    # `argmax` is slow along an axis of two.
    lead = as_decision(scores) if scores.ndim == 2 else scores
    return (lead > 0).astype(np.intp) if lead.ndim == 1 else lead.argmax(axis=1)


def decided(classes: NDArray[Any], decision: Doubles) -> NDArray[Any]:
    labels: NDArray[Any] = classes.take(best_columns(decision))
    return labels
