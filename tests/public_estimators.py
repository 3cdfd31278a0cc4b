"""Finds every public estimator, and fits a small instance of each."""

import importlib
import inspect
import pkgutil
import warnings

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.mixture import GaussianMixture

import kernelrs
from kernelrs import kernels, svm

# These hold no models, or models that live on a cluster.
NOT_MODELS = {"cli", "distributed", "io", "onnx", "plot"}
METHODS = ("predict", "predict_proba", "decision_function", "transform", "kneighbors")

Y = np.arange(20) % 2
X = np.cos(np.arange(80.0) ** 2).reshape(20, 4).round(2) + 1 + Y[:, None]

# Values for the parameters that have no default.
REQUIRED = {
    "estimator": lambda: svm.SVC(probability=True, random_state=0),
    "param_grid": lambda: {"C": [1, 10]},
    "param_distributions": lambda: {"C": [1, 10]},
    "space": lambda: {"C": (0.1, 10.0)},
    "densities": lambda: GaussianMixture(random_state=0),
}
SMALL = {
    "random_state": 0,
    "hidden_layer_sizes": (3,),
    "n_centers": 3,
    "n_clusters": 2,
    "false_alarm": 0.3,
    "cv": 2,
}


def public_classes():
    found = {}
    for package in pkgutil.iter_modules(kernelrs.__path__):
        if not package.name.startswith("_") and package.name not in NOT_MODELS:
            module = importlib.import_module(f"kernelrs.{package.name}")
            found |= {name: vars(module).get(name) for name in module.__all__}
    return {
        name: kind
        for name, kind in found.items()
        if inspect.isclass(kind)
        and issubclass(kind, BaseEstimator)
        and kind.__module__.startswith("kernelrs")
    }


ESTIMATORS = {name: kind for name, kind in public_classes().items() if not issubclass(kind, kernels.Kernel)}


def samples_for(name):
    return np.sign(X - 1.505) if name == "Hopfield" else X


def unfitted(name):
    parameters = inspect.signature(ESTIMATORS[name]).parameters
    settings = {key: REQUIRED[key]() for key, value in parameters.items() if value.default is value.empty}
    settings |= {key: value for key, value in SMALL.items() if key in parameters}
    model = ESTIMATORS[name](**settings)
    if name.startswith("MLP"):
        model.set_params(max_iter=5)
    return model


def fitted(name):
    model = unfitted(name)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(samples_for(name), X[:, 0] * X[:, 1] if is_regressor(model) else Y)


def outputs(model, samples):
    """What each of the model's methods returns, as arrays."""
    results = {method: getattr(model, method)(samples) for method in METHODS if hasattr(model, method)}
    results = results or {"labels": model.labels_}
    return {
        key: np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        for key, value in results.items()
    }
