"""Votes, added rows, other metrics, pickles, progress and bad input."""

import multiprocessing
import os
import pickle
import signal
import threading
import time

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import clone, config_context
from sklearn.callback import FitCallback
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score
from sklearn.metrics.pairwise import haversine_distances
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from kernelrs import neighbors
from kernelrs.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)

rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(60, 3)), rng.normal(size=(25, 3)) / 2
LABELS, TARGETS = rng.integers(3, size=(60, 2)), rng.normal(size=(60, 2))
LINE = [[1.0], [2.0], [3.0], [4.0]]


def gaussian(distances):
    return np.e ** -(distances**2)


@pytest.mark.parametrize("weights", ["uniform", "distance", gaussian])
@pytest.mark.parametrize("outputs", [0, slice(None)])
@pytest.mark.parametrize(
    "name", [name for name in neighbors.__all__ if name.endswith(("sClassifier", "sor"))]
)
def test_predictions_are_scikit_learns(name, outputs, weights):
    y, queries = (LABELS if "Classifier" in name else TARGETS)[:, outputs], np.vstack([QUERIES, X[:3]])
    size = 4 if name.startswith("K") else 1.5
    ours, theirs = (getattr(m, name)(size, weights=weights).fit(X, y) for m in (neighbors, sklearn.neighbors))
    assert_allclose(ours.predict(queries), theirs.predict(queries))
    if "Classifier" in name:
        assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))


def test_weights_multiply_votes():
    model = KNeighborsClassifier(3, weights="distance", class_weight={"a": 1, "b": 6})
    model.fit(LINE, list("abab"), sample_weight=[1, 2, 9, 100])
    assert_allclose(model.predict_proba([[0]]), [[0.4, 0.6]])
    assert KNeighborsRegressor(2).fit(LINE, [0, 8, 0, 0], sample_weight=[1, 3, 1, 1]).predict([[0]]) == 6
    balanced = KNeighborsClassifier(4, class_weight="balanced").fit(LINE, list("aaab"))
    assert_allclose(balanced.predict_proba([[0]]), [[0.5, 0.5]])


def test_rows_of_no_weight_neither_win_nor_silence_others():
    weights = [0, 0, 1, 3]
    model = KNeighborsClassifier(2).fit(LINE, list("aabc"), sample_weight=weights)
    assert model.predict([[0]]) == "c"
    assert_allclose(model.predict_proba([[0]]), [[0, 0.25, 0.75]])
    assert KNeighborsRegressor(2).fit(LINE, [9, 9, 0, 4], sample_weight=weights).predict([[0]]) == 3
    assert_allclose(model.set_params(n_neighbors=3).predict_proba([[0]]), [[0, 0.25, 0.75]])
    assert model.leave_one_out_scores().tolist() == [0, 0, 0]
    model = KNeighborsClassifier(3, weights="distance", class_weight={"a": 0})
    assert_array_equal(model.fit(LINE, list("aabc")).predict_proba([[2]]), [[0, 1, 0]])


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_zero_weight_is_the_same_as_absence(kind, metric):
    random = np.random.default_rng(0)
    X, y, kept = random.normal(size=(300, 3)), random.integers(4, size=300), random.random(300) < 0.1
    given = cdist(X, X) if metric == "precomputed" else X
    model, expected = kind(3, metric=metric).fit(given, y, kept), kind(3).fit(X[kept], y[kept])
    assert_allclose(model.predict(given), expected.predict(X))
    assert_allclose(model.predict(None)[kept], expected.predict(None))
    assert_allclose(model.predict(None)[~kept], expected.predict(X[~kept]))


@pytest.mark.parametrize("model", [KNeighborsClassifier(4), RadiusNeighborsClassifier(9)])
def test_ties(model):
    assert_array_equal(clone(model).fit(LINE, list("baab")).predict([[0], [2.1]]), ["a", "a"])
    nearest = clone(model).set_params(ties="nearest").fit(LINE, list("baab"))
    assert_array_equal(nearest.predict([[0], [2.1]]), ["b", "a"])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (KNeighborsClassifier(class_weight="balanced"), np.repeat(["mid", "a", "z"], 20)),
        (RadiusNeighborsClassifier(0.7, outlier_label="most_frequent"), np.sort(LABELS, axis=0)[::-1]),
        (KNeighborsRegressor(weights="distance"), TARGETS),
        (RadiusNeighborsRegressor(2), TARGETS[:, 0]),
    ],
)
def test_batches_equal_one_fit(model, y):
    weights = np.r_[np.ones(7), np.zeros(7), rng.integers(1, 4, 46)]
    grown, buffer = clone(model), np.empty((7, 3))
    for first in range(0, 60, 7):
        part = slice(first, first + 7)
        buffer[: len(y[part])] = X[part]
        rows = sp.csr_matrix(X[part]) if first == 35 else buffer[: len(y[part])]
        grown.partial_fit(rows, y[part], sample_weight=weights[part] if first else None)
        if first == 21:
            grown.predict(X[:1])
    assert_array_equal(grown.predict(QUERIES), clone(model).fit(X, y, sample_weight=weights).predict(QUERIES))


