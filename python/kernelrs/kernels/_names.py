"""Kernels by name, and what an estimator's `kernel` parameter stands for."""

from typing import Any

from numpy.typing import NDArray

from kernelrs._parameters import CALLABLE, one_of
from kernelrs._validation import Doubles, Matrix
from kernelrs.kernels import _leaves
from kernelrs.kernels._base import Kernel

BY_NAME: dict[str, type[Kernel]] = {
    "linear": _leaves.Linear,
    "poly": _leaves.Polynomial,
    "polynomial": _leaves.Polynomial,
    "rbf": _leaves.RBF,
    "sigmoid": _leaves.Sigmoid,
    "laplacian": _leaves.Laplacian,
    "chi2": _leaves.Chi2,
    "additive_chi2": _leaves.AdditiveChi2,
    "cosine": _leaves.Cosine,
    "tanimoto": _leaves.Tanimoto,
    "kmod": _leaves.KMOD,
}

KERNEL = one_of(*BY_NAME, "precomputed") | CALLABLE


def is_precomputed(kernel: Any) -> bool:
    return isinstance(kernel, str) and kernel == "precomputed"


def is_plain_callable(kernel: Any) -> bool:
    return callable(kernel) and not isinstance(kernel, Kernel)


def named(name: str, parameters: dict[str, Any]) -> Kernel:
    """The kernel of that name, with those of the parameters that it has."""
    kind = BY_NAME[name]
    return kind(**{key: value for key, value in parameters.items() if key in kind._rules})


def fitted_kernel(
    estimator: Any, X: Matrix, y: NDArray[Any] | None, weights: Doubles | None, threads: int
) -> Kernel:
    """An estimator's kernel object, or the one that it names with its own `gamma`, `degree` and `coef0`."""
    kernel = estimator.kernel
    if isinstance(kernel, str):
        parameters = {
            key: getattr(estimator, key) for key in ("gamma", "degree", "coef0") if hasattr(estimator, key)
        }
        if kernel == "kmod" and isinstance(gamma := parameters.get("gamma"), str | None):
            # Without a number, take the width at which the RBF kernel would work.
            width = _leaves.numeric_gamma(gamma, X, weights, threads) ** -0.5
            parameters = {"gamma": width**2, "sigma": width}
        kernel = named(kernel, parameters)
    fitted: Kernel = kernel._fitted(X, y, weights, threads)
    return fitted
