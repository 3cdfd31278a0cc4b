"""Each kernel straight from its definition, in float64."""

import numpy as np
import scipy.sparse as sp

from kernelrs import kernels as k


def naive(kernel, X, Y=None):
    X, Y = (np.asarray(A.toarray() if sp.issparse(A) else A, float) for A in (X, X if Y is None else Y))
    match kernel:
        case k.Sum():
            return naive(kernel.k1, X, Y) + naive(kernel.k2, X, Y)
        case k.Product():
            return naive(kernel.k1, X, Y) * naive(kernel.k2, X, Y)
        case k.Scaled():
            return kernel.scale * naive(kernel.kernel, X, Y)
        case k.Conformal():
            left, right = (
                np.exp(-kernel.rates_ * _squares(A, kernel.centers_)) @ kernel.heights_ for A in (X, Y)
            )
            return np.outer(left, right) * naive(kernel.kernel_, X, Y)
        case k.Invariant():
            return naive(kernel.kernel_, X @ kernel.transform_, Y @ kernel.transform_)
        case k.Interpolated():
            return _interpolation(kernel, X) @ _interpolation(kernel, Y).T
        case k.LocalityImproved():
            return _locality(kernel, X, Y)
    return np.array([_row(kernel, x, Y) for x in X])


def _squares(X, Y):
    return np.square(X[:, None] - Y).sum(axis=2)


def _interpolation(kernel, X):
    squares = _squares(X, kernel.points_)
    shares = _ratio(np.ones(squares.shape), squares ** (kernel.power_ / 2), 0.0)
    shares = kernel.masses_ * np.where((squares == 0).any(axis=1, keepdims=True), squares == 0, shares)
    return shares / shares.sum(axis=1, keepdims=True) @ kernel.factor_


def _locality(kernel, X, Y):
    pixels, reach = np.argwhere(np.ones(kernel.image_shape[:2])), kernel.radius + 1
    windows = np.maximum(reach - abs(pixels[:, None] - pixels).max(axis=2), 0)
    windows = windows.repeat(X.shape[1] // len(pixels), axis=0) / sum(
        (2 * side + 1) ** 2 for side in range(reach)
    )
    sums = np.array([(((x * Y) @ windows) ** kernel.inner_degree).sum(axis=1) for x in X])
    return (kernel.gamma * sums) ** kernel.outer_degree


def _ratio(top, bottom, otherwise):
    return np.divide(top, bottom, out=np.full(top.shape, otherwise), where=bottom != 0)


def _row(kernel, x, Y):
    match kernel:
        case k.Linear():
            return Y @ x
        case k.Polynomial():
            return (kernel.gamma * (Y @ x) + kernel.coef0) ** kernel.degree
        case k.Sigmoid():
            return np.tanh(kernel.gamma * (Y @ x) + kernel.coef0)
        case k.Cosine():
            return _ratio(Y @ x, np.linalg.norm(Y, axis=1) * np.linalg.norm(x), 0.0)
        case k.Tanimoto():
            return _ratio(Y @ x, (Y * Y).sum(1) + x @ x - Y @ x, 1.0)
        case k.RBF():
            return np.exp(-(np.asarray(kernel.gamma) * (Y - x) ** 2).sum(1))
        case k.KMOD():
            width = kernel.sigma**2
            return np.expm1(kernel.gamma / (((Y - x) ** 2).sum(1) + width)) / np.expm1(kernel.gamma / width)
        case k.Laplacian():
            return np.exp(-kernel.gamma * abs(Y - x).sum(1))
        case k.AdditiveChi2():
            return -_ratio((Y - x) ** 2, Y + x, 0.0).sum(1)
        case k.Chi2():
            return np.exp(kernel.gamma * _row(k.AdditiveChi2(), x, Y))
    raise TypeError(kernel)
