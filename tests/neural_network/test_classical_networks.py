"""The perceptron, the Hopfield network and the map, each against its rule written out in NumPy."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from kernelrs.neural_network import Hopfield, Perceptron, SelfOrganizingMap

# Whole numbers, so that the perceptron's sums are exact in any order.
X, DIGITS = load_digits(return_X_y=True)
X, DIGITS = X[:500, :61], DIGITS[:500]
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def correct_errors(samples, fires, weights, activation, algorithm, epochs):
    """The parameters before each epoch and after the last, with their weighted errors."""
    samples, signs = np.c_[samples, np.ones(len(samples))], np.where(fires, 1, -1)

    def wrong(parameters, rows):
        sums = samples[rows] @ parameters
        return np.sign(sums) != signs[rows] if activation == "sign" else (sums > 0) != fires[rows]

    history = [np.zeros(samples.shape[1])]
    for _ in range(epochs):
        parameters = history[-1].copy()
        for row in range(len(samples)):
            if wrong(history[-1] if algorithm == "batch" else parameters, row):
                parameters += signs[row] * weights[row] * samples[row]
        history.append(parameters)
    return history, [weights @ wrong(parameters, slice(None)) for parameters in history]


@unconverged
@pytest.mark.simd
@pytest.mark.parametrize("activation", ["sign", "step"])
@pytest.mark.parametrize("algorithm", ["online", "batch"])
@pytest.mark.parametrize("form", [np.float64, np.float32, sp.csr_array])
def test_perceptron_follows_its_rule_and_keeps_the_best(activation, algorithm, form):
    fires, weights = DIGITS % 2 == 1, np.arange(len(X)) % 3
    history, errors = correct_errors(X, fires, weights, activation, algorithm, 9)
    for keep_best, expected in [(False, history[-1]), (True, history[1 + np.argmin(errors[1:])])]:
        model = Perceptron(
            activation=activation,
            algorithm=algorithm,
            keep_best=keep_best,
            max_iter=9,
            n_iter_no_change=np.inf,
            shuffle=False,
        )
        model.fit(form(X), fires, weights)
        assert_array_equal(np.r_[model.coef_[0], model.intercept_], expected)


@unconverged
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_perceptron_is_scikit_learns_without_the_pocket(fit_intercept):
    settings = {"max_iter": 5, "shuffle": False, "eta0": 0.5, "fit_intercept": fit_intercept}
    expected = sklearn.linear_model.Perceptron(tol=None, **settings).fit(X, DIGITS)
    stepwise = Perceptron(**settings)
    for _ in range(5):
        stepwise.partial_fit(X, DIGITS, range(10))
    for model in stepwise, Perceptron(keep_best=False, **settings).fit(X, DIGITS):
        assert_array_equal(model.decision_function(X), expected.decision_function(X))


def test_perceptron_separates_what_is_separable_on_any_threads():
    first, second = (
        Perceptron(n_iter_no_change=np.inf, n_jobs=n_jobs).fit(X[:300], DIGITS[:300]) for n_jobs in (1, 3)
    )
    assert_array_equal(first.decision_function(X[:300]) > 0, DIGITS[:300, None] == first.classes_)
    assert_array_equal(first.coef_, second.coef_)
    assert first.set_params(warm_start=True).fit(X[:300], DIGITS[:300]).n_iter_ == 1


def test_perceptron_says_what_went_wrong():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        Perceptron(max_iter=2).fit(X, DIGITS)
    with pytest.raises(ValueError, match="overflowed"):
        Perceptron(eta0=1e308).fit(X, DIGITS)


@pytest.mark.simd
def test_hopfield_refuses_couplings_that_never_settle():
    network = Hopfield().fit([[1, 0]])
    network.couplings_ = np.array([[0.0, 1], [-1, 0]])
    with pytest.raises(ValueError, match="symmetric"):
        network.recall([[1, 0]])


def test_hopfield_takes_every_state_downhill_to_the_fixed_point_of_its_rule():
    patterns = np.random.default_rng(0).choice([-1, 1], (2, 11))
    couplings = patterns.T @ patterns - 2 * np.eye(11)
    network = Hopfield().fit(patterns[:1]).partial_fit(patterns[1:])
    assert_array_equal(network.weights_, couplings / 11)
    states = np.array(list(itertools.product([-1, 1], repeat=11)))
    expected = states.copy()
    for unit in np.tile(np.random.RandomState(0).permutation(network.n_features_in_), 11):
        expected[:, unit] *= np.where(expected[:, unit] * (expected @ couplings[unit]) < 0, -1, 1)
    recalled = network.recall(states)
    assert_array_equal(recalled, expected)
    assert (recalled * (recalled @ couplings) >= 0).all()
    assert_allclose(network.energy(states), -np.sum(states @ couplings * states, axis=1) / 22)
    assert_array_equal(network.energy(recalled) < network.energy(states), (recalled != states).any(axis=1))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_hopfield_recalls_noisy_patterns_in_their_own_coding(form):
    rng = np.random.default_rng(0)
    patterns = rng.random((15, 300)) < 0.5
    noisy = patterns ^ (rng.random(patterns.shape) < 0.15)
    assert_array_equal(Hopfield().fit(form(patterns)).recall(form(noisy)), patterns)


def grid_pulls(shape, sigma):
    places = np.indices(shape).reshape(2, -1).T
    return np.exp(-cdist(places, places, "sqeuclidean") / (2 * sigma**2))


@pytest.mark.simd
@pytest.mark.parametrize(
    ("shape", "n_features", "offset"), [((1, 1), 1, 0), ((3, 5), 9, 1e6), ((8, 16), 128, 0)]
)
def test_online_map_follows_its_rule(shape, n_features, offset):
    rng = np.random.default_rng(0)
    samples, units = (offset + rng.normal(size=(n, n_features)) for n in (61, np.prod(shape)))
    model = SelfOrganizingMap(shape, sigma=2, max_iter=3, init=units, shuffle=False).fit(samples)
    for step, sample in enumerate(np.tile(samples, (3, 1))):
        sigma, rate = 2 * (0.5 / 2) ** (step / 183), 0.5 * (0.01 / 0.5) ** (step / 183)
        units = units + rate * grid_pulls(shape, sigma)[cdist([sample], units).argmin(), :, None] * (
            sample - units
        )
    assert_allclose(model.cluster_centers_ - offset, units - offset, atol=1e-8)
    distances = cdist(samples, model.cluster_centers_)
    assert_allclose(model.transform(samples), distances, rtol=1e-8)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.quantization_error_ == pytest.approx(distances.min(axis=1).mean())
    assert model.inertia_ == -model.score(samples) == pytest.approx(np.sum(distances.min(axis=1) ** 2))


@pytest.mark.simd
@pytest.mark.parametrize("gap", [0, 1e9])
def test_competitive_units_are_the_means_of_what_they_won_however_far_apart(gap):
    rng = np.random.default_rng(0)
    samples, first = rng.normal(size=(100, 3)), np.r_[rng.normal(size=(4, 3)), [[50, 50, 50]]]
    samples[::2] += gap
    first[:2] += gap
    units, won = first.copy(), [[] for _ in first]
    for sample in samples:
        winner = cdist([sample], units).argmin()
        won[winner].append(sample)
        units[winner] = np.mean(won[winner], axis=0)
    model = SelfOrganizingMap(5, sigma=0, learning_rate="mean", max_iter=1, init=first, shuffle=False)
    assert_allclose(model.fit(samples).cluster_centers_, units, rtol=1e-14, atol=1e-12)
    assert_allclose(model.transform(samples), cdist(samples, model.cluster_centers_), rtol=1e-8)


def test_batch_map_follows_its_rule_and_is_k_means_without_neighbours():
    units = X[:12] + np.random.default_rng(0).normal(size=(12, 61))
    pulls = grid_pulls((3, 4), 0.5)[cdist(X, units).argmin(axis=1)]
    model = SelfOrganizingMap((3, 4), algorithm="batch", init=units, max_iter=1).fit(X)
    assert_allclose(model.cluster_centers_, pulls.T @ X / pulls.sum(axis=0)[:, None], atol=1e-12)
    means = KMeans(12, init=units, max_iter=4, tol=0).fit(X).cluster_centers_
    assert_allclose(model.set_params(sigma=0, max_iter=4).fit(X).cluster_centers_, means, atol=1e-12)


@pytest.mark.parametrize("algorithm", ["online", "batch"])
def test_a_chain_orders_itself_along_a_line(algorithm):
    line = np.random.default_rng(0).uniform(size=(500, 1))
    steps = np.diff(
        SelfOrganizingMap(12, algorithm=algorithm, random_state=0).fit(line).cluster_centers_[:, 0]
    )
    assert abs(np.sign(steps).sum()) == 11


@pytest.mark.parametrize("algorithm", ["online", "batch"])
def test_map_is_the_same_for_any_storage_and_threads(algorithm):
    first, *others = (
        SelfOrganizingMap(algorithm=algorithm, max_iter=2, random_state=0, n_jobs=n_jobs)
        .fit(form(X))
        .transform(form(X))
        for form, n_jobs in [(np.float64, 1), (np.float32, 3), (sp.csr_array, 2)]
    )
    for other in others:
        assert_array_equal(other, first)


@pytest.mark.parametrize(
    ("settings", "scale", "message"),
    [({"grid": (2, 0)}, 1, "grid"), ({"init": X[:3]}, 1, "init has shape"), ({}, 1e200, "overflow")],
)
def test_map_names_bad_input(settings, scale, message):
    with pytest.raises(ValueError, match=message):
        SelfOrganizingMap(**settings).fit(X * scale)


def test_the_least_patience_still_keeps_what_the_first_epoch_learned():
    samples, labels = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    assert Perceptron(n_iter_no_change=1, random_state=0).fit(samples, labels).score(samples, labels) == 1


@unconverged
@pytest.mark.parametrize("seed", range(20))
def test_margins_near_zero_fall_alike_for_dense_and_csr(seed):
    random = np.random.default_rng(seed)
    samples, labels = random.integers(4, size=(200, 21)) / 10, random.integers(2, size=200)
    dense, csr = (Perceptron(random_state=0).fit(form(samples), labels) for form in (np.array, sp.csr_array))
    assert_array_equal(dense.coef_, csr.coef_)


@pytest.mark.parametrize("init", [[[1e18], [0.3]], [[0.3], [1e18]]])
def test_an_outlying_unit_costs_the_other_no_digits(init):
    model = SelfOrganizingMap(2, sigma=0, init=init, random_state=0).fit([[1e18], [0.2], [0.4]])
    assert 0.2 < model.cluster_centers_.min() < 0.4


def test_units_may_be_assigned_in_fortran_order():
    model = SelfOrganizingMap((3, 2), random_state=0).fit(X)
    expected = model.predict(X)
    model.cluster_centers_ = np.asfortranarray(model.cluster_centers_)
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("threshold", [127, -3.5])
def test_a_recalled_state_is_read_back_as_itself(threshold):
    patterns = np.random.default_rng(0).choice([-255, 255], (2, 40))
    model = Hopfield(threshold=threshold).fit(patterns)
    assert_array_equal(model.recall(patterns) > threshold, patterns > 0)
    assert_array_equal(model.energy(model.recall(patterns)), model.energy(patterns))
