"""Turns what users pass into what the core reads, with short cuts for input that is already right.

NaN and infinity in the samples are left to the core, which finds them on all threads.
"""

import operator
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from kernelrs import _core

if TYPE_CHECKING:
    from kernelrs._core import _Samples

type Doubles = NDArray[np.float64]
# Anything that scikit-learn accepts as X: an array, a sparse matrix, a data frame, nested lists.
type MatrixLike = Any
# A C-ordered float32 or float64 array, or a CSR matrix of those types with sorted, distinct indices.
type Matrix = Any

_CHECKS = {"accept_sparse": "csr", "ensure_all_finite": False, "dtype": [np.float64, np.float32]}
_SMALLEST_SPREAD = 1e-140
_LAST_INDEX = 2**31 - 1

# Before any array reaches the core, so that a fork cannot catch this half done.
_core.fill_lazy_cells()


def as_matrix(X: MatrixLike, name: str = "X") -> Matrix:
    """`X` as a `Matrix`, copied only if it must be, and never written to."""
    values = _unwrapped(X)
    return _canonical(check_array(X, input_name=name, **_CHECKS) if values is None else values)


def validate_samples(estimator: Any, X: MatrixLike, *, reset: bool) -> Matrix:
    """As `as_matrix`, also recording (`reset`) or checking the number and names of the features."""
    values = _unwrapped(X)
    if values is None:
        values = validate_data(estimator, X, reset=reset, **_CHECKS)
    elif not _note_features(estimator, X, values.shape[1], reset):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    samples = _canonical(values)
    # Not every metric squares, so the estimators that take one decide for themselves.
    if reset and not hasattr(estimator, "metric"):
        refuse_underflow(samples)
    return samples


def _unwrapped(X: MatrixLike) -> Any:
    """The numbers in `X`, or None unless they are ready to hand."""
    if type(X) is getattr(sys.modules.get("pandas"), "DataFrame", None):
        types = set(X.dtypes.tolist())
        if not (types and all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in types)):
            return None
        X = X.to_numpy(np.result_type(*types))
    is_array = type(X) in (np.ndarray, np.memmap) or isinstance(X, sp.csr_matrix | sp.csr_array)
    return X if is_array and X.ndim == 2 and X.dtype.kind in "fiub" and 0 not in X.shape else None


def _note_features(estimator: Any, X: MatrixLike, width: int, reset: bool) -> bool:
    """Records or checks the features. False leaves that, and any complaint, to scikit-learn."""
    known = getattr(estimator, "feature_names_in_", None)
    if hasattr(X, "columns"):
        names = X.columns.tolist()
        if reset and set(map(type, names)) == {str} and len(set(names)) == width:
            estimator.feature_names_in_, estimator.n_features_in_ = np.array(names, object), width
            return True
        return not reset and known is not None and names == known.tolist()
    if reset and known is None:
        estimator.n_features_in_ = width
    return known is None and width == getattr(estimator, "n_features_in_", None)


def refuse_underflow(X: Matrix) -> None:
    """Squared distances between such samples would all be zero. Two values usually settle it."""
    if X.dtype != np.float64:
        return
    is_dense = isinstance(X, np.ndarray)
    if abs(X.item(0) - X.item(-1, 0) if is_dense else X.data[:1].sum()) > _SMALLEST_SPREAD:
        return
    for rows in (X[:: 1 + len(X) // 64], X) if is_dense else (X.data[:, None],):
        spread = (np.ptp(rows, axis=0) if is_dense else abs(rows)).max(initial=0)
        if spread > _SMALLEST_SPREAD:
            return
    if spread > 0:
        raise ValueError(
            f"The samples differ by at most {spread:.3g}, which is too small to square in float64. Rescale X."
        )


def _canonical(X: Matrix) -> Matrix:
    # float32 holds every value of the narrow types exactly.
    dtype = np.float32 if X.dtype.itemsize <= 2 or X.dtype.char == "f" else np.float64
    if isinstance(X, np.ndarray):
        return _packed(X, dtype)
    if X.shape[1] > _LAST_INDEX:
        raise ValueError(f"X has {X.shape[1]} features, and at most {_LAST_INDEX} are supported.")
    index = np.int32 if len(X.indices) <= _LAST_INDEX else np.int64
    parts = _packed(X.data, dtype), _packed(X.indices, index), _packed(X.indptr, index)
    if any(map(operator.is_not, parts, (X.data, X.indices, X.indptr), strict=True)):
        X = type(X)(parts, X.shape)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _packed(values: ArrayLike, dtype: type[np.generic]) -> NDArray[Any]:
    """An array that the core can read in place."""
    array = np.ascontiguousarray(values, dtype=dtype)
    return array if array.flags.aligned else array.copy()


def is_single(given: MatrixLike, converted: Matrix) -> bool:
    """Narrow integers and float16 are read as float32, but call for a float64 result, as in scikit-learn."""
    if converted.dtype != np.float32:
        return False
    if hasattr(given, "iloc"):
        given = check_array(given.iloc[:1], **_CHECKS)
    return bool(getattr(given, "dtype", np.float32) == np.float32)


def to_dense(X: Any) -> Any:
    return X.toarray() if hasattr(X, "toarray") else X


def to_core(X: Matrix) -> _Samples:
    if isinstance(X, np.ndarray):
        return X
    return X.data, _packed(X.indices, np.int32), _packed(X.indptr, np.int64), X.shape[1]


def validate_target(estimator: Any, y: ArrayLike | None, n_samples: int) -> NDArray[Any]:
    """One target per sample, as a vector."""
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target y is None."
        )
    # A pandas Series of a NumPy type is plain too.
    kind = y.dtype.kind if isinstance(getattr(y, "dtype", None), np.dtype) else "O"  # type: ignore[union-attr]
    is_plain = kind in "fiubU" and np.ndim(y) == 1
    target: NDArray[Any] = np.asarray(y) if is_plain else column_or_1d(y, warn=True)
    if len(target) != n_samples:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_samples}, {len(target)}]"
        )
    return target


def finite_doubles(values: ArrayLike, name: str) -> Doubles:
    doubles = _packed(values, np.float64)
    if not np.isfinite(doubles).all():
        raise ValueError(f"Input {name} contains {'NaN' if np.isnan(doubles).any() else 'infinity'}.")
    return doubles


def validate_weights(sample_weight: ArrayLike | None, n_samples: int) -> Doubles:
    """One finite weight per sample, with negative weights as zero."""
    if sample_weight is None:
        return np.ones(n_samples)
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape not in ((), (n_samples,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_samples} samples.")
    weights = np.maximum(finite_doubles(np.broadcast_to(weights, n_samples), "sample_weight"), 0)
    if not weights.any():
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. Some weight must be non-zero."
        )
    return weights


def class_weights(
    class_weight: Any, classes: NDArray[Any], labels: NDArray[np.intp], weights: Doubles
) -> Doubles:
    """One factor per class. "balanced" counts a sample as often as its weight says."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(labels, weights, len(classes))
        share = totals.sum() / np.count_nonzero(totals)
        balanced: Doubles = share / np.where(totals > 0, totals, share)
        return balanced
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    return np.maximum(finite_doubles(factors, "class_weight"), 0)
