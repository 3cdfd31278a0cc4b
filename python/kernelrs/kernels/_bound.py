"""A fitted kernel of any kind, bound to the samples that form the columns of its matrices."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from kernelrs import _core
from kernelrs._validation import Doubles, Matrix, to_core, to_dense
from kernelrs.kernels._base import Kernel
from kernelrs.kernels._leaves import Linear
from kernelrs.kernels._names import fitted_kernel, is_plain_callable, is_precomputed

# Takes samples and a thread count.
type Product = Callable[[Matrix, int], Doubles]

# Values per band: enough to hide the cost of a call, and few enough for the allocator to reuse their memory.
_BAND_VALUES = 3 << 20
# With more outputs than this, multiplying a finished band is faster than the core's fused loop.
_FUSED_OUTPUTS = 64
# With fewer features, a kernel value is computed again sooner than it is read from memory.
_COSTLY_FEATURES = 16


def bands(n_rows: int, width: int, values: int = _BAND_VALUES) -> Iterator[slice]:
    """Consecutive ranges of rows that hold about `values` values each."""
    height = max(256, values // max(1, width))
    return (slice(start, start + height) for start in range(0, n_rows, height))


def finite_samples(X: Matrix, threads: int = 1) -> Matrix:
    _core.check_finite(to_core(X), "X", threads)
    return X


def dense_doubles(X: Matrix) -> Doubles:
    doubles: Doubles = finite_samples(np.ascontiguousarray(to_dense(X), dtype=np.float64))
    return doubles


def take_rows(X: Matrix, rows: NDArray[np.integer[Any]]) -> Matrix:
    """`X[rows]`, which NumPy does several times slower for short rows."""
    return X.take(rows, axis=0) if isinstance(X, np.ndarray) else X[rows]


def affine(weights: Doubles, offsets: Doubles | float = 0.0, origin: Doubles | None = None) -> _core.Affine:
    """z @ weights + offsets for z = x - origin. A leading axis on the weights and offsets makes groups."""
    groups = np.require(weights if weights.ndim == 3 else weights[None], float, "A").swapaxes(1, 2)
    origin = np.zeros(groups.shape[2]) if origin is None else np.require(origin, float, "A")
    return _core.Affine(groups, np.full(groups.shape[:2], offsets, float), origin)


def linear_product(
    weights: Doubles, offsets: Doubles | float = 0.0, origin: Doubles | None = None
) -> Product:
    """The function X -> (X - origin) @ weights + offsets, in float64. It refuses X that is not finite."""
    dense = affine(weights, offsets, origin)

    def product(X: Matrix, threads: int) -> Doubles:
        if isinstance(X, np.ndarray) or origin is not None:
            return dense.values(to_core(X), threads)
        return np.asarray(finite_samples(X, threads) @ weights + offsets)

    return product


class BoundKernel(NamedTuple):
    """Everything that it returns is a new, finite float64 array in C order.

    A model saves the two fields, which are plain, and binds them again when it predicts.
    """

    # A fitted `Kernel`, a function of two blocks of samples, or "precomputed".
    kernel: Any
    # Samples, or for "precomputed" the ascending numbers of the columns that stand for them.
    basis: Matrix
    # What the linear kernel subtracts from every sample.
    origin: Doubles | None = None

    @classmethod
    def fit(
        cls, estimator: Any, X: Matrix, y: NDArray[Any] | None, weights: Doubles | None, threads: int
    ) -> BoundKernel:
        """The estimator's `kernel`, bound to all of X, which is not copied."""
        if is_precomputed(estimator.kernel):
            if X.shape[0] != X.shape[1]:
                raise ValueError(f"Precomputed matrix must be a square matrix. Its shape is {X.shape}.")
            return cls("precomputed", np.arange(X.shape[0]))
        if is_plain_callable(estimator.kernel):
            return cls(estimator.kernel, X)
        return cls(fitted_kernel(estimator, X, y, weights, threads), X)

    @property
    def size(self) -> int:
        return int(self.basis.shape[0])

    def select(self, rows: NDArray[np.intp]) -> BoundKernel:
        """The same kernel on a copy of some of the basis."""
        return self._replace(basis=take_rows(self.basis, rows))

    def centred(self) -> BoundKernel:
        """The linear kernel about the mean of a dense basis, for methods to which the origin is nothing."""
        if not isinstance(self.kernel, Linear) or sp.issparse(self.basis):
            return self
        basis = dense_doubles(self.basis)
        # The mean of differences is exact for a constant column.
        origin: Doubles = basis[0] + (basis - basis[0]).mean(axis=0)
        return BoundKernel(self.kernel, basis - origin, origin)

    def tabulated(self, X: Matrix, threads: int) -> tuple[BoundKernel, Matrix]:
        """For several passes over X: K(X, basis) as a precomputed kernel, if it is costly and small.

        Small is one band, or no more values than X has. Otherwise the kernel and X are as they were.
        """
        is_small = X.shape[0] * self.size <= max(_BAND_VALUES, X.size)
        if is_precomputed(self.kernel) or not is_small or X.shape[1] < _COSTLY_FEATURES:
            return self, X
        return BoundKernel("precomputed", np.arange(self.size)), self.block(X, threads)

    def block(self, X: Matrix, threads: int) -> Doubles:
        """K(X, basis)."""
        if is_precomputed(self.kernel):
            given = dense_doubles(X)
            return given.copy() if X.shape[1] == self.size else given.take(np.asarray(self.basis), axis=1)
        return self._matrix(self._moved(X), self.basis, threads)

    def gram(self, X: Matrix, threads: int) -> Doubles:
        """K(basis, basis). X is the training input, which only "precomputed" reads."""
        if is_precomputed(self.kernel):
            gram = self.block(X if self.size == X.shape[0] else X[self.basis], threads)
        else:
            gram = self._matrix(self.basis, self.basis, threads)
        if not isinstance(self.kernel, Kernel):
            _core.check_gram_matrix(gram)
        return gram

    def diagonal(self, X: Matrix, threads: int) -> Doubles:
        """k(x, x) for each row of X."""
        if is_precomputed(self.kernel):
            raise ValueError("A precomputed kernel does not give k(x, x) for new samples.")
        if isinstance(self.kernel, Kernel):
            return self.kernel._compiled().diagonal(to_core(self._moved(X)), threads=threads)
        parts = (X[rows] for rows in bands(X.shape[0], 1, values=1))
        return np.concatenate([self._matrix(part, part, threads).diagonal().copy() for part in parts])

    def product(self, weights: Doubles, threads: int) -> Product:
        """The thread-safe function X -> K(X, basis) @ weights, which never holds the whole matrix."""
        n_outputs = weights.shape[1]
        if isinstance(self.kernel, Linear) and not sp.issparse(self.basis):
            return linear_product(self.basis.T @ weights, origin=self.origin)
        if isinstance(self.kernel, Kernel) and 0 < n_outputs <= _FUSED_OUTPUTS:
            expansion = _core.Expansion(
                self.kernel._compiled(), to_core(self.basis), np.require(weights, float, "A"), threads=threads
            )
            return lambda X, threads: no_overflow(expansion.apply(to_core(X), threads=threads), threads)
        combine = linear_product(weights)

        def product(X: Matrix, threads: int) -> Doubles:
            if is_precomputed(self.kernel) and X.shape[1] == self.size:
                return combine(X, threads)
            values = np.empty((X.shape[0], n_outputs))
            for rows in bands(X.shape[0], self.size):
                values[rows] = combine(self.block(X[rows], threads), threads)
            return values

        return product

    def _moved(self, X: Matrix) -> Matrix:
        return X if self.origin is None else dense_doubles(X) - self.origin

    def _matrix(self, X: Matrix, Y: Matrix, threads: int) -> Doubles:
        if isinstance(self.kernel, Kernel):
            columns = None if Y is X else to_core(Y)
            values = self.kernel._compiled().matrix(to_core(X), columns, single=False, threads=threads)
            return no_overflow(values.astype(np.float64, copy=False), threads)
        rows = finite_samples(X).astype(np.float64, copy=False)
        given = self.kernel(rows, rows if Y is X else finite_samples(Y).astype(np.float64, copy=False))
        # The function may keep what it returns, so that is never written to.
        given = np.array(to_dense(given), dtype=np.float64, order="C")
        if given.shape != (shape := (X.shape[0], Y.shape[0])):
            raise ValueError(f"The kernel function must return a matrix of shape {shape}, not {given.shape}.")
        return no_overflow(given)


def no_overflow(values: Doubles, threads: int = 1) -> Doubles:
    try:
        _core.check_finite(values.ravel("K")[None], "", threads)
    except ValueError:
        raise ValueError(
            "The kernel gives NaN or infinity. Scale the data, or change its parameters."
        ) from None
    return values