def test_a_refused_batch_changes_nothing():
    model = KNeighborsClassifier(1).partial_fit(LINE, [1, 2, 3, 4], classes=[0])
    for rows, y in [([[np.nan]], [7]), ([[0]], ["seven"]), ([[0]], [[7, 7]]), ([[0, 0]], [7])]:
        with pytest.raises(ValueError):
            model.partial_fit(rows, y)
    assert_array_equal(model.classes_, range(5))
    assert_array_equal(model.predict_proba([[0]]), [[0, 1, 0, 0, 0]])


@pytest.mark.parametrize(
    ("model", "y", "score", "given"),
    [
        (KNeighborsClassifier(ties="nearest"), LABELS[:14, 0], accuracy_score, None),
        (KNeighborsClassifier(weights="distance", class_weight={0: 3}), LABELS[:14, 1], accuracy_score, None),
        (KNeighborsClassifier(), LABELS[:14] % 2, accuracy_score, None),
        (KNeighborsRegressor(weights="distance"), TARGETS[:14], r2_score, None),
        (KNeighborsRegressor(weights=gaussian), TARGETS[:14, 0], mean_absolute_error, mean_absolute_error),
    ],
)
def test_leave_one_out_scores_equal_refits(model, y, score, given):
    rows = np.round(X[:14, :2])
    refits = [
        cross_val_predict(clone(model).set_params(n_neighbors=k), rows, y, cv=LeaveOneOut())
        for k in range(1, 5)
    ]
    assert_allclose(clone(model).fit(rows, y).leave_one_out_scores(4, given), [score(y, p) for p in refits])


@pytest.mark.filterwarnings("ignore:Mind that", "ignore:Data was converted")
@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("seuclidean", {"V": np.array([1.0, 4, 16])}),
        ("mahalanobis", {"VI": np.diag([1.0, 4, 16])}),
        ("minkowski", {"p": 3, "w": np.array([1.0, 2, 4])}),
        ("minkowski", {"p": 0.5}),
        ("braycurtis", {}),
        ("dice", {}),
        (lambda a, b: -a @ b, {}),
    ],
)
def test_other_metrics_break_ties_by_row_in_any_chunks(metric, params):
    rows = rng.integers(1, 4, (70, 3)) * 1.0
    truth = cdist(*[rows > 0 if metric == "dice" else rows] * 2, metric, **params) + np.diag(
        np.full(70, np.inf)
    )
    model = NearestNeighbors(metric=metric, p=None, metric_params=params).fit(rows)
    with config_context(working_memory=0.005):
        assert_array_equal(model.kneighbors()[1], truth.argsort(axis=1, kind="stable")[:, :5])
        assert_array_equal(model.radius_neighbors_graph(radius=1).toarray(), truth <= 1)


@pytest.mark.parametrize("algorithm", ["ball_tree", "brute"])
def test_haversine_with_many_ties(algorithm):
    places = np.round(rng.random((400, 2)), 1)
    truth = haversine_distances(places)
    model = NearestNeighbors(metric="haversine", algorithm=algorithm).fit(places)
    distances, rows = model.kneighbors(places)
    assert_allclose(distances, np.sort(truth)[:, :5], rtol=1e-12)
    assert_array_equal(rows[:, 0], truth.argmin(axis=1))
    assert_array_equal(model.radius_neighbors_graph(places, 0.25).toarray(), truth <= 0.25)
    assert model.radius_neighbors_graph(places, distances[:, -1]).sum(axis=1).min() == 5


