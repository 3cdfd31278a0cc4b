"""Symmetric systems A + ridge I: by Cholesky for one ridge, and by one eigendecomposition for many."""

import contextlib
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import LinAlgWarning, blas, eigh, lapack

from kernelrs._memory import require_square_matrices
from kernelrs._threads import single_threaded_libraries
from kernelrs._validation import Doubles

EPSILON = float(np.finfo(np.float64).eps)
# Of matrices with these sides, LAPACK would share the work among threads, and lose by it.
_UNSHARED = range(64, 512)
# A mean weight this many times the median is what raises the rounding, and not the data.
_WEIGHT_SPREAD = 1e4


def lapack_threads(size: int) -> contextlib.AbstractContextManager[object]:
    """Spans the decomposition of a matrix of this side."""
    return single_threaded_libraries() if size in _UNSHARED else contextlib.nullcontext()


def multiply(left: Doubles, right: Doubles) -> Doubles:
    """`left @ right` in SciPy's BLAS. NumPy's is another library, whose threads would fight with these."""
    a, b = (matrix if matrix.flags.f_contiguous else matrix.T for matrix in (right, left))
    product: Doubles = blas.dgemm(1.0, a, b, trans_a=a is right, trans_b=b is left).T
    return product


def refuse_lost_samples(load: float, widest: float, groups: Iterable[Doubles]) -> None:
    """Fails if `load` is over `widest` times the usual weight in any group of samples."""
    if load > widest * min(np.median(weights[weights > 0]) for weights in groups if weights.any()):
        raise ValueError("Some sample weights are so large that the other samples are lost in rounding.")


def resolvable(ridge: float, least: float, weights: Doubles) -> float:
    """The ridge, raised to the rounding in the kernel's values, below which noise would be fitted."""
    if ridge < least:
        refuse_lost_samples(weights.mean(), _WEIGHT_SPREAD, [weights])
        message = f"Rounding in the kernel limits C to about {1 / least:.1e}. Scale the data, or lower C."
        warnings.warn(message, LinAlgWarning, stacklevel=2)
    return max(ridge, least)


def squarable(sums: Doubles) -> Doubles:
    """Normal equations, unless they have overflowed. The diagonal bounds the rest of the square."""
    if not (np.isfinite(sums.diagonal()).all() and np.isfinite(sums[:, len(sums) :]).all()):
        raise ValueError("The sums of squares overflow. Scale the data, the targets and the weights.")
    return sums


class Inverse(Protocol):
    """(A + ridge I)^-1"""

    def times(self, right: Doubles) -> Doubles: ...

    def quadratic(self, rows: Doubles) -> Doubles:
        """x' inverse x for each row x. May overwrite the rows."""

    def diagonal(self) -> Doubles:
        """May use up the factorisation."""


class _Cholesky(NamedTuple):
    lower: Doubles

    def times(self, right: Doubles) -> Doubles:
        solution: Doubles = lapack.dpotrs(self.lower, right, lower=True)[0]
        return solution

    def quadratic(self, rows: Doubles) -> Doubles:
        half = blas.dtrsm(1.0, self.lower, rows.T, lower=True, overwrite_b=True)
        return np.asarray(np.einsum("ij,ij->j", half, half))

    def diagonal(self) -> Doubles:
        root = lapack.dtrtri(self.lower, lower=True, overwrite_c=True)[0]
        return np.array([np.square(root[index:, index]).sum() for index in range(len(root))])


class Spectrum:
    """A = V diag(values) V'. It reads the upper triangle of a Fortran-ordered matrix, and overwrites it."""

    def __init__(self, matrix: Doubles) -> None:
        with lapack_threads(len(matrix)):
            self.values, self.vectors = eigh(
                matrix, lower=False, overwrite_a=True, check_finite=False, driver="evd"
            )

    def gains(self, ridges: Sequence[float]) -> Doubles:
        """1 / (value + ridge), with a column per ridge. A sum lost in rounding counts as that rounding."""
        noise = max(8 * EPSILON * abs(self.values).max(), 1e-150)
        shifted = np.add.outer(self.values, ridges)
        return np.asarray(1 / np.where(abs(shifted) > noise, shifted, noise))

    def coordinates(self, right: Doubles, ridges: Sequence[float]) -> Doubles:
        """V'(A + ridge I)^-1 right, for one ridge after another side by side."""
        rotated = multiply(self.vectors.T, right)
        return (self.gains(ridges)[:, :, None] * rotated[:, None]).reshape(len(right), -1)

    def solve(self, right: Doubles, ridges: Sequence[float]) -> Doubles:
        """(A + ridge I)^-1 right, with a leading axis over the ridges."""
        solutions = multiply(self.vectors, self.coordinates(right, ridges))
        return solutions.reshape(len(right), len(ridges), -1).swapaxes(0, 1)


class _SpectralInverse(NamedTuple):
    spectrum: Spectrum
    ridge: float

    def times(self, right: Doubles) -> Doubles:
        return np.asarray(self.spectrum.solve(right, [self.ridge])[0])

    def quadratic(self, rows: Doubles) -> Doubles:
        return self._weighted_squares(multiply(rows, self.spectrum.vectors))

    def diagonal(self) -> Doubles:
        return self._weighted_squares(self.spectrum.vectors)

    def _weighted_squares(self, rows: Doubles) -> Doubles:
        return multiply(np.square(rows, out=rows), self.spectrum.gains([self.ridge]))[:, 0]


def factorise(matrix: Doubles, ridge: float) -> Inverse:
    """The inverse for one ridge, in the memory of the matrix, which is symmetric but may be indefinite."""
    matrix = matrix if matrix.flags.f_contiguous else matrix.T
    diagonal = matrix.diagonal().copy()
    np.fill_diagonal(matrix, diagonal + ridge)
    with lapack_threads(len(matrix)):
        lower, failed = lapack.dpotrf(matrix, lower=True, clean=False, overwrite_a=True)
    if not failed:
        return _Cholesky(lower)
    require_square_matrices(len(matrix), 3, "A positive definite matrix would need a third of that.")
    np.fill_diagonal(matrix, diagonal)
    return _SpectralInverse(Spectrum(matrix), ridge)
