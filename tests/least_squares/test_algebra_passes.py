"""The core's passes for the dense methods, against NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax

from kernelrs import _core
from kernelrs._algebra.scores import SignedTargets, normalised
from kernelrs._validation import to_core

pytestmark = pytest.mark.simd


@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 1, 1), (7, 3, 0), (13, 9, 33), (101, 70, 70), (3000, 40, 17), (9000, 21, 2)]
)
@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_array])
@pytest.mark.parametrize("powers", [1, 2])
@pytest.mark.parametrize("groups", [1, 3])
def test_affine_functions(n, d, k, form, powers, groups):
    rng = np.random.default_rng(n)
    X, origin, offsets = rng.integers(-2, 3, (n, d)) / 2, rng.normal(size=d), rng.normal(size=(groups, k))
    weights = rng.normal(size=(groups, k, powers * d))
    weights[:1], weights[1:2] = np.tril(weights[:1], -1), np.triu(weights[1:2])
    inputs = np.hstack([(X - origin) ** (1 + power) for power in range(powers)])
    expected = np.einsum("gkd,nd->ngk", weights, inputs) + offsets
    functions, samples = _core.Affine(weights, offsets, origin), to_core(form(X))
    assert_allclose(functions.values(samples, 1), expected.reshape(n, -1), atol=1e-11)
    assert_allclose(functions.squared_lengths(samples, 1), np.square(expected).sum(axis=2))
    assert_array_equal(functions.values(samples, 3), functions.values(samples, 1))
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        functions.values(to_core(form(X)), 2)


@pytest.mark.parametrize(
    ("n", "m", "k"), [(1, 1, 1), (97, 31, 2), (2000, 32, 40), (300, 191, 3), (300, 192, 1), (200, 390, 230)]
)
@pytest.mark.parametrize("has_classes", [False, True])
def test_normal_equations(n, m, k, has_classes):
    rng = np.random.default_rng(n)
    F, weights, labels = rng.normal(size=(n, m)), rng.integers(-1, 3, n) / 2, rng.integers(k + 1, size=n)
    T = SignedTargets(labels, k + 1)[:][:, -k:] if has_classes else rng.normal(size=(n, k))
    shift, target_shift, found = rng.normal(size=m), rng.normal(size=k), []
    for threads in (1, 3):
        equations = _core.NormalEquations(shift.tolist(), target_shift.tolist())
        for rows in (slice(n // 9), slice(n // 9, n)):
            targets = (labels[rows], 1) if has_classes else T[rows]
            equations.add(F[rows], targets, weights[rows], threads=threads)
        found.append(equations.sums(threads=threads))
    Z = np.c_[F - shift, np.ones(n)]
    assert_allclose(found[0], Z.T * weights @ np.c_[Z, T - target_shift], atol=1e-10)
    assert_array_equal(*found)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (9000, 7), (2, 2500)])
@pytest.mark.parametrize("log", [False, True])
def test_softmax(shape, log):
    scores = np.random.default_rng(0).normal(1e4, 30, shape)
    scores[0, 1:] = -np.inf
    assert_allclose(
        normalised(scores.copy(), log=log), (log_softmax if log else softmax)(scores, 1), 1e-12, 1e-15 * log
    )


def test_the_hinge_follows_the_rows_inside_the_margin():
    rng, n, classes, class_costs = np.random.default_rng(0), 5000, [2, 0, 1], [1.0, 0.0, 3.0]
    F, labels, weights = rng.normal(size=(n, 5)), rng.integers(3, size=n), rng.uniform(size=n)
    hinge = _core.SquaredHinge(labels, weights, class_costs, classes, 5, threads=2)
    Z, costs = np.c_[F, np.ones(n)], weights * np.take(class_costs, labels)
    signs, margins = SignedTargets(labels, 3)[:][:, classes], np.zeros((n, 3))
    # The long step takes most rows outside, so that the sums start afresh.
    for problems, pull in [([0, 1, 2], 0), ([0, 1, 2], 0.5), ([2, 0], 9), ([2], -7)]:
        outputs = np.ascontiguousarray(rng.normal(size=(n, len(problems))) + pull * signs[:, problems])
        change, lengths = (problems, outputs, [0.25] * len(problems)), [0.5] * len(problems)
        slopes, slacks = signs[:, problems] * (outputs + 0.25), 1 - margins[:, problems]
        margins[:, problems] += 0.5 * slopes
        inside = costs[:, None] * (margins[:, problems] < 1)
        terms = [np.square(slacks - 0.5 * slopes) / 2, slopes * slacks, slopes**2]
        assert_allclose(hinge.probe(change, lengths), (inside * terms).sum(axis=1).T)
        hinge.advance(change, lengths)
        for rows in np.array_split(hinge.crossed(problems), 2):
            hinge.add(problems, rows, F[rows])
        for problem, own in zip(problems, inside.T, strict=True):
            assert_allclose(hinge.sums(problem), Z.T * own @ np.c_[Z, signs[:, problem]], atol=1e-8)
