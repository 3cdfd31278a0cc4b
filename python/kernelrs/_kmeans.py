"""Cluster centres that do not depend on the number of threads."""

from typing import Any

import numpy as np

from kernelrs._threads import single_threaded_libraries
from kernelrs._validation import Doubles, Matrix


def cluster_centers(X: Matrix, n_clusters: int, weights: Doubles, random_state: Any) -> Doubles:
    """Weighted k-means centres, or the distinct rows of positive weight if they are no more than that."""
    from sklearn.cluster import KMeans

    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    distinct: dict[bytes, Doubles] = {}
    for index in range(X.shape[0]):
        # Adding zero turns -0.0 into 0.0.
        row = (X[index] if isinstance(X, np.ndarray) else X[[index]].toarray()[0]) + 0.0
        distinct[row.tobytes()] = row
        if len(distinct) > n_clusters:
            # Threads would add their partial sums in the order in which they finish.
            with single_threaded_libraries():
                model = KMeans(n_clusters, n_init=1, random_state=random_state).fit(X, sample_weight=weights)
            return np.asarray(model.cluster_centers_, dtype=np.float64)
    return np.array(list(distinct.values()), dtype=np.float64)
