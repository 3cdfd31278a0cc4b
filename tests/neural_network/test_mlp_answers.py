"""The multilayer perceptron against finite differences, NumPy and scikit-learn."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.neural_network as theirs
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.datasets import load_digits

import kernelrs.neural_network as ours
from kernelrs import _core
from kernelrs.neural_network._shared import shuffle

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

UNITS = {
    "identity": lambda z: z,
    "logistic": expit,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, 0.01 * z),
    "piecewise_linear": lambda z: np.clip(z, -1, 1),
}
OUTPUTS = {"identity": lambda z: z, "logistic": expit, "exp": np.exp, "softmax": lambda z: softmax(z, axis=1)}
HEADS = [
    ("softmax", "log_loss"),
    ("logistic", "log_loss"),
    ("logistic", "squared_error"),
    ("identity", "squared_error"),
    ("exp", "poisson"),
]
X, DIGITS = load_digits(return_X_y=True)
X, DIGITS = X[:450] / 16, DIGITS[:450]
TASKS = {
    "multiclass": ("MLPClassifier", DIGITS, {}),
    "binary": ("MLPClassifier", np.where(DIGITS > 4, "high", "low"), {}),
    "multilabel": ("MLPClassifier", DIGITS[:, None] >> np.arange(3) & 1, {}),
    "regression": ("MLPRegressor", DIGITS / 9, {}),
    "multioutput": ("MLPRegressor", np.c_[DIGITS / 9, X[:, 20]], {}),
    "poisson": ("MLPRegressor", DIGITS, {"loss": "poisson"}),
}


def parameters(model):
    return np.concatenate([part.ravel() for part in model.coefs_ + model.intercepts_])


@pytest.mark.simd
@pytest.mark.parametrize("hidden", UNITS)
@pytest.mark.parametrize(("output", "loss"), HEADS)
def test_gradient_matches_finite_differences(hidden, output, loss):
    rng, widths = np.random.default_rng(0), [4, 9, 5, 3]
    samples, weights, rows = rng.normal(size=(7, 4)), rng.uniform(size=7), np.arange(7)
    targets = rng.integers(3, size=7) if output == "softmax" else rng.integers(2, size=(7, 3)).astype(float)
    point = rng.normal(scale=0.5, size=sum((a + 1) * b for a, b in itertools.pairwise(widths)))
    trainer = _core.NetworkTrainer(widths, hidden, output, loss, 0.3, point, 1)

    def objective(point, gradient=None):
        trainer.load(point)
        return sum(trainer.measure((samples, targets, weights, weights), rows, gradient))

    gradient = np.empty_like(point)
    objective(point, gradient)
    differences = [
        (objective(point + step) - objective(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))
    ]
    assert_allclose(gradient, differences, rtol=1e-6, atol=1e-8)


@pytest.mark.simd
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
def test_outputs_match_numpy_around_the_vector_widths(dtype, tolerance):
    rng = np.random.default_rng(1)
    for width, hidden, output in zip(
        [1, 7, 8, 15, 16, 17, 33, 47, 64, 65, 80, 127, 256], itertools.cycle(UNITS), itertools.cycle(OUTPUTS)
    ):
        shapes = [(19, width), (width, width)]
        layers = [
            ((rng.normal(size=s) / s[0] ** 0.5).astype(dtype), rng.normal(size=width).astype(dtype))
            for s in shapes
        ]
        samples = rng.normal(size=(107, 19)).astype(dtype)
        expected = OUTPUTS[output](
            UNITS[hidden](samples.astype(float) @ layers[0][0] + layers[0][1]) @ layers[1][0] + layers[1][1]
        )
        found = _core.network_outputs(samples, layers, hidden, output, 1)
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        # A few rows take another route, which must give the same bits.
        assert_array_equal(_core.network_outputs(samples[:2], layers, hidden, output, 1), found[:2])


def assert_follows_scikit_learn(task, samples=X, sample_weight=None, **settings):
    name, y, more = TASKS[task]
    settings = (
        {"hidden_layer_sizes": (70, 9), "max_iter": 4, "random_state": 3, "alpha": 0.1} | more | settings
    )
    expected, found = (
        getattr(module, name)(**settings).fit(samples, y, sample_weight) for module in (theirs, ours)
    )
    assert_allclose(parameters(found), parameters(expected), rtol=1e-7, atol=1e-10)
    method = "predict_proba" if name == "MLPClassifier" else "predict"
    assert_allclose(getattr(found, method)(samples), getattr(expected, method)(samples), rtol=1e-7)
    for attribute, value in vars(expected).items():
        if attribute.endswith("_") and attribute not in ("coefs_", "intercepts_"):
            is_inexact = np.asarray(value).dtype.kind == "f"
            (assert_allclose if is_inexact else assert_array_equal)(
                getattr(found, attribute), value, err_msg=attribute
            )
    if name == "MLPClassifier":
        assert_array_equal(found.predict(samples), expected.predict(samples), strict=True)


@pytest.mark.simd
@pytest.mark.parametrize("task", TASKS)
def test_every_task_follows_scikit_learn(task):
    assert_follows_scikit_learn(task)
    weights = np.random.default_rng(0).uniform(size=len(X))
    assert_follows_scikit_learn(task, sample_weight=weights, early_stopping=True, solver="sgd")


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "lbfgs"},
        {"batch_size": 1, "max_iter": 1, "activation": "logistic"},
        {"batch_size": 450, "activation": "tanh", "shuffle": False},
        {"hidden_layer_sizes": (), "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3},
        {"hidden_layer_sizes": (128, 256, 3), "activation": "identity"},
        {"solver": "sgd", "nesterovs_momentum": False, "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 1, "max_iter": 30},
    ],
    ids=str,
)
def test_every_setting_follows_scikit_learn(settings):
    assert_follows_scikit_learn("multiclass", **settings)


def test_partial_fit_and_warm_start_follow_scikit_learn():
    models = [module.MLPClassifier(20, random_state=0, max_iter=2) for module in (theirs, ours)]
    for model in models:
        for rows in np.split(np.arange(450), [3, 300]):
            model.partial_fit(X[rows], DIGITS[rows], classes=range(10))
        model.set_params(warm_start=True).fit(X, DIGITS).partial_fit(X, DIGITS)
    assert_allclose(models[1].loss_curve_, models[0].loss_curve_, rtol=1e-10)


@pytest.mark.simd
@pytest.mark.parametrize("batch_size", [50, 450])
def test_sparse_inputs_follow_scikit_learn_in_either_storage(batch_size):
    samples = sp.random(450, 300, density=0.02, format="csr", random_state=0)
    assert_follows_scikit_learn("multiclass", samples, batch_size=batch_size)
    model = ours.MLPClassifier(max_iter=2, random_state=0, batch_size=batch_size)
    assert_array_equal(
        parameters(model.fit(samples, DIGITS)), parameters(model.fit(samples.toarray(), DIGITS))
    )


@pytest.mark.simd
def test_float32_follows_float64():
    single, double = (
        ours.MLPClassifier((100, 37), "tanh", max_iter=5, random_state=0).fit(X.astype(dtype), DIGITS)
        for dtype in (np.float32, np.float64)
    )
    assert_allclose(single.loss_curve_, double.loss_curve_, rtol=1e-5)
    assert single.predict_proba(X.astype(np.float32)).dtype == np.float32
    assert (
        single.predict_proba(X).dtype == single.fit(X.astype(np.uint8), DIGITS).coefs_[0].dtype == np.float64
    )


@pytest.mark.parametrize(
    "settings", [{}, {"dropout": 0.3}, {"solver": "lbfgs"}, {"batch_size": "full"}], ids=str
)
@pytest.mark.parametrize(
    "samples", [X, sp.random(450, 300, density=0.02, format="csr", random_state=0)], ids=["dense", "csr"]
)
def test_thread_count_changes_no_bit(samples, settings):
    first, *others = (
        ours.MLPClassifier((150, 70), max_iter=3, random_state=0, n_jobs=n_jobs, **settings).fit(
            samples, DIGITS
        )
        for n_jobs in (1, 2, 5)
    )
    for other in others:
        assert other.loss_curve_ == first.loss_curve_
        assert_array_equal(parameters(other), parameters(first))
        assert_array_equal(other.predict_proba(samples), first.predict_proba(samples))


@pytest.mark.parametrize(
    ("width", "batch_size"), [(4, 200), (100, 200), (100, 300), (100, 1700), (1900, 300)]
)
def test_shared_signals_and_shared_gradients_give_the_same_bits(width, batch_size):
    samples = np.random.default_rng(0).random((1800, 64), np.float32)
    labels = samples[:, :10].argmax(axis=1)
    model = ours.MLPClassifier(width, batch_size=batch_size, dropout=0.1, max_iter=1, random_state=0)
    first, *others = (
        parameters(model.set_params(n_jobs=n_jobs).fit(samples, labels)) for n_jobs in (1, 2, 3, 8)
    )
    for other in others:
        assert_array_equal(other, first)


def test_a_long_shuffle_is_one_permutation_on_any_threads():
    orders = [np.arange(300_001) for _ in range(2)]
    for n_jobs, order in enumerate(orders, 1):
        shuffle(order, np.random.RandomState(0), n_jobs)
    assert_array_equal(*orders)
    assert_array_equal(np.sort(orders[0]), np.arange(300_001))
    assert abs(np.corrcoef(orders[0], np.arange(300_001))[0, 1]) < 0.01


def test_dropout_silences_its_share_of_units_independently():
    # With one sample and no penalty, exactly the silent units' weights stay as they were.
    model = ours.MLPRegressor(
        hidden_layer_sizes=4000,
        activation="identity",
        solver="sgd",
        alpha=0,
        momentum=0,
        dropout=0.25,
        random_state=0,
    )
    model.partial_fit([[1.0]], [1.0])
    silent = []
    for _ in range(2):
        before = model.coefs_
        model.partial_fit([[1.0]], [5.0])
        silent.append(model.coefs_[0][0] == before[0][0])
        assert_array_equal(silent[-1], model.coefs_[1][:, 0] == before[1][:, 0])
    assert np.mean(silent) == pytest.approx(0.25, abs=0.02)
    assert np.mean(silent[0] & silent[1]) == pytest.approx(0.25**2, abs=0.015)
    assert np.mean(silent[0][1:] & silent[0][:-1]) == pytest.approx(0.25**2, abs=0.015)
    weights, biases = model.coefs_, model.intercepts_
    model.partial_fit([[1.0]], [5.0])
    kept = model.coefs_[0][0] != weights[0][0]
    output = (weights[0][0] + biases[0]) * kept / 0.75 @ weights[1] + biases[1]
    assert model.loss_ == pytest.approx((output[0] - 5) ** 2 / 2)


@pytest.mark.parametrize("types", [("u1", "u1"), ("?", "i2"), ("f2", "f2"), ("f4", "?"), ("f4", "f4")])
def test_a_frame_gives_the_network_scikit_learns_type(types):
    frame = pd.DataFrame(
        {name: (np.arange(20) % 3).astype(kind) for name, kind in zip("ab", types, strict=True)}
    )
    mine, parent = (
        kind(max_iter=1).fit(frame, np.arange(20)) for kind in (ours.MLPRegressor, theirs.MLPRegressor)
    )
    assert mine.coefs_[0].dtype == parent.coefs_[0].dtype


def test_a_warm_start_keeps_its_training_when_it_sets_no_record():
    samples = np.random.default_rng(0).normal(size=(100, 3))
    options = {"early_stopping": True, "warm_start": True, "max_iter": 5, "random_state": 0}
    mine, parent = (
        kind(learning_rate_init=0.01, **options).fit(samples, samples[:, 0]).fit(samples, -samples[:, 0])
        for kind in (ours.MLPRegressor, theirs.MLPRegressor)
    )
    assert max(mine.validation_scores_[5:]) < mine.best_validation_score_
    assert_allclose(mine.predict(samples), parent.predict(samples))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("dtype", [int, str, object])
def test_many_announced_classes_are_not_taken_for_a_regression(dtype):
    classes = np.arange(100, 140).astype(int if dtype is int else str).astype(dtype)
    model = ours.MLPClassifier()
    for labels in (classes[:3], classes[-3:]):
        model.partial_fit(np.eye(3), labels, classes=classes)
    assert model.classes_.tolist() == classes.tolist()
