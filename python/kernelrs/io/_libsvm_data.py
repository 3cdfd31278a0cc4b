"""Data files in LIBSVM's format."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._files import FilePath, naming, write_bytes
from kernelrs._libsvm.rows import Rows, read_rows
from kernelrs._threads import thread_count
from kernelrs._validation import MatrixLike, as_matrix, to_core


def read_libsvm(
    path: FilePath,
    *,
    n_features: int | None = None,
    zero_based: bool = False,
    return_qid: bool = False,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Reads lines of the form `label index:value ...`.

    Parameters
    ----------
    path : str or path
        A name that ends in `.gz`, `.bz2` or `.xz` is unpacked.
    n_features : int, default=as many as the largest index needs
        Give the training set's width when reading a test set.
    zero_based : bool, default=False
        Whether the first column has index 0, and not 1. It is never guessed.
    return_qid : bool, default=False
    n_jobs : int, default=all cores

    Returns
    -------
    X : csr_array of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)
    qid : ndarray of shape (n_samples,)
        Only with `return_qid`.

    Raises
    ------
    ValueError
        Naming the first bad line.
    """
    first_index = index_of_first_column("read_libsvm", zero_based)
    rows, queries = read_rows(path, first_index, thread_count(n_jobs))
    with naming(path):
        X = to_sparse(rows, n_features)
        if return_qid and len(queries) != len(rows.leading):
            raise ValueError(f"only {len(queries)} of its {len(rows.leading)} samples have a qid")
    return (X, rows.labels, queries) if return_qid else (X, rows.labels)


def write_libsvm(
    path: FilePath,
    X: MatrixLike,
    y: ArrayLike,
    *,
    zero_based: bool = False,
    qid: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> None:
    """Writes samples atomically, so that `read_libsvm` gives back every bit.

    Zeros are left out, so the file does not record columns of zeros at the right-hand end.

    Parameters
    ----------
    path : str or path
        A name that ends in `.gz`, `.bz2` or `.xz` is compressed.
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of numbers, of shape (n_samples,)
    zero_based : bool, default=False
    qid : array-like of integers, of shape (n_samples,), default=None
    n_jobs : int, default=all cores
    """
    labels, queries = np.asarray(y), np.empty(0, np.int64) if qid is None else np.asarray(qid)
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if labels.ndim != 1 or labels.dtype.kind not in "biuf":
        raise ValueError("y must be a vector of numbers: the format has no text labels.")
    if labels.dtype.kind in "iu" and ((labels > 2**53) | (labels < -(2**53))).any():
        raise ValueError("y holds integers that float64 cannot represent.")
    if queries.ndim != 1 or queries.dtype.kind not in "iu":
        raise ValueError("qid must be a vector of integers.")
    text = _core.format_libsvm(
        labels.astype(np.float64)[:, None],
        np.ascontiguousarray(queries, np.int64),
        to_core(as_matrix(X)),
        first_index=index_of_first_column("write_libsvm", zero_based),
        as_svm_scale=False,
        threads=thread_count(n_jobs),
    )
    write_bytes(path, text, thread_count(n_jobs))


def index_of_first_column(owner: str, zero_based: bool) -> int:
    rules.check_parameter(owner, "zero_based", zero_based, rules.BOOLEAN)
    return 0 if zero_based else 1


def to_sparse(rows: Rows, n_features: int | None = None) -> sp.csr_array[np.float64]:
    if n_features is not None and n_features < rows.width:
        raise ValueError(f"it has {rows.width} features, but n_features is {n_features}")
    # SciPy widens the indices to the type of the starts.
    starts: Any = rows.starts.astype(np.int32) if len(rows.values) < 2**31 else rows.starts
    shape = len(rows.leading), rows.width if n_features is None else n_features
    matrix: sp.csr_array[np.float64] = sp.csr_array((rows.values, rows.features, starts), shape=shape)
    return matrix
