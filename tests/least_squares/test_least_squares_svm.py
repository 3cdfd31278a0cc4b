import pickle

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from naive_kernels import naive
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import LinAlgWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelrs.kernels import RBF, Linear, Sigmoid
from kernelrs.svm import LSSVC, LSSVR

rng = np.random.default_rng(0)
N = 40
X, NEW = rng.normal(size=(N, 3)), rng.normal(size=(7, 3))
Y = np.c_[np.sin(X[:, 0]), X[:, 1] * X[:, 2]] + 3 + 0.2 * rng.normal(size=(N, 2))
LABELS = np.array(["a", "b", "c"])[X.argmax(axis=1)]
WEIGHTS = np.r_[0, 0, rng.uniform(0.2, 3, N - 2)]


def naive_fit(K, targets, penalties):
    """c and b from the bordered system, without the samples whose penalty is zero."""
    kept = np.flatnonzero(penalties)
    ones = np.ones((len(kept), 1))
    M = np.block([[K[np.ix_(kept, kept)] + np.diag(1 / penalties[kept]), ones], [ones.T, 0]])
    solution = np.linalg.solve(M, np.r_[targets[kept], np.zeros((1, targets.shape[1]))])
    c = np.zeros(targets.shape)
    c[kept] = solution[:-1]
    return c, solution[-1]


def naive_loo(K, targets, penalties):
    fits = (naive_fit(K, targets, penalties * (np.arange(N) != row)) for row in range(N))
    return np.array([row @ c + b for row, (c, b) in zip(K, fits, strict=True)])


def test_two_points_by_hand():
    # [[2, -1], [-1, 2]] c + b = (-1, 1) with c summing to zero gives c = (-1, 1) / 3 and b = 0.
    model = LSSVC(kernel="linear").fit([[-1], [1]], [0, 1])
    assert_allclose(model.dual_coef_, [[-1 / 3, 1 / 3]])
    assert_allclose(model.decision_function([[3]]), [2])
    assert_allclose(model.leave_one_out_decision_, [1, -1])


@pytest.mark.parametrize("kernel", [RBF(0.4), Linear(), Sigmoid(1.0, -1)])
@pytest.mark.parametrize("form", ["dense", "sparse", "callable", "precomputed"])
@pytest.mark.parametrize("C", [5.0, [5.0], [5.0, 5.0]])
def test_fit_and_leave_one_out_match_direct_solves(kernel, form, C):
    K, rows = naive(kernel, X), naive(kernel, NEW, X)
    train, new = {"sparse": map(sp.csr_matrix, (X, NEW)), "precomputed": (K, rows)}.get(form, (X, NEW))
    given = {"precomputed": form, "callable": kernel.__call__}.get(form, kernel)
    model = LSSVR(kernel=given, C=C).fit(train, Y, WEIGHTS)
    c, b = naive_fit(K, Y, 5 * WEIGHTS)
    assert_array_equal(model.support_, np.arange(2, N))
    assert_allclose(model.dual_coef_, c[2:].T, atol=1e-8)
    assert_allclose(model.intercept_, b, atol=1e-8)
    assert_allclose(model.predict(new), rows @ c + b, atol=1e-8)
    assert_allclose(model.leave_one_out_decision_, naive_loo(K, Y, 5 * WEIGHTS), atol=1e-7)


@pytest.mark.parametrize("n_basis", [None, N])
def test_a_list_of_c_is_chosen_from_by_leave_one_out(n_basis):
    values, K = [0.01, 1, 10, 1e4], naive(RBF(0.4), X)
    model = LSSVR(gamma=0.4, C=values, n_basis=n_basis).fit(X, Y, WEIGHTS)
    outputs = [naive_loo(K, Y, C * WEIGHTS) for C in values]
    errors = [np.average(((loo - Y) ** 2).mean(axis=1), weights=WEIGHTS) for loo in outputs]
    assert_allclose(model.leave_one_out_errors_, errors, rtol=1e-6)
    assert model.C_ == values[np.argmin(errors)] == 10
    assert_allclose(model.predict(NEW), LSSVR(gamma=0.4, C=10).fit(X, Y, WEIGHTS).predict(NEW), atol=1e-2)
    assert not hasattr(model.set_params(C=1.0).fit(X, Y), "leave_one_out_errors_")


def test_each_class_is_fitted_against_the_rest():
    model = LSSVC(gamma=0.4, class_weight={"a": 3}).fit(X, LABELS)
    targets, penalties = np.where(LABELS[:, None] == model.classes_, 1.0, -1), np.where(LABELS == "a", 3.0, 1)
    c, b = naive_fit(K := naive(RBF(0.4), X), targets, penalties)
    assert_allclose(model.decision_function(X), K @ c + b)
    assert_allclose(model.leave_one_out_decision_, naive_loo(K, targets, penalties))


def test_a_class_without_weight_never_wins():
    assert "a" not in LSSVC().fit(X, LABELS, LABELS != "a").predict(X)


