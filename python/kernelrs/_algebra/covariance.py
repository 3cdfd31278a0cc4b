"""Means and covariances of classes, and how a singular covariance is made usable.

Every rule here is unchanged by the scale of a feature, except shrinkage by a given amount.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import blas, lapack

from kernelrs import _parameters as rules
from kernelrs._memory import require_square_matrices
from kernelrs._validation import Doubles, Matrix, finite_doubles
from kernelrs.kernels._bound import dense_doubles, take_rows

SHRINKAGE = rules.NONE | rules.one_of("auto") | rules.number(0, 1, "[]")
# The least variance of a feature within a class, as a share of its variance over all classes.
LEAST_VARIANCE = 1e-9
# A feature depends on others if they leave less than this share of its variance unexplained.
_DEPENDENT = 1e-11
# Smaller squares have lost digits, or vanished.
LEAST_SQUARE = 1e-290


def refuse_tiny_variance(differences: Doubles) -> None:
    """Takes differences within the columns that seem to have no variance, and checks that they have none."""
    if ((differences != 0) & (abs(differences) < LEAST_SQUARE**0.5)).any():
        raise ValueError("The variance of a column is too small for float64's range. Rescale it.")


class Moments(NamedTuple):
    counts: Doubles
    means: Doubles
    # Maximum likelihood: of shape (n_classes, d, d) if "full", (1, d, d) if "tied", else (n_classes, d).
    covariances: Doubles

    def pooled(self) -> Doubles:
        if len(self.covariances) == 1:
            return np.asarray(self.covariances[0])
        return np.asarray(np.einsum("k,k...->...", self.counts / self.counts.sum(), self.covariances))

    def offsets_from_mean(self, shares: Doubles) -> Doubles:
        """The means less their own mean, and exactly zero for a constant feature."""
        offsets = self.means - self.means[shares.argmax()]
        return np.asarray(offsets - shares @ offsets)

    def between(self) -> Doubles:
        """Rows whose products sum to the covariance between classes."""
        shares = self.counts / self.counts.sum()
        return np.asarray(np.sqrt(shares)[:, None] * self.offsets_from_mean(shares))

    def variances(self) -> tuple[Doubles, Doubles]:
        """Each feature's variance within classes, kept above its least, and over all classes."""
        within = self.pooled() if self.covariances.ndim == 2 else self.pooled().diagonal()
        total = within + np.square(self.between()).sum(axis=0)
        if not np.isfinite(total).all():
            raise ValueError("The variance of X is outside float64's range. Scale the data.")
        return np.maximum(within, LEAST_VARIANCE * total), total


def class_priors(priors: ArrayLike | None, counts: Doubles) -> Doubles:
    if priors is None:
        return np.asarray(counts / counts.sum())
    given = finite_doubles(priors, "priors")
    if given.shape != counts.shape or (given < 0).any() or abs(given.sum() - 1) > 1e-5:
        raise ValueError(f"priors must be {len(counts)} numbers, none negative, that sum to 1. Got {priors}.")
    return np.asarray(given / given.sum())


