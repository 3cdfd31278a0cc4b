"""Symmetric systems A + ridge I: by Cholesky for one ridge, and by one eigendecomposition for many."""

from typing import Protocol

import numpy as np
from scipy.linalg import blas, eigh, lapack

from kernelrs._algebra.memory import require_square_matrices
from kernelrs._validation import Doubles

EPSILON = float(np.finfo(np.float64).eps)


def multiply(left: Doubles, right: Doubles) -> Doubles:
    """`left @ right` in SciPy's BLAS. NumPy's is another library, whose threads would fight with these."""
    a, b = (matrix if matrix.flags.f_contiguous else matrix.T for matrix in (right, left))
    product: Doubles = blas.dgemm(1.0, a, b, trans_a=a is right, trans_b=b is left).T
    return product


class Inverse(Protocol):
    """(A + ridge I)^-1"""

    def times(self, right: Doubles) -> Doubles: ...

    def diagonal(self) -> Doubles:
        """May use up the factorisation."""


class Cholesky:
    def __init__(self, lower: Doubles) -> None:
        self.lower = lower

    def times(self, right: Doubles) -> Doubles:
        solution: Doubles = lapack.dpotrs(self.lower, right, lower=True)[0]
        return solution

    def diagonal(self) -> Doubles:
        root = lapack.dtrtri(self.lower, lower=True, overwrite_c=True)[0]
        return np.array([np.square(root[index:, index]).sum() for index in range(len(root))])


class Spectrum:
    """A = V diag(values) V'. It reads the upper triangle of a Fortran-ordered matrix, and overwrites it."""

    def __init__(self, matrix: Doubles) -> None:
        self.values, self.vectors = eigh(
            matrix, lower=False, overwrite_a=True, check_finite=False, driver="evd"
        )

    def gains(self, ridge: float) -> Doubles:
        """1 / (values + ridge), where a sum that is lost in rounding counts as the size of that rounding."""
        noise = 8 * EPSILON * abs(self.values).max() + np.finfo(np.float64).tiny ** 0.25
        shifted = self.values + ridge
        return 1 / np.where(abs(shifted) > noise, shifted, noise)

    def inverse(self, ridge: float) -> Inverse:
        return _SpectralInverse(self.vectors, self.gains(ridge))


class _SpectralInverse:
    def __init__(self, vectors: Doubles, gains: Doubles) -> None:
        self.vectors, self.gains = vectors, gains

    def times(self, right: Doubles) -> Doubles:
        return multiply(self.vectors, self.gains[:, None] * multiply(self.vectors.T, right))

    def diagonal(self) -> Doubles:
        diagonal: Doubles = np.einsum("ij,ij,j->i", self.vectors, self.vectors, self.gains)
        return diagonal


def factorise(matrix: Doubles, ridge: float) -> Inverse:
    """The inverse for one ridge, in the memory of the matrix, which is symmetric but may be indefinite."""
    matrix = matrix if matrix.flags.f_contiguous else matrix.T
    diagonal = matrix.diagonal().copy()
    np.fill_diagonal(matrix, diagonal + ridge)
    lower, failed = lapack.dpotrf(matrix, lower=True, clean=False, overwrite_a=True)
    if not failed:
        return Cholesky(lower)
    require_square_matrices(len(matrix), 3, "A positive definite matrix would need a third of that.")
    np.fill_diagonal(matrix, diagonal)
    return Spectrum(matrix).inverse(ridge)
