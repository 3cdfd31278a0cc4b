"""Every kernel, on every kind of data that takes its own path, against its definition."""

import numpy as np
import pytest
import scipy.sparse as sp
from naive_kernels import naive
from numpy.testing import assert_allclose, assert_array_equal

from kernelrs import _core
from kernelrs import kernels as k
from kernelrs._validation import to_core

pytestmark = pytest.mark.simd

TOLERANCE = {np.float32: 1e-5, np.float64: 1e-10}


def samples(kind, n, seed=0):
    rng = np.random.default_rng(seed)

    def mostly_zero(values, density):
        return values * (rng.random(values.shape) < density)

    X = {
        "narrow": lambda: rng.random((n, 3)),
        "dense": lambda: rng.random((n, 67)),
        "deep": lambda: rng.random((n, 1100)),
        "deep pixels": lambda: rng.integers(0, 256, (n, 4200)) / 255,
        "pixels": lambda: rng.integers(0, 256, (n, 250)) / 255,
        "counts": lambda: rng.integers(0, 4, (n, 37)).astype(float),
        "raised counts": lambda: rng.integers(0, 4, (n, 37)) + 2.5,
        "bits": lambda: mostly_zero(np.ones((n, 130)), 0.03),
        "sparse": lambda: mostly_zero(rng.random((n, 70)), 0.05),
        "wide": lambda: mostly_zero(rng.random((n, 700)), 0.015),
        # Every 512th word is common, so that common words share buckets with each other and with rare ones.
        "text": lambda: mostly_zero(rng.random((n, 3000)), np.where(np.arange(3000) % 512, 1e-4, 0.4)),
    }[kind]()
    if kind != "raised counts":
        X[n // 2] = 0
    return X


KINDS = ["narrow", "dense", "pixels", "counts", "raised counts", "bits", "sparse", "wide", "text", "deep"]


def all_kernels(X):
    gamma = 1 / (X.shape[1] * X.var())
    per_feature = gamma * np.linspace(0, 2, X.shape[1])
    return [
        k.Linear(),
        k.Polynomial(3, gamma, 1.0),
        k.Polynomial(5, gamma / 4, -0.5),
        k.Polynomial(1.5, gamma, 0.1),
        k.Sigmoid(gamma / 4, -0.3),
        k.Cosine(),
        k.Tanimoto(),
        k.RBF(gamma),
        k.RBF(per_feature),
        k.KMOD(2 / gamma, gamma**-0.5),
        k.Laplacian(gamma / 4),
        k.Chi2(gamma / 4),
        k.AdditiveChi2(),
        0.5 * k.RBF(gamma) + k.Laplacian(gamma) * (k.Cosine() + k.RBF(per_feature)),
    ]


def assert_right(found, expected):
    scale = max(1, abs(expected).max())
    assert_allclose(found, expected, rtol=0, atol=TOLERANCE[found.dtype.type] * scale)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kernel_conforms(kind, dtype):
    X, Y = samples(kind, 37).astype(dtype), samples(kind, 70, seed=1).astype(dtype)
    for kernel in all_kernels(X):
        cross, square = kernel(X, Y), kernel(Y)
        assert cross.dtype == square.dtype == dtype
        assert_right(cross, naive(kernel, X, Y))
        assert_right(square, naive(kernel, Y))
        assert_array_equal(square, square.T)
        assert_array_equal(np.diag(square), kernel.diag(Y).astype(dtype))
        assert_array_equal(kernel(sp.csr_matrix(X), sp.csr_array(Y)), cross)
        if kernel.positive_semidefinite:
            assert np.linalg.eigvalsh(square.astype(float))[0] > -70 * TOLERANCE[dtype] * abs(square).max()


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("kind", "n"),
    [("narrow", 601), ("dense", 421), ("pixels", 421), ("wide", 1100), ("text", 1100), ("deep pixels", 100)],
)
def test_many_bands_give_the_same_bits_on_any_number_of_threads(kind, n, dtype):
    X = samples(kind, n).astype(dtype)
    kernel = k.RBF(1 / (X.shape[1] * X.var()))
    square = kernel(X, n_jobs=1)
    assert_right(square[::40], naive(kernel, X[::40], X))
    assert_right(kernel(X[:3], X), square[:3])
    assert_array_equal(square, square.T)
    assert_array_equal(kernel(X, n_jobs=3), square)


@pytest.mark.parametrize("n", [1, 2, 5, 6, 7, 15, 16, 17, 63, 64, 65])
def test_lengths_around_the_vector_width(n):
    rng = np.random.default_rng(n)
    for X in (rng.normal(size=(n, n)), rng.integers(0, 3, (n, n)).astype(float)):
        for dtype in TOLERANCE:
            Z = X.astype(dtype)
            assert_right(k.RBF(1 / n)(Z, Z[::-1]), naive(k.RBF(1 / n), Z, Z[::-1]))


