"""Each criterion against refits, a direct formula or finite differences."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from naive_kernels import naive
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from svm_reference import blobs, coefficients, wave

from kernelrs import model_selection as ms
from kernelrs.kernels import KMOD, RBF, Chi2, Laplacian, Linear, Polynomial
from kernelrs.model_selection._bounds import span_margins
from kernelrs.model_selection._folds import Data
from kernelrs.model_selection._machines import Analysis
from kernelrs.neighbors import KNeighborsClassifier
from kernelrs.svm import LSSVC, LSSVR, SVC, SVR, NuSVC, NuSVR, OneClassSVM


def refits(model, X, y, method="predict", weights=None, rows=None):
    results = []
    for row in range(len(y)) if rows is None else rows:
        kept = np.arange(len(y)) != row
        fitted = clone(model).fit(X[kept], y[kept], None if weights is None else weights[kept])
        results.append(getattr(fitted, method)(X[[row]])[0])
    return np.array(results)


def with_duplicates(X, y):
    return np.vstack([X, X[:8], X[:3]]), np.r_[y, y[:8], y[:3]]


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (SVC(gamma=0.3, C=3), blobs(50)),
        (SVC(gamma=0.3, C=0.01, tol=1e-9), blobs(40, seed=1)),
        (SVC(gamma=0.3, class_weight={0: 3}), with_duplicates(*blobs(40, n_classes=4))),
        (SVC(gamma=0.3, break_ties=True), blobs(45, n_classes=3, spread=3)),
        (SVC(gamma=0.3, loss="squared_hinge"), with_duplicates(*blobs(30))),
        (SVC(gamma=1, C=np.inf, decision_function_shape="ovo"), blobs(30, n_classes=3)),
        (SVC(kernel="linear"), (blobs(40)[0] + 100, blobs(40)[1])),
        (SVC(kernel=Laplacian(0.2)), (sp.csr_array(blobs(30)[0]), blobs(30)[1])),
        (NuSVC(gamma=0.3, nu=0.4), blobs(40)),
        (SVR(gamma=0.3, epsilon=0.3), with_duplicates(*wave(40))),
        (NuSVR(gamma=0.3), wave(30)),
        (OneClassSVM(gamma=0.3, nu=0.33), blobs(30)),
        (LSSVC(gamma=0.3), blobs(30, n_classes=3)),
        (LSSVR(gamma=0.3), wave(30)),
        (KNeighborsClassifier(3), blobs(30)),
    ],
    ids=lambda value: " ".join(repr(value).split()) if hasattr(value, "fit") else "",
)
@pytest.mark.parametrize("weighted", [False, True])
def test_leave_one_out_equals_refits(model, data, weighted):
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 2], len(data[1])) if weighted else None
    for method in ("predict", "decision_function"):
        if hasattr(model, method):
            found = ms.leave_one_out(model, *data, method=method, sample_weight=weights)
            np.testing.assert_allclose(found, refits(model, *data, method, weights), atol=1e-6)


def test_leave_one_out_equals_refits_beyond_one_working_set():
    (X, y), model, rows = blobs(400, 200, spread=1.5), SVC(gamma=0.003, C=5, tol=1e-7), np.arange(0, 400, 20)
    decisions = ms.leave_one_out(model, X, y, method="decision_function")
    np.testing.assert_allclose(
        decisions[rows], refits(model, X, y, "decision_function", rows=rows), atol=1e-5
    )
    np.testing.assert_array_equal(ms.leave_one_out(model, X, y), decisions > 0)
    alone = ms.leave_one_out(model.set_params(n_jobs=1), X, y, method="decision_function")
    np.testing.assert_array_equal(alone, decisions)


def test_leave_one_out_fixes_what_is_learned_on_all_rows():
    X, y = blobs(40)
    y[:10], scaled = 0, StandardScaler().fit_transform(X)
    pipeline = make_pipeline(StandardScaler(), SVC(class_weight="balanced"))
    fixed = SVC(gamma=1 / 5, class_weight=dict(enumerate(20 / np.bincount(y))))
    found = ms.leave_one_out(pipeline, X, y, method="decision_function")
    np.testing.assert_allclose(found, refits(fixed, scaled, y, "decision_function"), atol=1e-6)


@pytest.mark.parametrize(("seed", "n_classes"), [(0, 2), (1, 2), (2, 3)])
def test_bounds_are_above_the_leave_one_out_error(seed, n_classes):
    X, y = blobs(60, n_classes=n_classes, seed=seed, spread=0.7)
    for model in (SVC(gamma=0.2, C=0.5), SVC(kernel="linear", C=0.05), SVC(gamma=0.1, C=30)):
        error = np.mean(ms.leave_one_out(model, X, y) != y)
        assert error <= ms.xi_alpha(model, X, y) and ms.span_estimate(model, X, y) == pytest.approx(
            error, abs=0.07
        )
        model.set_params(loss="squared_hinge")
        assert np.sum(ms.leave_one_out(model, X, y) != y) <= 4 * ms.radius_margin(model, X, y)


@pytest.mark.parametrize("precomputed", [False, True])
def test_xi_alpha_and_gacv_follow_their_formulas(precomputed):
    (X, y), kernel = blobs(80, spread=1.5), Polynomial(2, 0.2, 1)
    K, model = naive(kernel, X), SVC(kernel="precomputed" if precomputed else kernel, C=0.02)
    X = K if precomputed else X
    alpha, margins = abs(coefficients(model.fit(X, y), 80)[0]), (2 * y - 1) * model.decision_function(X)
    slack = np.maximum(0, 1 - margins)
    assert ms.xi_alpha(model, X, y, rho=1) == np.mean(alpha * np.ptp(K) + slack >= 1)
    assert ms.gacv(model, X, y) == pytest.approx(
        np.mean(slack + np.where(margins < -1, 2, 1) * alpha * K.diagonal())
    )


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_span_is_exact_where_the_sets_stay(loss):
    (X, y), model = blobs(40), SVC(gamma=0.5, C=1, loss=loss)
    [machine], compared = Analysis(model, Data(X, y)).machines(), 0
    for row, margin in zip(machine.support, span_margins(machine)[machine.support], strict=True):
        weights = 1.0 * (np.arange(40) != row)
        [without] = Analysis(model, Data(X, y, weights)).machines()
        states = [np.sign(m.alpha) + m.is_bounded for m in (machine, without)]
        if np.array_equal(np.delete(states[0], row), states[1]):
            compared += 1
            assert margin == pytest.approx(
                (2 * y[row] - 1) * without.whole.model.decision_function(X[[row]])[0]
            )
    assert compared >= 3


def test_the_smoothed_span_tends_to_the_plain_one():
    (X, y), model = blobs(60), SVC(gamma=0.5, loss="squared_hinge")
    assert ms.smoothed_span(model, X, y, eta=0, slope=1e6) == pytest.approx(ms.span_estimate(model, X, y))


def test_the_radius_is_that_of_a_general_minimiser():
    (X, y), model = blobs(20), SVC(kernel="linear", loss="squared_hinge", C=0.5, tol=1e-9)
    K, simplex = X @ X.T + np.eye(20) / 0.5, {"type": "eq", "fun": lambda p: p.sum() - 1}
    ball = minimize(
        lambda p: p @ K @ p - p @ K.diagonal(), np.full(20, 0.05), bounds=[(0, 1)] * 20, constraints=simplex
    )
    c = coefficients(model.fit(X, y), 20)[0]
    assert ms.radius_margin(model, X, y) == pytest.approx(-ball.fun * (c @ K @ c), rel=1e-5)


def test_values_worked_by_hand():
    # The ball has radius 3 and w is (1, 0, ...).
    X, y = np.tile([[-3.0], [-1], [1], [3]], (250, 1)), np.tile([0, 0, 1, 1], 250)
    wide, model = np.c_[X, np.zeros((1000, 19))], SVC(kernel="linear", C=np.inf, tol=1e-9)
    assert ms.radius_margin(model, X, y) == pytest.approx(9)
    assert ms.vc_dimension(model, X, y) == 2 and ms.vc_dimension(model, wide, y) == pytest.approx(10)
    assert ms.srm_bound(model, wide, y) == pytest.approx(0.259549, abs=1e-6)
    assert ms.srm_bound(model, wide[:8], y[:8]) == 1


def test_the_smoothed_validation_error_follows_its_formula():
    (X, y), model = blobs(80), SVC()
    outputs = model.fit(X[:50], y[:50]).decision_function(X[50:])
    expected = np.mean(1 / (1 + np.exp(10 * (2 * y[50:] - 1) * outputs / outputs.std())))
    assert ms.smoothed_validation_error(model, X, y, cv=[(range(50), range(50, 80))]) == pytest.approx(
        expected
    )


KERNELS = [
    ({"gamma": 0.3}, ["gamma"]),
    ({"kernel": "poly", "gamma": 0.1, "coef0": 0.7}, ["gamma", "coef0"]),
    ({"kernel": RBF(np.array([0.1, 0.5, 0.3]))}, ["kernel__gamma"]),
    ({"kernel": KMOD(2.0, 1.5)}, ["kernel__gamma", "kernel__sigma"]),
    (
        {"kernel": Laplacian(0.2) * Chi2(0.4) + 0.1 * Linear()},
        ["kernel__k1__k1__gamma", "kernel__k1__k2__gamma", "kernel__k2__scale"],
    ),
]
SMOOTH = [
    (ms.radius_margin, {"loss": "squared_hinge"}, {}),
    (ms.smoothed_span, {"loss": "squared_hinge"}, {}),
    (ms.smoothed_validation_error, {"loss": "squared_hinge"}, {"cv": 2}),
    (ms.smoothed_validation_error, {}, {"cv": 2}),
    # No vector is free.
    (ms.smoothed_validation_error, {"C": 1e-3, "class_weight": "balanced"}, {"cv": 2}),
]


@pytest.mark.parametrize(("kernel", "smooth"), list(itertools.product(KERNELS, SMOOTH)))
@pytest.mark.parametrize("n_classes", [2, 3])
def test_gradients_match_finite_differences(kernel, smooth, n_classes):
    (criterion, settings, options), (X, y) = smooth, blobs(48, 3, n_classes)
    model = SVC(**{"C": 2.0, "tol": 1e-10} | settings | kernel[0])
    X, options = X - X.min(), options | {"sample_weight": 1 + np.arange(48) % 2}
    value, gradient = criterion(model, X, y, return_gradient=True, **options)
    assert value == criterion(model, X, y, **options) and set(gradient) == {"C", *kernel[1]}
    for name, found in gradient.items():
        at = np.asarray(model.get_params()[name])
        for step, slope in zip(1e-5 * np.eye(at.size), np.ravel(found), strict=True):
            moved = (
                clone(model).set_params(**{name: (at * np.exp(s * step.reshape(at.shape)))[()]})
                for s in (1, -1)
            )
            above, below = (criterion(other, X, y, **options) for other in moved)
            assert slope == pytest.approx((above - below) / 2e-5, rel=1e-3, abs=1e-6), name


def test_cross_validation_equals_scikit_learns():
    for model in (make_pipeline(StandardScaler(), SVC()), RidgeClassifier()):
        options = {"cv": KFold(3), "scoring": "f1"}
        expected = cross_val_score(model, *blobs(60), **options).mean()
        assert ms.cross_validation(model, *blobs(60), **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("criterion", "model", "options", "reason"),
    [
        (ms.radius_margin, SVC(), {}, "squared_hinge"),
        (ms.smoothed_span, SVC(), {}, "squared_hinge"),
        (ms.xi_alpha, SVC(loss="squared_hinge"), {}, "hinge"),
        (ms.xi_alpha, SVC(C=1e-3), {}, "free support vector"),
        (ms.gacv, SVR(), {}, "not for SVR"),
        (ms.span_estimate, SVC(kernel="sigmoid"), {}, "semidefinite"),
        (ms.vc_dimension, SVC(), {}, "two classes"),
        (ms.srm_bound, SVC(), {"groups": np.arange(30)}, "groups"),
        (ms.leave_one_out, SVC(), {"groups": np.arange(30)}, "groups"),
        (ms.leave_one_out, RidgeClassifier(), {}, "no short cut"),
        (ms.leave_one_out, SVC(max_iter=5), {}, "max_iter"),
        (ms.leave_one_out, SVC(probability=True), {"method": "predict_proba"}, "cannot give"),
    ],
)
def test_a_criterion_refuses_outside_its_conditions(criterion, model, options, reason):
    with pytest.raises(ms.NotApplicableError, match=f"{criterion.__name__}.*{reason}"):
        criterion(model, *blobs(30, n_classes=3), **options)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", Polynomial(2, 0.01, 1)], ids=repr)
def test_a_table_of_the_kernel_changes_no_criterion(kernel, form, monkeypatch):
    (X, y), weights = blobs(70, 120, spread=3), np.random.default_rng(0).choice([0, 1, 2], 70)
    soft, hard = SVC(kernel=kernel, C=0.5, tol=1e-9), SVC(kernel=kernel, loss="squared_hinge", tol=1e-9)

    def values():
        options = {"X": form(X), "y": y, "sample_weight": weights}
        found = [f(soft, **options) for f in (ms.xi_alpha, ms.gacv, ms.span_estimate, ms.vc_dimension)]
        for criterion in (ms.radius_margin, ms.smoothed_span):
            value, gradient = criterion(hard, return_gradient=True, **options)
            found += [value, *gradient.values()]
        return found, list(gradient)

    assert Analysis(soft, Data(X, y), tabulates=True).inputs.shape == (70, 70)
    tabulated, names = values()
    monkeypatch.setattr("kernelrs.model_selection._machines._TABLE_ROWS", 0)
    assert values() == (pytest.approx(tabulated, rel=1e-6), names)
