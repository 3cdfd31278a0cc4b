import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from naive_kernels import naive
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_validate
from svm_reference import blobs, gaps_and_objectives

from kernelrs import kernels as k
from kernelrs.svm import SVC, SVR

X, y = blobs(150, 30, 3)
Y = blobs(70, 30, seed=1)[0]
TANGENTS = np.random.default_rng(0).normal(size=(3, 30))
KERNELS = [
    k.Conformal(),
    k.Conformal(k.Polynomial(2), bumps="weighted", width=4, floor=0),
    k.Invariant(TANGENTS),
    k.Invariant(TANGENTS, k.Linear(), softness=0),
    k.Interpolated(power=4),
    k.Interpolated(power=2.5),
    k.LocalityImproved((5, 6)),
    k.LocalityImproved((2, 5, 3), radius=3, inner_degree=3, outer_degree=1),
    k.Invariant(TANGENTS, k.Conformal(k.LocalityImproved((6, 5), 1))) + 0.5 * k.RBF(0.1),
]


@pytest.mark.simd
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
def test_conformance(kernel):
    fitted = pickle.loads(pickle.dumps(kernel._fitted(X, y, None, 1)))
    square, expected = fitted(X), naive(fitted, Y, X)
    size = square.max()
    assert_array_equal(square, square.T)
    assert fitted.positive_semidefinite and np.linalg.eigvalsh(square)[0] > -1e-12 * len(X) * size
    assert_allclose(square, naive(fitted, X), atol=1e-10 * size)
    assert_allclose(fitted.diag(Y), naive(fitted, Y).diagonal(), atol=1e-10 * size)
    assert_allclose(fitted(Y, X), expected, atol=1e-10 * size)
    assert_array_equal(fitted(sp.csr_array(Y), X, n_jobs=3), fitted(Y, X, n_jobs=1))
    singles = Y.astype("f4"), X.astype("f4")
    assert_allclose(fitted(*singles), naive(fitted, *singles), atol=1e-5 * size)
    with pytest.raises(ValueError, match="features"):
        fitted(X[:, :5])


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
def test_an_svm_is_optimal_under_the_kernel_that_it_fits(kernel):
    X, y = blobs(300, 30)
    model = SVC(kernel=kernel, tol=1e-6).fit(X, y)
    assert gaps_and_objectives(model, model.kernel_, X, y)[0] <= 1.01e-6
    expected = naive(model.kernel_, Y, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    assert_allclose(model.decision_function(Y), expected, atol=1e-9)
    assert_array_equal(model.predict(Y), expected > 0)


@pytest.mark.parametrize("kernel", KERNELS[:5], ids=lambda kernel: type(kernel).__name__)
def test_the_size_of_a_task_changes_no_bit(kernel):
    fitted, many = kernel._fitted(X, y, None, 1), blobs(800, 30, seed=2)[0]
    assert_array_equal(fitted(Y, many, n_jobs=1), fitted(Y, many, n_jobs=4))


def test_conformal_factors_follow_the_first_svm():
    first, kernel = SVC().fit(X, y), k.Conformal(n_neighbors=3, floor=0).fit(X, y)
    vectors = first.support_vectors_
    spreads = np.sort(np.square(vectors[:, None] - vectors).sum(axis=2))[:, 1:4].mean(axis=1)
    factors = np.exp(-np.square(X[:, None] - vectors).sum(axis=2) / spreads).sum(axis=1)
    assert_allclose(kernel(X), np.outer(factors, factors) / factors.mean() ** 2 * first.kernel_(X))
    assert_allclose(
        SVC(kernel=k.Conformal(floor=1)).fit(X, y).decision_function(Y), first.decision_function(Y)
    )


def test_interpolation_reproduces_the_training_matrix_and_shares_among_matches():
    signs = np.where(y > 0, 1, -1)
    kernel = k.Interpolated(k.RBF(0.1), label_weight=0.3).fit(X, signs)
    assert_allclose(kernel(X), 0.7 * k.rbf_kernel(X, gamma=0.1) + 0.3 * np.outer(signs, signs), atol=1e-12)
    twins = k.Interpolated(label_weight=1).fit([[0], [0], [1]], [0, 1, 1], [1, 3, 1])
    assert_allclose(twins([[0]], [[1]]), 0.5)


def test_each_fold_fits_its_own_kernel():
    noise = np.random.default_rng(0).permutation(y)
    kernel = k.Interpolated(label_weight=0.9).fit(X, noise)
    result = cross_validate(SVC(kernel=kernel), X, noise, cv=3, return_train_score=True)
    assert result["train_score"].min() == 1 and result["test_score"].mean() < 0.5
    assert len(SVC(kernel=kernel).fit(X[:40], y[:40]).kernel_.points_) == 40


def test_invariance():
    assert_allclose(k.Invariant(TANGENTS, k.RBF(0.1), softness=1)(X), k.rbf_kernel(X, gamma=0.1))
    blind = k.Invariant(np.ones((1, 30)), softness=0).fit(X)
    assert_allclose(blind(Y + 3, X), blind(Y, X))
    soft = k.Invariant(lambda rows: np.roll(rows, 1, axis=1) - rows, k.Linear(), softness=0.2).fit(X)
    tangents = np.roll(X, 1, axis=1) - X
    assert_allclose(soft(X), X @ np.linalg.solve(0.8 * tangents.T @ tangents / 150 + 0.2 * np.eye(30), X.T))


@pytest.mark.parametrize("count", [3, 30, 50])
def test_invariance_to_few_tangents_and_to_many(count):
    tangents = np.random.default_rng(1).normal(size=(count, 30))
    inverse = np.linalg.inv(0.8 * tangents.T @ tangents / count + 0.2 * np.eye(30))
    assert_allclose(k.Invariant(tangents, k.Linear(), softness=0.2)(X), X @ inverse @ X.T, atol=1e-10)


def test_locality_against_nested_loops():
    assert_allclose(k.LocalityImproved((5, 6), 0, 1, 3, gamma=1)(X, Y), (X @ Y.T) ** 3)
    products, pixels = (X[0] * Y[0]).reshape(5, 6), list(itertools.product(range(5), range(6)))
    sums = [
        sum(max(0, 2 - max(abs(p[0] - q[0]), abs(p[1] - q[1]))) * products[q] for q in pixels) / 10
        for p in pixels
    ]
    assert_allclose(
        k.LocalityImproved((5, 6), 1, gamma=0.5)(X[:1], Y[:1]), (0.5 * np.square(sums).sum()) ** 2
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: k.Conformal()(X), "fit\\(X, y\\) first"),
        (lambda: SVR(kernel=k.Interpolated()).fit(X, X[:, 0]), "learns from labels"),
        (lambda: k.Interpolated(k.Sigmoid()).fit(X, y), "positive semidefinite"),
        (lambda: k.Invariant(TANGENTS[:, :4])(X), "tangents have shape"),
        (lambda: k.Invariant(np.eye(30), softness=0)(X), "span every direction"),
        (lambda: k.Invariant(TANGENTS, k.Chi2())(abs(X)), "chi-squared"),
        (lambda: k.LocalityImproved((5, 5))(X), "image_shape"),
        (lambda: k.LocalityImproved((5, 6), 10**9)(X), "exceeds the image"),
        (lambda: k.Conformal().fit(X, y)(X * np.nan), "NaN"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
