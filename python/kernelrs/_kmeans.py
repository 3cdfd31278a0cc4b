"""Weighted k-means (Lloyd 1982), whose centres do not depend on the number of threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.extmath import row_norms

from kernelrs import _core
from kernelrs._algebra.basis import draw_basis
from kernelrs._threads import single_threaded_libraries, thread_count
from kernelrs._validation import Doubles, Matrix, to_core, to_dense

# Rows per cluster among which the first centres are chosen.
_CANDIDATES = 20
# The centres have settled when their squared moves add up to this share of a feature's variance.
_TOLERANCE = 1e-4
_MAX_ROUNDS = 300


def cluster_centers(
    X: Matrix, n_clusters: int, weights: Doubles, random_state: Any, n_jobs: int | None = None
) -> Doubles:
    """The centres, or the distinct rows of positive weight if they are no more than that."""
    from sklearn.cluster import kmeans_plusplus

    if not weights.any():
        return np.empty((0, X.shape[1]))
    random, threads, weights = check_random_state(random_state), thread_count(n_jobs), weights / weights.max()
    candidates = X[draw_basis(X, weights, _CANDIDATES * n_clusters, random, threads)].astype(np.float64)
    if candidates.shape[0] <= n_clusters:
        return np.asarray(to_dense(candidates))
    is_wide = not isinstance(X, np.ndarray) and 32 * X.nnz < X.shape[0] * X.shape[1]
    # Expanded distances are accurate only near the origin, and their squares must stay in range.
    spread = candidates if is_wide else to_dense(candidates) - to_dense(candidates[[0]])
    unit = abs(spread).max()
    spread = spread / unit
    with single_threaded_libraries():
        seeds = kmeans_plusplus(spread, n_clusters, random_state=random)[1]
    variance = (row_norms(spread, squared=True).mean() - np.square(spread.mean(axis=0)).sum()) / X.shape[1]
    centers, samples = np.ascontiguousarray(to_dense(candidates[seeds])), to_core(X)
    for _ in range(_MAX_ROUNDS):
        nearest = (
            _nearest_sparse(X, centers) if is_wide else _core.UnitMap(centers).winners(samples, threads)[0]
        )
        sums, before = _core.sum_by_group(nearest, n_clusters, samples, weights, threads), centers.copy()
        # A centre that has lost all its rows stays where it is.
        np.divide(sums[:, :-1], sums[:, -1:], out=centers, where=sums[:, -1:] > 0)
        if np.square((centers - before) / unit).sum() <= _TOLERANCE * variance:
            break
    return centers


def _nearest_sparse(X: Matrix, centers: Doubles) -> NDArray[np.int64]:
    unit = abs(centers).max() or 1
    columns, halves = np.ascontiguousarray(centers.T / unit), row_norms(centers / unit, squared=True) / 2
    blocks = gen_batches(X.shape[0], 4096)
    return np.concatenate(
        [(halves - X[rows] @ columns / unit).argmin(axis=1) for rows in blocks], dtype=np.int64
    )
