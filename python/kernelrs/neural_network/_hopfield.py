"""Hopfield's associative memory."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._estimator import Estimator
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, to_core, to_dense, validate_samples

# Rows turned into states at a time, which bounds the memory and lets Ctrl-C in.
BLOCK = 2048


class Hopfield(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Stores binary patterns by Hebb's rule, and recalls them from damaged copies.

    A network of d units recalls up to about 0.14 d random patterns, and far fewer correlated ones. Negated
    patterns and some mixtures are stable too.

    Parameters
    ----------
    threshold : float, default=0.0
        A feature above this is on (+1), and otherwise off (-1). The default suits 0/1 and -1/+1 alike.
    random_state : int, RandomState or None, default=0
        Draws the order in which recall visits the units.
    n_jobs : int, default=None
        Threads: all cores by default. Their number does not change the result.

    Attributes
    ----------
    couplings_ : ndarray of shape (n_features, n_features)
        The sum of the patterns' outer products, with a zero diagonal: whole numbers.
    weights_ : ndarray of shape (n_features, n_features)
        `couplings_` divided by the number of units.
    off_value_ : int
        What `recall` writes for a unit that is off: -1 if the first patterns stored had a negative value,
        and otherwise 0.
    n_patterns_, n_features_in_ : int
    feature_names_in_ : ndarray of str, if the patterns had named columns
    """

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "threshold": rules.FINITE,
        "random_state": rules.RANDOM_STATE,
        "n_jobs": rules.N_JOBS,
    }

    couplings_: Doubles

    def __init__(
        self,
        *,
        threshold: float = 0.0,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def weights_(self) -> Doubles:
        return self.couplings_ / len(self.couplings_)

    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Store the rows of `X`, and forget earlier patterns."""
        return self._store(X, is_new=True)

    def partial_fit(self, X: MatrixLike, y: None = None) -> Self:
        """Store the rows of `X` beside the earlier patterns."""
        return self._store(X, is_new=not hasattr(self, "couplings_"))

    def recall(self, X: MatrixLike) -> Doubles:
        """The stable state that each row of `X` settles into, with 1 for on and `off_value_` for off.

        If either lies on the wrong side of `threshold`, the nearest whole number beyond it stands in.
        """
        probes = self._probes(X)
        recalled, floor = np.empty(probes.shape), math.floor(self.threshold)
        levels = np.array([min(self.off_value_, floor), max(1, floor + 1)], float)
        for rows, states in self._states(probes):
            _core.settle_hopfield(
                self.couplings_, self._handle(), states, states @ self.couplings_, thread_count(self.n_jobs)
            )
            levels.take(states > 0, out=recalled[rows], mode="clip")
        return recalled

    def transform(self, X: MatrixLike) -> Doubles:
        """The same as `recall`."""
        return self.recall(X)

    def energy(self, X: MatrixLike) -> Doubles:
        """-s'Ws / 2 for the state s of each row of `X`. Recall never raises it."""
        blocks = [
            np.einsum("ij,ij->i", states, states @ self.couplings_)
            for _, states in self._states(self._probes(X))
        ]
        energies: Doubles = np.concatenate(blocks) / (-2 * len(self.couplings_))
        return energies

    def _store(self, X: MatrixLike, *, is_new: bool) -> Self:
        with self._fitting():
            patterns = validate_samples(self, X, reset=is_new)
            # float32 counts a block's agreements exactly.
            products = (states.T @ states for _, states in self._states(patterns, np.float32))
            couplings = next(products).astype(np.float64)
            for product in products if is_new else itertools.chain(products, [self.couplings_]):
                couplings += product
            np.fill_diagonal(couplings, 0)
            if is_new:
                # Seeding a generator takes longer than storing a thousand patterns, so `recall` does it.
                is_seed = isinstance(self.random_state, int)
                self._seed: Any = (
                    self.random_state if is_seed else check_random_state(self.random_state).randint(2**31)
                )
                self.n_patterns_, self.off_value_ = 0, -1 if patterns.min() < 0 else 0
            self.couplings_, self.n_patterns_ = couplings, self.n_patterns_ + patterns.shape[0]
        return self

    def _build_handle(self) -> NDArray[np.int64]:
        """The order in which recall visits the units."""
        return np.random.RandomState(self._seed).permutation(self.n_features_in_).astype(np.int64)

    def _probes(self, X: MatrixLike) -> Matrix:
        if not hasattr(self, "couplings_"):
            check_is_fitted(self, "couplings_")
        return validate_samples(self, X, reset=False)

    def _states(self, samples: Matrix, dtype: type = np.float64) -> Iterator[tuple[slice, NDArray[Any]]]:
        _core.check_finite(to_core(samples), "X", thread_count(self.n_jobs))
        for first in range(0, samples.shape[0], BLOCK):
            rows = slice(first, first + BLOCK)
            is_on = to_dense(samples[rows] if samples.shape[0] > BLOCK else samples) > self.threshold
            yield rows, (2 * is_on.view(np.int8) - 1).astype(dtype, order="C")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
