"""Under a cap on memory, a call gives its usual answer or raises MemoryError. It never aborts."""

import multiprocessing
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from public_estimators import ESTIMATORS
from subjects import answers, assert_same, fit, make, problem

from kernelrs import io, kernels
from kernelrs._memory import require_square_matrices

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

MEGABYTE = 1 << 20
ROWS = 400_000
HANG_SECONDS = 120
PRELOADED = ["kernelrs.io", "psutil", "pytest", "sklearn.mixture"]


def capped(room, call):
    """The result of `call` with `room` more bytes to map, or None if it raises MemoryError."""
    import resource

    import psutil

    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + room, limits[1]))
    try:
        return call()
    except MemoryError:
        return None
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def with_growing_room(call, growth=1 / 3):
    """Raises the cap in steps, so that one large allocation after another is the one to fail."""
    # OpenBLAS maps a buffer on first use, and ends the process or spins if it cannot.
    for product in (np.matmul, scipy.linalg.solve):
        product(np.tri(200) + 1e-3, np.ones((200, 200)))
    room = 2 * MEGABYTE
    while (result := capped(room, call)) is None:
        room += max(2 * MEGABYTE, int(room * growth))
    return result


def in_a_child(function, *arguments):
    # A fresh heap has no free memory in reserve, which would hide the cap.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*PRELOADED, *{kind.__module__ for kind in ESTIMATORS.values()}])
    child = context.Process(target=function, args=arguments)
    child.start()
    child.join(HANG_SECONDS)
    child.kill()
    child.join()
    assert child.exitcode == 0


def separated(rows, columns=3):
    """Classes that are far apart, so that even many rows train quickly."""
    labels = np.arange(rows) % 2
    return np.random.default_rng(0).normal(size=(rows, columns)) + 12 * labels[:, None], labels


def wide_and_sparse(rows, columns=1_000_000):
    labels, random = np.arange(rows) % 2, np.random.default_rng(0)
    indices = np.c_[labels, random.integers(2, columns, rows)].ravel()
    return sp.csr_array((np.tile([1, 0.1], rows), indices, 2 * np.arange(rows + 1)), (rows, columns)), labels


def fit_under_a_cap(name, settings, samples):
    X, y = samples()
    model = make(name, n_jobs=1, **settings)
    few = {"X": X[:50], "y": y[:50]}
    before = answers(fit(model, **few), X[:3])

    def refit():
        try:
            return fit(model, X, y)
        except MemoryError:
            failures.append(vars(model).copy())
            raise

    failures, fitted = [], vars(model).copy()
    found = with_growing_room(refit)
    assert all(state[key] is fitted[key] for state in failures for key in fitted)
    found = with_growing_room(lambda: answers(model, X[:3]))
    assert_same(found, answers(fit(model, X, y), X[:3]))
    assert_same(answers(fit(model, **few), X[:3]), before)


def tall():
    return separated(ROWS)


def wide():
    return wide_and_sparse(100)


def many_classes():
    return separated(1200)[0], np.arange(1200) % 2 * (np.arange(1200) // 4)


FITS = [
    ("SVC", {"gamma": 0.01}, tall),
    ("SVC", {"kernel": "linear"}, tall),
    ("SVC", {}, wide),
    ("SVC", {"kernel": "linear"}, wide),
    ("SVC", {}, many_classes),
    ("SVR", {"gamma": 0.01, "epsilon": 0.4}, tall),
    ("OneClassSVM", {"gamma": 0.01, "nu": 1e-4}, tall),
    ("KNeighborsClassifier", {}, tall),
    ("KNeighborsClassifier", {"algorithm": "brute"}, tall),
    ("KNeighborsClassifier", {}, wide),
    ("MLPClassifier", {"max_iter": 1}, tall),
    ("MLPClassifier", {"max_iter": 1}, wide),
    ("Perceptron", {}, tall),
    ("Perceptron", {}, wide),
    ("SelfOrganizingMap", {"grid": (2, 2), "max_iter": 1}, tall),
    ("GaussianBayes", {}, tall),
    ("FisherDiscriminant", {}, tall),
]


@pytest.mark.parametrize(("name", "settings", "samples"), FITS)
def test_a_fit(name, settings, samples):
    in_a_child(fit_under_a_cap, name, settings, samples)


def predict_among_many_classes(n_queries):
    X, y = many_classes()
    model = fit(make("SVC", n_jobs=1), X, y)
    found = with_growing_room(lambda: model.predict(X[:n_queries]), growth=0)
    assert (found == model.predict(X[:n_queries])).all()


@pytest.mark.parametrize("n_queries", [3, 100])
def test_many_small_allocations_that_are_large_together(n_queries):
    in_a_child(predict_among_many_classes, n_queries)


def call_under_a_cap(name, method, options):
    X, y, queries = problem(name)
    call = getattr(fit(make(name, n_jobs=1), X, y), method)
    expected, many = call(queries, **options), np.tile(queries, (ROWS // len(queries), 1))
    found = with_growing_room(lambda: call(many, **options))[-len(queries) :]
    assert abs(found - expected).max() < 1e-9


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("SVC", "predict", {}),
        ("SVC", "decision_function", {}),
        ("KernelPCA", "transform", {}),
        ("KNeighborsClassifier", "predict_proba", {}),
        ("KNeighborsRegressor", "predict", {}),
        ("NearestNeighbors", "kneighbors", {"return_distance": False}),
        ("NearestNeighbors", "radius_neighbors_graph", {}),
        ("MLPClassifier", "predict_proba", {}),
        ("SelfOrganizingMap", "predict", {}),
        ("Hopfield", "transform", {}),
    ],
)
def test_many_queries(name, method, options):
    in_a_child(call_under_a_cap, name, method, options)


def kernel_under_a_cap():
    X, _ = tall()
    found = with_growing_room(lambda: kernels.RBF(0.1)(X[:2], X, n_jobs=1))
    assert abs(found[1] - np.exp(-0.1 * ((X - X[1]) ** 2).sum(axis=1))).max() < 1e-9


def test_a_kernel_matrix():
    in_a_child(kernel_under_a_cap)


def file_under_a_cap(path):
    X, y = tall()
    with_growing_room(lambda: io.write_libsvm(path, X, y, n_jobs=1) or True)
    samples, labels = with_growing_room(lambda: io.read_libsvm(path, n_jobs=1))
    assert (samples.toarray() == X).all() and (labels == y).all()


def test_a_file(tmp_path):
    in_a_child(file_under_a_cap, tmp_path / "data")


def square_matrix_under_a_cap():
    def guarded():
        with pytest.raises(MemoryError, match=r"needs 20\.0 GB, but this process may use .* GB\. Advice"):
            require_square_matrices(50_000, 1, "Advice.")

    capped(100 * MEGABYTE, guarded)


def test_the_guard_sees_the_cap():
    in_a_child(square_matrix_under_a_cap)
