"""Seeded stand-ins for kinds of data that the folder lacks. Each has 2,000 test rows."""

import numpy as np
import scipy.sparse as sp
from datasets import Data
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfTransformer

TEST_ROWS = 2000


def embeddings(rows, features=768, classes=4):
    """Each class is three overlapping clouds, so most rows are support vectors."""
    rng, total = np.random.default_rng(1), rows + TEST_ROWS
    y, centers = (
        rng.integers(classes, size=total),
        rng.normal(size=(classes, 3, features)) * 4 / features**0.5,
    )
    X = centers[y, rng.integers(3, size=total)] + rng.normal(size=(total, features))
    return Data(X[:rows], y[:rows], X[rows:], y[rows:])


def hypercube(rows, features=200):
    """A fifth of the features are informative, and about half the rows are support vectors."""
    X, y = make_classification(rows + TEST_ROWS, features, n_informative=features // 5, random_state=0)
    X /= X.std(axis=0)
    return Data(X[:rows], y[:rows], X[rows:], y[rows:])


def text(rows, vocabulary=50_000, length=150):
    """TF-IDF of words that follow Zipf's law. Six words of each document lean towards its class."""
    rng, total = np.random.default_rng(1), rows + TEST_ROWS
    y, words = rng.integers(2, size=total), (rng.zipf(1.15, (total, length)) - 1) % vocabulary
    words[:, :6] = 2 * rng.integers(100, 400, (total, 6)) + (y[:, None] ^ (rng.random((total, 6)) < 0.25))
    counts = sp.csr_matrix(
        (np.ones(words.size), words.ravel(), length * np.arange(total + 1)), (total, vocabulary)
    )
    counts.sum_duplicates()
    X = TfidfTransformer().fit_transform(counts)
    return Data(X[:rows], y[:rows], X[rows:], y[rows:])


SYNTHETIC = {"embeddings": embeddings, "hypercube": hypercube, "text": text}
