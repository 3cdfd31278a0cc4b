import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from naive_kernels import naive
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, nnls
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.svm import LinearSVC
from svm_reference import blobs, gaps_and_objectives

from kernelrs import kernels as k
from kernelrs import svm
from kernelrs.cluster import SupportVectorClustering
from kernelrs.cluster._support_vector import _is_inside


@pytest.mark.parametrize("solver", ["smo", "chunking", "osuna", "svmlight"])
@pytest.mark.parametrize(
    "options", [{"C": 5}, {"shrinking": False, "loss": "squared_hinge"}, {"kernel": "linear"}]
)
def test_every_solver_reaches_the_objective_by_its_own_route(solver, options):
    X, y = blobs(800)
    auto, model = (svm.SVC(solver=name, tol=1e-6, **options).fit(X, y) for name in ("auto", solver))
    gap, objective = gaps_and_objectives(model, model.kernel_, X, y)
    assert gap <= 1.01e-6 and objective == pytest.approx(auto.objective_, rel=1e-8)
    assert model._kernel_values != auto._kernel_values


def test_osunas_objective_never_rises():
    X, y = blobs(600)
    with pytest.warns(ConvergenceWarning):
        objectives = [svm.SVC(solver="osuna", max_iter=n).fit(X, y).objective_[0] for n in range(20, 400, 40)]
    assert (np.diff(objectives) <= 1e-4).all() and objectives[-1] < objectives[0]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_central_ends_at_the_exact_solution_or_at_a_smaller_one(n_classes):
    X, y = blobs(2000, 2, n_classes)
    plain = svm.SVC(tol=1e-7).fit(X, y)
    exact = svm.CentralSVC(n_clusters=8, tol=1e-7, random_state=0).fit(X, y)
    assert exact.n_splits_ > 0
    assert_allclose(exact.objective_, plain.objective_, rtol=1e-8)
    small = svm.CentralSVC(n_clusters=8, max_splits=2, random_state=0).fit(X, y)
    assert len(small.support_) < len(plain.support_) / 3
    assert small.score(X, y) > plain.score(X, y) - 0.02
    assert_allclose(small.support_vectors_[0], X[small.clusters_ == small.support_[0]].mean(axis=0))


def test_central_with_singletons_is_the_plain_svm():
    X, y = blobs(80)
    model = svm.CentralSVC(n_clusters=80, max_splits=0).fit(X, y)
    assert_allclose(model.decision_function(X), svm.SVC().fit(X, y).decision_function(X), atol=1e-8)


