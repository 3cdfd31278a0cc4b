import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import pairwise

from kernelrs import kernels as k

X = np.random.default_rng(0).random((12, 4))
Y = np.random.default_rng(1).random((7, 4))
SHARED = [name for name in k.__all__ if name.islower() and hasattr(pairwise, name)]


@pytest.mark.parametrize("name", SHARED)
def test_functions_have_scikit_learns_signatures_and_values(name):
    ours, theirs = getattr(k, name), getattr(pairwise, name)

    def signature(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    assert signature(ours) == signature(theirs)
    assert_allclose(ours(X, Y), theirs(X, Y), rtol=1e-12)


@pytest.mark.parametrize("metric", pairwise.kernel_metrics())
def test_names_and_filtered_parameters(metric):
    options = {"metric": metric, "filter_params": True, "gamma": 0.3, "degree": 2, "coef0": 0.5, "other": 1}
    assert_allclose(
        k.pairwise_kernels(X, Y, **options), pairwise.pairwise_kernels(X, Y, **options), rtol=1e-12
    )


def test_objects_callables_and_precomputed_as_metrics():
    assert_array_equal(k.pairwise_kernels(X, Y, k.KMOD(2, 3)), k.kmod_kernel(X, Y, 2, 3))
    assert_allclose(k.pairwise_kernels(X, Y, lambda x, z, shift: x @ z + shift, shift=1), X @ Y.T + 1)
    assert_array_equal(k.pairwise_kernels(X @ X.T, metric="precomputed"), X @ X.T)


def test_a_case_worked_by_hand():
    assert_allclose(k.tanimoto_kernel([[1, 1, 0], [0, 0, 0]], [[1, 0, 1], [0, 0, 0]]), [[1 / 3, 0], [0, 1]])


def test_sparse_output():
    product = k.linear_kernel(sp.csr_matrix(X), dense_output=False)
    assert_allclose(product.toarray(), X @ X.T)


def test_any_numeric_input_is_read():
    whole = (X * 9).astype(int)
    expected = k.rbf_kernel(whole.astype(float))
    strided = whole.astype(float).repeat(2, axis=1)[:, ::2]
    forms = [whole.astype(dtype) for dtype in ("u1", "i4", ">f8")]
    for form in [
        *forms,
        whole.tolist(),
        np.asfortranarray(whole),
        strided,
        pd.DataFrame(whole),
        sp.coo_array(whole),
    ]:
        assert_array_equal(k.rbf_kernel(form), expected, strict=True)
    assert k.rbf_kernel(X.astype("f4"), Y).dtype == np.float64


def test_objects_are_tunable_clonable_and_picklable():
    kernel = np.float64(2) * k.RBF(0.5) + k.Linear() * 3
    changed = clone(kernel).set_params(k1__kernel__gamma=0.1, k2__scale=1)
    assert_allclose(changed(X), 2 * k.rbf_kernel(X, gamma=0.1) + X @ X.T)
    saved = pickle.dumps(kernel)
    assert b"kernelrs.kernels._" not in saved
    assert_array_equal(pickle.loads(saved)(X), kernel(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: k.rbf_kernel(X * np.nan), "X contains NaN"),
        (lambda: k.rbf_kernel(X, Y * np.inf), "Y contains infinity"),
        (lambda: k.RBF("scale")(X * np.nan), "X contains NaN"),
        (lambda: k.RBF("scale")(X * 1e300), "variance of X"),
        (lambda: k.rbf_kernel(X, Y[:, :3]), "Incompatible dimension"),
        (lambda: k.rbf_kernel(X[:0]), "0 sample"),
        (lambda: k.rbf_kernel(X[0]), "Expected 2D"),
        (lambda: k.rbf_kernel(X, gamma=-1), "'gamma' parameter"),
        (lambda: k.rbf_kernel(X, gamma=[1, np.nan, 1, 1]), "'gamma' parameter"),
        (lambda: k.rbf_kernel(X, gamma=[1, 2]), "2 values of gamma, but X has 4"),
        (lambda: k.chi2_kernel(X, -Y), "Y contains negative"),
        (lambda: (-1 * k.RBF())(X), "'scale' parameter"),
        (lambda: k.pairwise_kernels(X, metric="gauss"), "'metric' parameter"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_corrupt_sparse_matrix_is_refused():
    corrupt = sp.csr_matrix(X)
    corrupt.indices[-1] = 99
    with pytest.raises(ValueError, match="out-of-range"):
        k.rbf_kernel(corrupt)
