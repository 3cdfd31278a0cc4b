"""Exact neighbours. A time covers fit and query together, except in the one-row cases."""

import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp
from datasets import Data, load
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from synthetic import text
from table import Case, Trial, WrongAnswer

OURS = ("kernelrs", "kernelrs@avx2")
SCANS = ("scikit-learn", "intelex", "faiss")
TREES = ("pykdtree", "cKDTree")
CHECKED_QUERIES = 100


def dataset(folder, name, queries=None):
    if name == "fashion128":
        data = load(folder, "fashion")
        mean = data.X.mean(axis=0)
        axes = np.linalg.eigh(np.cov(data.X[:10_000].T))[1][:, -128:]
        data = data._replace(X=(data.X - mean) @ axes, X_test=(data.X_test - mean) @ axes)
    elif name == "fingerprints":
        # Families of molecules that share most of about fifty bits.
        rng = np.random.default_rng(0)
        bits = (rng.random((200, 2048)) < 0.02)[rng.integers(200, size=11_000)]
        bits ^= rng.random(bits.shape) < 0.005
        data = Data(bits[:10_000], np.zeros(10_000), bits[10_000:], np.zeros(1000))
    elif name == "copies":
        # All but one row in a hundred are the same, and the queries are not.
        rng = np.random.default_rng(0)
        X = np.where(rng.random((20_000, 1)) < 0.01, 3 * rng.normal(size=(20_000, 50)), 0.3)
        data = Data(X, np.zeros(20_000), rng.normal(size=(2000, 50)), np.zeros(2000))
    elif name == "tf-idf":
        data = text(2000)
    else:
        data = load(folder, name)
    return data._replace(X_test=data.X_test[:queries], y_test=data.y_test[:queries])


def module(contestant):
    if contestant == "intelex":
        from sklearnex import neighbors
    elif contestant == "scikit-learn":
        from sklearn import neighbors
    else:
        from kernelrs import neighbors
    return neighbors


def metric_params(metric, X):
    if metric == "seuclidean":
        return {"V": X.var(axis=0) * np.linspace(1, 4, X.shape[1])}
    if metric == "mahalanobis":
        return {"VI": np.linalg.inv(np.cov(X.T))}
    return {"p": 0.5} if metric == "minkowski" else {}


def searcher(contestant, k, metric, params):
    """A function from samples and queries to the rows of the neighbours."""
    if contestant == "faiss":
        import faiss

        faiss.cvar.distance_compute_blas_threshold = 1
        return lambda X, queries: faiss.knn(queries, X, k)[1]
    if contestant == "pykdtree":
        from pykdtree.kdtree import KDTree

        return lambda X, queries: KDTree(X).query(queries, k)[1]
    if contestant == "cKDTree":
        from scipy.spatial import cKDTree

        return lambda X, queries: cKDTree(X, balanced_tree=False).query(queries, k, workers=-1)[1]
    algorithm = contestant.partition(" ")[2] or "auto"
    # scikit-learn's threads share one buffer for this metric, and then find the wrong rows.
    n_jobs = 1 if (contestant, metric) == ("scikit-learn", "mahalanobis") else -1
    warnings.filterwarnings("ignore", "Mind that|Parameter p")
    model = module(contestant).NearestNeighbors(
        n_neighbors=k, metric=metric, metric_params=params or None, algorithm=algorithm, n_jobs=n_jobs
    )
    return lambda X, queries: model.fit(X).kneighbors(queries)[1]


def check_nearest(data, metric, params, found):
    """Ties may go either way, but the true distances of the rows found must be the least."""
    chosen = np.linspace(0, data.X_test.shape[0] - 1, CHECKED_QUERIES).astype(int)
    X, queries = (A if A.dtype == bool else A.astype(float) for A in (data.X, data.X_test[chosen]))
    name = {"manhattan": "cityblock", "nan_euclidean": "euclidean"}.get(metric, metric)
    measure = pairwise_distances if sp.issparse(X) else cdist
    blocks = (X[start : start + 1000] for start in range(0, X.shape[0], 1000))
    distances = np.hstack([measure(queries, block, name, **params) for block in blocks])
    reached = np.sort(
        np.take_along_axis(distances, found.reshape(len(found), -1)[chosen].astype(int), axis=1)
    )
    least = np.sort(distances)[:, : reached.shape[1]]
    if wrong := (~np.isclose(reached, least, rtol=1e-5, atol=1e-7)).any(axis=1).sum():
        raise WrongAnswer(f"{wrong} of {CHECKED_QUERIES} queries")
    return "exact"


def nearest(folder, contestant, name, queries=None, dtype=None, k=10, metric="euclidean", sparse=False):
    data = dataset(folder, name, queries)
    params = metric_params(metric, data.X)
    search = searcher(contestant, k, metric, params)
    data = data.astype(dtype) if dtype else data.sparse() if sparse else data
    return Trial(lambda: search(data.X, data.X_test), partial(check_nearest, data, metric, params))