@pytest.mark.parametrize("few_rows", [0, 200])
def test_guards_match_their_definition_and_give_the_same_hyperplane(few_rows, monkeypatch):
    monkeypatch.setattr("kernelrs.svm._guards._FEW_ROWS", few_rows)
    X, y = blobs(50, 2, spread=0.2, seed=3)
    signs, apart = 2.0 * y - 1, X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
    programs = (
        linprog([0, 0], signs[:, None] * (x - X), 0 * y, [apart], [1], bounds=(None, None)) for x in X
    )
    guards = svm.guard_vectors(X * [1e4, 1] + 1e3, y)
    assert_array_equal(guards, np.flatnonzero([program.success for program in programs]))
    whole, part = (svm.SVC(kernel="linear", C=np.inf).fit(X[rows], y[rows]) for rows in (slice(None), guards))
    assert set(whole.support_) <= set(guards) and len(guards) < 15
    assert_allclose(part.coef_, whole.coef_)
    assert_array_equal(svm.guard_vectors(np.arange(9.0)[:, None], np.arange(9) // 3), [2, 3, 5, 6])
    with pytest.raises(ValueError, match="not linearly separable"):
        svm.guard_vectors(*blobs(60, 2, spread=3))


@pytest.mark.parametrize("membership", ["center", "density"])
def test_fuzzy_is_the_weighted_svm_with_input_space_distances(membership):
    X, y = blobs(120, 3, 3)
    model, expected = svm.FuzzySVC(membership=membership, kernel="linear").fit(X + 1e6, y), np.empty(120)
    for rows in (y == label for label in range(3)):
        radii = np.linalg.norm(X[rows] - X[rows].mean(axis=0), axis=1)
        squares = np.square(X[rows, None] - X[rows]).sum(axis=2)
        counts = (squares <= 0.75**2 * squares.mean()).sum(axis=1)
        typicality = 1 - radii / (1.01 * radii.max()) if membership == "center" else counts
        expected[rows] = typicality / typicality.max()
    assert_allclose(model.memberships_, expected, atol=1e-8)
    assert_allclose(model.objective_, svm.SVC(kernel="linear").fit(X, y, expected).objective_)


def test_fuzzy_finds_the_smaller_class_among_many_features():
    y = np.arange(600) % 3 == 0
    X = np.random.default_rng(0).normal(size=(600, 50)) + 3.5 * np.outer(y, np.eye(50)[0])
    assert svm.FuzzySVC().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.9


@pytest.mark.parametrize(
    ("n", "width", "n_classes", "kernel"),
    [(200, 4, 2, "rbf"), (1500, 4, 3, "rbf"), (1500, 4, 2, "sigmoid"), (900, 20, 3, "rbf")],
)
def test_reduced_is_a_linear_svm_on_the_kernel_block(n, width, n_classes, kernel, monkeypatch):
    monkeypatch.setattr(
        "kernelrs.svm._reduced.bands", lambda n, *_: (slice(i, i + 97) for i in range(0, n, 97))
    )
    X, y = blobs(n, width, n_classes)
    weights = np.random.default_rng(0).integers(0, 3, n)
    model = svm.ReducedSVC(20, C=4, kernel=kernel, tol=1e-12, random_state=0).fit(X, y, weights)
    block = naive(model.kernel_, X, model.support_vectors_)
    linear = LinearSVC(C=2, dual=False, tol=1e-12, max_iter=10_000).fit(block, y, weights)
    assert len(model.support_) == 20 and weights[model.support_].all()
    assert_allclose(model.decision_function(X), linear.decision_function(block), atol=1e-4)
    with pytest.warns(ConvergenceWarning):
        svm.ReducedSVC(20, max_iter=1).fit(X, y)


@pytest.mark.parametrize("n", [100, 700])
def test_rbf_svdd_is_the_one_class_svm(n):
    X, _ = blobs(n)
    ball, plane = svm.SVDD(C=1 / (0.2 * n), tol=1e-9).fit(X), svm.OneClassSVM(nu=0.2, tol=1e-9).fit(X)
    assert_allclose(ball.decision_function(X), 2 * plane.decision_function(X) / (0.2 * n), atol=1e-8)
    assert ball.dual_coef_.sum() == pytest.approx(1) and np.mean(ball.predict(X) < 0) <= 0.2


@pytest.mark.parametrize("seed", range(4))
def test_linear_svdd_is_the_smallest_circle(seed):
    X, _ = blobs(9, 2, seed=seed)
    centres = [(a + b) / 2 for a, b in itertools.combinations(X, 2)]
    centres += [
        np.linalg.solve(2 * np.array([b - a, c - a]), [b @ b - a @ a, c @ c - a @ a])
        for a, b, c in itertools.combinations(X, 3)
    ]
    model = svm.SVDD(kernel="linear", C=np.inf).fit(X + 1e6)
    assert model.radius_ == pytest.approx(min(np.linalg.norm(X - centre, axis=1).max() for centre in centres))
    assert (model.predict(X + 1e6) == 1).all()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_a_ball_of_no_size_holds_its_samples(kernel):
    X = np.full((300, 4), 0.3)
    assert (svm.SVDD(kernel=kernel, gamma=1).fit_predict(X) == 1).all()


def test_svdd_with_a_varying_diagonal():
    X, _ = blobs(600, 3)
    model = svm.SVDD(kernel=k.Polynomial(2, 0.5), nu=0.1, tol=1e-6).fit(X)
    K, a = naive(model.kernel_, X), np.bincount(model.support_, model.dual_coef_[0], 600)
    squares = K.diagonal() - 2 * K @ a + a @ K @ a
    assert_allclose(model.score_samples(X), -squares)
    assert squares[a < 1 / 60 - 1e-12].max() - 1e-9 <= model.radius_**2 <= squares[a > 0].min() + 1e-6
    # With no free vector, the squared radius is halfway between those inside and those outside.
    assert svm.SVDD(kernel="linear", C=0.5).fit([[-3], [-1], [1], [3]]).radius_ ** 2 == pytest.approx(5)
    with pytest.raises(ValueError, match="at least 1 / n_samples"):
        svm.SVDD(C=1e-4).fit(X)


@pytest.mark.parametrize("width", [2, 150])
def test_clusters_are_the_components_of_the_all_pairs_graph(width):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(width, 2)))[0]
    X = blobs(70, 2, 4, spread=0.4)[0] @ axes.T + 5
    model = SupportVectorClustering(gamma=3, nu=0.3, outliers="noise").fit(X)
    inside, places = X[model.labels_ >= 0], np.linspace(0, 1, 22)[:, None, None, None]
    segments = places * inside + (1 - places) * inside[:, None]
    joined = _is_inside(model.svdd_, segments.reshape(-1, width)).reshape(segments.shape[:3]).all(axis=0)
    assert adjusted_rand_score(connected_components(joined)[1], model.labels_[model.labels_ >= 0]) == 1
    assert model.n_clusters_ > 1 and 0 < np.mean(model.labels_ < 0) <= 0.3


