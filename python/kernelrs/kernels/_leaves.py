"""The kernels that are not made of other kernels."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernelrs import _core
from kernelrs._parameters import FINITE, NON_NEGATIVE, NONE, POSITIVE, Rule, one_of
from kernelrs._validation import Doubles, Matrix, to_core
from kernelrs.kernels._base import Kernel

GAMMA = NON_NEGATIVE | one_of("scale", "auto")


class VarianceOverflowError(ValueError):
    """The samples are too large or too small to square."""


def _is_vector_of_gammas(value: Any) -> bool:
    is_vector = isinstance(value, list | tuple) or np.ndim(value) == 1
    return is_vector and len(value) > 0 and all(map(NON_NEGATIVE.accepts, value))


def numeric_gamma(gamma: Any, X: Matrix, weights: Doubles | None, threads: int) -> Any:
    """`gamma` with "scale", "auto" and None replaced by their values on the training data."""
    if gamma is not None and not isinstance(gamma, str):
        return float(gamma) if np.ndim(gamma) == 0 else np.array(gamma, dtype=np.float64)
    if gamma != "scale":
        return 1 / X.shape[1]
    variance = _core.variance(
        to_core(X), np.ones(X.shape[0]) if weights is None else weights, threads=threads
    )
    value = 1.0 if variance <= 0 else 1 / X.shape[1] / variance
    if not 0 < value < math.inf:
        raise VarianceOverflowError(
            'gamma="scale" is undefined: the variance of X is outside float64\'s range.'
        )
    return value


class _WithGamma(Kernel):
    gamma: Any

    def _fitted(self, X: Matrix, y: NDArray[Any] | None, weights: Doubles | None, threads: int) -> Self:
        fitted = super()._fitted(X, y, weights, threads)
        fitted.gamma = numeric_gamma(self.gamma, X, weights, threads)
        return fitted


class Linear(Kernel):
    """x.z"""

    def _compiled(self) -> _core.Kernel:
        return _core.Kernel.linear()


class Cosine(Kernel):
    """x.z / (|x| |z|), and 0 where either is the zero vector."""

    def _compiled(self) -> _core.Kernel:
        return _core.Kernel.cosine()


class Tanimoto(Kernel):
    """x.z / (|x|^2 + |z|^2 - x.z), and 1 for two zero vectors. On bits it is the Jaccard index."""

    def _compiled(self) -> _core.Kernel:
        return _core.Kernel.tanimoto()


class Polynomial(_WithGamma):
    """(gamma x.z + coef0)^degree

    Parameters
    ----------
    degree : float, default=3
    gamma : float, "scale", "auto" or None, default=None
        As for `RBF`.
    coef0 : float, default=1
    """

    _rules: ClassVar = {"degree": NON_NEGATIVE, "gamma": GAMMA | NONE, "coef0": FINITE}

    def __init__(self, degree: float = 3, gamma: float | str | None = None, coef0: float = 1) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    @property
    def positive_semidefinite(self) -> bool:
        return self.coef0 >= 0 and self.degree % 1 == 0

    def _compiled(self) -> _core.Kernel:
        return _core.Kernel.polynomial(self.gamma, self.coef0, self.degree)


class Sigmoid(_WithGamma):
    """tanh(gamma x.z + coef0), which is not positive semidefinite.

    Parameters
    ----------
    gamma : float, "scale", "auto" or None, default=None
        As for `RBF`.
    coef0 : float, default=1
    """

    _rules: ClassVar = {"gamma": GAMMA | NONE, "coef0": FINITE}

    def __init__(self, gamma: float | str | None = None, coef0: float = 1) -> None:
        self.gamma = gamma
        self.coef0 = coef0

    @property
    def positive_semidefinite(self) -> bool:
        return False

    def _compiled(self) -> _core.Kernel:
        return _core.Kernel.sigmoid(self.gamma, self.coef0)


class RBF(_WithGamma):
    """exp(-gamma |x - z|^2), or exp(-sum gamma_k (x_k - z_k)^2) with one gamma per feature.

    Parameters
    ----------
    gamma : float, array-like of shape (n_features,), "scale", "auto" or None, default=None
        None and "auto" mean 1 / n_features. "scale" means 1 / (n_features * variance of all entries),
        taken from the training data in an estimator, and from Y in `k(X, Y)`.
    """

    _rules: ClassVar = {"gamma": GAMMA | NONE | Rule("a vector of such floats", _is_vector_of_gammas)}

    def __init__(self, gamma: ArrayLike | None = None) -> None:
        self.gamma = gamma

    def _compiled(self) -> _core.Kernel:
        if isinstance(self.gamma, float):
            return _core.Kernel.rbf(self.gamma)
        return _core.Kernel.rbf(1.0, self.gamma.tolist())


class Laplacian(_WithGamma):
    """exp(-gamma sum |x_k - z_k|)

    Parameters
    ----------
    gamma : float, "scale", "auto" or None, default=None
        As for `RBF`.
    """

    _rules: ClassVar = {"gamma": GAMMA | NONE}

    def __init__(self, gamma: float | str | None = None) -> None:
        self.gamma = gamma

    def _compiled(self) -> _core.Kernel:
        return _core.Kernel.laplacian(self.gamma)


class Chi2(_WithGamma):
    """exp(-gamma sum (x_k - z_k)^2 / (x_k + z_k)), for data that is not negative, such as histograms.

    Parameters
    ----------
    gamma : float, "scale", "auto" or None, default=1.0
        As for `RBF`.
    """

    _rules: ClassVar = {"gamma": GAMMA | NONE}

    def __init__(self, gamma: float | str | None = 1.0) -> None:
        self.gamma = gamma

    def _compiled(self) -> _core.Kernel:
        return _core.Kernel.chi2(self.gamma)


class AdditiveChi2(Kernel):
    """-sum (x_k - z_k)^2 / (x_k + z_k), which is positive semidefinite only once centred."""

    @property
    def positive_semidefinite(self) -> bool:
        return False

    def _compiled(self) -> _core.Kernel:
        return _core.Kernel.additive_chi2()


class KMOD(Kernel):
    """The kernel with moderate decrease: expm1(gamma / (|x - z|^2 + sigma^2)) / expm1(gamma / sigma^2).

    It falls quickly near zero, as the RBF does, and then only as 1 / |x - z|^2.

    Parameters
    ----------
    gamma : float, default=1.0
        The larger, the steeper the fall near zero.
    sigma : float, default=1.0
        The width.
    """

    _rules: ClassVar = {"gamma": POSITIVE, "sigma": POSITIVE}

    def __init__(self, gamma: float = 1.0, sigma: float = 1.0) -> None:
        self.gamma = gamma
        self.sigma = sigma

    def _compiled(self) -> _core.Kernel:
        return _core.Kernel.kmod(self.gamma, self.sigma)