@pytest.mark.parametrize("kernel", [RBF(0.4), Linear(), RBF(0.4).__call__])
@pytest.mark.parametrize("weights", [np.ones(N), WEIGHTS])
def test_mean_and_error_match_ordinary_kriging(kernel, weights):
    kept = weights > 0
    covariance, cross = kernel(X[kept]) + np.diag(1 / (5 * weights[kept])), kernel(X[kept], NEW)
    ones = np.ones((kept.sum(), 1))
    system = np.block([[covariance, ones], [ones.T, 0]])
    factors = np.linalg.solve(system, np.r_[cross, np.ones((1, len(NEW)))])[:-1]
    # The variance of the weighted sum's error, and the generalised least-squares estimate of its scale.
    error = np.diag(kernel(NEW) - 2 * factors.T @ cross + factors.T @ covariance @ factors)
    precision = np.linalg.inv(covariance)
    residuals = Y[kept] - precision.sum(axis=0) @ Y[kept] / precision.sum()
    scale = np.diag(residuals.T @ precision @ residuals) / (kept.sum() - 1)
    model = LSSVR(kernel=kernel, C=5)
    mean, std = model.fit(X, Y, weights).predict(NEW, return_std=True)
    assert_allclose(mean, factors.T @ Y[kept])
    assert_allclose(std, np.sqrt(np.outer(error, scale)))
    assert_allclose(model.fit(X, Y[:, 1], weights).predict(NEW, return_std=True)[1], std[:, 1])


def test_a_basis_gives_ridge_regression_on_nystroem_features():
    model = LSSVR(gamma=0.4, C=5, n_basis=12, random_state=0).fit(X, Y, WEIGHTS)
    features = Nystroem(gamma=0.4, n_components=12).fit(model.support_vectors_).transform
    assert_allclose(model.predict(NEW), Ridge(alpha=0.2).fit(features(X), Y, WEIGHTS).predict(features(NEW)))
    assert WEIGHTS[model.support_].all() and model.dual_coef_.shape == (2, 12)
    with pytest.raises(AttributeError, match="list"):
        model.leave_one_out_decision_  # noqa: B018
    with pytest.raises(ValueError, match="n_basis"):
        model.predict(NEW, return_std=True)


@pytest.mark.parametrize("n_basis", [None, 10])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_the_linear_kernel_is_ridge_regression_wherever_the_data_lies(n_basis, offset):
    model, ridge = LSSVR(kernel="linear", C=2, n_basis=n_basis).fit(X + offset, Y), Ridge(alpha=0.5).fit(X, Y)
    assert_allclose(model.predict(NEW + offset), ridge.predict(NEW), atol=1e-6)
    assert_allclose(model.coef_, ridge.coef_, atol=1e-6)
    assert_allclose((NEW + offset) @ model.coef_.T + model.intercept_, ridge.predict(NEW), atol=1e-6)


def test_the_linear_kernel_bears_features_of_any_scale():
    scales = np.array([1, 1e-3, 1e12])
    design = np.r_[np.c_[X, np.ones(N)], np.c_[np.diag(1 / scales), np.zeros(3)]]
    expected = design[:N] @ np.linalg.lstsq(design, np.r_[Y, np.zeros((3, 2))])[0]
    assert_allclose(LSSVR(kernel="linear").fit(X * scales, Y).predict(X * scales), expected)


@pytest.mark.parametrize("n_basis", [None, 20])
def test_a_ridge_lost_in_rounding_is_raised_with_a_warning(n_basis):
    model = LSSVR(kernel=1e24 * Linear(), n_basis=n_basis, random_state=0)
    with pytest.warns(LinAlgWarning, match="limits C"):
        assert_allclose(model.fit(X, Y).predict(X), Ridge(alpha=0).fit(X, Y).predict(X), atol=0.5)


@pytest.mark.filterwarnings("ignore:Rounding in the kernel")
@pytest.mark.parametrize("C", [1e10, 1e14, 1e30])
@pytest.mark.parametrize("n_basis", [None, 2 * N])
def test_duplicates_with_a_huge_c_are_interpolated(C, n_basis):
    model = LSSVR(C=C, gamma=1, n_basis=n_basis).fit(np.r_[X, X], np.r_[Y, Y])
    assert_allclose(model.predict(X), Y, atol=1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_no_model_keeps_a_square_matrix_and_it_loads_read_only(kernel, tmp_path):
    samples = rng.normal(size=(400, 2))
    train = samples @ samples.T if kernel == "precomputed" else samples
    model = LSSVR(kernel=kernel).fit(train, samples[:, 0])
    loo = model.leave_one_out_decision_
    assert len(pickle.dumps(model)) < 100 * 400
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(loaded.predict(train), model.predict(train))
    assert_allclose(loaded.leave_one_out_decision_, loo)


def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="n_basis"):
        LSSVR().fit(np.zeros((3_000_000, 1), "f4"), np.zeros(3_000_000))


@pytest.mark.parametrize("C", [0, np.inf, [], [1, -1], [[1.0]], "1"])
def test_a_bad_c_is_named(C):
    with pytest.raises(ValueError, match="'C' parameter"):
        LSSVR(C=C).fit(X, Y)


@parametrize_with_checks([LSSVC(), LSSVR(), LSSVR(n_basis=200)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_an_assigned_intercept_moves_the_predictions(kernel):
    samples = np.random.default_rng(0).normal(5, size=(30, 3))
    model = LSSVR(kernel=kernel).fit(samples, samples[:, 0])
    expected = model.predict(samples) + 2
    model.intercept_ = model.intercept_ + 2
    assert_allclose(model.predict(samples), expected)
