"""Seeded problems, and an SVM's optimality computed from its public attributes with a naive kernel."""

import itertools

import numpy as np
import scipy.sparse as sp
from naive_kernels import naive


def blobs(n, n_features=5, n_classes=2, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % n_classes)
    centres = rng.normal(size=(n_classes, n_features)) * 2 / n_features**0.5
    return centres[y] + spread * rng.normal(size=(n, n_features)), y


def wave(n, n_features=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, n_features))
    return X, np.sin(X.sum(axis=1) / n_features**0.5) + 0.3 * rng.normal(size=n)


def problem_for(model, n, n_features=5, seed=0):
    return wave(n, n_features, seed) if "SVR" in type(model).__name__ else blobs(n, n_features, seed=seed)


def coefficients(model, n):
    """The coefficient of every training row, one row of the result for each row of `dual_coef_`."""
    values = model.dual_coef_.toarray() if sp.issparse(model.dual_coef_) else model.dual_coef_
    full = np.zeros((len(values), n))
    full[:, model.support_] = values
    return full


def _gap(g, b, lower, upper):
    slack = 1e-9 * abs(b).max()
    return max(0, g[b < upper - slack].max(initial=-np.inf) - g[b > lower + slack].min(initial=np.inf))


def _two_class(model, K, b, signs):
    assert abs(b.sum()) <= 1e-9 * abs(b).sum() and (b * signs >= 0).all()
    if type(model).__name__ == "NuSVC":
        # The coefficients are those of the problem with bounds of 1, divided by its margin.
        bound = abs(b).sum() / (model.nu * len(b))
        lower, upper = np.minimum(signs, 0) * bound, np.maximum(signs, 0) * bound
        gap = max(_gap(-(K @ b)[side], b[side], lower[side], upper[side]) for side in (signs > 0, signs < 0))
        return gap, b @ K @ b / 2
    squared = getattr(model, "loss", "hinge") == "squared_hinge"
    bound, K = (np.inf, K + np.eye(len(b)) / model.C) if squared else (model.C, K)
    assert (abs(b) <= bound).all()
    gap = _gap(signs - K @ b, b, np.where(signs > 0, 0, -bound), np.where(signs > 0, bound, 0))
    return gap, b @ K @ b / 2 - signs @ b


def _regression(model, K, b, y):
    g, up, down = y - K @ b, np.maximum(b, 0), np.minimum(b, 0)
    assert abs(b.sum()) <= 1e-9 * abs(b).sum() and (abs(b) <= model.C).all()
    if type(model).__name__ == "NuSVR":
        return max(_gap(g, up, 0, model.C), _gap(g, down, -model.C, 0)), b @ K @ b / 2 - y @ b
    bounds = np.repeat([0, -model.C], len(b)), np.repeat([model.C, 0], len(b))
    gap = _gap(np.r_[g - model.epsilon, g + model.epsilon], np.r_[up, down], *bounds)
    return gap, b @ K @ b / 2 - y @ b + model.epsilon * abs(b).sum()


def gaps_and_objectives(model, kernel, X, y):
    """For an unweighted fit of ours or of scikit-learn's: two vectors with one entry per pair."""
    K, b = naive(kernel, X), coefficients(model, len(y))
    if type(model).__name__ == "OneClassSVM":
        return np.array([[_gap(-K @ b[0], b[0], 0, 1)], [b[0] @ K @ b[0] / 2]])
    if not hasattr(model, "classes_"):
        return np.array([_regression(model, K, b[0], y)]).T
    labels, sign, results = np.searchsorted(model.classes_, y), 1 if len(b) > 1 else -1, []
    for first, second in itertools.combinations(range(len(model.classes_)), 2):
        rows = np.flatnonzero((labels == first) | (labels == second))
        signs = np.where(labels[rows] == first, 1.0, -1.0)
        own = sign * np.where(signs > 0, b[second - 1, rows], b[first, rows])
        results.append(_two_class(model, K[np.ix_(rows, rows)], own, signs))
    return np.array(results).T
