"""Every kernel, as a function and as an object, on the test rows against the training rows."""

import numpy as np
from inputs import ABOUT_CLASSES, dense
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC
from subject import OURS, Subject, find, function

from kernelrs import kernels

# Labels and the order of the rows mean nothing to a fixed kernel.
UNSEEN = ABOUT_CLASSES | {"noise"}


def on_dense(kernel):
    return lambda A, B: kernel(dense(A), dense(B))


def tanimoto(A, B):
    products = A @ B.T
    union = (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - products
    return np.divide(products, union, out=np.ones_like(products), where=union > 0)


def kmod(A, B):
    return np.expm1(1 / (pairwise.euclidean_distances(A, B, squared=True) + 1)) / np.expm1(1)


def rbf_in_torch(data):
    import torch

    torch.set_num_threads(1) if data.n_jobs == 1 else None
    A, B = (torch.from_numpy(dense(X)) for X in (data.X_test, data.X))
    gamma = 1 / A.shape[1]
    exponents = torch.addmm((B * B).sum(1)[None] * -gamma, A, B.T, alpha=2 * gamma)
    return exponents.add_((A * A).sum(1)[:, None] * -gamma).clamp_(max=0).exp_().numpy()


def matrix(name, our_kernel, their_kernel, peer="scikit-learn", kind="classes", rows=500, more=None):
    contestants = {
        OURS: function(lambda data: our_kernel(data.X_test, data.X)),
        peer: function(lambda data: their_kernel(data.X_test, data.X)),
    }
    return Subject("kernel matrices", name, rows, contestants | (more or {}), kind, 1e-4, UNSEEN)


def fixed_kernels():
    for name, kind, theirs, options in [
        ("rbf_kernel", "RBF", None, {"more": {"PyTorch": function(rbf_in_torch)}}),
        ("linear_kernel", "Linear", None, {}),
        ("polynomial_kernel", "Polynomial", None, {}),
        ("sigmoid_kernel", "Sigmoid", None, {}),
        ("laplacian_kernel", "Laplacian", None, {}),
        ("cosine_similarity", "Cosine", None, {}),
        ("chi2_kernel", "Chi2", on_dense(pairwise.chi2_kernel), {"kind": "positive"}),
        (
            "additive_chi2_kernel",
            "AdditiveChi2",
            on_dense(pairwise.additive_chi2_kernel),
            {"kind": "positive"},
        ),
        ("tanimoto_kernel", "Tanimoto", on_dense(tanimoto), {"peer": "NumPy"}),
        ("kmod_kernel", "KMOD", kmod, {"peer": "NumPy"}),
    ]:
        theirs = theirs or getattr(pairwise, name)
        yield matrix(name, getattr(kernels, name), theirs, **options)
        as_object = matrix(kind, getattr(kernels, kind)(), theirs, **options)
        yield as_object._replace(without=UNSEEN | {"tenfold", "wide", "narrow", "duplicates", "one thread"})
    rbf, linear = pairwise.rbf_kernel, pairwise.linear_kernel
    yield matrix("pairwise_kernels", kernels.pairwise_kernels, pairwise.pairwise_kernels)
    yield matrix("Sum", kernels.RBF() + kernels.Linear(), lambda A, B: rbf(A, B) + linear(A, B))
    yield matrix("Product", kernels.RBF() * kernels.Linear(), lambda A, B: rbf(A, B) * linear(A, B))
    yield matrix("Scaled", 2 * kernels.RBF(), lambda A, B: 2 * rbf(A, B))


def conformal(data):
    X, queries = dense(data.X), dense(data.X_test)
    centers = np.unique(SVC().fit(X, data.y).support_vectors_, axis=0)
    spreads = np.square(NearestNeighbors().fit(centers).kneighbors()[0]).mean(axis=1)
    near, far = (
        np.exp(-pairwise.euclidean_distances(rows, centers, squared=True) / spreads).sum(axis=1)
        for rows in (X, queries)
    )
    factors = np.outer(1 + far / near.mean(), 1 + near / near.mean()) / 4
    return factors * pairwise.rbf_kernel(queries, X, data.gamma)


def tangents(data):
    return np.random.default_rng(0).normal(size=(2, data.X.shape[1]))


def invariant(data):
    directions = tangents(data)
    values, vectors = np.linalg.eigh(directions.T @ directions / len(directions))
    shrink = (vectors / np.sqrt((values + 1) / 2)) @ vectors.T
    X, queries = dense(data.X) @ shrink, dense(data.X_test) @ shrink
    return pairwise.rbf_kernel(queries, X, 1 / (X.shape[1] * X.var()))


def interpolated(data):
    X = dense(data.X)
    agreement = np.where(data.y[:, None] == data.y, 1, -1 / data.y.max())
    gram = 0.9 * pairwise.rbf_kernel(X, gamma=data.gamma) + 0.1 * agreement

    def shares(rows):
        distances = np.maximum(cdist(rows, X), 1e-150)
        weights = (distances.min(axis=1, keepdims=True) / distances) ** (X.shape[1] + 1)
        return weights / weights.sum(axis=1, keepdims=True)

    return shares(dense(data.X_test)) @ gram @ shares(X).T


def image_shape(data):
    height = 1 if data.X.shape[1] < 10 else 4 if data.X.shape[1] < 100 else 20
    return height, data.X.shape[1] // height


def locality(data):
    X, queries, shape = dense(data.X), dense(data.X_test), image_shape(data)
    pixels = np.indices(shape).reshape(2, -1).T
    windows = np.maximum(0, 2 - cdist(pixels, pixels, "chebyshev")) / 10
    total = np.zeros((len(queries), len(X)))
    for window in windows:
        near = np.flatnonzero(window)
        total += np.square((queries[:, near] * window[near]) @ X[:, near].T)
    return total**2


def learned_kernels():
    for name, settings, theirs, without in [
        ("Conformal", lambda data: {}, conformal, frozenset()),
        ("Invariant", lambda data: {"tangents": tangents(data)}, invariant, UNSEEN),
        ("Interpolated", lambda data: {}, interpolated, frozenset()),
    ]:

        def run(data, name=name, settings=settings):
            return find(OURS, f"kernels.{name}")(**settings(data)).fit(data.X, data.y)(data.X_test, data.X)

        contestants = {OURS: function(run), "NumPy": function(theirs)}
        yield Subject("kernel matrices", name, 300, contestants, tolerance=0.03, without=without)
    contestants = {
        OURS: function(lambda d: kernels.LocalityImproved(image_shape(d), 1, gamma=1.0)(d.X_test, d.X)),
        "NumPy": function(locality),
    }
    yield Subject("kernel matrices", "LocalityImproved", 300, contestants, without=UNSEEN)


SUBJECTS = [*fixed_kernels(), *learned_kernels()]
