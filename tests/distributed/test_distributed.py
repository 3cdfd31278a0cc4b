"""On a real cluster of worker processes, against one machine."""

import multiprocessing
import os
import pickle
import signal
import time

import dask
import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.callback import FitCallback
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from svm_reference import blobs, gaps_and_objectives, wave

from kernelrs import kernels as k
from kernelrs._threads import thread_count
from kernelrs._validation import to_dense
from kernelrs.distributed import (
    DistributedNeighbors,
    DistributedSVC,
    DistributedSVR,
    _neighbors,
    _svm,
    predict,
)
from kernelrs.distributed._arrays import gathered
from kernelrs.model_selection import GridSearchCV, KernelSearch
from kernelrs.neighbors import KNeighborsClassifier, KNeighborsTransformer, NearestNeighbors
from kernelrs.svm import SVC, SVR


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def small_rounds_on_the_cluster(client, monkeypatch):
    monkeypatch.setattr(_svm, "FIRST_ROWS", 40)
    monkeypatch.setattr(_svm, "ROUND_ROWS", 40)
    monkeypatch.setattr(_neighbors, "GATHERED_BYTES", 40 * 16)
    with client.as_current():
        yield


def spread(*arrays, rows=400):
    return [da.from_array(array, chunks=(rows, *array.shape[1:])) for array in arrays]


def sorted_by_class(X, y):
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


@pytest.mark.parametrize(
    ("kind", "parameters", "X", "y"),
    [
        (DistributedSVC, {"C": 10}, *sorted_by_class(*blobs(1500, 3, spread=0.6))),
        (DistributedSVC, {"kernel": 2 * k.RBF("scale")}, *sorted_by_class(*blobs(1200, 6, 4, spread=0.4))),
        (DistributedSVC, {"kernel": "linear", "loss": "squared_hinge"}, *blobs(1000, 4)),
        (DistributedSVC, {"C": 1000}, *blobs(1000, 2, spread=0.7)),
        (DistributedSVR, {"epsilon": 0.5}, *wave(1000, 3)),
    ],
)
def test_the_solution_is_that_of_one_machine(kind, parameters, X, y):
    model, local = kind(**parameters).fit(*spread(X, y)), kind._local(**parameters).fit(X, y)
    assert model.n_rounds_ > 1
    assert_allclose(model.kernel_(X[:5]), local.kernel_(X[:5]), rtol=1e-12)
    assert_allclose(model.objective_, local.objective_, rtol=1e-5)
    assert_allclose(model.kkt_gap_, gaps_and_objectives(model, model.kernel_, X, y)[0], atol=1e-7)
    assert model.kkt_gap_.max() <= model.tol
    assert_array_equal(model.support_vectors_, X[model.support_])
    plain = model.to_local()
    assert type(plain) in (SVC, SVR) and b"distributed" not in pickle.dumps(plain)
    assert_array_equal(plain.predict(X), model.predict(X))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_few_rows_are_gathered(monkeypatch, form):
    monkeypatch.setattr(_svm, "FIRST_ROWS", 300)
    (X, y), weights = blobs(300, 3), np.arange(300) % 3
    blocks, *rest = spread(X, y, weights, rows=70)
    model = DistributedSVC().fit(blocks.map_blocks(form), *rest)
    assert model.n_rounds_ == 0
    assert_array_equal(model.to_local().decision_function(X), SVC().fit(X, y, weights).decision_function(X))


def test_gathering_is_computing():
    X, y = blobs(50)
    blocks, labels = spread(X, y, rows=20)
    values = (
        blocks + 1,
        labels,
        labels,
        blocks[labels > 0],
        blocks.rechunk(1),
        labels.sum(),
        dask.delayed(y),
        y,
        None,
    )
    for found, expected in zip(gathered(*values), dask.compute(*values), strict=True):
        assert_array_equal(found, expected, strict=True)


