import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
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
