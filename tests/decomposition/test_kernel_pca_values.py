import pickle

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from naive_kernels import naive
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

from kernelrs import _core
from kernelrs.decomposition import KernelPCA
from kernelrs.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(510, 24)) * np.linspace(0.2, 1, 24), rng.normal(size=(9, 24))
WIDE = sp.random(1100, 30_000, 4e-4, format="csr", random_state=rng)


def naive_kernel_pca(K, rows, count):
    """Eigenvalues, and the scores of new rows of the kernel matrix."""
    centring = np.eye(len(K)) - 1 / len(K)
    values, vectors = np.linalg.eigh(centring @ K @ centring)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    vectors *= np.sign(vectors[abs(vectors).argmax(axis=0), range(count)])
    centred = rows - rows.mean(axis=1, keepdims=True) - K.mean(axis=0) + K.mean()
    return values, centred @ vectors / np.sqrt(values)


@pytest.mark.simd
@pytest.mark.parametrize("size", [1, 191, 192, 510])
@pytest.mark.parametrize("n_vectors", [1, 16, 21])
def test_the_triangle_multiplies_like_the_whole_matrix(size, n_vectors):
    kernel, vectors = RBF(0.1) + Linear(), rng.normal(size=(n_vectors, size))
    products = [
        _core.Triangle.of_kernel(kernel._compiled(), X[:size], cache_bytes=cache, threads=threads).multiply(
            vectors, threads=threads
        )
        for cache, threads in [(0, 1), (900_000, 3), (10**9, 2)]
    ]
    assert_allclose(products[0], vectors @ naive(kernel, X[:size]), atol=1e-10)
    assert_array_equal(products[0], products[1])
    assert_array_equal(products[0], products[2])
    matrix = rng.normal(size=(size, size)).astype("f4")
    found = _core.Triangle.of_matrix(matrix, threads=2).multiply(vectors, threads=2)
    assert_allclose(found, vectors @ (matrix.astype(float) + matrix.T) / 2, atol=1e-10)


def test_the_triangle_takes_wide_sparse_rows():
    K = (WIDE @ WIDE.T).toarray()
    model = KernelPCA(3, kernel="poly", gamma=1, degree=2, random_state=0).fit(WIDE)
    assert_allclose(model.eigenvalues_, naive_kernel_pca((K + 1) ** 2, K, 3)[0])


@pytest.mark.parametrize("kernel", [RBF(0.05), Linear(), Sigmoid(4, 1), Laplacian(0.1) * Polynomial(2, 0.1)])
@pytest.mark.parametrize("solver", ["auto", "dense", "randomized"])
@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_scores_match_the_definition(kernel, solver, form):
    K, rows = naive(kernel, X), naive(kernel, NEW, X)
    train, new = {"dense": (X, NEW), "sparse": map(sp.csr_array, (X, NEW)), "precomputed": (K, rows)}[form]
    model = KernelPCA(
        20, kernel=form if form == "precomputed" else kernel, eigen_solver=solver, random_state=0
    )
    scores = model.fit_transform(train)
    values, expected = naive_kernel_pca(K, rows, 20)
    assert_allclose(model.eigenvalues_, values, rtol=1e-10)
    assert_allclose(model.transform(new), expected, atol=1e-7)
    assert_allclose(model.transform(new[:1]), expected[:1], atol=1e-7)
    assert_allclose(model.transform(train), scores, atol=1e-8)


@pytest.mark.parametrize("solver", ["auto", "dense"])
def test_a_callable_gets_pairs_of_rows_and_its_parameters(solver):
    def function(a, b, power):
        return (a @ b + 1) ** power

    model = KernelPCA(2, kernel=function, kernel_params={"power": 2}, eigen_solver=solver).fit(X[:290])
    expected = naive_kernel_pca((X[:290] @ X[:290].T + 1) ** 2, (NEW @ X[:290].T + 1) ** 2, 2)[1]
    assert_allclose(model.transform(NEW), expected, atol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "dense"])
def test_an_asymmetric_matrix_is_decomposed_by_its_symmetric_part(solver):
    K = X @ X.T + rng.normal(size=(510, 510))
    model = KernelPCA(3, kernel="precomputed", eigen_solver=solver).fit(K)
    assert_allclose(model.eigenvalues_, naive_kernel_pca((K + K.T) / 2, K, 3)[0])
    assert_allclose(model.transform(K).mean(axis=0), 0, atol=1e-10)
    assert len(pickle.dumps(model)) < K.nbytes / 20


@pytest.mark.parametrize("solver", ["auto", "dense"])
@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (np.arange(510), np.ones(24)),
        (np.r_[np.arange(40), np.arange(470)], np.full(24, 2.0)),
        (np.arange(510) % 3, np.r_[170, 170, np.zeros(22)]),
        (np.zeros(510), np.zeros(24)),
    ],
    ids=["identity", "many copies above the rest", "rank two", "constant"],
)
def test_repeated_eigenvalues_are_all_found(groups, expected, solver):
    model = KernelPCA(24, kernel="rbf", gamma=1e3, eigen_solver=solver, random_state=0).fit(groups[:, None])
    assert_allclose(model.eigenvalues_, expected, rtol=1e-9)
    assert_allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(24), atol=1e-10)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("n_components", [3, None])
def test_an_offset_changes_nothing(kernel, n_components):
    near, far = (KernelPCA(n_components, kernel=kernel).fit(X + c).transform(NEW + c) for c in (0, 1e8))
    assert_allclose(far[:, :3], near[:, :3], atol=1e-5)


def test_the_inverse_transform_is_scikit_learns():
    options = {"kernel": "rbf", "gamma": 0.02, "alpha": 0.01, "fit_inverse_transform": True}
    ours, theirs = KernelPCA(5, **options).fit(X), decomposition.KernelPCA(5, **options).fit(X)
    scores = theirs.transform(NEW)
    assert_allclose(ours.transform(NEW), scores, atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-7)


def test_threads_and_the_cache_change_no_bit():
    first, second = (
        KernelPCA(5, kernel="rbf", random_state=0, **options).fit_transform(X)
        for options in ({"n_jobs": 1}, {"n_jobs": 3, "cache_size": 0})
    )
    assert_array_equal(first, second)


def test_stopping_early_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert KernelPCA(20, kernel="rbf", max_iter=1).fit_transform(X).shape == (510, 20)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_a_model_loads_read_only(kernel, tmp_path):
    train = X @ X.T if kernel == "precomputed" else X
    joblib.dump(model := KernelPCA(3, kernel=kernel).fit(train), tmp_path / "model")
    assert_array_equal(
        joblib.load(tmp_path / "model", mmap_mode="r").transform(train), model.transform(train)
    )


@pytest.mark.parametrize("n_components", [2, None])
@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"kernel": "linear"}, np.nan, "NaN"),
        ({"kernel": "rbf"}, np.inf, "infinity"),
        ({"kernel": "poly", "degree": 9}, 1e100, "Scale the data"),
        ({"kernel": "linear"}, 1e200, "too large"),
        ({"kernel": "precomputed"}, 0, "square"),
    ],
)
def test_bad_input_is_named(options, value, message, n_components):
    with np.errstate(all="ignore"), pytest.raises(ValueError, match=message):
        KernelPCA(n_components, **options).fit(np.r_[X, np.full((1, 24), value)])


def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="few components"):
        KernelPCA(kernel="rbf").fit(np.zeros((3_000_000, 1), "f4"))
