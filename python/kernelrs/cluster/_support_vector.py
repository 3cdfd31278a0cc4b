"""Support vector clustering (Ben-Hur, Horn, Siegelmann and Vapnik 2001)."""

from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin, clone

from kernelrs import _parameters as rules
from kernelrs._estimator import Estimator
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, MatrixLike, validate_samples, validate_weights
from kernelrs.kernels._bound import bands, dense_doubles
from kernelrs.kernels._leaves import GAMMA, numeric_gamma
from kernelrs.neighbors import NearestNeighbors
from kernelrs.svm import SVDD
from kernelrs.svm._base import NU_RULE

# The default kernel is this much narrower than a classifier's, which would join everything.
_SHARPNESS = 8
# Neighbours join most samples at little cost, which spares most of the tests between all pairs.
_FIRST_NEIGHBORS = 8
_TOLERANCE = 1e-4


class SupportVectorClustering(ClusterMixin, Estimator):
    """Clusters are the connected parts of the region that an RBF `SVDD` encloses.

    Two samples are joined if the segment between them stays inside.

    Parameters
    ----------
    gamma : float, "scale", "auto" or None, default=None
        The larger, the more clusters. None is 8 times "scale".
    nu : float, default=0.05
        At most this share of the samples lies outside the region.
    n_checks : int, default=20
        Points that are tested along a segment.
    n_neighbors : int, default=None
        None tests every pair, in quadratic time. A number tests only so many neighbours of each sample, which
        is an approximation that may split a cluster.
    outliers : "nearest" or "noise", default="nearest"
        Whether a sample outside the region gets the label of the nearest one inside, or -1.
    n_jobs : int, default=all cores

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    n_clusters_ : int
    svdd_ : SVDD
    """

    _rules: ClassVar = {
        "gamma": GAMMA | rules.NONE,
        "nu": NU_RULE,
        "n_checks": rules.integer(1),
        "n_neighbors": rules.NONE | rules.integer(1),
        "outliers": rules.one_of("nearest", "noise"),
        "n_jobs": rules.N_JOBS,
    }

    def __init__(
        self,
        *,
        gamma: float | str | None = None,
        nu: float = 0.05,
        n_checks: int = 20,
        n_neighbors: int | None = None,
        outliers: str = "nearest",
        n_jobs: int | None = None,
    ) -> None:
        self.gamma, self.nu, self.n_checks = gamma, nu, n_checks
        self.n_neighbors, self.outliers, self.n_jobs = n_neighbors, outliers, n_jobs

    def fit(self, X: MatrixLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the samples X. `y` is ignored, and a sample without weight is treated as an outlier."""
        with self._fitting():
            X, threads = dense_doubles(validate_samples(self, X, reset=True)), thread_count(self.n_jobs)
            weights = validate_weights(sample_weight, len(X))
            gamma = (
                _SHARPNESS * numeric_gamma("scale", X, weights, threads) if self.gamma is None else self.gamma
            )
            self.svdd_ = ball = SVDD(nu=self.nu, gamma=gamma, tol=_TOLERANCE, n_jobs=self.n_jobs)
            ball.fit(X, None, weights)
            if X.shape[1] > 2 * len(X):
                # Every point that is tested lies in the samples' span, which has fewer coordinates.
                X = np.ascontiguousarray(np.transpose(np.linalg.qr((X - X[0]).T, mode="r")))
                ball = clone(ball).set_params(gamma=ball.kernel_.gamma).fit(X, None, weights)
            inside = _is_inside(ball, X) & (weights > 0)
            self.labels_ = np.full(len(X), -1)
            if inside.any():
                points, copies = np.unique(X[inside], axis=0, return_inverse=True)
                search = NearestNeighbors(n_neighbors=1, n_jobs=self.n_jobs).fit(points)
                components = self._components(ball, points, search)
                self.labels_[inside] = components[copies.ravel()]
                if self.outliers == "nearest" and not inside.all():
                    self.labels_[~inside] = components[
                        search.kneighbors(X[~inside], return_distance=False)[:, 0]
                    ]
            self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def _components(self, ball: SVDD, points: Doubles, search: NearestNeighbors) -> NDArray[Any]:
        count = len(points)
        components: NDArray[Any] = np.arange(count)
        if n_neighbors := min(self.n_neighbors or _FIRST_NEIGHBORS, count - 1):
            for neighbors in search.kneighbors(n_neighbors=n_neighbors, return_distance=False).T:
                components = self._join(ball, points, components, np.arange(count), neighbors)
        step = max(1, (1 << 17) // count)
        for start in range(0, count if self.n_neighbors is None else 0, step):
            first, second = np.nonzero(components[start : start + step, None] != components[start:])
            components = self._join(
                ball, points, components, start + first[first < second], start + second[first < second]
            )
        return components

    def _join(
        self,
        ball: SVDD,
        points: Doubles,
        components: NDArray[Any],
        first: NDArray[np.intp],
        second: NDArray[np.intp],
    ) -> NDArray[Any]:
        """The components once those pairs are joined whose segments stay inside."""
        places = np.linspace(0, 1, self.n_checks + 2)[1:-1]
        passes = components[first] != components[second]
        # A segment is likeliest to be outside at its middle.
        for place in places[np.argsort(abs(places - 0.5))]:
            first, second = first[passes], second[passes]
            if not len(first):
                return components
            parts = bands(len(first), points.shape[1])
            segments = ((points[first[part]], points[second[part]]) for part in parts)
            passes = np.concatenate([_is_inside(ball, _between(*ends, place)) for ends in segments])
        edges, size = (components[first[passes]], components[second[passes]]), components.max() + 1
        graph = sp.csr_array((np.ones(passes.sum()), edges), shape=(size, size))
        return np.asarray(connected_components(graph, directed=False)[1][components], dtype=np.intp)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _is_inside(ball: SVDD, X: Doubles) -> NDArray[np.bool_]:
    # Free support vectors lie on the boundary, only to the solver's tolerance.
    return ball.decision_function(X) >= -_TOLERANCE * ball._centre_norm


def _between(starts: Doubles, ends: Doubles, place: float) -> Doubles:
    """Overwrites both, since fresh arrays of wide rows cost more than the test of their points."""
    ends -= starts
    ends *= place
    starts += ends
    return starts
