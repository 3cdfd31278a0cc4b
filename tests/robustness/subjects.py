"""Small seeded problems for every public estimator, and ways to compare what two models answer."""

import inspect
import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from public_estimators import ESTIMATORS, unfitted
from sklearn.base import is_regressor

METHODS = (
    "predict",
    "predict_proba",
    "decision_function",
    "score_samples",
    "transform",
    "kneighbors",
    "radius_neighbors_graph",
)


def every_estimator(condition=lambda name: True):
    return pytest.mark.parametrize("name", [name for name in ESTIMATORS if condition(name)])


def takes_weights(name):
    return "sample_weight" in inspect.signature(ESTIMATORS[name].fit).parameters


def configured(model, **settings):
    """Sets those of the parameters that the model, or a model inside it, has."""
    leaves = {path: path.rpartition("__")[2] for path in model.get_params()}
    return model.set_params(**{path: settings[leaf] for path, leaf in leaves.items() if leaf in settings})


def make(name, **settings):
    defaults = {"radius": 3.0} if name.startswith("Radius") else {}
    return configured(unfitted(name), **defaults | settings)


def problem(name, rows=40, columns=4, seed=0):
    """Samples, targets and queries. A fifth of the values are zero."""
    random = np.random.default_rng(seed)
    labels = np.arange(rows + 8) % 2
    X = random.normal(size=(rows + 8, columns)) * 0.6 + labels[:, None]
    X[:, 1:] *= random.random((rows + 8, columns - 1)) > 0.2
    y = np.sin(X[:, 0]) + X[:, -1] if is_regressor(unfitted(name)) else labels
    if name == "Hopfield":
        X = (X > 0.5).astype(float)
    return X[:rows], y[:rows], X[rows:]


def fit(model, X, y, **options):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, y, **options)


def answers(model, queries, methods=METHODS):
    """What each of the model's methods returns, as dense arrays."""
    with warnings.catch_warnings(action="ignore"):
        found = {method: getattr(model, method)(queries) for method in methods if hasattr(model, method)}
    if "kneighbors" in found:
        found["distances"], found["kneighbors"] = found["kneighbors"]
    found = found or {"labels_": model.labels_}
    return {key: value.toarray() if hasattr(value, "toarray") else value for key, value in found.items()}


def assert_same(found, expected, tolerance=1e-9, context=""):
    """The tolerance is relative to the largest value that a method returns."""
    for method, values in expected.items():
        assert np.shape(found[method]) == np.shape(values), f"{method} {context}"
        assert_allclose(
            found[method],
            values,
            rtol=0,
            atol=tolerance * np.abs(values[np.isfinite(values)]).max(initial=0),
            equal_nan=False,
            err_msg=f"{method} {context}",
        )


def unless_refused(cause, call):
    """The result of `call`, or None if it raises a `ValueError` whose message matches `cause`."""
    try:
        return call()
    except ValueError as error:
        assert re.search(cause, str(error), re.IGNORECASE), f"the message does not name the cause: {error}"
        return None
