"""What the multilayer perceptron offers beyond scikit-learn's, and how it fails."""

import _thread
import pickle
import threading

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.callback import FitCallback
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from kernelrs.neural_network import MLPClassifier, MLPRegressor

X, y = load_iris(return_X_y=True)
X = scale(X)
ENDLESS = {"max_iter": 10**9, "n_iter_no_change": np.inf}
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("batch_size", [1, "full"])
def test_the_textbook_algorithm_learns_xor_to_a_target(batch_size):
    corners, parity = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    model = MLPClassifier(
        4,
        "logistic",
        solver="sgd",
        loss="squared_error",
        batch_size=batch_size,
        learning_rate_init=2.0,
        alpha=0,
        target_loss=0.001,
        max_iter=20_000,
        n_iter_no_change=np.inf,
        random_state=0,
    ).fit(corners, parity)
    assert model.loss_ <= 0.001 < min(model.loss_curve_[:-1])
    assert_array_equal(model.predict(corners), parity)


def test_squared_error_on_several_classes():
    model = MLPClassifier(
        8, loss="squared_error", solver="lbfgs", alpha=0, target_loss=0.02, random_state=0
    ).fit(X, y)
    assert model.loss_ <= 0.02 < model.loss_curve_[-2]
    assert model.score(X, y) > 0.95
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@unconverged
def test_class_weight_is_sample_weight_and_acts_in_batches_of_one():
    settings = {"max_iter": 5, "random_state": 0}
    by_class = MLPClassifier(class_weight={1: 5}, **settings).fit(X, y)
    by_sample = MLPClassifier(**settings).fit(X, y, np.where(y == 1, 5, 1))
    assert_allclose(by_class.loss_curve_, by_sample.loss_curve_, rtol=1e-12)
    nothing, rare = np.zeros((200, 1)), np.arange(200) < 20
    model = MLPClassifier((), class_weight="balanced", batch_size=1, learning_rate_init=0.003, **settings)
    assert model.fit(nothing, rare).predict_proba([[0]])[0, 1] == pytest.approx(0.5, abs=0.1)


@unconverged
def test_a_batch_without_weight_is_skipped():
    settings = {"batch_size": 1, "shuffle": False, "max_iter": 2, "random_state": 0}
    weighted = MLPRegressor(**settings).fit(X, y, np.arange(150) % 2)
    assert_array_equal(weighted.predict(X), MLPRegressor(**settings).fit(X[1::2], y[1::2]).predict(X))


@unconverged
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_own_validation_set_is_measured_and_changes_nothing(solver):
    model = MLPClassifier(solver=solver, max_iter=6, random_state=0)
    curve = model.fit(X[::2], y[::2]).loss_curve_
    assert model.validation_loss_curve_ is None
    weights = np.linspace(0, 1, 75)
    model.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2], sample_weight_val=weights)
    assert model.loss_curve_ == curve
    assert len(model.validation_loss_curve_) == 6
    assert model.validation_loss_curve_[-1] == pytest.approx(
        log_loss(y[1::2], model.predict_proba(X[1::2]), sample_weight=weights)
    )
    assert model.validation_scores_[-1] == pytest.approx(model.score(X[1::2], y[1::2], weights))


def test_early_stopping_on_own_set_trains_on_all_rows_and_keeps_the_best():
    model = MLPRegressor(early_stopping=True, learning_rate_init=0.05, random_state=0)
    model.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    assert model.t_ == 75 * model.n_iter_
    assert model.score(X[1::2], y[1::2]) == max(model.validation_scores_) > model.validation_scores_[-1]


@unconverged
def test_sparse_indicator_labels():
    labels = y[:, None] == [0, 1]
    model = MLPClassifier(max_iter=20, early_stopping=True, random_state=0)
    dense = model.fit(X, labels).predict(X)
    assert_array_equal(model.fit(X, sp.csr_matrix(labels)).predict(X).toarray(), dense)


def test_a_saved_model_goes_on_with_its_optimiser(tmp_path):
    model = MLPClassifier(dropout=0.1, random_state=0).partial_fit(X, y, classes=[0, 1, 2])
    assert b"kernelrs.neural_network._" not in pickle.dumps(model)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.partial_fit(X, y).predict_proba(X), model.partial_fit(X, y).predict_proba(X))


