import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from naive_kernels import naive
from numpy.testing import assert_allclose

from kernelrs._algebra.basis import BasisRidge
from kernelrs.kernels import RBF, Linear, Sigmoid, _bound
from kernelrs.kernels._bound import BoundKernel

rng = np.random.default_rng(0)
X, Y, WEIGHTS = rng.normal(size=(600, 4)), rng.normal(size=(600, 2)) + 5, rng.uniform(0, 2, 600)
WEIGHTS[:300] = 0
ROWS = np.arange(0, 600, 30)


@pytest.fixture(autouse=True)
def several_bands(monkeypatch):
    monkeypatch.setattr(_bound.bands, "__defaults__", (1,))


def bind(kernel, samples=X):
    return BoundKernel.fit(SimpleNamespace(kernel=kernel), samples, None, None, 1).select(ROWS)


@pytest.mark.parametrize("kernel", [RBF(0.3), Linear()])
@pytest.mark.parametrize("kind", ["object", "sparse", "callable", "precomputed"])
@pytest.mark.parametrize("n_outputs", [3, 70])
def test_every_kind_of_kernel_gives_the_same_values(kernel, kind, n_outputs):
    K, W = naive(kernel, X), rng.normal(size=(len(ROWS), n_outputs))
    samples = {"precomputed": K, "sparse": sp.csr_matrix(X)}.get(kind, X)
    given = {"precomputed": kind, "callable": kernel.__call__}.get(kind, kernel)
    bound = pickle.loads(pickle.dumps(bind(given, samples)))
    assert_allclose(bound.block(samples, 1), K[:, ROWS], atol=1e-10)
    assert_allclose(bound.gram(samples, 1), K[np.ix_(ROWS, ROWS)], atol=1e-10)
    assert_allclose(bound.product(W, 1)(samples, 1), K[:, ROWS] @ W, atol=1e-9)
    if kind != "precomputed":
        assert_allclose(bound.diagonal(samples, 1), K.diagonal())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda A, B: A.sum(), "shape"),
        (lambda A, B: A @ B.T * np.nan, "NaN"),
        (lambda A, B: A[:, :1] @ B[:, 1:2].T, "symmetric"),
    ],
)
def test_a_bad_kernel_function_is_named(function, message):
    with pytest.raises(ValueError, match=message):
        bind(function).gram(X, 1)


def naive_fit(kernel, weights, ridge, kernel_penalty):
    """Predictions from a stacked least-squares problem, which forms no normal equations."""
    design = np.c_[naive(kernel, X, X[ROWS]), np.ones(len(X))]
    values, vectors = np.linalg.eigh(naive(kernel, X[ROWS]) if kernel_penalty else np.eye(len(ROWS)))
    penalty = np.c_[(vectors * np.sqrt(ridge * abs(values))).T, np.zeros(len(ROWS))]
    roots = np.sqrt(weights)[:, None]
    right = np.r_[roots * Y, np.zeros((len(ROWS), 2))]
    return design @ np.linalg.lstsq(np.r_[roots * design, penalty], right, rcond=1e-13)[0]


@pytest.mark.parametrize("kernel", [RBF(0.3), RBF(0.003), Sigmoid(0.5, 0), Linear()])
@pytest.mark.parametrize("kernel_penalty", [False, True])
def test_solutions_and_leave_one_out_match_refits(kernel, kernel_penalty):
    ridges, bound = [1e-4, 2.0], bind(kernel)
    problem = BasisRidge(bound, X, Y, WEIGHTS, ridges, 1, kernel_penalty=kernel_penalty)
    for _ in ("by Cholesky", "from the spectrum"):
        for ridge in ridges:
            u, b = problem.solve(ridge)
            expected = naive_fit(kernel, WEIGHTS, ridge, kernel_penalty)
            assert_allclose(bound.block(X, 1) @ u + b, expected, atol=1e-5)
        residuals = [problem.loo_residuals(index) for index in range(2)]
    assert_allclose(
        problem.loo_errors(), np.average(np.square(residuals).mean(axis=2), 1, WEIGHTS), rtol=1e-6
    )
    for ridge, found in zip(ridges, residuals, strict=True):
        for row in (0, 301, 599):
            refit = naive_fit(kernel, WEIGHTS * (np.arange(600) != row), ridge, kernel_penalty)
            assert_allclose(found[row], Y[row] - refit[row], atol=1e-5)