def within(folder, contestant, name, radius):
    data, model = dataset(folder, name), module(contestant).NearestNeighbors(radius=radius, n_jobs=-1)

    def check(found):
        expected = [np.flatnonzero(row <= radius) for row in cdist(data.X_test[:CHECKED_QUERIES], data.X)]
        if not all(map(np.array_equal, expected, map(np.sort, found[:CHECKED_QUERIES]), strict=True)):
            raise WrongAnswer("other rows")
        return f"{np.mean([len(rows) for rows in found]):.0f} rows per query"

    return Trial(lambda: model.fit(data.X).radius_neighbors(data.X_test)[1], check)


def predict(folder, contestant, name):
    data, model = dataset(folder, name), module(contestant).KNeighborsClassifier(n_jobs=-1)
    return Trial(
        lambda: model.fit(data.X, data.y).predict(data.X_test),
        lambda labels: f"accuracy {np.mean(labels == data.y_test):.4f}",
    )


def one_row(folder, contestant, name):
    data = dataset(folder, name)
    model, rows = module(contestant).KNeighborsClassifier().fit(data.X, data.y), iter(data.X_test[:, None])
    return Trial(lambda: model.predict(next(rows)))


def small_fit(folder, contestant):
    data, model = load(folder, "svmguide1", 150), module(contestant).KNeighborsClassifier()
    return Trial(lambda: model.fit(data.X, data.y))


def against_scikit_learn(title, prepare, calls=1, **settings):
    return Case(
        "neighbours, other calls", title, ("kernelrs", "scikit-learn"), partial(prepare, **settings), calls
    )


MAIN = {
    "fashion": (5000, SCANS),
    "fashion128": (None, SCANS),
    "usps": (None, SCANS),
    "covtype15k": (None, SCANS + TREES),
    "letter": (None, SCANS + TREES),
    "cod_rna": (None, SCANS + TREES),
    "skin": (None, ("scikit-learn", "intelex", *TREES)),
}
VARIANTS = {
    "usps, k = 1": {"name": "usps", "k": 1},
    "usps, k = 100": {"name": "usps", "k": 100},
    "cod_rna, k = 1": {"name": "cod_rna", "k": 1},
    "cod_rna, k = 100": {"name": "cod_rna", "k": 100},
    "spam, heavy tails": {"name": "spam"},
    "usps, cosine": {"name": "usps", "metric": "cosine"},
    "usps, Manhattan": {"name": "usps", "metric": "manhattan"},
    "usps, Chebyshev": {"name": "usps", "metric": "chebyshev", "queries": 500},
    "fingerprints, Jaccard": {"name": "fingerprints", "metric": "jaccard", "queries": 300},
    "fingerprints, Hamming": {"name": "fingerprints", "metric": "hamming", "queries": 300},
    "nearly all rows equal": {"name": "copies"},
    "a9a, CSR": {"name": "a9a", "sparse": True, "queries": 2000},
    "w8a, CSR": {"name": "w8a", "sparse": True, "queries": 2000},
    "news20, CSR, cosine": {"name": "news20_basehock", "metric": "cosine"},
    "news20, CSR": {"name": "news20_basehock"},
    "news20, CSR, cosine, k = 50": {"name": "news20_basehock", "metric": "cosine", "k": 50},
    "news20, CSR, cosine, k = 250": {"name": "news20_basehock", "metric": "cosine", "k": 250},
    "tf-idf, CSR, k = 50": {"name": "tf-idf", "k": 50},
    "tf-idf, CSR, k = 250": {"name": "tf-idf", "k": 250},
}
METRICS = {
    "seuclidean": ("cadata", "usps"),
    "mahalanobis": ("cadata", "letter"),
    "canberra": ("cadata", "usps"),
    "correlation": ("cadata", "usps"),
    "minkowski": ("cadata", "letter"),
    "nan_euclidean": ("cadata", "usps"),
    "braycurtis": ("fashion",),
    "dice": ("fingerprints",),
    "yule": ("fingerprints",),
}
CASES = [
    *(
        Case(
            f"neighbours, {dtype}",
            name,
            OURS + peers,
            partial(nearest, name=name, queries=queries, dtype=dtype),
        )
        for dtype in ("float32", "float64")
        for name, (queries, peers) in MAIN.items()
    ),
    *(against_scikit_learn(title, nearest, **settings) for title, settings in VARIANTS.items()),
    *(
        against_scikit_learn(
            f"metric {metric}, {name}",
            nearest,
            name=name,
            metric=metric,
            queries=100 if name.startswith("f") else 1000,
        )
        for metric, names in METRICS.items()
        for name in names
    ),
    against_scikit_learn("letter, radius", within, name="letter", radius=2.0),
    against_scikit_learn("cod_rna, radius", within, name="cod_rna", radius=0.4),
    *(against_scikit_learn(f"{name}, predict", predict, name=name) for name in ("letter", "usps", "skin")),
    *(against_scikit_learn(f"{name}, one row", one_row, 1000, name=name) for name in ("usps", "skin")),
    against_scikit_learn("fit on 150 rows", small_fit, 300),
    *(
        Case(
            "neighbours, choice",
            name,
            ("kernelrs", "kernelrs brute", "kernelrs kd_tree"),
            partial(nearest, name=name),
        )
        for name in ("letter", "pendigits", "magic", "cadata", "cod_rna")
    ),
]
