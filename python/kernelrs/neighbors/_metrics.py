"""Reads a metric's parameters by scikit-learn's rules."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE

from kernelrs._parameters import CALLABLE, instance_of, one_of
from kernelrs._validation import Doubles, finite_doubles

METRIC = one_of(*sorted(set().union(*VALID_METRICS.values()))) | CALLABLE | instance_of(DistanceMetric)

_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "sokalmichener": "rogerstanimoto",
}
_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_FOR_CSR = {"euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming", "jaccard"}
_NATIVE = _FOR_CSR | {
    "braycurtis",
    "canberra",
    "nan_euclidean",
    "dice",
    "rogerstanimoto",
    "russellrao",
    "sokalsneath",
    "yule",
}


class NativeMetric(NamedTuple):
    """A metric as the core takes it."""

    name: str
    p: float = 2
    # What each feature's term is multiplied by.
    weights: Doubles | None = None


def effective_metric(
    metric: Any, p: float | None, given: dict[str, Any] | None
) -> tuple[Any, dict[str, Any]]:
    """The metric and its parameters, with Minkowski's special cases under their own names."""
    params = dict(given or {})
    if "p" in params and p is not None:
        message = "Parameter p is found in metric_params, so the estimator's own p is ignored."
        warnings.warn(message, SyntaxWarning, stacklevel=5)
    if metric not in ("minkowski", "p"):
        return metric, params
    power, weights = params.pop("p", p), params.pop("w", None)
    if power is None or not power > 0:
        raise ValueError(f"The Minkowski metric needs a p greater than 0. Got {power!r} instead.")
    if weights is None and power in _POWERS:
        return _POWERS[power], params
    return "minkowski", params | {"p": power, "w": weights}


def native_metric(metric: Any, params: dict[str, Any]) -> NativeMetric | None:
    """An effective metric in the core's terms, if the core has it."""
    given = {name for name, value in params.items() if value is not None}
    if metric == "minkowski":
        weights = finite_doubles(params["w"], "w").ravel() if "w" in given else None
        name = _POWERS.get(params["p"], metric)
        return None if name == "chebyshev" else NativeMetric(name, params["p"], weights)
    if metric == "seuclidean" and given == {"V"}:
        variances = finite_doubles(params["V"], "V").ravel()
        if not (variances > 0).all():
            raise ValueError("The variances in V must be positive. Leave out the constant features.")
        return NativeMetric("euclidean", 2, 1 / variances)
    name = _ALIASES.get(metric, metric) if isinstance(metric, str) else ""
    return NativeMetric(name) if name in _NATIVE and not given else None


def usable_algorithm(algorithm: str, metric: Any, params: dict[str, Any], is_sparse: bool) -> str:
    """Refuses what scikit-learn refuses, and falls back to "brute" where it does."""
    is_named = isinstance(metric, str)
    if is_sparse:
        native = native_metric(metric, params)
        takes_csr = native is not None and native.name in _FOR_CSR and native.weights is None
        if is_named and metric not in VALID_METRICS_SPARSE["brute"] and not takes_csr:
            raise ValueError(f"Metric '{metric}' not valid for sparse input. Make the input dense.")
        if algorithm.endswith("tree"):
            warnings.warn("cannot use tree with sparse input: using brute force", stacklevel=5)
        return "brute"
    if algorithm != "auto" and is_named and metric not in VALID_METRICS[algorithm]:
        raise ValueError(f"Metric '{metric}' not valid for algorithm='{algorithm}'. Use algorithm='auto'.")
    if algorithm == "kd_tree" and (callable(metric) or params.get("w") is not None):
        raise ValueError("algorithm='kd_tree' takes no callable or weighted metric. Use algorithm='auto'.")
    if metric != "minkowski" or params["p"] >= 1:
        return algorithm
    # These two messages are matched by code written for scikit-learn.
    if algorithm.endswith("tree"):
        raise ValueError(
            f'algorithm="{algorithm}" does not support 0 < p < 1 for the Minkowski metric. '
            'To resolve this problem either set p >= 1 or algorithm="brute".'
        )
    warnings.warn(
        "Mind that for 0 < p < 1, Minkowski metrics are not distance metrics. "
        "Continuing the execution with `algorithm='brute'`.",
        stacklevel=5,
    )
    return "brute"