def test_predictions_follow_edited_weights_and_partial_fit_a_new_rate():
    model = MLPRegressor(random_state=0).partial_fit(X, y)
    before = model.predict(X)
    model.intercepts_[-1] += 1
    assert_allclose(model.predict(X), before + 1)
    assert_allclose(model.set_params(learning_rate_init=1e-14).partial_fit(X, y).predict(X), before + 1)
    model.coefs_[1] = model.coefs_[1][:-1]
    with pytest.raises(ValueError, match="weights of layer 1"):
        model.predict(X)


def test_gradients_too_large_for_float32_are_reported():
    with pytest.warns(ConvergenceWarning, match="diverged.*scale"):
        MLPRegressor(max_iter=2).fit(X.astype(np.float32), y * 1e25)


def test_divergence_names_the_rate_and_the_scaling():
    advice = r"diverged.*learning_rate_init \(now \d+\).*StandardScaler"
    with pytest.raises(ValueError, match=advice):
        MLPRegressor(activation="identity", solver="sgd", learning_rate_init=5, random_state=0).fit(X, y)
    with pytest.warns(ConvergenceWarning, match=advice):
        MLPClassifier(activation="tanh", solver="sgd", learning_rate_init=5000, random_state=0).fit(
            X, np.arange(150) % 3
        )


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_max_time_leaves_a_usable_model(solver):
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = MLPClassifier(solver=solver, max_time=1e-9, **ENDLESS).fit(X, y)
    assert model.n_iter_ == 1
    assert np.isfinite(model.predict_proba(X)).all()


def test_max_time_ends_an_epoch_midway():
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = MLPClassifier((300, 300), batch_size=1, max_time=1e-9).fit(X, y)
    assert 0 < model.t_ < len(X)


def test_ctrl_c_restores_the_earlier_model():
    model = MLPClassifier(random_state=0).partial_fit(X, y, classes=[0, 1, 2])
    before = model.predict_proba(X)
    model.set_params(warm_start=True, **ENDLESS)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        model.fit(X, y)
    assert len(model.loss_curve_) == 1
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_callbacks_see_each_iteration_and_can_stop(solver, capsys):
    class StopAtThree(FitCallback):
        def setup(self, estimator, context):
            self.seen = []

        def on_fit_task_end(self, estimator, context):
            self.seen.append(estimator.predict_proba(X)[0, 0])
            return len(self.seen) == 3

    callback = StopAtThree()
    model = MLPClassifier(solver=solver, verbose=True, random_state=0).set_callbacks(callback).fit(X, y)
    assert model.n_iter_ == len(set(callback.seen)) == 3
    assert "loss" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (MLPClassifier((3, 0)), {}, "hidden_layer_sizes"),
        (MLPClassifier((2.5,)), {}, "hidden_layer_sizes"),
        (MLPClassifier(dropout=1), {}, "dropout"),
        (MLPClassifier(dropout=0.5, solver="lbfgs"), {}, "dropout"),
        (MLPClassifier(class_weight={0: 0, 1: 0, 2: 0}), {}, "class_weight"),
        (MLPClassifier(class_weight="balanced"), {"y": y[:, None] == [0, 1]}, "class_weight"),
        (MLPClassifier(), {"y": np.c_[y, y]}, "multiclass-multioutput"),
        (MLPClassifier(), {"X_val": X}, "y_val"),
        (MLPClassifier(), {"X_val": X * np.nan, "y_val": y}, "X_val contains NaN"),
        (MLPClassifier(), {"X_val": X, "y_val": y + 1}, "classes not in"),
        (MLPClassifier(), {"X_val": X, "y_val": y.astype(str)}, "classes not in"),
        (MLPClassifier(), {"X_val": X, "y_val": y[:, None] == [0, 1, 2]}, "y_val"),
        (MLPRegressor(), {"X_val": X, "y_val": np.c_[y, y]}, "y_val"),
        (MLPRegressor("poisson"), {"y": y - 1}, "negative"),
    ],
)
def test_bad_input_is_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y} | arguments)
    assert not hasattr(model, "coefs_")


@pytest.mark.parametrize("rows", [1, 150])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_predict_refuses_what_saturated_units_or_zero_weights_would_hide(rows, form, value, name):
    model, samples = MLPRegressor(activation="tanh").partial_fit(X, y), X[:rows].copy()
    samples[-1, 2], model.coefs_[0][2, 0] = value, 0
    with pytest.raises(ValueError, match=name):
        model.predict(form(samples))
