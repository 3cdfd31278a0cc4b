"""The largest eigenvalues of a centred symmetric matrix HKH, from products with K alone.

Block Lanczos with full reorthogonalisation and thick restarts. The constant vector opens the basis and is
left out of the small eigenproblem, which centres K and yields its column means in the first product.
Vectors are rows throughout.
"""

import itertools
import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack
from sklearn.exceptions import ConvergenceWarning

from kernelrs._algebra.ridge import EPSILON, lapack_threads
from kernelrs._validation import Doubles
from kernelrs.kernels._bound import no_overflow

# The core multiplies this many vectors for the price of one.
GROUP = 16
_CONDITION = 1e3
# A product may cut the residuals by e to this power, however slow the last ones were.
_LEAST_RATE = 4.0
_TINY = 1e-290


class Eigenpairs(NamedTuple):
    # In descending order.
    values: Doubles
    vectors: Doubles
    column_means: Doubles


def suits(size: int, count: int) -> bool:
    """Whether so few pairs are wanted that iterating beats a dense decomposition."""
    return size > 6 * count + 180


def dense_eigenpairs(matrix: Doubles, count: int) -> tuple[Doubles, Doubles]:
    """The largest values and their vectors, by LAPACK from the lower triangle, which it may overwrite."""
    size = len(matrix)
    with lapack_threads(size):
        if is_few := is_subset(size, count):
            values, vectors = eigh(matrix, subset_by_index=(size - count, size - 1), check_finite=False)
        # LAPACK can return too few of a subset that cuts through a repeated eigenvalue.
        if not is_few or len(values) < count:
            values, vectors = eigh(matrix, overwrite_a=True, check_finite=False, driver="evd")
    return values[::-1][:count], vectors.T[::-1][:count]


def is_subset(size: int, count: int) -> bool:
    """Whether LAPACK finds so few pairs sooner, and in less memory, than all of them."""
    return 0 < 5 * count <= size


def leading_eigenpairs(
    multiply: Callable[[Doubles], Doubles],
    size: int,
    count: int,
    *,
    width: int,
    tol: float,
    max_products: int,
    rng: np.random.Generator,
) -> Eigenpairs:
    """Stops when each residual is within `tol` of its eigenvalue, or at the rounding level of K.

    `multiply` maps `width` vectors V to VK. `suits(size, count)` must hold, and `width` be under size / 8.
    """
    # The pairs just below the wanted ones are what slows those, so a restart keeps a few blocks of them.
    kept = count + max(count // 2, min(3 * width, size // 8))
    # Restarts slow convergence, so a large matrix, whose products are dear, gets a longer basis.
    capacity = min(1 + kept + max(count, 5 * width, min(size // 24, 256)), size - 2 * width)
    basis, projected = np.empty((capacity, size)), np.zeros((capacity, capacity))
    block = rng.uniform(-1, 1, (width, size))
    block[0] = 1
    block, filled, coupled = _triangularise(block)[0], 0, 0
    due, history = 0.0, []
    for products in itertools.count(1):
        newest, filled = slice(filled, filled + width), filled + width
        basis[newest], image = block, no_overflow(multiply(block))
        if products == 1:
            column_means = image[0] / block[0].sum()
        # Of the earlier vectors, only the constant one has more than rounding in common with the image.
        near, coupled = slice(coupled, filled), newest.start
        projected[newest, :filled] = 0
        projected[newest, near] = image @ basis[near].T
        image -= projected[newest, near] @ basis[near]
        image -= (image @ basis[0])[:, None] * basis[0, 0]
        block, coupling = _triangularise(image)
        is_full, is_last = filled + width > capacity, products >= max_products and filled > count
        # The small eigenproblem is solved when it must be, or when it may well save a dearer product.
        if is_full or is_last or (filled > count and products >= due and 20 * filled**3 < size**2 * width):
            values, rotation = np.linalg.eigh(projected[1:filled, 1:filled])
            values, rotation = values[::-1], rotation[:, ::-1].T
            start = max(newest.start, 1)
            residuals = rotation[:count, start - 1 :] @ coupling.T[start - newest.start :]
            rounding = 16 * EPSILON * max(abs(projected[0, 0]), values[0], -values[-1], _TINY)
            allowed = np.maximum(tol * abs(values[:count]), rounding)
            excess = (np.hypot.reduce(residuals, axis=1) / allowed).max()
            if (converged := excess <= 1) or is_last:
                break
            history.append((products, math.log(excess)))
            due = products + _least_wait(history)
        block = _orthonormalise(block, basis[:filled], rng)
        if is_full:
            basis[1 : 1 + kept] = rotation[:kept] @ basis[1:filled]
            filled, coupled = 1 + kept, 0
            projected[1:filled, 1:filled] = np.diag(values[:kept])
    if not converged:
        message = f"The eigenvectors did not converge in {products} products. Raise max_iter or tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    elif _may_hide_copies(values[:count], width - 1, 100 * allowed) and width <= count:
        return leading_eigenpairs(
            multiply, size, count, width=count + 1, tol=tol, max_products=max_products, rng=rng
        )
    return Eigenpairs(values[:count], rotation[:count] @ basis[1:filled], column_means)


def _may_hide_copies(values: Doubles, n_starts: int, allowed: Doubles) -> bool:
    """A Krylov space holds no more copies of one eigenvalue than it has random starting vectors."""
    first, last = values[: max(0, len(values) - n_starts + 1)], values[n_starts - 1 :]
    slack = allowed[: len(first)]
    return bool(((first - last <= slack) & (last - values[-1] > slack)).any())


def _least_wait(history: list[tuple[int, float]]) -> float:
    """Products until convergence, if it speeds up threefold. `history` has the logarithms of the excess."""
    (before, earlier), (now, excess) = [(0, history[0][1]), *history][-2:]
    return excess / max(3 * (earlier - excess) / (now - before), _LEAST_RATE)


def _triangularise(block: Doubles) -> tuple[Doubles, Doubles]:
    """Nearly orthonormal rows Q and R with block = R'Q."""
    with np.errstate(over="ignore", invalid="ignore"):
        upper, failed = lapack.dpotrf(block @ block.T)
    if not failed and 1e-100 < upper[0, 0] < 1e100:
        inverse = lapack.dtrtri(upper)[0]
        # Cholesky is much the quicker, but squares the condition number.
        if abs(inverse).max() * abs(upper).max() < _CONDITION:
            return inverse.T @ block, upper
    columns, upper = np.linalg.qr(block.T)
    return np.ascontiguousarray(columns.T, np.float64), np.asarray(upper)


def _orthonormalise(block: Doubles, basis: Doubles, rng: np.random.Generator) -> Doubles:
    """Makes orthonormal rows orthogonal to the basis too. Those that lie in it give way to random ones."""
    while True:
        block -= (block @ basis.T) @ basis
        lengths, rotation = np.linalg.eigh(block @ block.T)
        if not (lost := lengths < 1e-3).any():
            rows: Doubles = (rotation / np.sqrt(lengths)).T @ block
            return rows
        block = rotation.T @ block
        block[lost] = rng.uniform(-1, 1, (lost.sum(), block.shape[1]))
        block = _triangularise(block)[0]
