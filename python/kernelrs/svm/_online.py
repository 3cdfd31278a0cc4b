"""A classifier that sees a stream once, and keeps only its support vectors."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from kernelrs import _parameters as rules
from kernelrs._progress import Report
from kernelrs._validation import Doubles
from kernelrs.svm._stream import Rows, StreamSVC

# Samples are taken in so many at a time, or this share of those held if that is more.
_LEAST_BLOCK, _BLOCK_SHARE = 256, 4
_LEAST_SAMPLED = 16


class OnlineSVC(StreamSVC):
    """An approximate `SVC` in one pass, in the manner of LASVM (Bordes, Ertekin, Weston and Bottou 2005).

    Each block of samples joins the support vectors, the solver resumes on them, and whatever is then no
    support vector is dropped. The result depends on the order, and is optimal over the samples kept.
    While the classes come one after the other, all samples are kept, or a share of each class under a budget.

    Parameters
    ----------
    budget : int, default=None
        The most support vectors to keep. Each class loses its worst misclassified, then its least weighty.
    n_epochs : int, default=1
        Passes that `fit` makes. Without a budget, more of them reach the batch solution.
    shuffle : bool, default=True
        Whether `fit` takes the samples in random order. `partial_fit` takes them as they come.
    random_state : int or RandomState, default=None
    C, kernel, degree, gamma, coef0, shrinking, tol, cache_size, class_weight, max_iter, max_time
    decision_function_shape, break_ties, verbose, n_jobs
        As for `SVC`, but C is finite and the kernel is not "precomputed". Limits apply to each block.

    Attributes
    ----------
    support_ : ndarray
        Numbered in order of arrival.
    n_samples_seen_ : int
    gamma_ : float
        The other attributes are those of `SVC`.
    """

    _rules: ClassVar = {
        **StreamSVC._rules,
        "budget": rules.NONE | rules.integer(2),
        "n_epochs": rules.integer(1),
        "shuffle": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
        "verbose": rules.VERBOSE,
    }
    budget: int | None
    n_epochs: int
    shuffle: bool
    random_state: Any

    def __init__(
        self,
        *,
        budget: int | None = None,
        n_epochs: int = 1,
        shuffle: bool = True,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        max_time: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _learn(self, new: Rows, report: Report | None, *, whole: bool) -> str | None:
        if self.budget is not None and self.budget < len(self.classes_):
            raise ValueError(f"budget={self.budget} is too small for {len(self.classes_)} classes.")
        count, epochs, early_stop = len(new.keys), self.n_epochs if whole else 1, None
        random = check_random_state(self.random_state)
        if not len(self._held().keys):
            self._arrivals = np.zeros((3, len(self.classes_)))
        for epoch in range(epochs):
            order, done = random.permutation(count) if whole and self.shuffle else np.arange(count), 0
            while done < count:
                held = self._held()
                block = order[done : done + max(_LEAST_BLOCK, len(held.keys) // _BLOCK_SHARE)]
                done += len(block)
                if epoch > 0:
                    block = block[~np.isin(new.keys[block], held.keys)]
                else:
                    self._arrivals = _after_arrival(self._arrivals, new.labels[block[new.weights[block] > 0]])
                early_stop = self._absorb(held.joined(new.take(block)))
                if report and report("block", (epoch + done / count) / epochs, self.kkt_gap_.max()):
                    return "callback"
        return early_stop

    def _absorb(self, rows: Rows) -> str | None:
        # Later rows make up for dropped ones only if all classes keep coming.
        is_mixed = _is_mixed(self._arrivals)
        if self.budget is not None and not is_mixed and len(rows.keys) > self.budget:
            rows = rows._replace(weights=rows.weights * _is_sampled(rows, self._arrivals[0], self.budget))
        rows, early_stop = self._update(rows)
        while self.budget is not None and len(self.support_) > self.budget:
            rows = rows.take(np.flatnonzero(rows.coefficients.any(axis=0)))
            weights = rows.weights.copy()
            weights[_least_useful(rows)[: len(self.support_) - self.budget]] = 0
            rows, early_stop = self._update(rows._replace(weights=weights))
        if not self._is_provisional():
            is_kept = rows.coefficients.any(axis=0) if is_mixed else rows.weights > 0
            rows = rows.take(np.flatnonzero(is_kept))
        self._hold(rows)
        return early_stop


def _after_arrival(arrivals: Doubles, labels: NDArray[np.uint32]) -> Doubles:
    """For each class, the sums of the powers 0, 1 and 2 of its rows' places in the stream."""
    places = arrivals[0].sum() + np.arange(len(labels))
    return arrivals + [np.bincount(labels, places**power, arrivals.shape[1]) for power in range(3)]


def _is_mixed(arrivals: Doubles) -> bool:
    """Whether the two largest classes are spread over the whole stream."""
    counts, sums, squares = arrivals[:, arrivals[0].argsort()[-2:]]
    if not counts.all():
        return False
    length, means = arrivals[0].sum(), sums / counts
    # In random order, the places have a mean of half the length and a deviation of 0.29 of it.
    is_centred, is_wide = abs(means / length - 0.5) < 0.2, squares / counts - means**2 > (0.21 * length) ** 2
    return bool(is_centred.all() and is_wide.all())


def _is_sampled(rows: Rows, counts: Doubles, budget: int) -> NDArray[np.bool_]:
    """Each class's newest rows, in proportion to its count, but with some of even the rarest."""
    least = max(1, min(_LEAST_SAMPLED, budget // (2 * len(counts))))
    quotas = least + (budget - least * np.count_nonzero(counts)) * counts // max(1, counts.sum())
    is_sampled = np.zeros(len(rows.keys), bool)
    for label, quota in enumerate(quotas.astype(int)):
        is_sampled[np.flatnonzero((rows.labels == label) & (rows.weights > 0))[-quota:]] = True
    return is_sampled


def _least_useful(rows: Rows) -> NDArray[np.intp]:
    """Support vectors in the order in which to drop them. Each class's best comes at the end."""
    worst = rows.margins().min(axis=0)
    order = np.lexsort((worst, abs(rows.coefficients).sum(axis=0), np.minimum(worst, 0)))
    # Each class loses its share. Dropping by error alone can tip the whole model over to a rare class.
    labels, ranks = rows.labels[order], np.empty(len(order))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        ranks[members] = np.arange(1, len(members) + 1) / len(members)
    return order[ranks.argsort(kind="stable")]
