"""Problems drawn at random, kind and shape and all, so that nothing can be tuned to them.

`BENCH_SEED` chooses the draw. It is hexadecimal, so that a commit's hash can serve.
"""

import os
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import scale

SEED = int(os.environ.get("BENCH_SEED", "0"), 16)
# Rows squared times features. It keeps the slowest peer under a minute.
MOST_WORK = 2e10
CAUSES = 12


def between(rng, least, most):
    """Uniform in the logarithm."""
    return round(least * (most / least) ** rng.random())


def table(rng, causes, features):
    """Skewed measurements, counts and flags, which depend on the causes."""
    X = scale(causes @ rng.normal(size=(CAUSES, features))) + 0.3 * rng.normal(size=(len(causes), features))
    kinds = [X, np.exp(X / 2), rng.poisson(np.exp(X)), rng.uniform(0, 2, features) < X]
    return scale(np.choose(rng.integers(len(kinds), size=features), kinds))


def manifold(rng, causes, features):
    """Rows of unit length near a curved surface, as a network's embeddings are."""
    X = np.tanh(causes @ rng.normal(size=(CAUSES, 64)) / 2) @ rng.normal(size=(64, features))
    X += rng.uniform(0.1, 1) * X.std() * rng.normal(size=X.shape)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def pixels(rng, causes, features):
    """Bytes over 255, of which about half are zero."""
    X = scale(causes @ rng.normal(size=(CAUSES, features))) + 0.2 * rng.normal(size=(len(causes), features))
    return np.rint(128 * X).clip(0, 255) / 255


def words(rng, causes, features):
    """TF-IDF of documents with about `features` words. Half come from topics, which the causes choose."""
    vocabulary, lengths = between(rng, 5_000, 200_000), 1 + rng.poisson(features, len(causes))
    documents = np.repeat(np.arange(len(causes)), lengths)
    noise = rng.gumbel(size=(len(documents), 2 * CAUSES))
    topics = (2 * np.hstack([causes, -causes])[documents] + noise).argmax(axis=1)
    starts = rng.integers(vocabulary, size=2 * CAUSES)[topics] * (rng.random(len(documents)) < 0.5)
    columns = (starts + rng.zipf(1.2, len(documents)) % vocabulary) % vocabulary
    counts = sp.csr_matrix((np.ones(len(columns)), (documents, columns)), (len(causes), vocabulary))
    return TfidfTransformer().fit_transform(counts)


# Each kind's range of features.
KINDS = {table: (4, 100), manifold: (16, 1000), pixels: (30, 1000), words: (20, 200)}


class Problem(NamedTuple):
    number: int
    kind: object
    rows: int
    features: int
    # None for a numeric target.
    classes: int | None

    def __str__(self):
        target = f"{self.classes} classes" if self.classes else "regression"
        return f"{self.number}, {self.kind.__name__} {self.rows} x {self.features}, {target}"

    def rng(self, purpose):
        return np.random.default_rng([SEED, self.number, *purpose.encode()])

    def samples(self, count):
        """X and y. The target is a noisy, curved function of the causes."""
        rng = self.rng("samples")
        causes = rng.normal(size=(count, CAUSES)) * np.arange(1, CAUSES + 1) ** -rng.uniform(0, 1)
        hidden = np.tanh(scale(causes @ rng.normal(size=(CAUSES, 20))) + rng.normal(size=20))
        scores = scale(hidden @ rng.normal(size=(20, self.classes or 1)))
        scores += rng.uniform(0.02, 0.5) * rng.normal(size=scores.shape)
        return self.kind(rng, causes, self.features), scores.argmax(axis=1) if self.classes else scores[:, 0]


def draw(number):
    """The kinds take turns."""
    rng, kind = np.random.default_rng([SEED, number]), list(KINDS)[number % len(KINDS)]
    features = between(rng, *KINDS[kind])
    rows = between(rng, 1500, min(30_000, (MOST_WORK / features) ** 0.5))
    return Problem(number, kind, rows, features, rng.choice([2, 2, between(rng, 3, 20), None]))


PROBLEMS = {f"drawn {problem}": problem for problem in map(draw, range(16))}
