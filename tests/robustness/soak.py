"""Runs every engine of the core under valgrind (`memcheck`), or many times over to find leaks (`leaks`)."""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import scipy.sparse as sp

from kernelrs import bayes, decomposition, io, kernels, model_selection, neighbors, neural_network, svm

# Allocators keep some pages. A leak of 500 bytes a call would exceed this.
ALLOWED_GROWTH = 4 << 20


def engines(X, y, folder):
    """A fit and a prediction for each engine."""

    def predicts(model, **options):
        return lambda: model.fit(X, y, **options).predict(X)

    def file_round_trip():
        io.write_libsvm(folder / "data", X, y)
        return io.read_libsvm(folder / "data")

    def refusal():
        try:
            svm.NuSVC(nu=1.0).fit(X, np.arange(len(y)) < 3)
        except ValueError:
            return
        raise AssertionError("an infeasible nu was accepted")

    (folder / "table").write_text("a,b\n" + '1.5,"x"\n22,yy\n' * len(y))
    return {
        "kernel matrix": lambda: (kernels.RBF(0.1) + kernels.Laplacian(0.1) * kernels.Linear())(X),
        "SVM": lambda: svm.SVC(probability=True).fit(X, y).predict_proba(X),
        "SVM refusal": refusal,
        "nu-SVR": predicts(svm.NuSVR(kernel="linear", C=0.01)),
        "incremental SVM": predicts(svm.IncrementalSVC()),
        "leave-one-out": lambda: model_selection.leave_one_out(svm.SVC(), X, y),
        "search": predicts(model_selection.GridSearchCV(svm.SVC(), {"C": [1, 2]}, cv=2)),
        "neighbour scan": predicts(neighbors.KNeighborsClassifier(algorithm="brute")),
        "neighbour tree": predicts(neighbors.KNeighborsRegressor(algorithm="kd_tree")),
        "radius": lambda: neighbors.NearestNeighbors(radius=3.0).fit(X).radius_neighbors_graph(X),
        "MLP": predicts(neural_network.MLPClassifier((19,), max_iter=2)),
        "perceptron": predicts(neural_network.Perceptron(max_iter=3)),
        "map": predicts(neural_network.SelfOrganizingMap((3, 3), max_iter=1)),
        "Hopfield": lambda: neural_network.Hopfield().fit(X[:3] > 0).transform(X > 0),
        "k-means and basis": predicts(neural_network.RBFNetworkClassifier(3)),
        "Gaussian": predicts(bayes.GaussianBayes(shrinkage=0.1)),
        "triangle": lambda: decomposition.KernelPCA(2, kernel="rbf", eigen_solver="arpack").fit_transform(X),
        "LIBSVM text": file_round_trip,
        "table": lambda: io.read_table(folder / "table"),
    }


def samples(rows, columns):
    y = np.arange(rows) % 3
    return np.random.default_rng(0).normal(size=(rows, columns)) + y[:, None], y


def run_once(folder):
    """Odd sizes, in each form that has its own vector code. The first is large enough for the threads."""
    (X, y), (wide, few) = samples(331, 21), samples(67, 601)
    forms = [(X, y), (X[:67].astype(np.float32), few), (abs(X[:67]).round(), few)]
    for values, labels in [*forms, (sp.csr_array(wide * (abs(wide) > 4)), few)]:
        for name, call in engines(values, labels, folder).items():
            if not (sp.issparse(values) and name in ("Gaussian", "Hopfield")):
                call()


def memcheck(folder):
    """Fails on an error with a frame in the core. Python and the dynamic loader have reports of their own."""
    log = folder / "valgrind.xml"
    options = [
        "--xml=yes",
        f"--xml-file={log}",
        "--leak-check=no",
        "--show-leak-kinds=none",
        "--fair-sched=yes",
    ]
    environment = {"KERNELRS_SIMD": "avx2", "PYTHONMALLOC": "malloc", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run(
        ["valgrind", *options, sys.executable, __file__, "once"], env=os.environ | environment, check=True
    )
    counts = Counter()
    for error in ElementTree.parse(log).iter("error"):
        if ours := [frame for frame in error.iter("frame") if "kernelrs/_core" in frame.findtext("obj", "")]:
            counts[error.findtext("kind"), ours[0].findtext("fn")] += 1
    print(f"{counts.total()} errors in the core", *counts.items(), sep="\n")
    return not counts


def leaks(folder, repeats):
    process, (X, y), is_tight = psutil.Process(), samples(30, 3), True

    def usage():
        gc.collect()
        references = sys.getrefcount(X) + sys.getrefcount(y)
        return np.array(
            [process.memory_info().rss, process.num_threads(), references, sys.getallocatedblocks()]
        )

    print(f"{'Growth in':20}{'bytes':>10}{'threads':>12}{'references':>12}{'objects':>12}")
    for name, call in engines(X, y, folder).items():
        for _ in range(repeats // 20):
            call()
        before = usage()
        for _ in range(repeats):
            call()
        growth = usage() - before
        print(f"{name:18}", *(f"{value:11}" for value in growth), flush=True)
        is_tight &= (growth <= [ALLOWED_GROWTH, 0, repeats // 100, repeats // 10]).all()
    return is_tight


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["memcheck", "leaks", "once"])
    parser.add_argument("--repeats", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        if options.check == "once":
            run_once(Path(name))
        else:
            passed = (
                memcheck(Path(name)) if options.check == "memcheck" else leaks(Path(name), options.repeats)
            )
            sys.exit(not passed)
