"""The solver's answers, against LIBSVM's and against a gap that is recomputed naively."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from svm_reference import blobs, coefficients, gaps_and_objectives, problem_for, wave

from kernelrs import kernels as k
from kernelrs.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

KINDS = [SVC(C=3), NuSVC(nu=0.75), SVR(C=3), NuSVR(C=3, nu=0.4), OneClassSVM(nu=0.3)]
each_kind = pytest.mark.parametrize("model", KINDS, ids=lambda model: type(model).__name__)


def assert_certified(model, X, y):
    gaps, objectives = gaps_and_objectives(model, model.kernel_, X, y)
    assert (gaps <= model.tol).all()
    assert_allclose(model.kkt_gap_, gaps, atol=1e-3 * model.tol)
    assert_allclose(model.objective_, objectives, rtol=1e-5)


@pytest.mark.simd
@each_kind
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("n", [45, 700])
def test_objectives_agree_with_libsvm(model, kernel, n):
    X, y = problem_for(model, n, seed=n)
    X += 1
    ours = clone(model).set_params(kernel=kernel, gamma=0.2, coef0=1, degree=2).fit(X, y)
    theirs = getattr(sklearn.svm, type(model).__name__)()
    theirs.set_params(**{name: getattr(ours, name) for name in theirs.get_params() if name != "probability"})
    theirs.set_params(tol=1e-5).fit(X, y)
    assert_certified(ours, X, y)
    assert_allclose(
        ours.objective_,
        gaps_and_objectives(theirs, ours.kernel_, X, y)[1],
        rtol=2e-3 if "nu" in ours._rules else 1e-5,
    )
    method = "decision_function" if hasattr(ours, "decision_function") else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=2e-2, rtol=1e-3)


@each_kind
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n", [60, 410])
def test_wide_problems_on_a_stored_matrix_are_certified(model, kernel, n):
    X, y = problem_for(model, n, n_features=200)
    # Targets this large keep NuSVR's tube open, so that its variables are unique.
    X, y = X + 3, 100 * y
    assert_certified(clone(model).set_params(kernel=kernel).fit(X, y), X, y)


@pytest.mark.simd
@pytest.mark.parametrize("model", [SVC(C=3, gamma=1, tol=5e-5), SVR(gamma=1, tol=5e-5)], ids=repr)
def test_a_certificate_from_one_triangle_is_exact(model):
    X, y = problem_for(model, 2500)
    X *= 2
    alone, shared = (clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert 1600 < len(shared.support_) < len(X)
    assert_certified(shared, X, y)
    assert_array_equal(shared.objective_, alone.objective_)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("spacing", [1, 4000], ids=["few words", "hashed words"])
def test_text_is_certified(kernel, spacing):
    rng = np.random.default_rng(0)
    words = rng.random((1100, 600)) * (rng.random((1100, 600)) < 0.8 / (1 + np.arange(600)))
    y, counts = (words[:, ::2].sum(axis=1) > words[:, 1::2].sum(axis=1)).astype(int), sp.csr_array(words)
    X = sp.csr_array((counts.data, spacing * counts.indices, counts.indptr), shape=(1100, 600 * spacing))
    assert_certified(SVC(kernel=kernel, gamma=0.3).fit(X, y), words, y)


@pytest.mark.simd
@pytest.mark.parametrize("model", [SVR(C=100, gamma=1), NuSVR(C=100, gamma=1, nu=0.25)], ids=repr)
def test_thousands_of_coupled_free_variables_are_certified(model):
    # A larger nu would close the tube, and leave the variables undetermined.
    X, y = wave(4000, 5)
    alone, shared = (clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert np.sum(abs(shared.dual_coef_) < model.C) > 2500
    # Working sets alone take 500,000 steps.
    assert isinstance(model, NuSVR) or shared.n_iter_ < 250_000
    assert_certified(shared, X, y)
    assert_same_bits(alone, shared)


def test_a_slow_descent_with_most_variables_free_is_no_stall():
    X, y = blobs(6000, 10, spread=9)
    model = SVC(gamma=0.001, C=1e7).fit(X, y)
    gaps, objectives = gaps_and_objectives(model, model.kernel_, X, y)
    assert gaps <= model.tol
    assert_allclose(objectives, -4768824.7, rtol=1e-6)


def uneven_classes(n_features, density=1.0):
    """Of which most rows are support vectors. Their sizes lie around the width of a panel."""
    sizes = [63, 130, 64, 1, 65, 200, 128]
    X, y = blobs(sum(sizes), n_features)[0], np.repeat(np.arange(len(sizes)), sizes)
    return X * (np.random.default_rng(0).random(X.shape) < density), np.random.default_rng(0).permutation(y)


@pytest.mark.simd
@pytest.mark.parametrize(
    "model",
    [SVC(C=10), SVC(kernel="poly", coef0=1), SVC(loss="squared_hinge"), SVC(kernel=k.Laplacian(0.01))],
    ids=repr,
)
@pytest.mark.parametrize(("n_features", "density"), [(150, 1), (3000, 0.01)])
def test_pairs_that_share_their_classes_blocks_are_certified(model, n_features, density):
    X, y = uneven_classes(n_features, density)
    assert_certified(clone(model).fit(X, y), X, y)


def test_a_case_worked_by_hand():
    model = SVC(kernel="linear", C=np.inf).fit([[0.0], [4.0], [9.0]], [0, 1, 1])
    assert_allclose([*model.coef_[0], *model.intercept_], [0.5, -1])
    assert_allclose([*model.margin_, *model.objective_], [2, -0.125])
    assert_array_equal(model.support_, [0, 1])


def hard_problems():
    X, y = blobs(900, 3, seed=1)
    rng = np.random.default_rng(2)
    outliers = X.copy()
    outliers[:4] *= 60
    yield "large C", SVC(C=1e5), X, y
    yield "huge C, linear", SVC(C=1e7, kernel="linear"), X, y
    yield "flat kernel", SVC(C=1e4, gamma=1e-4), X, y
    yield "tight tol", SVC(tol=1e-9), X, y
    yield "outliers", SVC(C=100, gamma=1), outliers, y
    yield "unscaled", SVC(gamma=0.5), X * [1, 30, 900], y
    yield "unscaled, linear", SVC(kernel="linear"), X * [1, 30, 900], y
    yield "far clusters", SVC(gamma=1), X + 1e7 * (np.arange(900) % 3)[:, None], y
    yield "duplicates", SVC(C=50), X.round(), y
    yield "near duplicates", SVC(C=50), X.round() + 1e-9 * rng.normal(size=X.shape), y
    yield "noise", SVC(C=30, gamma=3), X, rng.permutation(y)
    yield "imbalanced", SVC(C=10), X, np.arange(900) < 4
    yield "squared hinge", SVC(C=20, loss="squared_hinge"), X.round(1), y
    yield "hard margin", SVC(C=np.inf, gamma=2), X, X[:, 0] * X[:, 1] > 0
    yield "indefinite", SVC(kernel="sigmoid", gamma=1, coef0=-1), X, y
    yield "combined kernel", SVC(kernel=k.KMOD(2, 1) + 0.1 * k.Linear() * k.Laplacian(0.3)), X, y
    yield "many classes", SVC(C=10), *blobs(900, 4, n_classes=7)
    yield "no shrinking", SVC(C=10, shrinking=False), X, y
    yield "float32 input", SVC(C=100), X.astype("f4") + 1000, y
    yield "pixels", SVC(C=10), (blobs(900, 240)[0] * 30 + 128).clip(0, 255).round() / 255, blobs(900, 240)[1]
    yield "wide", SVC(C=10), sp.random_array((900, 900), density=0.01, random_state=rng).toarray(), y
    yield "large targets", SVR(C=1e5, epsilon=10), X, 1e9 + 1e4 * wave(900, 3)[1]
    yield "no tube", SVR(C=100, epsilon=0), *wave(700, 2)


@pytest.mark.simd
@pytest.mark.parametrize(
    ("model", "X", "y"), [pytest.param(*rest, id=name) for name, *rest in hard_problems()]
)
def test_a_fit_without_a_warning_meets_tol_in_float64(model, X, y):
    assert_certified(clone(model).fit(X, y), X, y)


@each_kind
def test_small_problems_are_solved_to_rounding_error(model):
    X, y = problem_for(model, 120)
    assert clone(model).fit(X, y).kkt_gap_ < 1e-10


def assert_same_bits(first, second):
    for name in ("support_", "intercept_", "kkt_gap_", "objective_", "n_iter_"):
        assert_array_equal(getattr(first, name), getattr(second, name))
    assert_array_equal(coefficients(first, first.shape_fit_[0]), coefficients(second, first.shape_fit_[0]))


@pytest.mark.simd
@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (SVC(C=10), *blobs(5000, 4)),
        (SVC(probability=True, random_state=0), *blobs(1500, 80, n_classes=4)),
        (SVC(probability=True, random_state=0), *uneven_classes(150)),
        (SVC(C=10), *uneven_classes(3000, 0.01)),
        (NuSVR(), *wave(1200, 70)),
        (SVC(kernel="linear"), *blobs(2000, 10)),
        (SVC(C=10), *blobs(3000, 70, spread=2)),
        (SVC(), blobs(2000, 90)[0] > 1.5, blobs(2000, 90)[1]),
    ],
)
def test_threads_cache_and_storage_change_no_bit(model, X, y):
    reference = clone(model).set_params(n_jobs=1).fit(X, y)
    for parameters, data in [
        ({"n_jobs": 3}, X),
        ({"cache_size": 0.4}, X),
        ({"cache_size": 6}, X),
        ({"cache_size": 1e-3}, sp.csr_array(X)),
    ]:
        other = clone(model).set_params(**parameters).fit(data, y)
        assert_same_bits(reference, other)
        for method in ("predict", "decision_function", "predict_proba"):
            if hasattr(model, method):
                assert_array_equal(getattr(other, method)(data[:300]), getattr(reference, method)(X[:300]))


def test_shrinking_and_the_cache_save_kernel_values():
    def values(n_features, **parameters):
        return SVC(C=10, **parameters).fit(*blobs(4000, n_features))._kernel_values

    assert values(4) < 0.85 * values(4, shrinking=False)
    assert values(100) < 0.9 * values(100, cache_size=5) < 0.9 * values(100, cache_size=1e-3)


@pytest.mark.simd
@pytest.mark.parametrize("n_classes", [2, 5])
def test_labels_found_in_float32_are_those_of_float64(n_classes):
    X, y = blobs(800, 6, n_classes)
    model = SVC(C=100, decision_function_shape="ovo").fit(X, y)

    def labels(points):
        decisions = model.decision_function(points)
        if n_classes == 2:
            return (decisions >= 0).astype(int)
        first, second = np.triu_indices(n_classes, 1)
        winners = np.where(decisions > 0, first, second)
        return np.array([np.bincount(row, minlength=n_classes).argmax() for row in winners])

    # Bisection brings pairs of points to within 1e-10 of a boundary, on either side of it.
    left, right = X[:200], X[200:400]
    for _ in range(36):
        middle = (left + right) / 2
        same = (labels(middle) == labels(left))[:, None]
        left, right = np.where(same, middle, left), np.where(same, right, middle)
    assert (labels(left) != labels(right)).mean() > 0.3
    for points in (left, right, X):
        assert_array_equal(model.predict(points), labels(points))