def class_rows(labels: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    sizes = np.bincount(labels)
    # Narrow integers get a radix sort.
    order = labels.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")
    return [order[end - size : end] for size, end in zip(sizes, sizes.cumsum(), strict=True)]


def centred_class(
    X: Matrix, rows: NDArray[np.intp], weights: Doubles, mean: Doubles | None = None
) -> tuple[Doubles, Doubles]:
    """The mean of some rows, unless given, and their deviations from it times the roots of their weights."""
    deviations = dense_doubles(take_rows(X, rows))
    weights = weights[rows]
    if mean is None:
        # Differences from one row are exact for a constant feature.
        mean = deviations[weights.argmax()].copy()
        deviations -= mean
        drift = blas.dgemv(1 / (weights.sum() or 1), deviations.T, weights)
        deviations -= drift
        mean += drift
    else:
        deviations -= mean
    if (weights != 1).any():
        deviations *= np.sqrt(weights)[:, None]
    return mean, deviations


def class_moments(
    X: Matrix, labels: NDArray[np.intp], weights: Doubles, kind: str, means: Doubles | None = None
) -> Moments:
    """`kind` is "full", "tied" or "diag". A class without weight gets the pooled mean and covariance."""
    counts, width = np.bincount(labels, weights).astype(np.float64), X.shape[1]
    groups = 1 if kind == "tied" else len(counts)
    if kind != "diag":
        require_square_matrices(width, 3 * groups + 2, "Use fewer features, or diagonal covariances.")
    scatters = np.zeros((groups, width) if kind == "diag" else (groups, width, width))
    found = np.empty((len(counts), width))
    for label, rows in enumerate(class_rows(labels)):
        found[label], deviations = centred_class(X, rows, weights, None if means is None else means[label])
        if kind == "diag":
            scatters[label] = np.einsum("ij,ij->j", deviations, deviations)
        else:
            blas.dsyrk(1.0, deviations.T, beta=1.0, c=scatters[label % groups].T, overwrite_c=True)
    own = scatters if kind == "diag" else scatters.diagonal(axis1=1, axis2=2)
    if (is_tiny := own.max(axis=0) < LEAST_SQUARE).any():
        refuse_tiny_variance(np.ptp(found[counts > 0][:, is_tiny], axis=0))
    if kind != "diag":
        scatters += np.tril(scatters, -1).swapaxes(1, 2)
    divisors = counts.sum(keepdims=True) if kind == "tied" else counts
    if not divisors.all():
        scatters[divisors == 0], divisors = scatters.sum(axis=0), np.where(divisors, divisors, counts.sum())
    np.divide(scatters.T, divisors, out=scatters.T)
    if means is None and not counts.all():
        largest = found[counts.argmax()]
        found[counts == 0] = largest + counts / counts.sum() @ (found - largest)
    return Moments(counts, found, scatters)


def regularise_variances(
    moments: Moments, shrinkage: Any, spherical: bool
) -> tuple[Doubles, NDArray[np.intp]]:
    """Usable diagonal covariances, and the features that are not constant."""
    variances = moments.covariances
    if shrinkage and shrinkage != "auto":
        variances = (1 - shrinkage) * variances + shrinkage * variances.mean(axis=1, keepdims=True)
    total = moments._replace(covariances=variances).variances()[1]
    variances, features = np.maximum(variances, LEAST_VARIANCE * total), np.flatnonzero(total)
    if spherical:
        variances[:] = variances.sum(axis=1, keepdims=True) / max(1, len(features))
    return variances, features


def regularise(moments: Moments, shrinkage: Any) -> tuple[Doubles, NDArray[np.intp], Doubles]:
    """Usable covariances, the features that they are used on, and their Cholesky factors on those.

    Features that are constant, or the same linear function of others in every class, are left out.
    If a covariance is singular even so, all are shrunk as for "auto".
    """
    counts, _, covariances = moments
    diagonals = np.einsum("kii->ki", covariances)
    if shrinkage and shrinkage != "auto":
        spheres = shrinkage * diagonals.mean(axis=1, keepdims=True)
        covariances *= 1 - shrinkage
        diagonals += spheres
    within, total = moments.variances()
    features = np.flatnonzero(total)
    if shrinkage != "auto":
        if (factors := _factors(covariances, features, _DEPENDENT)) is not None:
            return covariances, features, factors
        independent = _independent(moments, features, total)
        if (factors := _factors(covariances, independent, _DEPENDENT)) is not None:
            return covariances, independent, factors
    precisions = 1 / np.where(total > 0, within, np.inf)
    sizes = counts if len(covariances) > 1 else [counts.sum()]
    for covariance, diagonal, size in zip(covariances, diagonals, sizes, strict=True):
        scaled = covariance * precisions
        amount = automatic_shrinkage(
            scaled.trace(), np.einsum("ij,ji->", scaled, scaled), len(features), size
        )
        covariance *= 1 - amount
        diagonal += amount * within
    if (factors := _factors(covariances, features, 0)) is None:
        raise ValueError("The covariances must be positive semidefinite.")
    return covariances, features, factors


def automatic_shrinkage(trace: float, squares: float, width: int, count: float) -> float:
    """How far to move a matrix towards the identity, given its trace and the sum of its squared entries.

    It follows the oracle approximation of Chen, Wiesel, Eldar and Hero: noise over distance to the target.
    """
    noise, distance = (squares + max(trace, width) ** 2) / (count + 1), squares - 2 * trace + width
    return 1.0 if noise >= distance else max(noise / distance, 1e-6)


def _factors(covariances: Doubles, features: NDArray[np.intp], least_share: float) -> Doubles | None:
    factors = np.empty((len(covariances), len(features), len(features)))
    for factor, covariance in zip(factors, covariances, strict=True):
        part = covariance if len(features) == len(covariance) else covariance[np.ix_(features, features)]
        upper, failed = lapack.dpotrf(part.T)
        if failed or (upper.diagonal() ** 2 <= least_share * part.diagonal()).any():
            return None
        factor[:] = upper.T
    return factors


def _independent(moments: Moments, features: NDArray[np.intp], total: Doubles) -> NDArray[np.intp]:
    offsets, scales = moments.between()[:, features], np.sqrt(total[features])
    covariance = moments.pooled()[np.ix_(features, features)] + blas.dgemm(
        1.0, offsets, offsets, trans_a=True
    )
    _, order, rank, _ = lapack.dpstrf(covariance / np.outer(scales, scales), tol=_DEPENDENT)
    return np.sort(features[order[:rank] - 1])
