"""Turns what users pass into what the core reads, with short cuts for input that is already right.

NaN and infinity in the samples are left to the core, which finds them on all threads.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

if TYPE_CHECKING:
    from kernelrs._core import _Samples

Doubles: TypeAlias = NDArray[np.float64]
# Anything that scikit-learn accepts as X: an array, a sparse matrix, a data frame, nested lists.
MatrixLike: TypeAlias = Any
# A C-ordered float32 or float64 array, or a CSR matrix of those types with sorted, distinct indices.
Matrix: TypeAlias = Any

_CHECKS = {"accept_sparse": "csr", "ensure_all_finite": False, "dtype": [np.float64, np.float32]}


def as_matrix(X: MatrixLike, name: str = "X") -> Matrix:
    """`X` as a `Matrix`, copied only if it must be, and never written to."""
    return _canonical(X if _is_plain(X) else check_array(X, input_name=name, **_CHECKS))


def validate_samples(estimator: Any, X: MatrixLike, *, reset: bool) -> Matrix:
    """As `as_matrix`, also recording (`reset`) or checking the number and names of the features."""
    if _is_plain(X) and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == getattr(estimator, "n_features_in_", None):
            return _canonical(X)
    return _canonical(validate_data(estimator, X, reset=reset, **_CHECKS))


def _is_plain(X: MatrixLike) -> bool:
    is_array = type(X) is np.ndarray or isinstance(X, sp.csr_matrix | sp.csr_array)
    return is_array and X.ndim == 2 and X.dtype.kind in "fiub" and 0 not in X.shape


def _canonical(X: Matrix) -> Matrix:
    # float32 holds every value of the narrow types exactly.
    dtype = np.float32 if X.dtype.itemsize <= 2 or X.dtype == np.float32 else np.float64
    if isinstance(X, np.ndarray):
        X = np.ascontiguousarray(X, dtype=dtype)
        return X if X.flags.aligned else X.copy()
    X = X.astype(dtype, copy=False)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def to_dense(X: Any) -> Any:
    return X.toarray() if hasattr(X, "toarray") else X


def to_core(X: Matrix) -> "_Samples":
    if isinstance(X, np.ndarray):
        return X
    indices, indptr = np.ascontiguousarray(X.indices, np.int32), np.ascontiguousarray(X.indptr, np.int64)
    return np.ascontiguousarray(X.data), indices, indptr, X.shape[1]


def validate_target(estimator: Any, y: ArrayLike | None, n_samples: int) -> NDArray[Any]:
    """One target per sample, as a vector."""
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target y is None."
        )
    is_plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "fiubU"
    target: NDArray[Any] = np.asarray(y) if is_plain else column_or_1d(y, warn=True)
    if len(target) != n_samples:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_samples}, {len(target)}]"
        )
    return target


def finite_doubles(values: ArrayLike, name: str) -> Doubles:
    doubles = np.ascontiguousarray(values, dtype=np.float64)
    if not np.isfinite(doubles).all():
        raise ValueError(f"Input {name} contains {'NaN' if np.isnan(doubles).any() else 'infinity'}.")
    return doubles


def encode_labels(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes, and each label's position among them."""
    if y.dtype.kind == "f":
        finite_doubles(y, "y")
    if y.dtype.kind not in "iubUf":
        check_classification_targets(y)
    classes = np.unique(y)
    # scikit-learn refuses fractions, and warns when most labels are unique.
    if 2 * len(classes) > len(y) or (y.dtype.kind == "f" and (classes % 1).any()):
        check_classification_targets(y)
    return classes, np.searchsorted(classes, y)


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
