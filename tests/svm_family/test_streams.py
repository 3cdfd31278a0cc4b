import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from svm_reference import blobs, gaps_and_objectives

from kernelrs import kernels as k
from kernelrs.svm import SVC, IncrementalSVC, OnlineSVC


def assert_is_batch(model, X, y, weights=None):
    rows = model.indices_
    batch = SVC(C=model.C, kernel=model.kernel_, tol=model.tol, class_weight=model.class_weight)
    batch.fit(X[rows], y[rows], None if weights is None else weights[rows])
    assert_allclose(model.objective_, batch.objective_, rtol=1e-8)
    assert model.kkt_gap_.max() <= model.tol
    return batch


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kernel", "C"), [("rbf", 10), ("rbf", 0.01), ("linear", 1), ("poly", 3)])
def test_random_additions_and_removals_match_the_batch_at_every_step(kernel, C, seed):
    rng = np.random.default_rng(seed)
    X, y = blobs(90, 2, 2 + seed % 2, seed)
    # Duplicates, some of them with another label.
    X[rng.integers(0, 90, 30)] = X[rng.integers(0, 90, 30)]
    weights = rng.integers(1, 4, 90) if seed == 2 else np.ones(90)
    model = IncrementalSVC(kernel=kernel, C=C, tol=1e-9).partial_fit(
        X[:25], y[:25], sample_weight=weights[:25]
    )
    while (seen := model.n_samples_seen_) < 90:
        count = rng.choice([1, 1, 1, 1, 3])
        if rng.random() < 0.6 or np.bincount(y[model.indices_]).min() < 5:
            rows = slice(seen, seen + count)
            model.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
        else:
            model.forget(rng.choice(model.indices_, count, replace=False))
        assert_is_batch(model, X, y, weights)


@pytest.mark.simd
def test_single_rows_take_a_short_exact_path_in_a_large_problem():
    X, y = blobs(1540, 3)
    model, steps = IncrementalSVC(C=10, tol=1e-8).fit(X[:1500], y[:1500]), []
    for row in range(1500, 1540):
        steps.append(model.partial_fit(X[[row]], y[[row]]).n_iter_[0])
        steps.append(model.forget(model.support_[row % 50]).n_iter_[0])
    batch = assert_is_batch(model, X, y)
    assert_allclose(model.decision_function(X), batch.decision_function(X), atol=1e-6)
    assert np.mean(steps) < 40 < batch.n_iter_[0] / 20
    model.support_ = np.searchsorted(model.indices_, model.support_)
    assert gaps_and_objectives(model, model.kernel_, X[model.indices_], y[model.indices_])[0] < 1.1e-8


def test_a_stream_may_start_with_one_row_and_lose_a_class():
    X, y = blobs(30, 3, 3)
    names = np.array(["a", "b", "c"])[y]
    model = IncrementalSVC(tol=1e-9).partial_fit(X[:1], names[:1], classes=["c", "b", "a"])
    assert set(model.predict(X)) == {names[0]}
    for row in range(1, 30):
        model.partial_fit(sp.csr_array(X[[row]]), names[[row]])
    assert model.gamma_ == pytest.approx(1 / 3 / X[:20].var())
    assert_is_batch(model, X, names)
    assert "a" not in model.forget(np.flatnonzero(y == 0)).predict(X)


def test_large_batches_and_changed_costs_match_the_batch():
    X, y = blobs(1500)
    model = IncrementalSVC(C=10, tol=1e-7, class_weight="balanced").partial_fit(X[:700], y[:700])
    assert_is_batch(model.partial_fit(X[700:1498], y[700:1498]), X, y)
    assert_is_batch(model.forget(range(100, 500)), X, y)
    model.set_params(class_weight=None)
    for row, C in [(1498, 1), (1499, 20)]:
        assert_is_batch(model.set_params(C=C).partial_fit(X[[row]], y[[row]]), X, y)


