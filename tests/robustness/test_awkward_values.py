"""Degenerate shapes and extreme magnitudes give the right answer, or an error that names the cause."""

import numpy as np
import pytest
from public_estimators import ESTIMATORS
from scipy.special import expit
from sklearn.base import is_classifier, is_regressor
from subjects import (
    METHODS,
    answers,
    assert_same,
    every_estimator,
    fit,
    make,
    problem,
    takes_weights,
    unless_refused,
)

MAGNITUDE = r"too (large|small)|overflow|underflow|\bscal(e|ing)\b|rescale|magnitude|float64's range"
# Scaling by a power of two is exact. These are near 1e-300, 1e-160, 1e-30 and their inverses.
POWERS = [-996, -530, -100, 100, 530, 996]
# Their training depends on the units and the number of features, so the twin starts from their weights.
NETWORKS = {"MLPClassifier", "MLPRegressor", "Perceptron"}
# Their `transform` gives lengths, in the units of the samples.
LENGTHS = {"PCA", "KernelPCA", "KNeighborsTransformer", "RadiusNeighborsTransformer", "SelfOrganizingMap"}


def forward_pass(model, queries):
    if hasattr(model, "coef_"):
        return {"decision_function": (queries @ model.coef_.T + model.intercept_).ravel()}
    hidden = np.maximum(queries @ model.coefs_[0] + model.intercepts_[0], 0)
    output = (hidden @ model.coefs_[1] + model.intercepts_[1]).ravel()
    return {"predict": output} if is_regressor(model) else {"predict_proba": expit(np.c_[-output, output])}


def extrapolated(answers_at, extreme):
    """The answers at an extreme, if each settles or grows as a power of it."""
    start, step = (1e8, 100) if extreme > 1 else (1e-8, 0.01)
    near, further = answers_at(start), answers_at(start * step)
    with np.errstate(all="ignore"):
        ratios = {method: further[method] / near[method] for method in near}
        powers = {method: (2 * np.log(ratio) / np.log(step)).round() / 2 for method, ratio in ratios.items()}
        return {
            method: further[method] * (extreme / start / step) ** np.nan_to_num(power, posinf=0, neginf=0)
            for method, power in powers.items()
        }


def takes_real_values(name):
    # Hopfield takes bits, and BayesClassifier hands the samples to a density that is not ours.
    return name not in ("Hopfield", "BayesClassifier")


@every_estimator()
def test_one_query_is_answered_as_in_a_batch(name):
    X, y, queries = problem(name)
    model = fit(make(name), X, y)
    batch = {method: values for method, values in answers(model, queries).items() if method != "labels_"}
    alone = [answers(model, query[None]) for query in queries]
    assert_same({method: np.concatenate([row[method] for row in alone]) for method in batch}, batch)


@every_estimator()
@pytest.mark.parametrize("copies", [1, 12])
def test_one_distinct_row(name, copies):
    X, y, _ = problem(name)
    X, y = np.repeat(X[1:2], copies, axis=0), np.repeat(y[1:2], copies)
    model = make(name)
    found = unless_refused("sample|class|variance|constant|singular", lambda: answers(fit(model, X, y), X))
    if found is None:
        return
    if name in NETWORKS:
        assert_same(found, forward_pass(model, X))
    elif is_classifier(model) or is_regressor(model):
        assert found["predict"] == pytest.approx(y, abs=getattr(model, "epsilon", 1e-3))
    elif name == "Hopfield":
        assert_same(found, {"transform": X})
    else:
        # The row is its own centre and its own neighbour, in the one cluster and inside the boundary.
        for method in found.keys() & {"transform", "distances", "labels_", "decision_function"}:
            assert found[method] == pytest.approx(0, abs=1e-6), method


