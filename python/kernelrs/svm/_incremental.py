"""A classifier that gains and forgets samples, and stays the batch solution."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from kernelrs import _parameters as rules
from kernelrs._progress import Report
from kernelrs._threads import thread_count
from kernelrs.kernels._bound import BoundKernel
from kernelrs.kernels._learned import holds_samples
from kernelrs.svm._stream import Rows, StreamSVC

# A wider neighbourhood must save this share of the loss of a sample on the boundary.
_LEAST_GAIN = 0.1


class IncrementalSVC(StreamSVC):
    """An `SVC` to which `partial_fit` adds samples, and from which `forget` removes them.

    After either, it is the solution on the samples held, to `tol`, with the gamma of the first samples.
    A single sample follows Cauwenberghs and Poggio's path (2001), and several resume the solver.

    Parameters
    ----------
    update : "exact" or "local", default="exact"
        With "local", a sample that is added to a trained model changes only its neighbours' coefficients
        (Ralaivola and d'Alche-Buc 2001). That is approximate, as `kkt_gap_` shows, and suits kernels that
        fall with distance. `forget` always restores the exact solution.
    n_neighbors : int, default=32
        The first local neighbourhood. It doubles while the GACV estimate of the loss falls.
    C, kernel, degree, gamma, coef0, shrinking, tol, cache_size, class_weight, max_iter, max_time
    decision_function_shape, break_ties, n_jobs
        As for `SVC`, but C is finite and the kernel is not "precomputed". Limits apply to each update.

    Attributes
    ----------
    indices_, support_ : ndarray
        The samples that it holds, and the support vectors, numbered in order of arrival.
    n_samples_seen_ : int
        The number that the next sample will get.
    gamma_ : float
        The other attributes are those of `SVC`.
    """

    _rules: ClassVar = {
        **StreamSVC._rules,
        "update": rules.one_of("exact", "local"),
        "n_neighbors": rules.integer(1),
    }
    update: str
    n_neighbors: int

    def __init__(
        self,
        *,
        update: str = "exact",
        n_neighbors: int = 32,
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
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    @property
    def indices_(self) -> NDArray[np.int64]:
        """The numbers of the samples that the model holds."""
        return self._held().keys.astype(np.int64)

    def forget(self, indices: ArrayLike) -> Self:
        """Remove samples from the solution and from all that is saved. The others keep their numbers.

        Parameters
        ----------
        indices : int or array-like of int
            Numbers in order of arrival, counted from 0.
        """
        check_is_fitted(self)
        with self._fitting():
            if holds_samples(self.kernel_):
                raise ValueError(
                    "This kernel keeps training samples, so the model cannot forget them. Refit it."
                )
            rows, asked = self._held(), np.unique(indices)
            if not asked.size:
                return self
            if asked.dtype.kind not in "iu":
                raise ValueError(f"indices must be integers, not {asked.dtype}.")
            positions = np.searchsorted(rows.keys, asked.astype(np.uint64)).clip(max=len(rows.keys) - 1)
            if (missing := asked[rows.keys[positions] != asked.astype(np.uint64)]).size:
                raise ValueError(f"The model holds no samples numbered {missing[:10].tolist()}.")
            if len(positions) == len(rows.keys):
                raise ValueError("At least one sample must remain.")
            weights = rows.weights.copy()
            weights[positions] = 0
            self._class_totals = np.bincount(rows.labels, weights, len(self.classes_)).astype(float)
            early_stop, self.n_iter_ = None, np.zeros_like(self.n_iter_)
            if rows.coefficients[:, positions].any() or not self._is_settled():
                rows, early_stop = self._update(rows._replace(weights=weights))
            self._hold(rows.take(np.delete(np.arange(len(weights)), positions)))
        return self._warn(early_stop)

    def _learn(self, new: Rows, report: Report | None, *, whole: bool) -> str | None:
        rows, early_stop = self._held(), None
        if len(rows.keys) and len(new.keys) == 1 and self._is_settled():
            # Most samples fall beyond the margin, and change nothing.
            new = new._replace(
                decisions=self._own_decisions(rows.take(np.arange(0)).joined(new).X, new.labels)
            )
            if new.margins().min() >= 1:
                self._hold(rows.joined(new))
                self.shape_fit_ = (self.n_samples_seen_, new.X.shape[1])
                self.n_iter_ = np.zeros_like(self.n_iter_)
                return None
        if self.update == "exact" or not rows.coefficients.any():
            rows, early_stop = self._update(rows.joined(new))
        else:
            for position in np.arange(len(new.keys))[:, None]:
                rows, early_stop = self._update_locally(rows.joined(new.take(position)))
        self._hold(rows)
        return early_stop

    def _update(self, rows: Rows, movable: NDArray[np.bool_] | None = None) -> tuple[Rows, str | None]:
        self._solved_C = self.C
        return super()._update(rows, movable)

    def _is_settled(self) -> bool:
        """Whether the model is optimal under the present costs, so that idle samples may come and go."""
        is_optimal = len(self.support_) > 0 and self.kkt_gap_.max() <= self.tol
        return bool(
            is_optimal
            and self._solved_C == self.C
            and np.array_equal(self._class_weights(), self.class_weight_)
        )

    def _update_locally(self, rows: Rows) -> tuple[Rows, str | None]:
        """Fits the last row by moving it and its neighbours."""
        movable, threads = rows.keys == rows.keys[-1], thread_count(self.n_jobs)
        rows, early_stop = self._update(rows, movable)
        if rows.weights[-1] > 0 and rows.margins()[:, -1].min() < 1:
            newcomer = BoundKernel(self.kernel_, rows.X[-1:])
            diagonal = newcomer.diagonal(rows.X, threads)
            nearest = np.argsort(diagonal - 2 * newcomer.block(rows.X, threads)[:, 0], kind="stable")
            size, best = self.n_neighbors, np.inf
            while True:
                movable[nearest[: size + 1]] = True
                rows, early_stop = self._update(rows, movable)
                margins = rows.margins()
                influence = abs(rows.coefficients) * diagonal * np.where(margins < -1, 2, 1)
                estimate = (rows.weights * np.maximum(1 - margins, 0) + influence).sum()
                # Nothing moves until the neighbourhood has a variable that can offset the new one.
                is_stuck = ((margins[:, -1] < 1 - self.tol) & (rows.coefficients[:, -1] == 0)).any()
                if movable.all() or (best - estimate < _LEAST_GAIN * rows.weights[-1] and not is_stuck):
                    break
                size, best = 2 * size, estimate
        return rows, None if early_stop == "stalled" else early_stop
