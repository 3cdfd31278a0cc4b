"""Reads a metric's parameters by scikit-learn's rules."""

import warnings
from typing import Any

import numpy as np
from sklearn.metrics import DistanceMetric
from sklearn.neighbors import VALID_METRICS, VALID_METRICS_SPARSE

from kernelrs._parameters import CALLABLE, instance_of, one_of

METRIC = one_of(*sorted(set().union(*VALID_METRICS.values()))) | CALLABLE | instance_of(DistanceMetric)

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
_NATIVE = {"euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "hamming", "jaccard"}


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


def native_name(metric: Any, params: dict[str, Any]) -> str | None:
    """What the core calls an effective metric, if it has it."""
    if metric == "minkowski":
        return "minkowski" if params["p"] >= 1 and params["w"] is None else None
    name = _ALIASES.get(metric, metric) if isinstance(metric, str) else None
    return name if name in _NATIVE and all(value is None for value in params.values()) else None


def usable_algorithm(algorithm: str, metric: Any, params: dict[str, Any], is_sparse: bool) -> str:
    """Refuses what scikit-learn refuses, and falls back to "brute" where it does."""
    is_named = isinstance(metric, str)
    if is_sparse:
        if is_named and metric not in VALID_METRICS_SPARSE["brute"] and not native_name(metric, params):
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