@every_estimator(lambda name: name != "Hopfield")
@pytest.mark.parametrize(("columns", "constant"), [(1, 0.0), (3, 0.1), (3, 1e9 / 7)])
def test_a_constant_column_changes_nothing(name, columns, constant):
    X, y, queries = problem(name, columns=columns)
    wide, wide_queries = (np.insert(part, 1, constant, axis=1) for part in (X, queries))
    settings = {"gamma": 0.5, "n_components": 1}
    narrow, model = fit(make(name, **settings), X, y), fit(make(name, **settings), wide, y)
    # With no variance left over, PCA has no density.
    methods = ["transform"] if name == "PCA" else METHODS
    found, expected = answers(model, wide_queries, methods), answers(narrow, queries, methods)
    if name in NETWORKS:
        assert_same(expected, forward_pass(narrow, queries))
        expected = forward_pass(model, wide_queries)
    elif name == "Standardizer":
        expected["transform"] = np.insert(expected["transform"], 1, 0, axis=1)
    assert_same(found, expected, 1e-2)


@every_estimator(takes_real_values)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_units_of_the_samples_change_nothing(name, dtype):
    X, y, queries = problem(name)
    X, queries = X.astype(dtype), queries.astype(dtype)
    expected = answers(fit(make(name), X, y), queries)
    for power in POWERS if dtype == np.float64 else [-100, -70, 70, 100]:
        unit = 2.0**power
        model = make(name, **{"radius": 3 * unit} if "Neighbors" in name else {})
        if name == "NearestNeighbors":
            model.radius = unit
        found = unless_refused(MAGNITUDE, lambda: answers(fit(model, X * unit, y), queries * unit))  # noqa: B023
        if found is None:
            continue
        if name in NETWORKS:
            exact = forward_pass(model, queries.astype(float) * unit)
            assert_same(found, exact, 1e-4, f"2**{power}")
            continue
        for method in found:
            if method == "distances" or (method == "transform" and name in LENGTHS):
                found[method] = found[method].astype(float) / unit
        if name == "PCA":
            found["score_samples"] += X.shape[1] * np.log(unit)
        if name == "PrototypeClassifier":
            found["decision_function"] = found["decision_function"] / unit
        assert_same(found, expected, 1e-2, f"2**{power}")


@pytest.mark.parametrize(
    "name", ["GaussianBayes", "FisherDiscriminant", "Standardizer", "AutoSVC", "AutoSVR"]
)
@pytest.mark.parametrize("power", POWERS)
def test_the_unit_of_one_column_changes_nothing(name, power):
    X, y, queries = problem(name)
    units = [2.0**power, 1, 1, 1]
    if found := unless_refused(MAGNITUDE, lambda: answers(fit(make(name), X * units, y), queries * units)):
        assert_same(found, answers(fit(make(name), X, y), queries), 1e-2)


@every_estimator(takes_real_values)
def test_a_tiny_value_among_others_counts_as_zero(name):
    X, y, queries = problem(name)
    found = answers(fit(make(name), X + 1e-300, y), np.r_[queries + 1e-300, [[1e-300] * 4]])
    assert_same(found, answers(fit(make(name), X, y), np.r_[queries, [[0] * 4]]), 1e-2)


@every_estimator(takes_real_values)
@pytest.mark.parametrize("far", [1e30, 1e160, 1e300])
def test_a_far_query_gets_the_limit_and_disturbs_no_other(name, far):
    X, y, queries = problem(name)
    model, direction = fit(make(name), X, y), np.array([[1, -0.5, 0.25, 2]])
    found = unless_refused(
        f"{MAGNITUDE}|no neighbors", lambda: answers(model, np.r_[queries, far * direction])
    )
    if found is None or "labels_" in found:
        return
    assert_same({method: values[:-1] for method, values in found.items()}, answers(model, queries))
    # So far away, all the samples are equally near.
    if "Neighbors" in name or name in ("PrototypeClassifier", "SelfOrganizingMap"):
        for method in found.keys() & {"distances", "transform"}:
            lengths = found[method][-1]
            assert lengths[lengths != 0] == pytest.approx(far * np.linalg.norm(direction))
        return
    limit = extrapolated(lambda length: answers(model, length * direction), far)
    assert_same({method: values[-1:] for method, values in found.items()}, limit, 1e-6)


