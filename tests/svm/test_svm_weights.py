import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from svm_reference import blobs, problem_for

from kernelrs.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

MODELS = [
    SVC(),
    SVC(class_weight="balanced"),
    SVC(loss="squared_hinge"),
    NuSVC(nu=0.6),
    SVR(),
    NuSVR(),
    OneClassSVM(),
]


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("n", "tolerance"), [(60, 1e-9), (900, 1e-2)])
def test_whole_weights_equal_repeated_rows(model, n, tolerance):
    X, y = problem_for(model, n)
    counts = np.random.default_rng(1).integers(-1, 4, n)
    X[counts <= 0] += 1e3
    weighted = clone(model).fit(X, y, sample_weight=counts)
    repeated = clone(model).fit(X.repeat(counts.clip(0), axis=0), y.repeat(counts.clip(0)))
    assert weighted.kernel_.gamma == pytest.approx(repeated.kernel_.gamma, rel=1e-12)
    assert_allclose(values(weighted, X), values(repeated, X), atol=tolerance)
    assert (counts[weighted.support_] > 0).all()
    assert_array_equal(weighted.support_vectors_, X[weighted.support_])


@pytest.mark.parametrize("model", [SVC(), NuSVC()], ids=repr)
def test_class_weights_are_sample_weights(model):
    X, y = blobs(90, n_classes=3)
    model = clone(model).set_params(gamma=0.2)
    by_class = clone(model).set_params(class_weight={1: 2.0}).fit(X, y)
    assert_allclose(values(by_class, X), values(clone(model).fit(X, y, 1 + (y == 1)), X), atol=1e-9)
    assert abs(values(by_class, X) - values(model.fit(X, y), X)).max() > 0.1


def test_class_weights_never_make_nu_infeasible_and_may_make_it_feasible():
    X, y = blobs(100)
    shares = [
        NuSVC(nu=0.7, class_weight={1: weight}).fit(X, y).predict(X).mean() for weight in (1e-3, 1, 1e3)
    ]
    assert shares == sorted(set(shares))
    rare = np.arange(100) < 5
    with pytest.raises(ValueError, match=r"infeasible.*at most 0\.1$"):
        NuSVC(nu=0.4).fit(X, rare)
    assert NuSVC(nu=0.4, class_weight="balanced").fit(X, rare).predict(X[:5]).all()


def test_weights_agree_with_libsvm():
    X, y = blobs(400, n_classes=3)
    options = {"gamma": 0.2, "class_weight": {0: 3}, "decision_function_shape": "ovo", "tol": 1e-6}
    weights = np.random.default_rng(0).uniform(0.1, 5, 400)
    ours, theirs = (kind(**options).fit(X, y, weights) for kind in (SVC, sklearn.svm.SVC))
    assert_allclose(values(ours, X), values(theirs, X), atol=1e-4)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("absent", [[0], [3], [1, 2]])
def test_classes_without_weight_never_win(kind, absent):
    X, y = blobs(120, n_classes=4)
    present = ~np.isin(y, absent)
    model = kind(probability=True, random_state=0).fit(X, y, present)
    assert_array_equal(model.classes_, range(4))
    assert_array_equal(model.predict(X), kind().fit(X[present], y[present]).predict(X))
    assert not np.isin(model.decision_function(X).argmax(axis=1), absent).any()
    assert model.predict_proba(X)[:, absent].max() < 1e-5


def test_identical_rows_share_their_coefficient_within_their_bounds():
    X, y = blobs(40)
    model = SVC(C=0.5).fit(np.tile(X, (3, 1)), np.tile(y, 3), sample_weight=np.repeat([1, 0.5, 2], 40))
    assert (abs(model.dual_coef_[0]) <= 0.5 * np.array([1, 0.5, 2])[model.support_ // 40]).all()
    merged = np.bincount(model.support_ % 40, model.dual_coef_[0], 40)
    single = SVC(C=0.5 * 3.5).fit(X, y)
    assert_allclose(merged[single.support_], single.dual_coef_[0], atol=1e-9)


def test_nu_svr_refuses_a_weight_whose_rounding_drowns_the_others():
    X = np.linspace(0, 1, 30)[:, None]
    with pytest.raises(ValueError, match="weight is too large"):
        NuSVR().fit(X, X[:, 0], np.r_[1e30, np.ones(29)])


@pytest.mark.parametrize("heavy", [0, 1])
def test_either_class_may_outweigh_the_other_beyond_rounding(heavy):
    X, y = blobs(200, 4)
    model = NuSVC(nu=0.3, class_weight={heavy: 1e17}).fit(X, y)
    assert (model.predict(X[y == heavy]) == heavy).mean() > 0.9


def test_labels_follow_decision_values_that_float32_cannot_hold():
    random = np.random.default_rng(0)
    X, y, queries = (
        random.normal(size=(500, 20)) / 1e3,
        np.arange(500) % 3 > 0,
        random.normal(size=(900, 20)) / 1e3,
    )
    model = SVC(kernel="poly", C=1e-25, gamma=0.05).fit(X, y)
    model.intercept_ = np.zeros(1)
    assert (model.predict(queries) == (model.decision_function(queries) > 0)).all()
