import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

from kernelrs.neighbors import PrototypeClassifier

rng = np.random.default_rng(0)
X, QUERIES, y = rng.normal(size=(60, 5)), rng.normal(size=(40, 5)), rng.integers(3, size=60)


@pytest.mark.parametrize("container", [np.array, sp.csr_matrix])
@pytest.mark.parametrize(("count", "twin"), [(1, NearestCentroid()), (60, KNeighborsClassifier(1))])
def test_the_extremes_are_nearest_centroid_and_nearest_neighbour(count, twin, container):
    model = PrototypeClassifier(count).fit(container(X), y)
    assert_array_equal(model.predict(container(QUERIES)), twin.fit(X, y).predict(QUERIES))


def test_two_prototypes_per_class_solve_exclusive_or():
    corners = rng.integers(2, size=(80, 2))
    rows, labels = corners + rng.normal(size=(80, 2)) / 10, corners.sum(axis=1) % 2
    model = PrototypeClassifier(2, random_state=0).fit(rows, labels)
    assert_array_equal(model.prototype_labels_, [0, 0, 1, 1])
    assert_array_equal(model.decision_function(rows) > 0, labels)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "chebyshev"])
def test_decisions_are_minus_the_distances_to_templates(metric):
    templates = X[:6].reshape(3, 2, 5)
    model = PrototypeClassifier(prototypes=templates, metric=metric).fit(X, y)
    expected = -cdist(QUERIES, X[:6], metric).reshape(40, 3, 2).min(axis=2)
    assert_allclose(model.decision_function(sp.csr_array(QUERIES)), expected)
    assert_array_equal(model.predict(QUERIES), expected.argmax(axis=1))


def test_correlation_ignores_brightness_and_contrast():
    model = PrototypeClassifier(
        prototypes={"up": [0, 1, 2], "down": [[2, 1, 0], [90, 90, 89]]}, metric="correlation"
    )
    assert_array_equal(model.fit().predict([[90, 91, 93], [0.2, 0.1, 0]]), ["up", "down"])
    assert model.decision_function([[0.1, 0.1, 0.1]]) == 0


@pytest.mark.parametrize("count", [1, 2])
def test_a_class_of_no_weight_never_wins(count):
    model = PrototypeClassifier(count, random_state=0).fit(X, y, sample_weight=y != 0)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert set(model.predict(X)) == set(model.decision_function(X).argmax(axis=1)) == {1, 2}


@pytest.mark.parametrize(
    ("prototypes", "message"),
    [
        (X[:2], "3 classes"),
        (X[:3, :4], "5 features"),
        ({0: X[0]}, r"classes \[1, 2\]"),
        (X[:3] * np.nan, "NaN"),
    ],
)
def test_bad_templates_are_named(prototypes, message):
    with pytest.raises(ValueError, match=message):
        PrototypeClassifier(prototypes=prototypes).fit(X, y)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_hamming_prototypes_are_weighted_modes(container):
    draw = np.random.default_rng(1)
    rows, weights = draw.integers(-1, 3, size=X.shape), draw.integers(3, size=len(y))
    model = PrototypeClassifier(metric="hamming").fit(container(rows), y, weights)
    expected = [
        [np.bincount(column + 1, weights[y == label]).argmax() - 1 for column in rows[y == label].T]
        for label in range(3)
    ]
    assert_array_equal(model.prototypes_, expected)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("metric", "kept"), [("hamming", 0.9), ("jaccard", 0.9), ("jaccard", 0.3)])
def test_discrete_prototypes_recover_the_patterns_behind_noisy_rows(metric, kept, count, container):
    patterns, sources = np.eye(2 * count).repeat(30, axis=1), np.arange(800) % (2 * count)
    chances = np.where(patterns[sources], kept, 0.02)
    rows = np.random.default_rng(1).random(chances.shape) < chances
    model = PrototypeClassifier(count, metric=metric, random_state=0).fit(container(rows), sources // count)
    assert_array_equal(model.prototypes_[np.argsort(model.prototypes_.argmax(axis=1))], patterns)
    assert model.score(container(rows), sources // count) > 0.99
