import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min
from threadpoolctl import threadpool_limits

from kernelrs._kmeans import cluster_centers


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_centres_by_hand(container):
    X, weights = container([[0.0], [1], [10], [10], [99]]), np.array([3.0, 1, 1, 1, 0])
    assert_allclose(np.sort(cluster_centers(X, 2, weights, 0), axis=0), [[0.25], [10]])
    assert_array_equal(cluster_centers(X, 4, weights, 0), [[0], [1], [10]])


def test_threads_change_nothing():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    with threadpool_limits(1):
        alone = cluster_centers(X, 5, np.ones(2000), 0)
    assert_array_equal(cluster_centers(X, 5, np.ones(2000), 0), alone)


@pytest.mark.parametrize(("storage", "density"), [(np.asarray, 1), (sp.csr_array, 1), (sp.csr_array, 0.02)])
def test_centres_are_the_means_of_their_rows_and_as_good_as_scikit_learns(storage, density):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8, 200))[rng.integers(8, size=1000)] + rng.normal(size=(1000, 200)) / 9
    X, weights = X * (rng.random(X.shape) < density), rng.random(1000)
    centers = cluster_centers(storage(X), 8, weights, 0)
    nearest, distances = pairwise_distances_argmin_min(X, centers)
    for cluster, center in enumerate(centers):
        rows = nearest == cluster
        assert_allclose(center, np.average(X[rows], axis=0, weights=weights[rows]), atol=1e-3)
    assert weights @ distances**2 < 1.02 * KMeans(8, random_state=0).fit(X, sample_weight=weights).inertia_


@pytest.mark.parametrize("place", [0, 120])
def test_an_outlier_costs_one_centre_wherever_it_stands(place):
    blobs = np.repeat(np.arange(12.0), 20)[:, None] + np.random.default_rng(0).normal(size=(240, 1)) / 1e3
    centers = cluster_centers(np.insert(blobs, place, 1e10, axis=0), 13, np.ones(241), 0)
    assert_allclose(np.sort(centers.ravel()), [*range(12), 1e10], atol=0.01)