def test_pickles_hold_no_rust_object_and_load_mapped(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = KNeighborsClassifier().fit(frame, LABELS[:, 0], sample_weight=np.arange(60))
    expected = model.predict_proba(frame)
    saved = pickle.dumps(model)
    assert b"kernelrs.neighbors" in saved and b"kernelrs._core" not in saved and b"neighbors._" not in saved
    joblib.dump(model, tmp_path / "model")
    assert_array_equal(joblib.load(tmp_path / "model", mmap_mode="r").predict_proba(frame), expected)


def test_callbacks_see_a_fit_and_its_result():
    class Recorder(FitCallback):
        def on_fit_task_end(self, estimator, context):
            seen.append(estimator.predict([[0]])[0])

    seen = []
    KNeighborsRegressor(1).set_callbacks(Recorder()).fit(LINE, [1, 2, 3, 4]).partial_fit([[0]], [7])
    assert seen == [1, 1, 7, 7]


def test_a_ball_tree_spares_a_callable_most_pairs():
    def manhattan(a, b):
        calls.append(None)
        return abs(a - b).sum()

    calls, rows = [], rng.normal(size=(1000, 2))
    model = NearestNeighbors(metric=manhattan, algorithm="ball_tree").fit(rows)
    native = NearestNeighbors(metric="manhattan").fit(rows)
    model.kneighbors(rows[:1])
    calls.clear()
    assert_array_equal(model.kneighbors(rows[:50]), native.kneighbors(rows[:50]))
    assert len(calls) < 50 * 1000 / 2
    ours, expected = (each.radius_neighbors_graph(rows[:9], 0.2, "distance") for each in (model, native))
    assert_array_equal(ours.toarray(), expected.toarray())


def test_undefined_distances_come_last():
    model = NearestNeighbors(metric=lambda a, b: np.nan if b[0] == 1 else abs(a - b).sum()).fit(LINE)
    assert_array_equal(model.kneighbors([[0]], 4), [[[2, 3, 4, np.inf]], [[1, 2, 3, 0]]])


def test_a_constant_row_is_uncorrelated():
    model = NearestNeighbors(metric="correlation").fit([[0.1, 0.1, 0.1], [3, 2, 1], [1, 2, 3]])
    assert_allclose(model.kneighbors([[0, 1, 2]], 3), [[[0, 1, 2]], [[2, 0, 1]]], atol=1e-15)


@pytest.mark.parametrize("rank", [9, 5])
def test_mahalanobis_on_unequal_scales_and_an_offset(rank):
    scales, factor = 10.0 ** np.arange(-4, 5), rng.normal(size=(9, rank))
    rows, inverse = (rng.normal(size=(200, 9)) + 1e5) * scales, factor @ factor.T / scales / scales[:, None]
    truth = cdist(rows, rows, "mahalanobis", VI=inverse)
    model = NearestNeighbors(metric="mahalanobis", metric_params={"VI": inverse}).fit(rows)
    distances, found = model.kneighbors(rows)
    assert_array_equal(found, truth.argsort(axis=1)[:, :5])
    assert_allclose(distances, np.sort(truth)[:, :5], rtol=1e-9)
    assert_array_equal([model.kneighbors(row[None])[0][0] for row in rows[:9]], distances[:9])


def test_huge_weights_and_targets_do_not_overflow_a_mean():
    model = KNeighborsRegressor(2).fit(LINE, [1e308, 1.5e308, 0, 0], sample_weight=[1e308, 1e308, 1, 1])
    assert_allclose(model.predict([[0]]), [1.25e308])


def test_threads_change_no_vote():
    queries = rng.normal(size=(9000, 3))
    for model in (KNeighborsClassifier(7), RadiusNeighborsClassifier(9, weights="distance")):
        model.fit(X, LABELS[:, 0])
        for method in (model.predict, model.predict_proba):
            assert_array_equal(
                method(queries), np.concatenate([method(part) for part in np.split(queries, 9)])
            )


def test_a_verbose_search_shows_a_bar(capsys):
    model = NearestNeighbors(verbose=True).fit(X)
    capsys.readouterr()
    model.kneighbors()
    assert "NearestNeighbors search: 100%" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("algorithm", "n_jobs"), [("brute", 2), ("kd_tree", 1)])
def test_ctrl_c_stops_a_search_in_a_forked_child(algorithm, n_jobs):
    def interrupted_search():
        model = NearestNeighbors(n_neighbors=1, p=2.5, algorithm=algorithm, n_jobs=n_jobs)
        model.fit(rng.random((100_000, 20)))
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.process_time()
        with pytest.raises(KeyboardInterrupt):
            model.kneighbors()
        assert time.process_time() - start < 2

    child = multiprocessing.get_context("fork").Process(target=interrupted_search)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.kneighbors(X, 61), "n_neighbors = 61, n_samples_fit = 60"),
        (lambda model: model.kneighbors(None, 60), "n_neighbors < n_samples_fit"),
        (lambda model: model.kneighbors(X, 0), "n_neighbors > 0"),
        (lambda model: model.kneighbors(X * np.nan), "X contains NaN"),
        (lambda model: model.kneighbors(sp.csr_array(X * np.inf)), "X contains infinity"),
        (lambda model: model.kneighbors(X[:, :2]), "X has 2 features"),
        (lambda model: model.radius_neighbors(X, np.nan), "radius must be"),
        (lambda model: model.radius_neighbors(X, [1, 2]), "one such number per query"),
        (lambda model: model.fit(X * np.nan), "X contains NaN"),
        (lambda model: model.set_params(p=None).fit(X), "needs a p"),
        (
            lambda model: model.set_params(metric="cosine", algorithm="kd_tree").fit(X),
            "not valid for algorithm",
        ),
        (
            lambda model: KNeighborsRegressor(weights=np.sum).fit(X, TARGETS).predict(X),
            "one number per distance",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(NearestNeighbors().fit(X))


def test_other_names_are_scikit_learns():
    assert neighbors.KernelDensity is sklearn.neighbors.KernelDensity


def test_a_tree_with_another_metric_is_refused():
    from sklearn.neighbors import BallTree

    from kernelrs.neighbors import NearestNeighbors

    rows = np.random.default_rng(0).random((40, 3))
    tree = BallTree(rows, metric="manhattan")
    with pytest.raises(ValueError, match="tree's metric"):
        NearestNeighbors().fit(tree)
    found = NearestNeighbors(metric="manhattan").fit(tree).kneighbors(rows, return_distance=False)
    assert (found == tree.query(rows, k=5, return_distance=False)).all()
