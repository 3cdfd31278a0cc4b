"""Dask arrays as blocks of whole rows, and a fitted model mapped over them."""

import copy
import importlib
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted, validate_data

# Dask is only partly typed.
dask: Any = importlib.import_module("dask")
da: Any = importlib.import_module("dask.array")


def _as_array(values: Any) -> Any:
    # Dask reads neither pandas' types nor its indexes, and cannot size blocks of objects.
    if hasattr(values, "iloc") and not dask.is_dask_collection(values):
        values = np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype.hasobject:
        return da.from_array(values, chunks=-1)
    return da.asarray(values)


def _with_names(block: Any, columns: Any) -> Any:
    if columns is None:
        return block
    import pandas as pd

    return pd.DataFrame(block, columns=columns, copy=False).infer_objects()


def note_features(estimator: Any, given: Any, width: int) -> None:
    """Records the number of features, and the names that the blocks of a data frame have lost."""
    header = _with_names(np.empty((0, width)), getattr(given, "columns", None))
    validate_data(estimator, header, skip_check_array=True)


def in_row_blocks(X: Any) -> Any:
    """X as a Dask matrix whose blocks hold whole rows."""
    X = _as_array(X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must be a matrix with at least one row and one column. Its shape is {X.shape}.")
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def stacked(parts: Sequence[Any]) -> Any:
    return sp.vstack(parts, format="csr") if sp.issparse(parts[0]) else np.concatenate(parts)


def _has_whole_rows(value: Any) -> bool:
    return isinstance(value, da.Array) and value.numblocks[:1] == (value.npartitions,)


def gathered(*values: Any) -> tuple[Any, ...]:
    """The values in this process. Arrays in row blocks come in one round trip, and are joined here.

    Planning a join takes Dask longer than fetching small blocks.
    """
    arrays = list(filter(_has_whole_rows, values))
    graph = dask.highlevelgraph.HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    keys = [list(dask.core.flatten(array.__dask_keys__())) for array in arrays]
    blocks = iter(dask.base.compute_as_if_collection(da.Array, graph, keys))
    joined = (stacked(next(blocks)) if _has_whole_rows(value) else value for value in values)
    return tuple(dask.compute(*joined, traverse=False))


def numbered_blocks(X: Any, *vectors: Any) -> list[tuple[Any, ...]]:
    """For each block that has rows: its first row's number, and its delayed part of X and of each vector."""
    if math.isnan(X.shape[0]):
        raise ValueError(
            "The sizes of X's blocks are unknown. Call compute_chunk_sizes() on an array first, "
            "or to_dask_array(lengths=True) on a data frame."
        )
    parts = [X.to_delayed().ravel()]
    for vector in map(_as_array, vectors):
        if vector.shape != X.shape[:1]:
            raise ValueError(f"X has {X.shape[0]} rows, but y or sample_weight has shape {vector.shape}.")
        parts.append(vector.rechunk(X.chunks[:1]).to_delayed())
    starts = np.cumsum([0, *X.chunks[0][:-1]]).tolist()
    return [block for size, block in zip(X.chunks[0], zip(starts, *parts, strict=True), strict=True) if size]


def _call(block: Any, columns: Any, model: Any, method: str, empty: Any) -> Any:
    if not block.shape[0]:
        return empty
    result = getattr(model, method)(_with_names(block, columns))
    if isinstance(result, list) and np.ndim(result[0]) == 2:
        raise ValueError(f"{method} must return one array, and not a table for each output.")
    return result if sp.issparse(result) else np.asarray(result)


def _empty_result(model: Any, X: Any, columns: Any, method: str) -> Any:
    """No rows of the method's result. A row of X is computed only if the model refuses a row of zeros."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _call(np.zeros((1, X.shape[1]), X.dtype), columns, model, method, None)[:0]
    except Exception:
        for block in X.to_delayed().ravel():
            if (row := block[:1].compute()).shape[0]:
                return _call(row, columns, model, method, None)[:0]
        raise


def predict(model: Any, X: Any, method: str = "predict") -> Any:
    """Applies a fitted model to each block of rows, lazily.

    Parameters
    ----------
    model : estimator
        Any fitted estimator or pipeline. Each worker receives it once, as it is now.
    X : dask.array.Array or data frame of shape (n_samples, n_features)
    method : str, default="predict"
        Or another that gives a value or a row per sample, such as "decision_function" or "transform".
    """
    check_is_fitted(model)
    columns, X = getattr(X, "columns", None), in_row_blocks(X)
    empty = _empty_result(model, X, columns, method)
    # The model may be fitted again before the result is computed.
    shared = dask.delayed(copy.deepcopy(model), traverse=False)
    layout = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
    names = dask.delayed(columns, traverse=False)
    return X.map_blocks(
        _call, names, shared, method, dask.delayed(empty), meta=empty, dtype=empty.dtype, **layout
    )