def test_weights_text_labels_and_uneven_blocks():
    X, y = blobs(900, n_classes=3, spread=0.6)
    names, weights = np.array(["x", "y", "z"])[y], np.arange(900) % 4 * (np.arange(900) >= 100) - 0.5
    blocks = da.from_array(X, chunks=((100, 0, 799, 1), (2, 3)))
    model = DistributedSVC(class_weight="balanced").fit(blocks, spread(names)[0], weights)
    local = SVC(class_weight="balanced").fit(X, names, weights)
    assert_allclose(model.class_weight_, local.class_weight_)
    assert_allclose(model.objective_, local.objective_, rtol=1e-5)
    labels = predict(model, blocks)
    assert isinstance(labels, da.Array)
    assert_array_equal(labels.compute(), model.predict(X))
    assert_allclose(predict(model, blocks, "decision_function").compute(), model.decision_function(X))


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_pandas_input_is_read_by_position(dtype):
    X, y = blobs(100)
    index = np.arange(100)[::-1]
    names = pd.Series(np.array(["x", "y"])[y], index, dtype)
    model = DistributedSVC(probability="deprecated").fit(pd.DataFrame(X, index), names)
    assert_array_equal(model.predict(X), SVC().fit(X, names).predict(X))


@pytest.mark.parametrize(
    ("model", "method", "n_labels"),
    [
        (OneVsRestClassifier(SVC()), "predict", 2),
        (make_pipeline(FunctionTransformer(np.log), SVC()), "decision_function", 1),
        (KNeighborsTransformer(), "transform", 1),
    ],
)
def test_predict_takes_its_layout_from_the_model(model, method, n_labels):
    X = blobs(60)[0] + 20
    model.fit(X, (X[:, :n_labels] > 20).squeeze())
    found = predict(model, da.from_array(X, chunks=((0, 25, 35), -1)), method)
    expected = getattr(model, method)(X)
    assert found.shape == expected.shape
    assert_allclose(to_dense(found.compute()), to_dense(expected))


def test_predict_refuses_a_list_of_tables():
    X = blobs(60)[0]
    with pytest.raises(ValueError, match="one array"):
        predict(KNeighborsClassifier().fit(X, X[:, :2] > 0), X, "predict_proba")


def test_a_later_fit_does_not_change_lazy_predictions():
    X, y = wave(60)
    model = make_pipeline(StandardScaler(), SVR()).fit(X, y)
    lazy, expected = predict(model, X), model.predict(X)
    model.fit(X, -y)
    assert_allclose(lazy.compute(), expected)


def test_a_time_limit_ends_the_fit_with_a_warning():
    X, y = blobs(1000, spread=0.5)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = DistributedSVC(max_time=1e-9).fit(*spread(X, y))
    assert model.n_rounds_ == 1 and model.score(X, y) > 0.7


