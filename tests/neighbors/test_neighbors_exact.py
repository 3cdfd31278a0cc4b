"""Every way of searching against a float64 brute force."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import nan_euclidean_distances

from kernelrs.neighbors import NearestNeighbors

pytestmark = [pytest.mark.simd, pytest.mark.filterwarnings("ignore:Mind that")]

TREE_METRICS = ["euclidean", "manhattan", "chebyshev", 3, 1.5]
METRICS = [*TREE_METRICS, "sqeuclidean", "cosine", "hamming", "jaccard"]
SETS = ["jaccard", "dice", "sokalsneath", "rogerstanimoto", "russellrao", "yule"]
# A pair is a power and a pattern of weights.
DENSE_METRICS = [
    "canberra",
    "braycurtis",
    0.5,
    0.2,
    (2, [3, 0, 1e-3]),
    (1, [0.1, 7]),
    (3, [2, 5e3]),
    *SETS[1:],
]


def total(terms):
    """The documented order: feature f joins lane f % 8, and then the lanes are added in turn."""
    lanes = np.zeros((8, *terms.shape[:-1]))
    for feature in range(terms.shape[-1]):
        lanes[feature % 8] += terms[..., feature]
    return sum(lanes)


@np.errstate(all="ignore")
def brute_force(queries, X, metric):
    A, B = queries.astype(float)[:, None], X.astype(float)[None]
    if metric == "cosine":
        A, B = (C * np.nan_to_num(1 / np.sqrt(total(C * C)), posinf=0)[..., None] for C in (A, B))
        near = total((A - B) ** 2) / 2
        return np.where((near < 0.25) & A.any(axis=2), near, np.minimum(1 - total(A * B), 2))
    if metric in SETS:
        a, b, c, d = ((P & Q).sum(axis=2) for P in (A != 0, A == 0) for Q in (B != 0, B == 0))
        ratios = {
            "jaccard": (b + c) / (a + b + c),
            "dice": (b + c) / (2 * a + b + c),
            "sokalsneath": (b + c) / (a / 2 + b + c),
            "rogerstanimoto": (b + c) / ((a + d) / 2 + b + c),
            "russellrao": (b + c + d) / (a + b + c + d),
            "yule": 2 * b * c / (a * d + b * c),
        }
        return np.nan_to_num(ratios[metric])
    gaps = abs(A - B)
    power, weights = metric if isinstance(metric, tuple) else (metric, 1)
    return {
        "euclidean": lambda: np.sqrt(total(gaps * gaps)),
        "sqeuclidean": lambda: total(gaps * gaps),
        "manhattan": lambda: total(gaps),
        "chebyshev": lambda: gaps.max(axis=2),
        "hamming": lambda: (gaps > 0).mean(axis=2),
        "canberra": lambda: total(np.nan_to_num(gaps / (abs(A) + abs(B)))),
        "braycurtis": lambda: np.nan_to_num(total(gaps) / total(abs(A) + abs(B))),
    }.get(str(metric), lambda: total(gaps**power * np.resize(weights, X.shape[1])) ** (1 / power))()


def model(metric, n_features=None, **settings):
    if isinstance(metric, tuple):
        weights = np.resize(metric[1], n_features)
        return NearestNeighbors(p=metric[0], metric_params={"w": weights}, **settings)
    named = {"metric": metric} if isinstance(metric, str) else {"p": metric}
    return NearestNeighbors(**named, **settings)


def check(X, queries, metric, counts):
    """Compares every algorithm and storage, for each number of neighbours and a radius."""
    truth = brute_force(queries, X, metric)
    order = truth.argsort(axis=1, kind="stable")
    fits = [(model(metric, X.shape[1], algorithm=name).fit(X), queries) for name in ("brute", "auto")]
    if metric in METRICS:
        fits.append((model(metric).fit(sp.csr_array(X)), sp.csr_array(queries)))
    if metric in [*TREE_METRICS, "canberra"] or isinstance(metric, tuple):
        fits.append((model(metric, X.shape[1], algorithm="ball_tree").fit(X), queries))
    if not isinstance(metric, str):
        # NumPy's powers may differ in the last bit, so our own measurement of every row gives the order.
        measured = np.vstack(fits[0][0].radius_neighbors(queries, np.inf)[0])
        assert_allclose(measured, truth, rtol=1e-12)
        truth, order = measured, measured.argsort(axis=1, kind="stable")
    radii = np.take_along_axis(truth, order, axis=1)[:, min(7, len(X) - 1)]
    for fitted, asked in fits:
        # An index answers its first queries without building anything.
        assert_array_equal(fitted.kneighbors(asked[:2], counts[-1])[1], order[:2, : counts[-1]])
        for k in counts:
            distances, rows = fitted.kneighbors(asked, k)
            assert_array_equal(rows, order[:, :k])
            assert_array_equal(distances, np.take_along_axis(truth, rows, axis=1))
        inside = truth <= radii[:, None]
        distances, rows = fitted.radius_neighbors(asked, radii)
        assert_array_equal(np.concatenate(rows), np.nonzero(inside)[1])
        assert_array_equal(np.concatenate(distances), truth[inside])
        rows = fitted.radius_neighbors(asked, radii, sort_results=True)[1]
        assert_array_equal(np.concatenate(rows), order[np.take_along_axis(inside, order, axis=1)])


KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "float32": lambda rng, shape: (rng.normal(size=shape) + 1e4).astype("f4"),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e9,
    "lattice": lambda rng, shape: rng.integers(-1, 2, shape) / 10,
    "counts": lambda rng, shape: rng.poisson(0.5, shape),
    "binary": lambda rng, shape: rng.random(shape) < 0.3,
    "nearly binary": lambda rng, shape: np.where(rng.random(shape) < 2e-4, 0.9, rng.random(shape) < 0.3),
    "duplicates": lambda rng, shape: rng.normal(size=(9, shape[1]))[rng.integers(9, size=shape[0])],
    "nearly all equal": lambda rng, shape: np.where(
        rng.random((shape[0], 1)) < 0.02, rng.normal(size=shape), 0.3
    ),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "constant columns": lambda rng, shape: rng.normal(size=shape) * (np.arange(shape[1]) % 3 == 1) + 5,
    "unequal scales": lambda rng, shape: rng.normal(size=shape) * 10.0 ** -np.arange(shape[1]),
    "far clusters": lambda rng, shape: rng.normal(size=shape) + 1e7 * rng.integers(2, size=(shape[0], 1)),
    "distant clusters": lambda rng, shape: rng.normal(size=shape) + 3e5 * rng.integers(3, size=(shape[0], 1)),
    "sorted": lambda rng, shape: np.sort(rng.normal(size=shape), axis=0)[::-1],
    "mostly zeros": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.15),
}


@pytest.mark.parametrize("metric", METRICS + DENSE_METRICS[:7], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_hard_data(kind, metric):
    rng = np.random.default_rng(0)
    for n_rows, n_features in [(900, 3), (3300, 11)]:
        rows = KINDS[kind](rng, (n_rows + 9, n_features))
        X, queries = (
            rows[:n_rows],
            np.vstack([rows[n_rows - 2 :], rows[:2] * 1000 + 77, 0.6 * rows[:2], 0 * rows[:1]]),
        )
        check(X, queries, metric, [1, 10, 130])


@pytest.mark.parametrize("metric", SETS)
@pytest.mark.parametrize("n_features", [4, 40])
def test_sets(metric, n_features):
    rng = np.random.default_rng(0)
    rows = rng.random((1510, n_features)) < rng.random((1510, 1))
    check(rows[:1500], np.vstack([rows[1498:], 0 * rows[:1], 1 + rows[:1]]), metric, [1, 70])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_features", [40, 208, 209, 700])
def test_sums_of_16_bits_that_wrap_lose_no_neighbour(metric, n_features):
    """Rare rows, which set no scale, lie at the corners, so that their distances pass 65,536 many times."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, n_features)) / 50
    rows[1::37] = rng.choice([-1.0, 1], rows[1::37].shape)
    check(rows, np.vstack([rows[:3], -rows[1::111]]), metric, [3, 20])


