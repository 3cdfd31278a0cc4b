"""Class labels as positions among the sorted classes. Long vectors are looked up on all threads."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets

from kernelrs import _core
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, finite_doubles

# Labels that are sorted to learn the classes. The others are only looked up among those.
_SURVEYED = 1024


@contextlib.contextmanager
def naming_mixed_labels(y: Any) -> Iterator[None]:
    """Spans a call that sorts the labels, and explains its failure to compare them."""
    try:
        yield
    except TypeError as error:
        kinds = ", ".join(sorted({type(label).__name__ for label in np.ravel(np.asarray(y, object))}))
        raise ValueError(f"Input y contains NaN, or labels of mixed types: {kinds}.") from error


def encode_labels(y: NDArray[Any], n_jobs: int | None = None) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The sorted classes, and each label's position among them."""
    if y.dtype.kind not in "iubUf":
        with naming_mixed_labels(y):
            check_classification_targets(y)
    classes = np.unique(y[:: len(y) // _SURVEYED + 1])
    places, is_complete = _look_up(classes, y, n_jobs)
    if not is_complete:
        classes = np.union1d(classes, y[places < 0])
    if y.dtype.kind == "f":
        finite_doubles(classes, "y")
    # scikit-learn refuses fractions, and warns when most labels are unique.
    if 2 * len(classes) > len(y) or (y.dtype.kind == "f" and (classes % 1).any()):
        check_classification_targets(y)
    return classes, places if is_complete else positions(classes, y, n_jobs)


def positions(classes: NDArray[Any], y: NDArray[Any], n_jobs: int | None = None) -> NDArray[np.int64]:
    """Each label's position among the sorted classes, which must hold them all."""
    try:
        places, is_complete = _look_up(classes, y, n_jobs)
    except TypeError:
        is_complete = False
    if not is_complete:
        raise ValueError(
            f"`y` has classes not in `self.classes_`: it has {np.unique(y)}, and they are {classes}."
        )
    return places


def class_totals(
    labels: NDArray[np.int64], weights: Doubles | None, n_classes: int, n_jobs: int | None
) -> Doubles:
    """The weight of each class's samples."""
    return _core.sum_by_group(labels, n_classes, None, weights, thread_count(n_jobs))[:, 0]


def _look_up(classes: NDArray[Any], y: NDArray[Any], n_jobs: int | None) -> tuple[NDArray[np.int64], bool]:
    """Each label's position or -1, and whether all have one."""
    if y.dtype != classes.dtype or y.dtype.hasobject or len(y) < _SURVEYED:
        return _bisect(classes, y)
    labels, known = (np.ascontiguousarray(values).view(np.uint8) for values in (y, classes))
    places, n_missing = _core.find_labels(labels, known, y.itemsize, thread_count(n_jobs))
    if not n_missing:
        return places, True
    # Equal values may differ in their bytes, as 0.0 and -0.0 do.
    missing = places < 0
    places[missing], is_complete = _bisect(classes, y[missing])
    return places, is_complete


def _bisect(classes: NDArray[Any], y: NDArray[Any]) -> tuple[NDArray[np.int64], bool]:
    places = classes.searchsorted(y).astype(np.int64, copy=False)
    missing = classes.take(places, mode="clip") != y
    places[missing] = -1
    return places, not missing.any()
