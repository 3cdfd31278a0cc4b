import itertools
import pickle
import signal
import sys
import threading
import time

import numpy as np
import pytest
from sklearn import config_context
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from svm_reference import blobs

from kernelrs import model_selection as ms
from kernelrs.kernels import RBF
from kernelrs.neighbors import KNeighborsClassifier
from kernelrs.svm import SVC, NuSVC

SPACE = {"C": (1e-2, 1e3), "gamma": (1e-3, 1e2)}
METHODS = ["grid", "pattern", "gradient", "annealing", "genetic"]


def rings(n, noise_features=0):
    X = np.random.default_rng(0).normal(size=(n, 2 + noise_features))
    return X, (X[:, :2] ** 2).sum(axis=1) > 1.4


def bowl(model, X, y, return_gradient=False):
    offsets = {"C": np.log(model.C / 30), "gamma": np.log(model.gamma / 0.02)}
    value = 1 + sum(offset**2 for offset in offsets.values())
    return (value, {name: 2 * offset for name, offset in offsets.items()}) if return_gradient else value


@parametrize_with_checks([ms.KernelSearch(SVC(), {"C": [1, 3]}, cv=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_the_bottom_of_a_bowl_within_its_budget(method):
    search = ms.KernelSearch(SVC(), SPACE, criterion=bowl, method=method, max_evaluations=144).fit(*rings(20))
    tried = [trial.params for trial in search.history_]
    assert -search.best_score_ < 1.4 and len(tried) <= 144
    assert all(low <= params[name] <= high for params in tried for name, (low, high) in SPACE.items())
    assert [trial.params for trial in search.fit(*rings(20)).history_] == tried


@pytest.mark.parametrize(
    ("criterion", "method", "loss"),
    [
        ("cross_validation", "grid", "hinge"),
        ("leave_one_out", "pattern", "hinge"),
        ("xi_alpha", "genetic", "hinge"),
        (ms.gacv, "annealing", "hinge"),
        ("span_estimate", "pattern", "hinge"),
        ("srm_bound", "pattern", "hinge"),
        ("radius_margin", "gradient", "squared_hinge"),
        ("smoothed_span", "gradient", "squared_hinge"),
        ("smoothed_validation_error", "gradient", "hinge"),
    ],
)
def test_each_criterion_leads_to_a_good_model(criterion, method, loss):
    X, y = rings(500)
    search = ms.KernelSearch(SVC(loss=loss), SPACE, criterion=criterion, method=method, max_evaluations=16)
    search = pickle.loads(pickle.dumps(search.fit(X[:120], y[:120])))
    assert search.best_score_ == np.nanmax([trial.score for trial in search.history_])
    assert search.score(X[120:], y[120:]) > (0.4 if criterion == "srm_bound" else 0.88)


def test_a_gamma_per_feature_ranks_the_features():
    model = make_pipeline(StandardScaler(), SVC(kernel=RBF(), loss="squared_hinge"))
    space = {"svc__C": (0.1, 100), "svc__kernel__gamma": (np.full(8, 1e-3), 10)}
    search = ms.KernelSearch(model, space, criterion="radius_margin", method="gradient").fit(*rings(150, 6))
    assert search.feature_importances_[:2].min() > 5 * search.feature_importances_[2:].max()


def test_the_kernels_type_is_part_of_the_space():
    space = [{"kernel": ["linear"], "C": (0.1, 10)}, {"kernel": ["poly"], "degree": [1, 2], "C": (0.1, 10)}]
    search = ms.KernelSearch(SVC(), space, max_evaluations=9).fit(*rings(100))
    assert search.best_params_["degree"] == 2 and search.stop_reason_ == "max_evaluations"
    assert [trial.params.get("degree") for trial in search.history_] == [None] * 3 + [1] * 3 + [2] * 3


@pytest.mark.parametrize(
    ("model", "method"), [(SVC(), "decision_function"), (KNeighborsClassifier(), "predict_proba")]
)
def test_leave_one_out_takes_scoring(model, method):
    X, y = blobs(50)
    search = ms.KernelSearch(model, {}, criterion="leave_one_out", scoring="roc_auc").fit(X, y)
    assert search.best_score_ == roc_auc_score(
        y, ms.leave_one_out(model, X, y, method=method).reshape(50, -1)[:, -1]
    )


def test_failures_and_stalls_are_recorded():
    X, y = blobs(90)[0], np.arange(90) % 3 == 0
    search = ms.KernelSearch(NuSVC(), [{"nu": [0.99, 0.4]}, {"max_iter": [1]}], refit=False).fit(X, y)
    trials = {tuple(trial.params.values()): trial for trial in search.history_}
    assert [trials[value,].status for value in (0.99, 0.4, 1)] == ["failed", "ok", "stalled"]
    assert "infeasible" in trials[0.99,].message and "max_iter" in trials[1,].message


def test_the_gradient_search_leaves_a_gentle_slope():
    def gentle(model, X, y, return_gradient):
        return model.C**-0.01, {"C": -0.01 * model.C**-0.01}

    search = ms.KernelSearch(SVC(), {"C": (1e-3, 1e3)}, criterion=gentle, method="gradient", refit=False)
    assert search.fit(*rings(20)).best_params_["C"] == pytest.approx(1e3)


def test_ctrl_c_keeps_what_was_found():
    def interrupting(model, X, y):
        if model.C == 3:
            raise KeyboardInterrupt
        return 1 / model.C

    with pytest.warns(UserWarning, match="interrupted after 2"):
        search = ms.KernelSearch(SVC(), {"C": [1, 2, 3, 4]}, criterion=interrupting).fit(*rings(20))
    assert search.best_estimator_.C == 2 and search.stop_reason_ == "interrupted"


@pytest.mark.parametrize("calls_between", range(4))
def test_a_second_ctrl_c_during_the_clean_up_leaves_no_worker_running(calls_between):
    calls, threads = itertools.count(), set(threading.enumerate())

    def second(frame, event, argument):
        if event == "call" and next(calls) == calls_between:
            raise KeyboardInterrupt

    def first(number, frame):
        sys.setprofile(second)
        raise KeyboardInterrupt

    # Its fits would take minutes.
    search = ms.GridSearchCV(SVC(gamma=0.0003), {"C": [1e7]}, n_jobs=2)
    (X, y), usual = blobs(15_000, 10, spread=9), signal.signal(signal.SIGINT, first)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            search.fit(X, y)
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, usual)
    started = set(threading.enumerate()) - threads
    for thread in started:
        thread.join(10)
    assert next(calls) > calls_between and not any(thread.is_alive() for thread in started)


def test_ctrl_c_and_max_time_stop_the_workers():
    (X, y), threads = blobs(15_000, 10, spread=9), threading.active_count()
    search, start = ms.KernelSearch(SVC(gamma=0.0003), {"C": [1e7]}), time.monotonic()
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, y)
    timer.join()
    with pytest.raises(ValueError, match="max_time"):
        search.set_params(max_time=0.2).fit(X, y)
    # Either search would take minutes.
    assert time.monotonic() - start < 60 and threading.active_count() <= threads


def test_groups_and_progress(capsys):
    rng, groups = np.random.default_rng(0), np.arange(300) % 100
    X, y = (
        rng.normal(size=(100, 8))[groups] + 1e-3 * rng.normal(size=(300, 8)),
        rng.integers(2, size=100)[groups],
    )
    search = ms.KernelSearch(SVC(gamma=1), {"C": [10]}, verbose=True)
    assert search.fit(X, y).best_score_ > 0.9 and search.fit(X, y, groups=groups).best_score_ < 0.68
    assert "KernelSearch: 100%" in capsys.readouterr().err
    assert ms.smoothed_validation_error(SVC(gamma=1), X, y, groups=groups) > 0.32


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"C": (0, 1)}, {}, "0 < low < high"),
        ({"kernel": ("rbf", "poly")}, {}, "choices as a list"),
        ({"C": 1}, {}, "list of choices"),
        ({"D": [1]}, {}, "Invalid parameter 'D'"),
        (SPACE, {"method": "gradient"}, "has no gradient"),
        (
            {"tol": (1e-4, 1e-2)},
            {"method": "gradient", "criterion": "smoothed_validation_error"},
            "no gradient in",
        ),
        (SPACE, {"criterion": "radius_margin"}, "squared_hinge"),
        (SPACE, {"criterion": "gacv", "scoring": "f1"}, "does not use scoring"),
        (SPACE, {"method": "grid", "max_evaluations": 3}, "needs max_evaluations"),
    ],
)
def test_bad_searches_are_refused(space, options, message):
    with pytest.raises(ValueError, match=message):
        ms.KernelSearch(SVC(), space, **options).fit(*rings(30))


def test_weights_under_metadata_routing():
    (X, y), weights = blobs(90), 1 + np.arange(90) % 3
    search = ms.KernelSearch(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1]}, cv=2)
    expected = search.fit(X, y, weights).score(X, y, weights)
    with config_context(enable_metadata_routing=True):
        assert search.fit(X, y, weights).score(X, y, weights) == expected
        np.testing.assert_allclose(search.best_estimator_[0].mean_, np.average(X, 0, weights))
        search.estimator[0].set_fit_request(sample_weight=False)
        np.testing.assert_allclose(search.fit(X, y, weights).best_estimator_[0].mean_, X.mean(axis=0))