@pytest.mark.parametrize("metric", METRICS + DENSE_METRICS, ids=str)
def test_lengths_around_the_vector_width(metric):
    rng = np.random.default_rng(1)
    lengths = [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 97, 129]
    for n_rows, n_features in zip(lengths, rng.permutation(lengths), strict=True):
        rows = rng.integers(-3, 4, (n_rows + 7, n_features)) / 3
        check(rows[:n_rows], rows[n_rows:], metric, [1, n_rows])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("values", ["counts", "large counts", "signed", "offset"])
def test_wide_sparse_rows(values, metric):
    rng = np.random.default_rng(2)
    shape = (2106, 300)
    dense = {
        "counts": rng.integers(1, 3, shape),
        "large counts": rng.integers(1, 3, shape) + 10**9,
        "signed": rng.normal(size=shape),
        "offset": rng.random(shape) + 1e9,
    }
    rows = dense[values] * (rng.random(shape) < 0.005)
    check(rows[:2100], rows[2098:], metric, [3, 100])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("fractions", [slice(0), slice(1050, 1051), slice(-3, None)])
def test_documents_that_share_many_words(fractions, metric):
    rng = np.random.default_rng(5)
    rows = np.zeros((1108, 1000))
    np.add.at(rows, (np.arange(len(rows))[:, None], rng.zipf(1.3, (len(rows), 30)) % 1000), 1)
    # Whole numbers have a route of their own, which one fraction on either side must close.
    rows[fractions] /= 3
    check(rows[:1100], rows[1098:], metric, [3, 300])


