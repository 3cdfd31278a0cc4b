"""What large problems need, on problems small enough for a test."""

import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from svm_reference import blobs

from kernelrs.svm import SVC, _forecast


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_read_only_memory_map_is_used_in_place(dtype, tmp_path):
    X, y = blobs(20_000, 100, spread=0.1)
    np.save(tmp_path / "X.npy", X.astype(dtype))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    model = SVC().fit(mapped, y)
    labels = model.predict(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 3
    assert_array_equal(labels, y)
    assert type(model.support_vectors_) is np.ndarray


def test_hundreds_of_classes():
    X, y = blobs(1200, 20, n_classes=200, spread=0.05)
    model = SVC(C=10).fit(X, y)
    assert model.kkt_gap_.shape == (19_900,)
    assert_array_equal(model.predict(X[:300]), y[:300])


def test_a_fit_that_is_heading_for_hours_names_the_alternative(monkeypatch):
    X, y = blobs(4000, spread=3)
    monkeypatch.setattr(_forecast, "PROBES", (300, 900))
    monkeypatch.setattr(_forecast, "HARMLESS", 0)
    with warnings.catch_warnings(action="error"):
        expected = SVC().fit(X, y).dual_coef_
    monkeypatch.setattr(_forecast, "LONG_SECONDS", 1e-9)
    with pytest.warns(_forecast.SlowFitWarning, match=r"heading for.*ReducedSVC\(n_basis=1000\)"):
        assert_array_equal(SVC().fit(X, y).dual_coef_, expected)
