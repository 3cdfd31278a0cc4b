"""What every kernel object can do, and the sums, products and multiples of kernels."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from kernelrs import _core
from kernelrs._parameters import NON_NEGATIVE, Rule, check_parameters, instance_of
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, as_matrix, is_single, to_core


class Kernel(BaseEstimator):
    """A kernel function that is evaluated in Rust.

    Call it as `k(X, Y)`, combine it with `+` and `*`, or pass it as an estimator's `kernel`, where its
    parameters are tuned as `kernel__gamma`.
    """

    _rules: ClassVar[Mapping[str, Rule]] = {}
    # Makes NumPy's scalars leave `2.0 * kernel` to the kernel.
    __array_ufunc__ = None

    def __call__(
        self, X: MatrixLike, Y: MatrixLike | None = None, *, n_jobs: int | None = None
    ) -> NDArray[np.floating[Any]]:
        """The matrix of k(X[i], Y[j]), in float32 if both are and otherwise in float64.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples_X, n_features)
        Y : array-like or sparse matrix of shape (n_samples_Y, n_features), default=X
        n_jobs : int, default=all cores
        """
        rows, columns = as_matrix(X), None if Y is None or Y is X else as_matrix(Y, "Y")
        single = is_single(X, rows) and (columns is None or is_single(Y, columns))
        threads = thread_count(n_jobs)
        compiled = self._fitted(rows if columns is None else columns, None, None, threads)._compiled()
        other = None if columns is None else to_core(columns)
        return compiled.matrix(to_core(rows), other, single=single, threads=threads)

    def diag(self, X: MatrixLike, *, n_jobs: int | None = None) -> Doubles:
        """k(x, x) for each row of X, in float64."""
        rows, threads = as_matrix(X), thread_count(n_jobs)
        return self._fitted(rows, None, None, threads)._compiled().diagonal(to_core(rows), threads=threads)

    @property
    def positive_semidefinite(self) -> bool:
        """Whether every matrix `k(X)` is known to have no negative eigenvalue."""
        return True

    def _fitted(self, X: Matrix, y: NDArray[Any] | None, weights: Doubles | None, threads: int) -> Self:
        """A checked copy in which every parameter that depends on the training data is a number."""
        check_parameters(self, self._rules)
        parameters = {name: getattr(self, name) for name in self._rules}
        for name, part in parameters.items():
            if isinstance(part, Kernel):
                parameters[name] = part._fitted(X, y, weights, threads)
        return type(self)(**parameters)

    def _compiled(self) -> _core.Kernel:
        """The core's form of a fitted kernel."""
        raise NotImplementedError

    def __add__(self, other: Kernel) -> Sum:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Product | Scaled:
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, other) if isinstance(other, Real | float | int) else NotImplemented

    __rmul__ = __mul__


class _Pair(Kernel):
    _rules: ClassVar = {"k1": instance_of(Kernel), "k2": instance_of(Kernel)}

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1 = k1
        self.k2 = k2

    @property
    def positive_semidefinite(self) -> bool:
        return self.k1.positive_semidefinite and self.k2.positive_semidefinite


class Sum(_Pair):
    """`k1 + k2`. The parts are tuned as `k1__gamma` and `k2__gamma`."""

    def _compiled(self) -> _core.Kernel:
        return self.k1._compiled().plus(self.k2._compiled())


class Product(_Pair):
    """`k1 * k2`, value by value. The parts are tuned as `k1__gamma` and `k2__gamma`."""

    def _compiled(self) -> _core.Kernel:
        return self.k1._compiled().times(self.k2._compiled())


class Scaled(Kernel):
    """`scale * kernel`, for a scale that is not negative."""

    _rules: ClassVar = {"kernel": instance_of(Kernel), "scale": NON_NEGATIVE}

    def __init__(self, kernel: Kernel, scale: float = 1.0) -> None:
        self.kernel = kernel
        self.scale = scale

    @property
    def positive_semidefinite(self) -> bool:
        return self.kernel.positive_semidefinite

    def _compiled(self) -> _core.Kernel:
        return self.kernel._compiled().scaled(self.scale)
