"""What large problems need, on problems small enough for a test."""

import tracemalloc
import warnings

import numpy as np
import pytest
from naive_kernels import naive
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from svm_reference import _gap, blobs, coefficients

from kernelrs.svm import SVC, SVR, _forecast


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


def true_gap(model, X, y):
    """Over all rows, from a product with the support vectors alone."""
    b = coefficients(model, len(y))[0]
    outputs = np.concatenate(
        [naive(model.kernel_, part, X[model.support_]) for part in np.array_split(X, 40)]
    )
    outputs = outputs @ b[model.support_]
    if isinstance(model, SVC):
        upper = model.C * y
        return _gap(2 * y - 1 - outputs, b, upper - model.C, upper)
    g = np.r_[y - outputs - model.epsilon, y - outputs + model.epsilon]
    upper = np.repeat([model.C, 0], len(y))
    return _gap(g, np.r_[np.maximum(b, 0), np.minimum(b, 0)], upper - model.C, upper)


@pytest.mark.parametrize("model", [SVC(C=30), SVR(C=3)], ids=repr)
def test_passes_that_threads_share_reach_the_same_optimum(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90_000, 2))[rng.integers(0, 90_000, 140_000)]
    y = np.sin(X.sum(axis=1))
    if isinstance(model, SVC):
        y = (X[:, 0] > 0).astype(int)
        X[:, 0] += 0.2 * y
    alone, shared = (clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(shared.dual_coef_, alone.dual_coef_)
    assert_allclose(shared.kkt_gap_[0], true_gap(shared, X, y), atol=1e-8)
    # Repeated rows are one variable, and fill their bounds in turn.
    free = shared.support_[abs(shared.dual_coef_[0]) < model.C]
    assert len(np.unique(X[free], axis=0)) == len(free)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_data_too_large_to_copy_to_float64_is_solved_in_strips(kernel):
    X, y = blobs(70_000, 130, spread=0.02)
    if kernel == "rbf":
        # Clusters this far apart are beyond float32.
        X[::2] += 100
    model = SVC(kernel=kernel, gamma=0.05).fit(X.astype(np.float32), y)
    assert_allclose(model.kkt_gap_[0], true_gap(model, X.astype(np.float32), y), atol=1e-8)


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