@pytest.mark.parametrize("n_neighbors", [None, 15])
def test_clusters_need_not_be_convex(n_neighbors):
    X, rings = make_circles(500, noise=0.04, factor=0.3, random_state=0)
    assert adjusted_rand_score(rings, SupportVectorClustering(n_neighbors=n_neighbors).fit_predict(X)) > 0.98


def test_a_sigmoid_svm_is_the_three_layer_network_of_its_support_vectors():
    X, y = blobs(200)
    model = svm.SVC(kernel="sigmoid", gamma=0.05, coef0=-0.5).fit(X, y)
    hidden = np.tanh(X @ (0.05 * model.support_vectors_.T) - 0.5)
    assert_allclose(hidden @ model.dual_coef_[0] + model.intercept_, model.decision_function(X), atol=1e-10)


@pytest.mark.parametrize("options", [{"nu": 0.1}, {"C": 1}])
def test_a_small_ball_is_as_accurate_as_a_large_one(options):
    X = np.random.default_rng(0).normal(size=(500, 3))
    radius = svm.SVDD(kernel="linear", tol=1e-9, **options).fit(X).radius_
    assert_allclose(svm.SVDD(kernel="linear", **options).fit(X / 1e3).radius_, radius / 1e3, rtol=1e-3)
    # A wide RBF's squared distances are 2 gamma times those of the input.
    assert_allclose(svm.SVDD(gamma=5e-9, **options).fit(X).radius_, radius / 1e4, rtol=1e-3)


def test_a_far_sample_without_weight_leaves_the_ball_alone():
    X, model = np.random.default_rng(0).normal(size=(100, 3)), svm.SVDD(kernel="linear", tol=1e-9)
    expected = model.fit(X).decision_function(X)
    model.fit(np.insert(X, 0, 1e12, axis=0), sample_weight=np.arange(101) > 0)
    assert_allclose(model.decision_function(X), expected, atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_array, sp.csr_matrix])
def test_central_vectors_are_the_weighted_means_of_their_clusters(form):
    (X, y), weights = blobs(300), np.arange(300) % 4
    model = svm.CentralSVC(n_clusters=5, max_splits=1, random_state=0).fit(form(X), y, weights)
    assert_array_equal(np.unique(model.clusters_[weights > 0]), range(model.clusters_.max() + 1))
    members = [model.clusters_ == cluster for cluster in model.support_]
    means = [np.average(X[rows], axis=0, weights=weights[rows]) for rows in members]
    assert_allclose(sp.csr_array(model.support_vectors_).toarray(), means, atol=1e-6)


@pytest.mark.parametrize("by_class", [False, True])
def test_heavy_weights_give_the_optimum_or_are_refused(by_class):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = X[:, 0] + rng.normal(size=300) / 2 > 0
    is_heavy = y if by_class else np.arange(300) < 3

    def fitted(weight):
        model = svm.ReducedSVC(
            60, gamma=0.5, random_state=0, class_weight={True: weight} if by_class else None
        )
        return model.fit(X, y, None if by_class else np.where(is_heavy, weight, 1))

    model, roots = fitted(1e7), np.where(is_heavy, 1e7, 1) ** 0.5
    Z = np.c_[k.rbf_kernel(X, model.support_vectors_, gamma=0.5), np.ones(300)]
    signed = np.where(y, Z.T, -Z.T)
    alpha = nnls(np.r_[signed, np.diag(1 / roots)], np.r_[np.zeros(61), roots], maxiter=10**5)[0]
    assert_allclose(model.decision_function(X), Z @ signed @ alpha, atol=1e-2)
    with pytest.raises(ValueError, match="lost in rounding"):
        fitted(1e12)