@pytest.mark.parametrize("metric", METRICS)
def test_very_wide_rows_of_any_length_keep_the_order_of_their_sums(metric):
    rng = np.random.default_rng(4)
    densities = np.r_[rng.choice([0, 0.001, 0.01], 52), 0.3, 1, 0, 0.001, 0.05, 0.05, 0.3, 1]
    rows = rng.normal(size=(60, 3000)) * (rng.random((60, 3000)) < densities[:, None])
    # These have all their features in one lane.
    rows[[52, 58]] *= np.arange(3000) % 8 == 3
    check(rows[:54], rows[52:], metric, [3, 40])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", 3])
@pytest.mark.parametrize("exponent", [-1040, -530, -150, 133, 450])
def test_tiny_and_huge_values_have_the_neighbours_of_usual_ones(exponent, metric):
    rng = np.random.default_rng(3)
    for n_features, density, storage in [(5, 1, np.asarray), (300, 0.005, sp.csr_array)]:
        rows = rng.integers(-999, 999, (405, n_features)) * (rng.random((405, n_features)) < density)
        truth, scaled = brute_force(rows[398:], rows[:400], metric), storage(np.ldexp(rows, exponent))
        for algorithm in ["brute", "kd_tree"] if density == 1 else ["auto"]:
            fitted = model(metric, algorithm=algorithm).fit(scaled[:400])
            distances, found = fitted.kneighbors(scaled[398:], 4)
            assert_array_equal(found, truth.argsort(axis=1, kind="stable")[:, :4])
            assert_allclose(np.ldexp(distances, -exponent), np.sort(truth)[:, :4], rtol=1e-9)
            inside = fitted.radius_neighbors_graph(scaled[398:], np.ldexp(700.5, exponent))
            assert_array_equal(inside.toarray(), truth <= 700.5)


@pytest.mark.parametrize("algorithm", ["brute", "auto"])
def test_a_distance_that_overflows_is_refused_unless_it_is_not_needed(algorithm):
    X = np.r_[np.arange(99.0), 1e130][:, None]
    fitted = model((2, [1e60]), 1, algorithm=algorithm).fit(X)
    assert_array_equal(fitted.kneighbors(X[:3], 1)[1], [[0], [1], [2]])
    with pytest.raises(ValueError, match="distances overflow"):
        fitted.kneighbors(-X[-3:])


def test_missing_values_are_left_out():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((300, 11)) < 0.6, np.nan, rng.normal(size=(300, 11)))
    truth = np.nan_to_num(nan_euclidean_distances(X[:20], X), nan=np.inf, posinf=np.inf)
    distances, rows = model("nan_euclidean").fit(X).kneighbors(X[:20], 300)
    assert_allclose(distances, np.sort(truth), atol=1e-7)
    assert_allclose(distances, np.take_along_axis(truth, rows, axis=1), atol=1e-7)


@pytest.mark.parametrize("scale", [1e-300, 1e130])
def test_the_cosine_ignores_any_scale(scale):
    X = np.random.default_rng(4).normal(size=(300, 9))
    expected = model("cosine").fit(X).kneighbors()
    assert_allclose(model("cosine").fit(X * scale).kneighbors(), expected, rtol=1e-12)


