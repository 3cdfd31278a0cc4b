import copy

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelrs.bayes import GaussianBayes
from kernelrs.discriminant_analysis import FisherDiscriminant, _linear

X, y = load_wine(return_X_y=True)
X2, y2 = X[30:130], y[30:130]
rng = np.random.default_rng(0)


def pooled(X, y):
    deviations = np.vstack([X[y == label] - X[y == label].mean(axis=0) for label in np.unique(y)])
    return deviations.T @ deviations


@pytest.mark.parametrize("threshold", ["midpoint", "weighted", "bayes"])
def test_the_three_thresholds(threshold):
    (n0, n1), n = np.bincount(y2), len(y2)
    m0, m1 = X2[y2 == 0].mean(axis=0), X2[y2 == 1].mean(axis=0)
    w = np.linalg.solve(pooled(X2, y2), m1 - m0)
    cut = {
        "midpoint": w @ (m0 + m1) / 2,
        "weighted": w @ (n0 * m0 + n1 * m1) / n,
        "bayes": w @ (m0 + m1) / 2 - np.log(n1 / n0) / (n - 2),
    }[threshold]
    model = FisherDiscriminant(threshold=threshold).fit(X2, y2)
    assert_allclose(model.decision_function(X), (n - 2) * (X @ w - cut), atol=1e-8)


def test_the_bayes_threshold_is_the_gaussian_rule():
    rule = GaussianBayes("tied", covariances=pooled(X, y) / (len(y) - 3), priors=[0.1, 0.2, 0.7]).fit(X, y)
    model = FisherDiscriminant(priors=[0.1, 0.2, 0.7]).fit(X, y)
    assert_allclose(model.predict_log_proba(X), rule.predict_log_proba(X), atol=1e-8)


def test_weighted_thresholds_between_every_pair_of_classes():
    # With means 0, 4 and 10 and counts 2, 6 and 2, the boundaries lie at 3 and 5.5.
    samples = np.repeat([0, 4, 10], [2, 6, 2]) + np.tile([-1, 1], 5)
    model = FisherDiscriminant(threshold="weighted").fit(samples[:, None], np.repeat([0, 1, 2], [2, 6, 2]))
    assert_array_equal(model.predict([[2.9], [3.1], [5.4], [5.6]]), [0, 1, 1, 2])


def test_it_agrees_with_scikit_learn():
    ours, theirs = FisherDiscriminant().fit(X, y), LinearDiscriminantAnalysis().fit(X, y)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)
    scores, other = ours.transform(X), theirs.transform(X)
    assert_allclose(abs(scores / scores.std(axis=0)), abs(other / other.std(axis=0)), atol=1e-8)
    assert_allclose(pooled(scores, y) / (len(y) - 3), np.eye(2), atol=1e-10)
    assert_allclose(FisherDiscriminant(1).fit_transform(X, y), scores[:, :1])


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1e7,
        lambda X: X * np.logspace(-8, 8, 13),
        lambda X: np.c_[X, np.full(len(X), 0.1), X[:, 0] - 3 * X[:, 1]],
        sp.csr_array,
    ],
    ids=["offset", "scale", "constant and redundant", "sparse"],
)
def test_what_should_change_nothing(change):
    found = FisherDiscriminant().fit(change(X), y).decision_function(change(X))
    assert_allclose(found, FisherDiscriminant().fit(X, y).decision_function(X), atol=1e-5)


@pytest.mark.parametrize("shrinkage", [None, "auto", 0.3, 1.0])
def test_more_features_than_samples(shrinkage):
    labels = np.arange(30) % 3
    wide = np.c_[rng.normal(size=(30, 70)) + 2 * rng.normal(size=(30, 1)) + labels[:, None], np.ones(30)]
    rule = GaussianBayes("tied", shrinkage=shrinkage).fit(wide, labels)
    model = FisherDiscriminant(shrinkage=shrinkage).fit(wide, labels)
    found, expected = model.decision_function(wide), rule.decision_function(wide) * 27 / 30
    assert_allclose(np.diff(found), np.diff(expected), atol=1e-7)


def test_a_feature_that_is_constant_within_classes_decides():
    samples = np.c_[rng.normal(size=(len(y), 2)), y]
    assert FisherDiscriminant().fit(samples, y).score(samples, y) == 1


def test_a_class_with_no_prior_never_wins():
    assert_array_equal(FisherDiscriminant(priors=[0, 1]).fit(X2, y2).predict_proba(X2)[:, 1], 1)


def test_too_many_components_are_refused():
    with pytest.raises(ValueError, match="more than 2"):
        FisherDiscriminant(3).fit(X, y)


@parametrize_with_checks([FisherDiscriminant(), FisherDiscriminant(threshold="weighted")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("threshold", ["midpoint", "weighted", "bayes"])
@pytest.mark.parametrize("distance", [1e3, 1e6, 1e9])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_distant_classes_do_not_blur_near_ones(threshold, distance, form):
    labels = np.repeat(range(4), [60, 140, 90, 110])
    near = np.random.default_rng(0).normal(size=(400, 3)) + np.outer(labels % 2, [1, 2, 0])

    def fitted(distance):
        samples = form(near + np.outer(labels // 2, [distance, 0, distance]))
        return FisherDiscriminant(threshold=threshold).fit(samples, labels), samples

    (model, samples), (expected, moderate) = fitted(distance), fitted(100)
    assert_array_equal(model.predict(samples), expected.predict(moderate))
    if threshold != "weighted":
        assert_allclose(model.predict_proba(samples), expected.predict_proba(moderate), atol=1e-5)


@pytest.fixture
def distant():
    labels = np.arange(200) % 4
    samples = np.random.default_rng(0).normal(size=(200, 3)) + np.outer(labels % 2, [1, 2, 0])
    samples += np.outer(labels // 2, [1e5, 0, 1e5])
    return FisherDiscriminant().fit(samples, labels), samples


@pytest.mark.parametrize(("factor", "shift"), [(1, [0, 2, 0, -3]), (2, 0)])
def test_edits_count_when_classes_are_distant(distant, factor, shift):
    model, samples = distant
    model.predict(samples)
    model.coef_ *= factor
    model.intercept_[:] = factor * model.intercept_ + shift
    expected = softmax(samples @ model.coef_.T + model.intercept_, axis=1)
    assert_allclose(model.predict_proba(samples), expected, atol=1e-4)


def test_distant_classes_build_their_products_once(distant, monkeypatch):
    model, samples = distant
    expected = model.decision_function(samples)
    monkeypatch.setattr(_linear, "linear_product", None)
    assert_array_equal(model.decision_function(samples), expected)


def test_distant_classes_need_no_record_of_the_fitted_rule(distant):
    model, samples = distant
    saved = copy.deepcopy(model)
    del saved._fitted_rule
    assert_array_equal(saved.decision_function(samples), model.decision_function(samples))
