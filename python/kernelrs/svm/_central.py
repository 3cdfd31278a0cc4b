"""The central SVM, after Zhang (1999): train on cluster centres, and split the clusters that matter.

The rules are ours. A centre is its cluster's mean in input space, and has the members' summed weight. Each
member gets its share of the centre's coefficient, and a cluster is split if that is not optimal for one.
"""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._algebra.basis import draw_basis
from kernelrs._kmeans import cluster_centers
from kernelrs._progress import Report
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, as_matrix
from kernelrs.kernels._bound import finite_samples, linear_product, take_rows
from kernelrs.svm._base import COMPUTED_KERNEL, Start, without
from kernelrs.svm._classifiers import BaseSVC, margins_of

# With fewer samples to a cluster than this, another round costs about as much as the exact solution.
_LEAST_MEAN_SIZE = 8


class CentralSVC(BaseSVC):
    """An `SVC` that is trained from coarse to fine.

    Parameters
    ----------
    n_clusters : int, default=32
        In each class, at first.
    max_splits : int, default=None
        None ends at the exact solution on the samples. A number ends after at most so many rounds of
        splitting, with a smaller model whose support vectors are centres.
    random_state : int or RandomState, default=None
    C, kernel, degree, gamma, coef0, shrinking, tol, cache_size, class_weight, max_iter, max_time
    decision_function_shape, break_ties, verbose, n_jobs
        As for `SVC`, but C is finite and the kernel is not "precomputed". Limits apply to each round.

    Attributes
    ----------
    n_splits_ : int
    clusters_ : ndarray of shape (n_samples,)
        Each sample's last cluster, or -1 if it has no weight. With `max_splits`, `support_` numbers clusters.
        The other attributes are those of `SVC`.
    """

    _rules: ClassVar = {
        **without(BaseSVC._rules, "probability", "warm_start"),
        "kernel": COMPUTED_KERNEL,
        "C": rules.POSITIVE,
        "n_clusters": rules.integer(1),
        "max_splits": rules.NONE | rules.integer(0),
    }
    probability = warm_start = False

    def __init__(
        self,
        *,
        n_clusters: int = 32,
        max_splits: int | None = None,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        max_time: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _formulation(self) -> _core.Formulation:
        return _core.Formulation.c_svc(self.C, False)

    def _solve(
        self,
        X: Any,
        targets: Doubles,
        weights: Doubles,
        class_weights: list[float],
        start: Start | None,
        report: Report | None,
    ) -> str | None:
        rows, random = np.flatnonzero(weights), check_random_state(self.random_state)
        samples, labels = finite_samples(as_matrix(X)), targets[rows].astype(np.intp)
        samples = samples if len(rows) == len(weights) else take_rows(samples, rows)
        self.clusters_, self.n_splits_ = np.full(len(weights), -1), 0
        per_class = np.bincount(labels).clip(max=min(self.n_clusters, len(rows)))
        if self._is_fine(int(per_class.sum()), len(rows)):
            self.clusters_[rows] = np.arange(len(rows))
            return super()._solve(X, targets, weights, class_weights, None, report)
        clusters = self._first_clusters(samples, labels, weights[rows], random)
        coefficients = np.zeros((len(class_weights) - 1, len(rows)))
        while True:
            totals = np.bincount(clusters, weights[rows]).astype(float)
            shares = weights[rows] / totals[clusters]
            own = np.empty(len(totals))
            own[clusters] = labels
            summed: Doubles = np.array([np.bincount(clusters, values) for values in coefficients])
            start = np.arange(len(totals), dtype=np.uint32), summed, self.C
            centres = _sums(samples, clusters, shares, thread_count(self.n_jobs))
            early_stop = super()._solve(centres, own, totals, class_weights, start, None)
            summed = np.zeros_like(summed)
            summed[:, self.support_] = self._core_coefficients()
            coefficients = summed[:, clusters] * shares
            if early_stop or self._is_fine(len(totals), len(rows)) or self.n_splits_ == self.max_splits:
                break
            bounds = self.C * weights[rows] * np.take(class_weights, labels)
            finer = self._split(samples, labels, clusters, abs(coefficients), bounds, random)
            if finer.max() == clusters.max():
                break
            clusters, self.n_splits_ = finer, self.n_splits_ + 1
        self.clusters_[rows] = clusters
        if self.max_splits is not None:
            return early_stop
        start = rows.astype(np.uint32), coefficients, self.C
        return super()._solve(X, targets, weights, class_weights, start, report)

    def _is_fine(self, n_clusters: int, n_samples: int) -> bool:
        """Whether the exact solution is the next step."""
        return bool(self.max_splits is None and _LEAST_MEAN_SIZE * n_clusters > n_samples)

    def _first_clusters(
        self, X: Matrix, labels: NDArray[np.intp], weights: Doubles, random: Any
    ) -> NDArray[np.intp]:
        from kernelrs.neighbors import NearestNeighbors

        clusters, threads = labels * min(self.n_clusters, len(labels)), thread_count(self.n_jobs)
        search = NearestNeighbors(n_neighbors=1, n_jobs=threads)
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            members = take_rows(X, rows)
            # On the way to the exact solution, k-means would take longer than it saves.
            if self.max_splits is None:
                centres = take_rows(
                    members, draw_basis(members, weights[rows], self.n_clusters, random, threads)
                )
            else:
                centres = cluster_centers(members, self.n_clusters, weights[rows], random, threads)
            clusters[rows] += search.fit(centres).kneighbors(members, return_distance=False)[:, 0]
        return _renumbered(clusters)

    def _split(
        self,
        X: Matrix,
        labels: NDArray[np.intp],
        clusters: NDArray[np.intp],
        sizes: Doubles,
        bounds: Doubles,
        random: Any,
    ) -> NDArray[np.intp]:
        """Cuts each cluster that has a violator along the margin, and across a random direction."""
        self._drop_handle()
        margins = margins_of(self._own_decisions(X, labels), labels)
        too_small = (margins < 1 - self.tol) & (sizes < (1 - 1e-9) * bounds)
        matters = (
            np.bincount(clusters, (too_small | ((margins > 1 + self.tol) & (sizes > 0))).any(axis=0)) > 0
        )
        positions = linear_product(random.normal(size=(X.shape[1], 1)))(X, thread_count(self.n_jobs))[:, 0]
        beyond = positions > (np.bincount(clusters, positions) / np.bincount(clusters))[clusters]
        part = matters[clusters] * (2 * (margins.min(axis=0) < 1) + beyond)
        return _renumbered(4 * clusters + part)


def _renumbered(clusters: NDArray[np.intp]) -> NDArray[np.intp]:
    """In the same order, without the numbers that are unused."""
    return np.asarray((np.bincount(clusters) > 0).cumsum()[clusters] - 1)


def _sums(X: Matrix, clusters: NDArray[np.intp], shares: Doubles, threads: int) -> Matrix:
    """The weighted sum of each cluster's rows, in the format of X."""
    if isinstance(X, np.ndarray):
        return as_matrix(_core.sum_by_group(clusters, int(clusters.max()) + 1, X, shares, threads)[:, :-1])
    members, starts = np.argsort(clusters, kind="stable"), np.append(0, np.bincount(clusters).cumsum())
    return as_matrix(type(X)((shares[members], members, starts)) @ X)
