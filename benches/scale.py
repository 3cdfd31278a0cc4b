"""Time and memory as the rows grow, noisy data, and a Dask cluster. Every measurement has its own process."""

import argparse
import multiprocessing
import pickle
import resource
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from datasets import load

from kernelrs import _core, neighbors, neural_network, svm
from kernelrs.kernels import RBF
from kernelrs.model_selection import KernelSearch

MODELS = {
    "SVC": lambda: svm.SVC(C=100, gamma=2),
    "SVR": lambda: svm.SVR(C=10, gamma=2),
    "k-NN": lambda: neighbors.KNeighborsClassifier(10),
    "ReducedSVC": lambda: svm.ReducedSVC(n_basis=100, C=100, gamma=2, random_state=0),
    "MLP": lambda: neural_network.MLPClassifier(max_iter=1, random_state=0),
    "MLP-4096": lambda: neural_network.MLPClassifier(max_iter=1, batch_size=4096, random_state=0),
}


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(function, *arguments).result(), flush=True)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def timed(call, *arguments):
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        call(*arguments)
        return time.perf_counter() - start


def growth(name, rows):
    """On the checkerboard; SVR fits a smooth wave over it. Includes predicting 10,000 rows."""
    X, y, X_test, y_test = load(None, "checkerboard", rows)
    if name == "SVR":
        y, y_test = (np.sin(np.pi * Z[:, 0]) * np.sin(np.pi * Z[:, 1]) for Z in (X, X_test))
    model, before = MODELS[name](), peak_megabytes()
    shared = _core.shared_seconds()
    seconds = timed(lambda: model.fit(X, y).predict(X_test))
    shared = _core.shared_seconds() - shared
    memory, score = peak_megabytes() - before, model.score(X_test, y_test)
    line = f"{name} {rows:,} rows, {seconds:.3g} s, {memory:.0f} MB more, score {score:.4f}"
    # Amdahl's share: of the time that one thread would take, the part outside the core's parallel loops.
    line += f", serial {(seconds - shared) / (seconds + (_core.available_cores() - 1) * shared):.1%}"
    if name in ("SVC", "SVR"):
        line += f", {len(model.support_):,} support vectors, gap {model.kkt_gap_[0]:.1e}"
    return line


def curved(rows, seed, flipped=0.0, features=50, informative=5):
    """Gaussian features, labelled by a curved surface in a few of them."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, features))
    y = X[:, :informative].sum(axis=1) + X[:, 0] * X[:, 1] > 0
    return X, y ^ (rng.random(rows) < flipped)


def reduced_with_widths(X, y):
    """Learns a width for each feature on a few rows, which silences the idle features."""
    space = {"C": (0.1, 100), "kernel__gamma": (np.full(X.shape[1], 1e-6), 1)}
    start = svm.SVC(kernel=RBF(), loss="squared_hinge")
    search = KernelSearch(start, space, criterion="radius_margin", method="gradient", refit=False)
    widths = search.fit(X[:5000], y[:5000]).best_params_["kernel__gamma"]
    return svm.ReducedSVC(n_basis=1000, kernel=RBF(widths), random_state=0).fit(X, y)


NOISY = {
    "SVC": svm.SVC(max_time=30).fit,
    "NuSVC": svm.NuSVC(max_time=30).fit,
    "ReducedSVC": svm.ReducedSVC(n_basis=1000, random_state=0).fit,
    "LSSVC": svm.LSSVC(n_basis=1000, random_state=0).fit,
    "widths": reduced_with_widths,
}


def noisy(name, rows):
    (X, y), (X_test, y_test) = curved(rows, 0, flipped=0.1), curved(10_000, 1, flipped=0.1)
    models = []
    seconds = timed(lambda: models.append(NOISY[name](X, y)))
    model = models.pop()
    accuracy = model.score(X_test, y_test)
    latency = statistics.median(timed(model.predict, X_test[[row]]) for row in range(300))
    size = len(pickle.dumps(model)) / 1e6
    return f"{name}: {seconds:.3g} s, accuracy {accuracy:.4f}, {size:.2f} MB, one row {1e6 * latency:.0f} us"


def wide(kernel, cache_size):
    """What a fit adds to the peak, where the data and the cache are what count."""
    X, y = curved(200_000, 0, features=400)
    X[:, :5] += 2 * y[:, None]
    model, before = svm.SVC(kernel=kernel, cache_size=cache_size), peak_megabytes()
    cost = f"{timed(model.fit, X, y):.3g} s, {peak_megabytes() - before:.0f} MB more"
    return f"{X.nbytes / 1e6:.0f} MB of input, {kernel}, cache_size={cache_size}: {cost}"


def embedded(block, rows, features=256):
    """A block of the checkerboard, turned into many features."""
    plane = np.random.default_rng(block).uniform(0, 4, (rows, 2))
    return plane @ np.linalg.qr(np.random.default_rng(0).normal(size=(features, 2)))[0].T, plane.astype(
        int
    ).sum(axis=1) % 2


def cluster(distributed, n_blocks=24, rows=25_000, workers=4, limit=1e9):
    if not distributed:
        X, y = (
            np.concatenate(side)
            for side in zip(*(embedded(block, rows) for block in range(n_blocks)), strict=True)
        )
        model = svm.SVC(C=100, gamma=2)
        seconds = timed(model.fit, X, y)
        return f"one process, {X.nbytes / 1e9:.2f} GB: {seconds:.3g} s, objective {model.objective_[0]:.8g}"
    import dask
    import dask.array as da
    from dask.distributed import Client, LocalCluster, wait

    from kernelrs.distributed import DistributedSVC

    options = {"threads_per_worker": 1, "memory_limit": limit, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, **options) as local, Client(local) as client:
        # Unpickling the class makes each worker import it before the clock starts.
        client.run(id, DistributedSVC)
        parts = [dask.delayed(embedded)(block, rows) for block in range(n_blocks)]
        X = da.concatenate([da.from_delayed(part[0], (rows, 256), float) for part in parts])
        y = da.concatenate([da.from_delayed(part[1], (rows,), int) for part in parts])
        wait(arrays := dask.persist(X, y))
        model = DistributedSVC(C=100, gamma=2)
        seconds = timed(model.fit, *arrays)
    moved = f"{model.n_rounds_} rounds, {model.bytes_moved_ / 1e6:.0f} MB moved"
    return f"{workers} x {limit / 1e9:g} GB: {seconds:.3g} s, {moved}, objective {model.objective_[0]:.8g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["growth", "memory", "noisy", "cluster"])
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--rows", nargs="+", type=lambda text: int(float(text)))
    options = parser.parse_args()
    if options.study == "cluster":
        runs = [(cluster, False), (cluster, True)]
    elif options.study == "memory":
        runs = [(wide, "linear", 200), (wide, "rbf", 1), (wide, "rbf", 200)]
    elif options.study == "noisy":
        runs = [
            (noisy, name, rows) for name in options.models or NOISY for rows in options.rows or [2 * 10**6]
        ]
    else:
        sizes = options.rows or [10**4, 10**5, 10**6, 10**7]
        runs = [(growth, name, rows) for name in options.models or MODELS for rows in sizes]
    for run in runs:
        in_own_process(*run)


if __name__ == "__main__":
    main()