@pytest.mark.parametrize(
    ("dtype", "far"), [(np.float32, 1e3), (np.float32, 1e30), (np.float64, 1e9), (np.float64, 1e200)]
)
@pytest.mark.parametrize("kind", ["narrow", "counts", "sparse", "wide"])
@pytest.mark.parametrize("moved", [slice(None), slice(0, 40), slice(3, 5)], ids=["all", "half", "two"])
def test_distance_kernels_are_right_wherever_the_data_lies(kind, dtype, far, moved):
    X = samples(kind, 80)
    X[moved, 0] += far
    X = X.astype(dtype)
    for kernel in (k.RBF(0.3), k.RBF(np.full(X.shape[1], 0.3)), k.KMOD(1.0, 2.0), k.Laplacian(0.2)):
        with np.errstate(over="ignore"):
            expected = naive(kernel, X)
        assert_right(kernel(X), expected)
        assert_right(kernel(X[:40], X[2:]), expected[:40, 2:])
        assert_right(kernel(X, X[40:]), expected[:, 40:])


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_float32_whose_squares_leave_its_range(scale):
    X = (samples("narrow", 20) * scale).astype(np.float32)
    for kernel in (k.Cosine(), k.Tanimoto(), k.RBF(scale**-2), k.Sigmoid(scale**-2, 0)):
        assert_right(kernel(X, X.copy()), naive(kernel, X))


def test_rows_off_the_lattice_are_not_rounded_to_it():
    for stray in (0.5, 300.0, -1.0, 1 + 1e-8):
        X = samples("counts", 400)
        X[1, -1] = stray
        for left, right in ((X[:9], X[2:99]), (X[2:], X)):
            assert_right(k.RBF(0.02)(left, right), naive(k.RBF(0.02), left, right))


def test_kmod_neither_overflows_nor_cancels():
    X = np.array([[0.0], [1e-6], [1e7]])
    assert_allclose(k.KMOD(1.0, 1e-2)(X)[0], [1, np.exp(1 / (1e-12 + 1e-4) - 1e4), 0], rtol=1e-9)
    assert_allclose(k.KMOD(1e-12, 2.0)(X)[0], 4 / (X[:, 0] ** 2 + 4), rtol=1e-9)


@pytest.mark.parametrize(
    ("kind", "n_support"), [("narrow", 8300), ("dense", 301), ("pixels", 65), ("wide", 1030)]
)
def test_an_expansion_is_the_matrix_times_the_weights(kind, n_support):
    support, X = sp.csr_matrix(samples(kind, n_support)), samples(kind, 31, seed=1)
    weights = np.random.default_rng(2).normal(size=(n_support, 5))
    kernel = k.RBF(0.1)
    expansion = _core.Expansion(kernel._compiled(), to_core(support), weights, threads=2)
    for queries in (X, X + 0.123 * (X > 0)):
        found = expansion.apply(queries, threads=2)
        assert_right(found, naive(kernel, queries, support) @ weights)
        assert_array_equal(expansion.apply(queries[:1], threads=1), found[:1])


@pytest.mark.parametrize("kind", ["narrow", "counts", "wide"])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_weighted_variance_is_that_of_repeated_rows(kind, offset):
    X, counts = samples(kind, 300) + offset, np.arange(300) % 3
    found = _core.variance(X, counts.astype(float), threads=2)
    assert found == pytest.approx((X.repeat(counts, axis=0) - offset).var(), rel=1e-11)
    assert found == _core.variance(to_core(sp.csr_matrix(X)), counts.astype(float), threads=1)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("n", "width"), [(1, 1025), (50, 9001), (530, 1100), (2049, 1025)])
def test_few_samples_of_many_features(n, width, dtype):
    X = np.random.default_rng(n).normal(3, size=(n, width)).astype(dtype)
    X[X < 2.5] = 0
    for kernel in (k.RBF(1 / width), k.Cosine()):
        square = kernel(X, n_jobs=1)
        assert_right(square[::-97], naive(kernel, X[::-97], X))
        assert_right(kernel(X[:7], X), square[:7])
        assert_array_equal(square, square.T)
        assert_array_equal(kernel(sp.csr_array(X), n_jobs=3), square)


@pytest.mark.parametrize("factor", [1e-25, 1e3])
def test_one_deep_row_that_float32_cannot_serve(factor):
    X = samples("deep", 30).astype(np.float32)
    X[4] *= factor
    X[5] = X[4] * np.float32(1 + 1e-4)
    for kernel in (k.RBF(0.01), k.Cosine()):
        assert_right(kernel(X, X.copy()), naive(kernel, X))


@pytest.mark.parametrize("kind", ["wide", "text"])
def test_near_copies_among_wide_samples_do_not_cancel(kind):
    X = 1e6 * samples(kind, 1100)
    rng = np.random.default_rng(1)
    # Each row is at its own distance from its original, on either side of where subtraction gives way.
    Y = X[::22] * (1 + np.logspace(-9, 0, 50)[:, None] * rng.random((50, X.shape[1])))
    weights = np.linspace(0, 2, X.shape[1])
    for scale in (1, 1e-3, 1e-6):
        narrow = [k.RBF(scale**2), k.RBF(scale**2 * weights), k.KMOD(scale**-2, 1 / scale)]
        for kernel in [*narrow, k.Laplacian(scale), k.Chi2(scale)]:
            found = kernel(sp.csr_array(X), sp.csr_array(Y))
            assert_right(found[::11], naive(kernel, X[::11], Y))
            assert_array_equal(kernel(sp.csr_array(Y), sp.csr_array(X)), found.T)