@pytest.mark.parametrize("n_features", [2**15, 2**15 + 1])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_sums_of_bytes_do_not_overflow(metric, n_features):
    X = np.repeat([0.0, 0, 1, 1, 0.5], n_features).reshape(5, -1)
    rows = model(metric, algorithm="brute").fit(X).kneighbors(X[:4], 3)[1][::2]
    assert_array_equal(rows, [[0, 1, 4], [2, 3, 4]])


def test_a_tree_of_one_hot_rows_stays_shallow():
    check(np.eye(300), np.eye(300)[::100], "euclidean", [3])


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "chebyshev", "cosine", "hamming", "canberra", "braycurtis", *SETS]
)
def test_the_brute_force_is_scipys(metric):
    rng = np.random.default_rng(5)
    X = rng.integers(0, 2 if metric in SETS else 4, (20, 19))
    assert_allclose(brute_force(X, X, metric), cdist(X, X, metric), atol=1e-14)


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree"])
def test_threads_and_batches_change_nothing(algorithm):
    rng = np.random.default_rng(6)
    X = np.round(rng.standard_t(2, (60_000, 4)), 1)
    expected = model(2, algorithm="brute", n_jobs=1).fit(X).kneighbors(X[:1400])
    fitted = model(2, algorithm=algorithm, n_jobs=3).fit(X)
    assert_array_equal(
        np.hstack([fitted.kneighbors(row[None]) for row in X[:1400:7]]), np.array(expected)[:, ::7]
    )
    assert_array_equal(fitted.kneighbors(X[:1400]), expected)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_a_row_is_not_its_own_neighbour_even_among_copies(algorithm):
    X = np.random.default_rng(7).integers(0, 3, (200, 2))
    truth = brute_force(X, X, "euclidean") + np.diag(np.full(200, np.inf))
    fitted = model(2, algorithm=algorithm).fit(X)
    assert_array_equal(fitted.kneighbors()[1], truth.argsort(axis=1, kind="stable")[:, :5])
    assert_array_equal(fitted.radius_neighbors_graph().toarray(), truth <= 1)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "auto"])
@pytest.mark.parametrize("power", [10, 100, 1000.5])
@pytest.mark.parametrize("outlier", [0, 1])
def test_high_powers_neither_underflow_nor_overflow(algorithm, power, outlier):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 3)) * 10.0 ** random.integers(-40, 3, size=(600, 1))
    X[outlier], X[100:200], queries = 3e38, X[100], X[90:130] * 1.5
    gaps = abs(queries[:, None] - X)
    widest = gaps.max(axis=2)
    expected = widest * ((gaps / widest[..., None]) ** power).sum(axis=2) ** (1 / power)
    for k in (3, len(X)):
        distances, rows = model(power, n_neighbors=k, algorithm=algorithm).fit(X).kneighbors(queries)
        assert_allclose(distances, np.sort(expected)[:, :k], rtol=1e-12)
        assert_allclose(np.take_along_axis(expected, rows, axis=1), distances, rtol=1e-12)
    wide = [sp.hstack([sp.csr_array(A), sp.csr_array((len(A), 5000))], "csr") for A in (X, queries)]
    distances = model(power, n_neighbors=3).fit(wide[0]).kneighbors(wide[1])[0]
    assert_allclose(distances, np.sort(expected)[:, :3], rtol=1e-12)


@pytest.mark.parametrize("place", range(4))
def test_an_outlier_does_not_set_the_scale(place):
    X = np.insert([0.3e-30, 0.2e-30, 0.1e-30], place, 1e139)[:, None]
    assert NearestNeighbors(n_neighbors=3).fit(X).kneighbors([[0.0]])[0].tolist() == [
        [0.1e-30, 0.2e-30, 0.3e-30]
    ]


@pytest.mark.parametrize("algorithm", ["brute", "ball_tree"])
def test_a_feature_of_no_weight_may_overflow(algorithm):
    X = np.random.default_rng(0).normal(size=(3000, 3))
    queries, X[:100, 0] = X[:100].copy(), 1e7
    found = model((50, [0, 1, 1]), 3, n_neighbors=1, algorithm=algorithm).fit(X).kneighbors(queries)[1]
    assert_array_equal(found.ravel(), np.arange(100))


def test_missing_variances_are_named():
    with pytest.raises(ValueError, match="V in metric_params"):
        model("seuclidean").fit(np.eye(6)).kneighbors()
