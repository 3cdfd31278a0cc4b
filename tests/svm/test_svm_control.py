"""Stopping, resuming, watching and interrupting a fit, and the threads that it uses."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning
from svm_reference import blobs, gaps_and_objectives, problem_for
from threadpoolctl import threadpool_limits

from kernelrs._threads import thread_count
from kernelrs.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


class Recorder(FitCallback):
    def __init__(self, stop_after=np.inf, action=lambda: None):
        self.events, self.threads, self.stop_after, self.action = [], set(), stop_after, action

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(context.task_name)
        self.threads.add(threading.get_ident())
        self.fitted = fitted_estimator
        self.action()
        return len(self.events) > self.stop_after


@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize(
    ("limit", "message"), [({"max_time": 1e-9}, "max_time"), ({"max_iter": 60}, "max_iter=60")]
)
def test_a_limit_leaves_a_usable_model_and_the_true_gap(limit, message, n_classes):
    X, y = blobs(1800, 8, n_classes, spread=0.5)
    with pytest.warns(ConvergenceWarning, match=message):
        model = SVC(C=10, **limit).fit(X, y)
    assert model.fit_status_ == 1 and model.score(X, y) > 0.8
    assert_allclose(model.kkt_gap_, gaps_and_objectives(model, model.kernel_, X, y)[0], atol=1e-7)


@pytest.mark.parametrize("model", [SVC(max_time=1e-9), SVR(max_time=1e-9)], ids=repr)
def test_wrong_labels_do_not_take_over_a_fit_that_runs_out_of_time(model):
    X, y = blobs(20_000, 10, spread=0.4)
    flipped = y ^ (np.random.default_rng(0).random(len(y)) < 0.1)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = clone(model).fit(X, flipped)
    assert np.mean((model.predict(X) > 0.5) == y) > 0.95


@pytest.mark.parametrize("model", [NuSVC(probability=True), NuSVR(), OneClassSVM()], ids=repr)
def test_a_nu_form_without_time_for_its_first_gradient_fits_a_subsample(model):
    X, y = blobs(40_000, 10, spread=0.4)
    flipped = y ^ (np.random.default_rng(0).random(len(y)) < 0.1)
    with pytest.warns(ConvergenceWarning, match="max_time.*random subsample"):
        model = clone(model).set_params(max_time=1e-9).fit(X, flipped)
    # The rows that were left out are never visited.
    assert model._kernel_values < len(X) * len(model.support_) / 4 and model.kkt_gap_[0] == np.inf
    if isinstance(model, OneClassSVM):
        assert_allclose(np.mean(model.predict(X) < 0), model.nu, atol=0.07)
    else:
        assert np.mean((model.predict(X) > 0.5) == y) > 0.95
    if isinstance(model, NuSVC):
        assert_allclose(model.predict_proba(X)[y == 1, 1].mean(), 0.9, atol=0.06)


def test_a_warm_start_that_runs_out_of_time_keeps_its_good_model():
    X, y = blobs(20_000, 10, spread=0.4)
    flipped = y ^ (np.random.default_rng(0).random(len(y)) < 0.1)
    model = SVC(warm_start=True).fit(X[:1000], flipped[:1000])
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=1e-9).fit(X, flipped)
    assert model.score(X, y) > 0.95


def test_subsamples_under_a_time_limit_lead_to_the_same_optimum():
    # Costly enough that the limit could bind, and so easy that it does not.
    X, y = blobs(40_000, 100, spread=0.2)
    limited, unlimited = SVC(max_time=50).fit(X, y), SVC().fit(X, y)
    assert limited._kernel_values != unlimited._kernel_values
    assert_allclose(limited.objective_, unlimited.objective_, rtol=1e-5)


def test_a_generous_time_limit_changes_nothing():
    X, y = blobs(900, n_classes=4)
    assert_array_equal(SVC(max_time=1e6).fit(X, y).dual_coef_, SVC().fit(X, y).dual_coef_)


@pytest.mark.parametrize("n", [60, 900])
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (SVC(tol=1e-300), "tiny tol"),
        (SVC(C=1e18, kernel="linear"), "large C"),
        (NuSVC(nu=0.01, kernel="linear"), "small nu"),
    ],
)
def test_a_stall_ends_with_a_warning(model, cause, n):
    X, y = blobs(n, 3)
    with pytest.warns(ConvergenceWarning, match=f"stalled.*{cause}"):
        model = clone(model).fit(X, y)
    assert np.isfinite(model.decision_function(X)).all()


def test_an_unbounded_problem_ends_at_its_last_meaningful_point():
    X, y = blobs(500)
    with pytest.warns(ConvergenceWarning, match="stalled"):
        model = SVC(C=100, kernel="sigmoid", gamma=1, loss="squared_hinge").fit(X, y)
    assert abs(model.decision_function(X)).max() < 1e20


def test_a_crawl_on_hopelessly_scaled_data_is_a_stall():
    X, y = blobs(400, 40, spread=3)
    with pytest.warns(ConvergenceWarning, match="stalled"):
        SVC(kernel="linear", loss="squared_hinge", max_iter=10**8).fit(X * np.logspace(17, 23, 40), y)


@pytest.mark.parametrize("model", [SVC(), NuSVC(nu=0.7), SVR(), NuSVR(), OneClassSVM()], ids=repr)
def test_a_warm_start_resumes(model):
    X, y = problem_for(model, 1200)
    cold = clone(model).fit(X, y)
    warm = clone(model).set_params(warm_start=True, max_iter=int(np.sum(cold.n_iter_)) * 3 // 4)
    with pytest.warns(ConvergenceWarning):
        warm.fit(X, y)
    assert warm.set_params(max_iter=-1).fit(X, y).n_iter_ < cold.n_iter_
    assert_allclose(warm.objective_, cold.objective_, rtol=1e-3)
    assert warm.fit(X, y).n_iter_ < 0.1 * cold.n_iter_


def test_a_warm_start_follows_c_and_survives_other_data():
    X, y = blobs(1500, n_classes=3)
    warm = SVC(warm_start=True).fit(X, y)
    for C in (1.2, 0.9):
        cold = SVC(C=C).fit(X, y)
        assert warm.set_params(C=C).fit(X, y).n_iter_.sum() < cold.n_iter_.sum()
        assert_allclose(warm.objective_, cold.objective_, rtol=1e-5)
    for other in (blobs(1500, n_classes=3, seed=1), blobs(1700, 3, n_classes=4), blobs(100)):
        assert_allclose(warm.fit(*other).objective_, SVC(C=0.9).fit(*other).objective_, rtol=1e-5)


@pytest.mark.parametrize(("n_classes", "step"), [(2, "round"), (5, "pair")])
def test_callbacks_run_on_the_calling_thread_and_can_stop_the_fit(n_classes, step):
    X, y = blobs(3000, 8, n_classes, spread=0.5)
    watcher, stopper = Recorder(), Recorder(stop_after=2)
    watched = SVC(C=10, n_jobs=2).set_callbacks(watcher).fit(X, y)
    assert_array_equal(watched.dual_coef_, SVC(C=10).fit(X, y).dual_coef_)
    assert watcher.events[:2] == ["setup", step] and watcher.events[-2:] == ["fit", "teardown"]
    assert watcher.events.count("pair") == len(watched.intercept_)
    assert watcher.threads == {threading.get_ident()}
    assert_array_equal(watcher.fitted.predict(X), watched.predict(X))
    with pytest.warns(ConvergenceWarning, match="callback"):
        stopped = SVC(C=10, n_jobs=2).set_callbacks(stopper).fit(X, y)
    assert stopped.n_iter_.sum() < watched.n_iter_.sum() and stopped.score(X, y) > 0.8


@pytest.mark.parametrize(("routing", "requested"), [(False, False), (True, False), (True, True)])
def test_a_callback_gets_the_weights_only_if_it_requests_them(routing, requested):
    class Weigher(FitCallback):
        def on_fit_task_end(self, estimator, context, *, sample_weight=None):
            self.weights = sample_weight

    X, y = blobs(60)
    weights, callback = np.arange(1.0, 61), Weigher() if requested else Recorder()
    with config_context(enable_metadata_routing=routing):
        if requested:
            callback.set_on_fit_task_end_request(sample_weight=True)
        model = SVC().set_callbacks(callback).fit(X, y, weights)
    assert_array_equal(model.dual_coef_, SVC().fit(X, y, weights).dual_coef_)
    if requested:
        assert_array_equal(callback.weights, weights)


def test_a_callbacks_exception_reaches_the_caller():
    recorder = Recorder(action=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        SVC().set_callbacks(recorder).fit(*blobs(2000))
    assert recorder.events == ["setup", "round", "teardown"]


def test_verbose_shows_a_bar(capsys):
    SVC().fit(*blobs(600))
    assert capsys.readouterr().err == ""
    SVC(verbose=True).fit(*blobs(600))
    assert "SVC: 100%" in capsys.readouterr().err


def exit_code_in_a_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode


@needs_fork
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_ends_a_fit_that_would_take_minutes(n_jobs):
    def interrupted():
        X, y = blobs(200_000, 50, spread=100)
        model = SVC(C=1e4, n_jobs=n_jobs)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
        assert not hasattr(model, "classes_")

    assert exit_code_in_a_fork(interrupted) == 0


@needs_fork
def test_a_forked_child_can_use_threads():
    X, y = blobs(3000, 20)
    expected = SVC(n_jobs=2).fit(X, y).dual_coef_
    assert exit_code_in_a_fork(lambda: assert_array_equal(SVC(n_jobs=2).fit(X, y).dual_coef_, expected)) == 0


def test_thread_limits_are_respected():
    default = thread_count(None)
    with threadpool_limits(1):
        assert (thread_count(None), thread_count(2)) == (1, 2)
    assert thread_count(None) == default
    assert thread_count(-2) == max(1, thread_count(-1) - 1)
    check = "from kernelrs._threads import thread_count; assert thread_count(None) == 3"
    subprocess.run([sys.executable, "-c", check], env=os.environ | {"OMP_NUM_THREADS": "3,1"}, check=True)
