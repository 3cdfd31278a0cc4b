"""The derivative of sum(W * K(X, Z)) in the logarithm of each parameter of a fitted kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.metrics.pairwise import euclidean_distances

from kernelrs._validation import Doubles, Matrix, to_dense
from kernelrs.kernels import KMOD, RBF, Chi2, Kernel, Laplacian, Linear, Polynomial, Sigmoid
from kernelrs.kernels._base import Product, Scaled, Sum
from kernelrs.kernels._bound import BoundKernel, bands

# By parameter name. One gamma per feature has a vector.
type Gradient = dict[str, Any]


def added(*gradients: Gradient, factor: float = 1.0) -> Gradient:
    names = dict.fromkeys(name for gradient in gradients for name in gradient)
    return {name: factor * sum(gradient.get(name, 0.0) for gradient in gradients) for name in names}


def prefixed(prefix: str, gradient: Gradient) -> Gradient:
    return {prefix + name: value for name, value in gradient.items()}


def contracted(
    kernel: Any, X: Matrix, Z: Matrix, weights: Callable[[slice], Doubles], threads: int
) -> Gradient:
    """`weights` gives W for a band of X's rows. A parameter without a known derivative is left out."""
    if not isinstance(kernel, Kernel):
        return {}
    return added(
        *(_block(kernel, X[rows], Z, weights(rows), threads) for rows in bands(X.shape[0], Z.shape[0]))
    )


def _block(kernel: Kernel, X: Matrix, Z: Matrix, W: Doubles, threads: int) -> Gradient:
    def values(part: Kernel) -> Doubles:
        return BoundKernel(part, Z).block(X, threads)

    def within(name: str, weights: Doubles) -> Gradient:
        return prefixed(f"{name}__", _block(getattr(kernel, name), X, Z, weights, threads))

    match kernel:
        case Sum():
            return within("k1", W) | within("k2", W)
        case Product():
            return within("k1", W * values(kernel.k2)) | within("k2", W * values(kernel.k1))
        case Scaled():
            return {"scale": (W * values(kernel)).sum()} | within("kernel", W * kernel.scale)
        case RBF() if np.ndim(kernel.gamma):
            return {"gamma": -kernel.gamma * _squared_differences(X, Z, W * values(kernel))}
        case RBF() | Laplacian() | Chi2():
            K = values(kernel)
            return {"gamma": (W * xlogy(K, K)).sum()}
        case Polynomial() | Sigmoid():
            scaled = kernel.gamma * values(Linear())
            if isinstance(kernel, Sigmoid):
                slopes = W * (1 - values(kernel) ** 2)
            else:
                slopes = W * kernel.degree * (scaled + kernel.coef0) ** (kernel.degree - 1)
            return {"gamma": (slopes * scaled).sum(), "coef0": slopes.sum() * kernel.coef0}
        case KMOD():
            # With u = gamma / (r^2 + sigma^2), log expm1(u) has the derivative u / -expm1(-u) in log u.
            squares = euclidean_distances(X.astype(np.float64), Z.astype(np.float64), squared=True)
            nearness, peak = 1 / (1 + squares / kernel.sigma**2), kernel.gamma / kernel.sigma**2
            here, at_zero = (u / -np.expm1(-u) for u in (peak * nearness, peak))
            M = W * values(kernel)
            return {
                "gamma": (M * (here - at_zero)).sum(),
                "sigma": 2 * (M * (at_zero - here * nearness)).sum(),
            }
    return {}


def _squared_differences(X: Matrix, Z: Matrix, M: Doubles) -> Doubles:
    """For each feature, the sum of M_ij (x_i - z_j)^2."""
    centre = to_dense(Z).mean(axis=0, dtype=np.float64)
    X, Z = to_dense(X) - centre, to_dense(Z) - centre
    return np.asarray(M.sum(axis=1) @ X**2 + M.sum(axis=0) @ Z**2 - 2 * (X * (M @ Z)).sum(axis=0))