def test_bad_input_is_named():
    X, y = blobs(500)
    poisoned = np.where(np.arange(500)[:, None] == 450, np.nan, X)
    for model, data, message in [
        (DistributedSVC(), (poisoned, y), "NaN"),
        (DistributedNeighbors(), (poisoned,), "NaN"),
        (DistributedSVC(), (X, y[1:]), "500 rows"),
        (DistributedSVC(), (X, 0 * y), "greater than one"),
        (DistributedSVC(probability=True), (X, y), "'probability'"),
        (DistributedSVR(kernel="precomputed"), (X, y), "'kernel'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*spread(*data))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_neighbours_are_those_of_one_machine_ties_included(metric):
    X = np.random.default_rng(0).integers(0, 4, (205, 3)).astype(float)
    found = DistributedNeighbors(30, metric=metric).fit(*spread(X, rows=20)).kneighbors(X[:40] + 0.5)
    assert_array_equal(found, NearestNeighbors(n_neighbors=30, metric=metric).fit(X).kneighbors(X[:40] + 0.5))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_small_array_is_searched_in_one_round_trip(form, monkeypatch):
    X, trips = np.random.default_rng(0).integers(0, 4, (205, 3)).astype(float), []
    blocks = spread(X, rows=20)[0].map_blocks(form)
    expected = DistributedNeighbors(30).fit(blocks).kneighbors(X[:40] + 0.5)

    def counting(*arguments, **options):
        trips.append(None)
        return dask.get(*arguments, **options)

    monkeypatch.setattr(_neighbors, "GATHERED_BYTES", X.nbytes)
    with dask.config.set(scheduler=counting):
        model = DistributedNeighbors(30).fit(blocks)
        assert_array_equal(model.kneighbors(X[:40] + 0.5), expected)
        assert_array_equal(model.kneighbors(X[:40] + 0.5, 3, return_distance=False), expected[1][:, :3])
        assert len(trips) == 1
        with pytest.raises(ValueError, match="NaN"):
            model.fit(blocks * np.nan)


def test_workers_use_one_thread_for_each_task(client):
    assert set(client.run(thread_count, None).values()) == {1}


def score_and_place(model, X, y):
    """The accuracy, plus ten if it was found in a worker's process."""
    return model.score(X, y) + 10 * (multiprocessing.parent_process() is not None)


@pytest.mark.parametrize("kind", [GridSearchCV, KernelSearch])
def test_searches_spread_over_joblibs_backend(client, kind):
    X, y = blobs(300, n_classes=3)
    pipeline = make_pipeline(StandardScaler(), SVC())
    grid = {"svc__C": [0.1, 1, 10], "svc__gamma": [0.01, 1]}
    local = kind(pipeline, grid, scoring=score_and_place, cv=3).fit(X, y)
    with joblib.parallel_config(backend="dask", client=client):
        spread = kind(pipeline, grid, scoring=score_and_place, cv=3).fit(X, y)
    assert spread.best_params_ == local.best_params_ and getattr(spread, "shared_", True)
    assert spread.best_score_ == pytest.approx(local.best_score_ + 10)


class KillsAWorker(FitCallback):
    """A callback that ends a worker's process after the second round, when it holds gradients."""

    def __init__(self, client):
        self.client, self.rounds, self.victim = client, 0, None

    def on_fit_task_end(self, estimator, context):
        self.rounds += 1
        if self.rounds == 2:
            holders = [worker for worker, keys in self.client.has_what().items() if keys]
            self.victim = self.client.run(os.getpid, workers=holders[:1])[holders[0]]
            os.kill(self.victim, signal.SIGTERM)
            time.sleep(0.2)


def test_a_worker_that_dies_in_mid_fit_changes_nothing(client):
    X, y = blobs(1500, 3, spread=0.6)
    killer = KillsAWorker(client)
    survivor = DistributedSVC(C=10).set_callbacks(killer).fit(*spread(X, y))
    assert survivor.n_rounds_ > 2 and killer.victim not in client.run(os.getpid).values()
    assert_array_equal(survivor.dual_coef_, DistributedSVC(C=10).fit(*spread(X, y)).dual_coef_)


@pytest.mark.parametrize("n_rows", [30, 100], ids=["gathered", "in rounds"])
def test_columns_in_another_order_are_refused(n_rows):
    X, y = blobs(n_rows)
    table = pd.DataFrame(X).add_prefix("x")
    model, neighbors = DistributedSVC().fit(table, y), DistributedNeighbors().fit(table)
    assert_array_equal(model.to_local().feature_names_in_, table.columns)
    assert_array_equal(predict(model, table).compute(), model.predict(table))
    for call in (model.predict, neighbors.kneighbors, lambda queries: predict(model, queries)):
        with pytest.raises(ValueError, match="same order"):
            call(table.iloc[:, ::-1])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_predict_serves_a_pipeline_that_picks_columns_by_name():
    X, y = blobs(60)
    table = pd.DataFrame({"size": X[:, 0], "kind": np.array(["a", "b"])[y]})
    columns = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["kind"]))
    model = make_pipeline(columns, SVC()).fit(table, y)
    assert_array_equal(predict(model, table[["kind", "size"]]).compute(), model.predict(table))


@pytest.mark.parametrize(
    "kernel",
    [k.LocalityImproved((2, 2), 1), k.Invariant(np.eye(4)[:1], kernel=k.RBF("scale"))],
    ids=["image", "invariant"],
)
def test_scale_keeps_a_kernels_own_meaning(kernel):
    # Each class is one row many times over, so that a sample has the statistics of the whole.
    y = np.arange(200) % 2
    X = np.array([[9.0, 8, 7, 9], [5, 9, 8, 8]])[y]
    model, local = DistributedSVC(kernel=kernel).fit(*spread(X, y)), SVC(kernel=kernel).fit(X, y)
    assert model.n_rounds_ > 0
    assert_allclose(model.kernel_(X[:2]), local.kernel_(X[:2]))