def test_a_linear_model_far_from_the_origin():
    X, y = blobs(60)
    model = (
        IncrementalSVC(kernel="linear", tol=1e-8).fit(X[:59] + 1e6, y[:59]).partial_fit(X[59:] + 1e6, y[59:])
    )
    expected = SVC(kernel="linear", tol=1e-8).fit(X, y).decision_function(X)
    assert_allclose(model.decision_function(X + 1e6), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", k.linear_kernel])
def test_a_forgotten_row_is_gone_from_the_pickle(kernel):
    X, y = blobs(50)
    model = IncrementalSVC(kernel=kernel).fit(X, y)
    for row in (model.support_[0], np.setdiff1d(range(50), model.support_)[-1]):
        assert X[row].tobytes() in pickle.dumps(model)
        saved = pickle.dumps(model.forget(row))
        assert not any(value.tobytes() in saved for value in X[row])
    with pytest.raises(ValueError, match="keeps training samples"):
        IncrementalSVC(kernel=2 * k.Conformal()).fit(X, y).forget(0)


def test_a_refused_call_changes_nothing():
    X, y = blobs(40)
    given = X.copy()
    model = IncrementalSVC(tol=1e-9).fit(given, y).forget(3)
    given[:] = 0
    before = pickle.dumps(model)
    for call, message in [
        (lambda: model.forget([2, 3]), r"no samples numbered \[3\]"),
        (lambda: model.forget(-1), "no samples numbered"),
        (lambda: model.forget([True]), "integers"),
        (lambda: model.forget(model.indices_), "must remain"),
        (lambda: model.partial_fit(X[:1], [7]), "not among the classes"),
        (lambda: model.partial_fit(X[:1], [0], classes=[0, 1, 2]), "not the same"),
        (lambda: model.partial_fit(X[:1] * np.nan, [0]), "NaN"),
        (lambda: model.partial_fit(X[:1, :2], [0]), "features"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
        assert pickle.dumps(model) == before
    assert_is_batch(model.forget([]).forget(5), X, y)


def test_local_updates():
    X, y = blobs(340, 2)
    models = [IncrementalSVC(update="local", n_neighbors=size, tol=1e-9, gamma=2) for size in (4, 1000)]
    gaps = []
    for model in models:
        model.fit(X[:300], y[:300])
        for row in range(300, 340):
            assert abs(model.partial_fit(X[[row]], y[[row]]).dual_coef_.sum()) < 1e-10
            gaps.append(model.kkt_gap_[0])
    assert max(gaps[40:]) <= 1e-9 < 1e-3 < max(gaps[:40])
    batch = assert_is_batch(models[1], X, y)
    assert batch.objective_ - 1e-6 < models[0].objective_ < 0.98 * batch.objective_
    assert np.mean(models[0].predict(X) == batch.predict(X)) > 0.97


@pytest.mark.parametrize("n_classes", [2, 3])
def test_online_epochs_reach_the_batch_objective(n_classes):
    X, y = blobs(900, 2, n_classes)
    batch = SVC(tol=1e-7).fit(X, y)
    once, often = (OnlineSVC(n_epochs=n, tol=1e-7, random_state=0).fit(X, y) for n in (1, 6))
    assert np.mean(once.predict(X) == batch.predict(X)) > 0.97
    assert once.objective_.sum() > batch.objective_.sum()
    assert_allclose(often.objective_, batch.objective_, rtol=1e-8)
    assert_array_equal(np.sort(often.support_), np.sort(batch.support_))
    assert len(once._held().X) == len(once.support_)


def test_online_budget_holds_after_every_call_even_in_a_sorted_stream():
    X, y = blobs(1200, 2, spread=0.3)
    model, order = OnlineSVC(budget=30, gamma=1), np.r_[np.argsort(y[:300]), 300:1200]
    for rows in order.reshape(-1, 50):
        model.partial_fit(X[rows], y[rows], classes=[0, 1])
        assert len(model.support_) <= len(model._held().X) <= 30
    assert model.score(X, y) > SVC(gamma=1).fit(X, y).score(X, y) - 0.03


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("budget", "size"), [(None, 1), (None, 70), (200, 1), (200, 70)])
def test_a_stream_sorted_by_class_does_not_end_up_predicting_the_last(budget, size, n_classes):
    random = np.random.default_rng(0)
    y = np.arange(840) * n_classes // 840
    X, queries = random.normal(size=(2, 840, 4)) + 1.2 * np.eye(4)[y]
    model = OnlineSVC(budget=budget, gamma=0.1, tol=1e-6)
    for rows in np.arange(840).reshape(-1, size):
        model.partial_fit(X[rows], y[rows], classes=range(n_classes))
        assert len(model._held().X) <= (budget or 840)
    batch = SVC(gamma=0.1, tol=1e-6).fit(X, y)
    assert model.score(queries, y) > batch.score(queries, y) - 0.04
    if budget is None:
        assert_allclose(model.objective_, batch.objective_, rtol=1e-7)


def test_rows_are_dropped_once_the_classes_mix_though_one_never_comes():
    X, y = blobs(2000, 2, spread=0.3)
    model = OnlineSVC(gamma=1)
    for rows in np.r_[np.argsort(y[:300]), 300:2000].reshape(-1, 100):
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert len(model._held().X) == len(model.support_) < 1000


@pytest.mark.parametrize("kind", [IncrementalSVC, OnlineSVC])
def test_a_first_call_of_one_row_does_not_fix_gamma(kind):
    X, y = blobs(30, 2)
    X[0] = [1, 1.001]
    model = kind(tol=1e-8)
    for row in range(20):
        model.partial_fit(X[[row]], y[[row]], classes=[0, 1])
    batch = SVC(tol=1e-8).fit(X[:20], y[:20])
    assert_allclose(model.decision_function(X), batch.decision_function(X), atol=1e-6)
    assert model.partial_fit(X[20:], y[20:]).gamma_ == pytest.approx(batch.kernel_.gamma)


def test_pairs_that_run_side_by_side_give_the_same_bits():
    X, y = blobs(900, 20, n_classes=5)
    alone, shared = (OnlineSVC(random_state=0, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    np.testing.assert_array_equal(alone.dual_coef_, shared.dual_coef_)
    np.testing.assert_array_equal(alone.intercept_, shared.intercept_)


@pytest.mark.parametrize("budget", [30, 100])
def test_a_tight_budget_does_not_hand_everything_to_the_rare_class(budget):
    random = np.random.default_rng(0)
    y = random.random(3000) < 0.1
    X = random.normal(size=(3000, 50)) + 0.5 * y[:, None]
    assert OnlineSVC(budget=budget, random_state=0).fit(X, y).score(X, y) >= 0.89
