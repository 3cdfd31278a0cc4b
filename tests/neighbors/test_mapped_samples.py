"""A read-only memory map is read in place, whatever its float type."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernelrs import neighbors, neural_network

MODELS = [
    neighbors.KNeighborsClassifier(),
    neighbors.KNeighborsClassifier(metric="canberra"),
    neighbors.PrototypeClassifier(),
    neural_network.MLPClassifier(4, max_iter=1, random_state=0),
    neural_network.Perceptron(max_iter=1),
    neural_network.RBFNetworkClassifier(2, random_state=0),
    neural_network.SelfOrganizingMap(2, algorithm="batch", max_iter=1, random_state=0),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_numpy_makes_no_copy(model, dtype, tmp_path):
    y = np.arange(10_000) % 2
    np.save(
        tmp_path / "X.npy",
        X := np.random.default_rng(0).random((10_000, 100), dtype) + y[:, None].astype(dtype),
    )
    mapped, expected = np.load(tmp_path / "X.npy", mmap_mode="r"), model.fit(X, y).predict(X[:20])
    tracemalloc.start()
    found = model.fit(mapped, y).predict(mapped[:20])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(found, expected)
    assert peak < X.nbytes / 2
