"""Seeded synthetic data: a usual case, and cases that each change one thing about it."""

import functools
import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.spatial.distance import cdist


class Case(NamedTuple):
    # The number of rows, over the subject's usual number. None is 100 rows.
    size: float | None = 1
    features: int = 20
    form: str = "float64"
    threads: int | None = None
    shares: tuple[float, ...] = (0.5, 0.5)
    distinct: float = 1
    is_noise: bool = False


CASES = {
    "100 rows": Case(size=None),
    "usual": Case(),
    "tenfold": Case(size=10),
    "float32": Case(form="float32"),
    "CSR": Case(features=400, form="CSR"),
    "DataFrame": Case(form="DataFrame"),
    "one thread": Case(threads=1),
    "narrow": Case(features=3),
    "wide": Case(size=0.1, features=2000),
    "imbalanced": Case(shares=(0.97, 0.03)),
    "duplicates": Case(distinct=0.05),
    "many classes": Case(shares=(0.05,) * 20),
    "noise": Case(is_noise=True),
}
ABOUT_CLASSES = frozenset({"imbalanced", "many classes"})
FEWEST_ROWS = 100
MOST_WIDE_ROWS = 1000
# Draws the values, and what all numbers of rows and of features are multiplied by.
SEED = int(os.environ.get("BENCH_SEED", "0"), 16)


class Data(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    # What "scale" means on X.
    gamma: float
    # Holds about ten rows around a query.
    radius: float
    # For the peers that use one core unless told otherwise.
    n_jobs: int


def dense(X):
    return X.toarray() if sp.issparse(X) else np.require(X, requirements="WE")


@functools.lru_cache(maxsize=len(CASES))
def make(case: Case, usual_rows: int, kind: str) -> Data:
    """`kind` is "classes", "numbers" (a numeric target), "positive", "bits" or "separable"."""
    rng = np.random.default_rng(SEED)
    rows = max(FEWEST_ROWS, int(usual_rows * (case.size or 0) * rng.uniform(0.7, 1.3)))
    case = case._replace(features=round(case.features * rng.integers(3, 9) / 5))
    rows = min(rows, MOST_WIDE_ROWS) if case.features > MOST_WIDE_ROWS else rows
    total = rows + max(FEWEST_ROWS, rows // 2)
    y = _labels(total, case.shares)
    # Each class is three overlapping clouds.
    centers = rng.normal(size=(len(case.shares), 3, case.features)) * min(1, 2.5 * case.features**-0.5)
    X = centers[y, rng.integers(3, size=total)] + rng.normal(size=(total, case.features))
    if case.distinct < 1:
        distinct = max(20, int(rows * case.distinct))
        copies = np.append(np.arange(distinct), rng.integers(distinct, size=total - distinct))
        X, y = X[copies], y[copies]
    if case.form == "CSR":
        X *= abs(X) > 2
    if kind == "numbers":
        first, second = (X @ rng.normal(size=(case.features, 2))).T
        y = np.sin(first / first.std()) + abs(second / second.std()) + 0.1 * rng.normal(size=total)
    if case.is_noise:
        X, y = rng.normal(size=X.shape), rng.permutation(y)
    if kind == "separable":
        X[:, 0] = (abs(X[:, 0]) + 0.5) * (2 * y - 1)
    X = abs(X) if kind == "positive" else (X > 0) * 1.0 if kind == "bits" else X
    radius = 1.001 * np.median(np.partition(cdist(X[-20:], X[:rows]), 10)[:, 10]) + 1e-3
    gamma, convert = 1 / (case.features * X[:rows].var()), FORMS[case.form]
    return Data(
        convert(X[:rows]), y[:rows], convert(X[rows:]), y[rows:], float(gamma), radius, case.threads or -1
    )


def _labels(total, shares):
    """Spread evenly, so that any stretch of rows has each class's share."""
    return np.searchsorted(np.cumsum(shares), np.arange(total) * (5**0.5 - 1) / 2 % 1)


FORMS = {
    "float64": np.array,
    "float32": lambda X: X.astype(np.float32),
    "CSR": sp.csr_matrix,
    "DataFrame": lambda X: pd.DataFrame(X).add_prefix("x"),
}
