"""The leading eigenpairs of a centred kernel matrix, by the cheapest route that is exact."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from kernelrs import _core
from kernelrs._algebra import lanczos
from kernelrs._algebra.lanczos import GROUP, Eigenpairs
from kernelrs._algebra.ridge import EPSILON
from kernelrs._memory import require_square_matrices
from kernelrs._threads import single_threaded_libraries
from kernelrs._validation import Doubles, Matrix, to_core
from kernelrs.kernels._base import Kernel
from kernelrs.kernels._bound import BoundKernel, dense_doubles, finite_samples, no_overflow
from kernelrs.kernels._leaves import Linear
from kernelrs.kernels._names import is_precomputed

# Up to this many features, decomposing their scatter costs less than iterating.
_FEW_FEATURES = 1000
# A matrix of this side stays in cache, where narrow blocks through BLAS beat the core's wide ones.
_SMALL = 500
_ADVICE = 'A named kernel or a kernel object needs none for a few components, unless eigen_solver="dense".'
OUT_OF_RANGE = "The variance of X is too large or too small for its type. Rescale the data."


def require_range(variance: float, dtype: Any, varies: Callable[[], Any]) -> None:
    """Refuses a variance that `dtype` cannot hold in full, unless the data is constant."""
    limits = np.finfo(dtype)
    if variance > float(limits.max) or (variance < float(limits.tiny / limits.eps) and varies()):
        raise ValueError(OUT_OF_RANGE)


def centred_eigenpairs(model: Any, bound: BoundKernel, X: Matrix, single: bool, threads: int) -> Eigenpairs:
    """What a `KernelPCA` asks for. Negligible eigenvalues become zero, and each vector gets a fixed sign."""
    size = bound.size
    count = min(model.n_components or size, size)
    iterates = model.eigen_solver != "dense" and lanczos.suits(size, count)
    narrow = min(size, _FEW_FEATURES) if iterates else size
    if bound.origin is not None and (model.n_components or 0) <= len(bound.origin) <= narrow:
        pairs = _by_features(bound.basis, count)
    elif iterates:
        pairs = _iterated(model, bound, X, count, model.tol or (1e-7 if single else 1e-10), threads)
    else:
        pairs = _dense(bound, X, count, threads)
    values, vectors, means = pairs
    largest, rounding = max(values[0], 0), 4 * EPSILON * abs(means).sum()
    if values[-1] < -max((5e-3 if single else 1e-5) * largest, 1e3 * rounding):
        raise ValueError(
            f"There are significant negative eigenvalues: the kernel is not positive semidefinite, and only "
            f"{(values > rounding).sum()} components exist. Ask for no more than that in n_components."
        )
    values = np.where(values > max((2e-7 if single else 1e-12) * largest, rounding), values, 0.0)
    vectors *= np.sign(vectors[np.arange(len(vectors)), abs(vectors).argmax(axis=1), None])
    return Eigenpairs(values, vectors, means)


def _by_features(centred: Doubles, count: int) -> Eigenpairs:
    """For the linear kernel: X'X has the eigenvalues of XX', and is the smaller."""
    values, axes = np.linalg.eigh(no_overflow(centred.T @ centred))
    # QR normalises the scores, and supplies a vector where they vanish.
    vectors = np.linalg.qr(centred @ axes[:, ::-1][:, :count])[0]
    return Eigenpairs(values[::-1][:count], np.asarray(vectors.T), np.zeros(len(centred)))


def _dense(bound: BoundKernel, X: Matrix, count: int, threads: int) -> Eigenpairs:
    size = bound.size
    require_square_matrices(size, 1.5 if lanczos.is_subset(size, count) else 3, _ADVICE)
    gram = bound.block(X, threads) if is_precomputed(bound.kernel) else bound.gram(X, threads)
    column_means = means = gram.mean(axis=0)
    if is_precomputed(bound.kernel):
        gram = (gram + gram.T) / 2
        means = gram.mean(axis=0)
    gram -= means
    gram -= (means - means.mean())[:, None]
    return Eigenpairs(*lanczos.dense_eigenpairs(gram.T, count), column_means)


def _iterated(model: Any, bound: BoundKernel, X: Matrix, count: int, tol: float, threads: int) -> Eigenpairs:
    iterate = functools.partial(
        lanczos.leading_eigenpairs,
        size=bound.size,
        count=count,
        tol=tol,
        max_products=model.max_iter or 1000 + count,
        rng=np.random.default_rng(check_random_state(model.random_state).randint(2**31 - 1)),
    )
    if isinstance(bound.kernel, Linear):
        return iterate(
            _linear_product(finite_samples(bound.basis, threads)), width=_width(bound.size, count, 0)
        )
    if isinstance(bound.kernel, Kernel) and bound.size <= _SMALL:
        gram = bound.gram(X, threads)
        with single_threaded_libraries():
            return iterate(lambda vectors: vectors @ gram, width=4 + count // 16)
    column_means = None
    if isinstance(bound.kernel, Kernel):
        cache_bytes = int(min(model.cache_size, 2**40) * 2**20)
        triangle = _core.Triangle.of_kernel(
            bound.kernel._compiled(), to_core(X), cache_bytes=cache_bytes, threads=threads
        )
    else:
        require_square_matrices(bound.size, 1.5, _ADVICE)
        matrix = X if is_precomputed(bound.kernel) else bound.gram(X, threads)
        matrix = matrix if isinstance(matrix, np.ndarray) else dense_doubles(matrix)
        triangle = _core.Triangle.of_matrix(finite_samples(matrix, threads), threads=threads)
        column_means = matrix.mean(axis=0, dtype=np.float64)
    # Idle BLAS threads spin, and would take cores from the products.
    with single_threaded_libraries():
        multiply = functools.partial(triangle.multiply, threads=threads)
        pairs = iterate(multiply, width=_width(bound.size, count, triangle.cost))
    return pairs if column_means is None else pairs._replace(column_means=column_means)


def _linear_product(samples: Matrix) -> Callable[[Doubles], Doubles]:
    return lambda vectors: (vectors @ samples) @ samples.T


def _width(size: int, count: int, cost: float) -> int:
    """Wider blocks need fewer products but more arithmetic, so they pay when the matrix is costly to form."""
    groups = min(1 + int(cost / 128) + count // 96, 2 + count // 8, 8)
    # With a small matrix, the time goes to orthogonalising the block.
    return min(GROUP * groups, max(4, min(size // 48, 8), size // 96))