@every_estimator(lambda name: takes_real_values(name) and name not in NETWORKS)
def test_a_huge_value_in_one_row_is_a_far_outlier(name):
    X, y, queries = problem(name)

    def fitted_with(outlier):
        model = make(name, gamma=0.5, n_components=1)
        found = answers(fit(model, np.r_[X, [[outlier, 0, 0, 0]]], np.r_[y, y[:1]]), queries)
        return {
            method: found[method] for method in found.keys() & {"predict", "kneighbors", "labels_"}
        }, found

    if result := unless_refused(MAGNITUDE, lambda: fitted_with(1e300)):
        assert not any(np.isnan(values).any() for values in result[1].values())
        assert_same(result[0], fitted_with(1e30)[0], 1e-2)


@every_estimator(takes_weights)
def test_the_units_of_the_weights_change_nothing(name):
    X, y, queries = problem(name)
    weights = 1.0 + np.arange(len(X)) % 3

    def fitted_with(unit):
        model = make(name)
        # The penalty is measured in the same units.
        for key, power in {"C": -1, "alpha": 1, "eta0": -1}.items():
            if getattr(model, key, None):
                model.set_params(**{key: getattr(model, key) * unit**power})
        if name == "KernelSearch":
            model.set_params(space={"gamma": (0.1, 1.0)}, estimator__C=1 / unit)
        found = answers(fit(model, X, y, sample_weight=weights * unit), queries)
        if name == "OneClassSVM":
            found |= {method: found[method] / unit for method in ("decision_function", "score_samples")}
        return found

    expected = fitted_with(1.0)
    for power in POWERS:
        if found := unless_refused("weight", lambda: fitted_with(2.0**power)):  # noqa: B023
            assert_same(found, expected, 1e-2, f"2**{power}")


@every_estimator(takes_weights)
@pytest.mark.parametrize("extreme", [1e-300, 1e30, 1e300])
def test_one_extreme_weight_gives_the_limit(name, extreme):
    X, y, queries = problem(name)

    def fitted_with(weight):
        model = make(name, gamma=0.5)
        return answers(fit(model, X, y, sample_weight=np.r_[weight, np.ones(len(X) - 1)]), queries)

    found = unless_refused("weight|infeasible|variance", lambda: fitted_with(extreme))
    if found and name == "AutoSVR" and extreme > 1:
        # It takes its units from the weighted spread, so in the limit all other rows are infinitely far.
        assert found["predict"] == pytest.approx(y[0], abs=1e-3)
    elif found:
        assert_same(found, extrapolated(fitted_with, extreme), 1e-2)


@every_estimator(lambda name: is_regressor(make(name)) and name not in NETWORKS)
def test_the_units_of_the_targets_change_nothing(name):
    X, y, queries = problem(name)

    def predicted(unit):
        settings = {"C": unit, "epsilon": 0.1 * unit, "tol": 1e-3 * unit} if "SVR" in name else {}
        model = make(name) if name == "LSSVR" else make(name, **settings)
        return {"predict": answers(fit(model, X, y * unit), queries)["predict"] / unit}

    expected = predicted(1.0)
    for power in POWERS:
        if found := unless_refused(MAGNITUDE, lambda: predicted(2.0**power)):  # noqa: B023
            assert_same(found, expected, 1e-2, f"2**{power}")


def test_the_lists_name_estimators():
    assert ESTIMATORS.keys() >= NETWORKS | LENGTHS


@every_estimator(lambda name: takes_weights(name) and is_regressor(make(name)))
def test_a_huge_target_of_no_weight_changes_nothing(name):
    X, y, queries = problem(name)
    weights, wild = np.r_[0, np.ones(len(X) - 1)], np.r_[1e200, y[1:]]
    expected = answers(fit(make(name), X, y, sample_weight=weights), queries)
    assert_same(answers(fit(make(name), X, wild, sample_weight=weights), queries), expected, 1e-6)
