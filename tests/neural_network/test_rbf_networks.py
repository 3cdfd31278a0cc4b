"""The RBF networks against ridge regression on hidden outputs computed directly."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.linear_model import Ridge, RidgeClassifier

from kernelrs.neural_network import RBFNetworkClassifier, RBFNetworkRegressor

X, BLOBS = make_blobs(300, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
WEIGHTS = np.arange(300) % 3


def hidden(model):
    return np.exp(-model.gamma_ * cdist(X, model.centers_, "sqeuclidean"))


@pytest.mark.parametrize("centers", ["kmeans", "sample", X[:7]], ids=["kmeans", "sample", "given"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_output_weights_are_ridge_regressions(centers, form):
    targets = np.sin(X)
    model = RBFNetworkRegressor(12, centers=centers, alpha=0.1, random_state=0).fit(form(X), targets, WEIGHTS)
    expected = Ridge(0.1).fit(hidden(model), targets, WEIGHTS)
    assert model.gamma_ == pytest.approx(1 / (2 * np.repeat(X, WEIGHTS, axis=0).var()))
    assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    assert_allclose(model.predict(form(X)), expected.predict(hidden(model)), atol=1e-9)


@pytest.mark.parametrize("labels", [BLOBS, BLOBS > 0])
def test_classifier_is_a_ridge_classifier(labels):
    model = RBFNetworkClassifier(9, gamma=0.2, class_weight={1: 4}, random_state=0).fit(X, labels)
    expected = RidgeClassifier(1e-3, class_weight={1: 4}).fit(hidden(model), labels)
    assert_allclose(model.decision_function(X), expected.decision_function(hidden(model)), atol=1e-9)
    assert_array_equal(model.predict(X), expected.predict(hidden(model)))


def test_centres_are_cluster_means_or_distinct_samples_of_some_weight():
    means = [X[blob == BLOBS].mean(axis=0) for blob in range(3)]
    assert (
        cdist(RBFNetworkRegressor(3, random_state=0).fit(X, BLOBS).centers_, means).min(axis=0).max() < 1e-9
    )
    drawn = RBFNetworkRegressor(500, centers="sample").fit(X, BLOBS, WEIGHTS).centers_
    assert sorted(map(tuple, drawn)) == sorted(map(tuple, X[WEIGHTS > 0]))


def test_a_unit_on_each_sample_interpolates():
    model = RBFNetworkRegressor(centers=X[:20], gamma=2, alpha=1e-14).fit(X[:20], np.arange(20))
    assert_allclose(model.predict(X[:20]), np.arange(20), atol=1e-6)


def test_defaults_learn_a_curved_boundary():
    samples, labels = make_moons(600, noise=0.15, random_state=0)
    assert (
        RBFNetworkClassifier(random_state=0)
        .fit(samples[:300], labels[:300])
        .score(samples[300:], labels[300:])
        > 0.97
    )


@pytest.mark.parametrize(
    ("centers", "message"), [([[1, 2, 3]], "3 features"), ([[1, np.nan]], "centers contains NaN")]
)
def test_bad_centres_are_named(centers, message):
    with pytest.raises(ValueError, match=message):
        RBFNetworkRegressor(centers=centers).fit(X, BLOBS)
