"""Benchmark data, prepared the same way for every contestant.

A data folder holds `NAME.npz` files with `X` and `y`, and `X_test` and `y_test` where a customary split
exists. A sparse set holds `X_data`, `X_indices`, `X_indptr` and `X_shape`. Fashion-MNIST's four IDX files are
read from the folder or from where Debian's `dataset-fashion-mnist` puts them.
"""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from drawing import PROBLEMS

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
ALREADY_SCALED = {"usps", "fashion"}
REGRESSION = {"abalone", "cadata", "cpu_act"}


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def astype(self, dtype):
        return self._replace(X=self.X.astype(dtype, copy=False), X_test=self.X_test.astype(dtype, copy=False))

    def sparse(self):
        return self._replace(X=sp.csr_matrix(self.X), X_test=sp.csr_matrix(self.X_test))


def load(folder: Path, name: str, rows: int | None = None, scaled: bool = True) -> Data:
    """The first `rows` training rows in float64, standardised unless binary, sparse or pixels."""
    if name == "fashion":
        return _fashion(folder, rows)
    if problem := PROBLEMS.get(name):
        X, y = problem.samples(problem.rows * 5 // 4)
        return Data(X[: problem.rows], y[: problem.rows], X[problem.rows :], y[problem.rows :])
    if name == "checkerboard":
        X = np.random.default_rng(0).uniform(0, 4, (rows + 10_000, 2))
        y = X.astype(int).sum(axis=1) % 2
        return Data(X[:rows], y[:rows], X[rows:], y[rows:])
    X, y, X_test, y_test = _split(np.load(folder / f"{name}.npz"))
    X, y = X[:rows], y[:rows]
    if scaled and name not in ALREADY_SCALED and not sp.issparse(X):
        binary = ((X == 0) | (X == 1)).all(axis=0)
        mean, deviation = np.where(binary, 0, X.mean(axis=0)), np.where(binary, 1, X.std(axis=0))
        deviation[deviation == 0] = 1
        X, X_test = (X - mean) / deviation, (X_test - mean) / deviation
    if name in REGRESSION:
        y, y_test = ((target.astype(float) - y.mean()) / y.std() for target in (y, y_test))
    return Data(X, y, X_test, y_test)


def _split(file) -> Data:
    if "X" in file:
        X = np.ascontiguousarray(file["X"], dtype=float)
    else:
        X = sp.csr_matrix(
            (file["X_data"].astype(float), file["X_indices"], file["X_indptr"]), file["X_shape"]
        )
    y = file["y"]
    if "X_test" in file:
        return Data(X, y, np.ascontiguousarray(file["X_test"], dtype=float), file["y_test"])
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 4 // 5])
    return Data(X[train], y[train], X[test], y[test])


def _fashion(folder: Path, rows: int | None) -> Data:
    def read(name, header):
        path = folder / name if (folder / name).exists() else DEBIAN_FASHION / name
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    def part(prefix, rows):
        pixels = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
        return pixels[:rows] / 255, read(f"{prefix}-labels-idx1-ubyte.gz", 8)[:rows].astype(int)

    return Data(*part("train", rows), *part("t10k", None))
