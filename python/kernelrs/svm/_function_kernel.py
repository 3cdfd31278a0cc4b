"""A kernel given as a Python function of two blocks of samples, which need not be numbers."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing, indexable

from kernelrs._validation import Doubles, finite_doubles, to_dense

# Values that one call is asked for.
BLOCK_VALUES = 1 << 22
# A training set up to this size is only ever passed whole, as scikit-learn passes it.
SMALL = 256


def count(samples: Any) -> int:
    return int(samples.shape[0]) if hasattr(samples, "shape") else len(samples)


def take(samples: Any, rows: NDArray[Any]) -> Any:
    return _safe_indexing(indexable(samples)[0], rows.astype(np.intp))


def evaluate(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Doubles:
    values = finite_doubles(to_dense(function(left, right)), "from the kernel function")
    if values.shape != (shape := (count(left), count(right))):
        raise ValueError(f"The kernel function must return a matrix of shape {shape}, not {values.shape}.")
    return values


def row_blocks(function: Callable[[Any, Any], Any], samples: Any, basis: Any) -> Iterator[Doubles]:
    """K(samples, basis), a few rows at a time."""
    n_samples, height = count(samples), max(SMALL, BLOCK_VALUES // count(basis))
    if n_samples == 0:
        raise ValueError("Found 0 samples, but at least 1 is required.")
    for first in range(0, n_samples, height):
        rows = (
            samples
            if n_samples <= height
            else take(samples, np.arange(first, min(first + height, n_samples)))
        )
        yield evaluate(function, rows, basis)
