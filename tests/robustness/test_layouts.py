"""How the values are stored changes no answer, and the caller's arrays are never written."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from subjects import (
    METHODS,
    answers,
    assert_same,
    every_estimator,
    fit,
    make,
    problem,
    takes_weights,
)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


DENSE = {
    "read-only": read_only,
    "Fortran order": np.asfortranarray,
    "every third value": lambda array: np.repeat(array, 3, axis=-1)[..., ::3],
    "negative strides": lambda array: np.flip(np.flip(array).copy()),
    "other byte order": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "long double": lambda array: array.astype(np.longdouble) if array.dtype.kind == "f" else array,
    "lists": np.ndarray.tolist,
    "pandas": lambda array: (pd.Series if array.ndim == 1 else pd.DataFrame)(array, -np.arange(len(array))),
}


def csr(X, columns, *, shares=1, store=read_only, index=np.int32):
    """Stores every value of the listed columns, zeros too."""
    matrix = sp.csr_array(X.shape)
    matrix.data = store((X[:, columns] / shares).ravel())
    matrix.indices = store(np.tile(columns, len(X)).astype(index))
    matrix.indptr = store((np.arange(len(X) + 1) * len(columns)).astype(index))
    return matrix


SPARSE = {
    "stored zeros": lambda X: csr(X, [0, 1, 2, 3]),
    "unsorted indices": lambda X: csr(X, [2, 0, 3, 1]),
    "duplicate indices": lambda X: csr(X, [0, 1, 1, 2, 3, 0, 2, 3], shares=2),
    "int64 indices": lambda X: csr(X, [0, 1, 2, 3], index=np.int64),
    "strided parts": lambda X: csr(X, [0, 1, 2, 3], store=DENSE["every third value"]),
    "unaligned parts": lambda X: csr(X, [0, 1, 2, 3], store=unaligned),
    "csr_matrix": sp.csr_matrix,
    "coo_array": sp.coo_array,
}


@every_estimator()
def test_dense_layouts(name):
    X, y, queries = problem(name)
    weights = {"sample_weight": 1.0 + np.arange(len(X)) % 3} if takes_weights(name) else {}
    expected = answers(fit(make(name), X, y, **weights), queries)
    for layout, store in DENSE.items():
        model = fit(make(name), store(X), store(y), **{key: store(value) for key, value in weights.items()})
        assert_same(answers(model, store(queries)), expected, context=layout)


@every_estimator(lambda name: name != "BayesClassifier")  # Its densities take dense samples only.
def test_sparse_layouts(name):
    X, y, queries = problem(name)
    # scikit-learn's PCA takes sparse samples only for `transform`, and only with fewer components.
    settings, methods = ({"n_components": 3}, ["transform"]) if name == "PCA" else ({}, METHODS)
    # Standardizer keeps sparse samples sparse, and so does not centre them.
    plain = sp.csr_array if name == "Standardizer" else np.asarray
    expected = answers(fit(make(name, **settings), plain(X), y), plain(queries), methods)
    for layout, store in SPARSE.items():
        model = fit(make(name, **settings), store(X), y)
        assert_same(answers(model, store(queries), methods), expected, 1e-6, layout)


@every_estimator(lambda name: get_tags(make(name)).input_tags.sparse)
def test_a_frame_of_sparse_columns(name):
    X, y, queries = problem(name)
    X_frame, queries_frame = (pd.DataFrame(A).astype(pd.SparseDtype(float, 0)) for A in (X, queries))
    methods = [method for method in METHODS if (name, method) != ("PCA", "score_samples")]
    expected = answers(fit(make(name, n_components=1), sp.csr_array(X), y), sp.csr_array(queries), methods)
    assert_same(answers(fit(make(name, n_components=1), X_frame, y), queries_frame, methods), expected, 1e-6)


@pytest.mark.parametrize("name", ["PCA", "KernelPCA", "MLPRegressor"])
@pytest.mark.parametrize("kind", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_only_float32_gives_float32(name, kind, form):
    X, y, _ = problem(name)
    X = form((abs(X) * 9).astype(kind))
    [result] = answers(fit(make(name), X, y), X, ["predict", "transform"]).values()
    assert result.dtype == (np.float32 if kind is np.float32 else np.float64)


# A search's labels go to scikit-learn's splitter first.
@every_estimator(lambda name: is_classifier(make(name)) and "Search" not in name)
@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_label_is_named(name, missing):
    X, y, _ = problem(name)
    labels = np.array(["no", "yes"], object)[y]
    labels[7] = missing
    with pytest.raises(ValueError, match=r"NaN|missing"):
        fit(make(name), X, labels)
