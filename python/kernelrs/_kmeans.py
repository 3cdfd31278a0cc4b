"""Weighted k-means (Lloyd 1982), whose centres do not depend on the number of threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.extmath import row_norms

from kernelrs import _core
from kernelrs._algebra.basis import draw_basis, rough_median
from kernelrs._threads import single_threaded_libraries, thread_count
from kernelrs._validation import Doubles, Matrix, to_core, to_dense

# Rows per cluster among which the first centres are chosen.
_CANDIDATES = 20
# The centres have settled when their squared moves add up to this share of a feature's variance.
_TOLERANCE = 1e-4
_MAX_ROUNDS = 300
# Any step under twice the way to the mean lowers the error, and a long one saves about half of the rounds.
_RELAXATION = 1.7
# Random directions that keep distances well enough to choose the first centres.
_DIRECTIONS = 64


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
    spread = candidates if is_wide else to_dense(candidates) - rough_median(to_dense(candidates))
    unit = abs(spread).max()
    with single_threaded_libraries():
        if is_wide or X.shape[1] > 2 * _DIRECTIONS:
            spread = spread @ random.choice([-1.0, 1.0], (X.shape[1], _DIRECTIONS)) / _DIRECTIONS**0.5
        seeds = kmeans_plusplus(spread := spread / unit, n_clusters, random_state=random)[1]
    settled = _TOLERANCE * spread.var(axis=0).sum() / X.shape[1]
    centers, samples = np.ascontiguousarray(to_dense(candidates[seeds])), to_core(X)
    means, last = centers, np.empty(0)
    for turn in range(_MAX_ROUNDS):
        nearest = (
            _nearest_sparse(X, centers) if is_wide else _core.UnitMap(centers).winners(samples, threads)[0]
        )
        sums = _core.sum_by_group(nearest, n_clusters, samples, weights, threads)
        # A centre that has lost all its rows stays where it is.
        means = np.divide(sums[:, :-1], sums[:, -1:], out=centers.copy(), where=sums[:, -1:] > 0)
        if np.square((means - centers) / unit).sum() <= settled:
            break
        # Long steps pay only while the centres creep: not at first, nor once the clusters stay the same.
        creeps = turn > 3 and not np.array_equal(sums[:, -1], last)
        centers, last = centers + _RELAXATION * (means - centers) if creeps else means, sums[:, -1]
    return means


def _nearest_sparse(X: Matrix, centers: Doubles) -> NDArray[np.int64]:
    unit = abs(centers).max() or 1
    columns, halves = np.ascontiguousarray(centers.T / unit), row_norms(centers / unit, squared=True) / 2
    blocks = gen_batches(X.shape[0], 4096)
    return np.concatenate(
        [(halves - X[rows] @ columns / unit).argmin(axis=1) for rows in blocks], dtype=np.int64
    )
