import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from kernelrs._algebra.basis import draw_basis
from kernelrs.kernels import _bound
from kernelrs.svm import LSSVC, ReducedSVC, _reduced


@pytest.mark.parametrize("n", [30, 3000])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_basis_is_distinct_and_drawn_by_weight(n, form):
    values = np.arange(n) % 6
    X, weights = form(np.c_[values % 2, values // 2].astype(float)), np.take([0, 1, 1, 2, 2, 4.0], values)
    assert sorted(values[draw_basis(X, weights, 9, 0, 1)]) == [1, 2, 3, 4, 5]
    assert len(set(values[draw_basis(X, weights, 3, 0, 1)])) == 3
    drawn = [values[draw_basis(X, weights, 1, seed, 1)].item() for seed in range(400)]
    assert_allclose(np.bincount(drawn) / 400, [0, 0.1, 0.1, 0.2, 0.2, 0.4], atol=0.07)


@pytest.mark.parametrize("model", [ReducedSVC(8, max_iter=3, tol=1), LSSVC(n_basis=8)])
def test_neither_a_memory_map_nor_a_column_per_class_is_written_out(model, tmp_path, monkeypatch):
    monkeypatch.setattr(_bound.bands, "__defaults__", (1 << 14,))
    monkeypatch.setattr(_reduced, "_GROUP_VALUES", 1 << 14)
    rng = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", rng.random((10_000, 100), np.float32))
    X, y = np.load(tmp_path / "X.npy", mmap_mode="r"), rng.integers(50, size=10_000)
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_groups_of_classes_and_threads_leave_the_solution_alone(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    y = (X @ rng.normal(size=(3, 7)) + rng.normal(size=(6000, 7))).argmax(axis=1)
    model = ReducedSVC(40, tol=1e-12, random_state=0, n_jobs=1)
    whole = model.fit(X, y).dual_coef_
    assert_array_equal(model.set_params(n_jobs=3).fit(X, y).dual_coef_, whole)
    monkeypatch.setattr(_reduced, "_GROUP_VALUES", 3 * 41**2)
    assert_allclose(model.fit(X, y).dual_coef_, whole, atol=1e-6)


@pytest.mark.parametrize("n", [30, 3000])
@pytest.mark.parametrize("position", [0, 7])
def test_an_outlier_does_not_make_the_other_rows_alike(n, position):
    X = np.random.default_rng(0).normal(size=(n, 3))
    X[position, 1] = 1e20
    assert len(draw_basis(X, np.ones(n), 20, 0, 1)) == 20
