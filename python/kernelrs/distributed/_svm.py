"""The driver of a distributed SVM: it solves on the rows that it holds, and asks the blocks for violators."""

import math
import time
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier

from kernelrs import _parameters as rules
from kernelrs._progress import Report
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, MatrixLike, as_matrix, class_weights
from kernelrs.distributed import _blocks as blocks
from kernelrs.distributed._arrays import da, dask, gathered, in_row_blocks, note_features, numbered_blocks
from kernelrs.distributed._blocks import Problem, Rows, Status, Survey, Terms
from kernelrs.kernels import Invariant, Kernel, LocalityImproved
from kernelrs.kernels._names import BY_NAME, fitted_kernel
from kernelrs.svm import SVC, SVR
from kernelrs.svm._base import BaseSVM

# The first sample, and the rows that a round may add: this many, or four for each support vector.
FIRST_ROWS = 20_000
ROUND_ROWS = 100_000

_KERNEL = rules.one_of(*BY_NAME) | rules.instance_of(Kernel)


class _Cluster:
    """The blocks and their gradients, wherever they are, and a count of the bytes that travel."""

    def __init__(self, X: Any, y: Any, weights: Any, classifying: bool) -> None:
        loaded = (dask.delayed(blocks.load)(*parts, classifying) for parts in numbered_blocks(X, y, weights))
        self.blocks = dask.persist(*loaded)
        self.gradients: Sequence[Any] = [None] * len(self.blocks)
        self.bytes_moved = 0

    def survey(self, classifying: bool, share: float) -> list[Survey]:
        surveys = dask.compute(
            *(dask.delayed(blocks.survey)(block, classifying, share) for block in self.blocks)
        )
        self.bytes_moved += sum(survey.sample.nbytes for survey in surveys)
        return list(surveys)

    def step(self, problem: Problem, status: Status, terms: Terms, certifying: bool) -> list[blocks.Report]:
        """Adds `terms` to the gradients, or certifies those against them, and inspects every block."""
        self.bytes_moved += (
            terms.rows.nbytes + terms.coefficients.nbytes + status.held.nbytes + status.coefficients.nbytes
        )
        # As tasks of their own they reach each worker once, and the scheduler can replay them.
        problem, status, terms = (dask.delayed(value, traverse=False) for value in (problem, status, terms))
        update, arguments = (blocks.certify, (status, terms)) if certifying else (blocks.advance, (terms,))
        pairs = zip(self.blocks, self.gradients, strict=True)
        self.gradients = dask.persist(*(dask.delayed(update)(*pair, problem, *arguments) for pair in pairs))
        pairs = zip(self.blocks, self.gradients, strict=True)
        reports = dask.compute(*(dask.delayed(blocks.inspect)(*pair, problem, status) for pair in pairs))
        self.bytes_moved += sum(report.worst.nbytes for report in reports)
        return list(reports)


class _Distributed(BaseSVM):
    _local: ClassVar[type[BaseSVM]]

    def to_local(self) -> Any:
        """The same fitted model as a plain `SVC` or `SVR`, which loads without Dask."""
        local = self._local()
        state = self.__getstate__()
        local.__setstate__({name: state[name] for name in state.keys() - {"n_rounds_", "bytes_moved_"}})
        return local

    def _train(
        self, X: MatrixLike, y: Any, sample_weight: ArrayLike | None, report: Report | None
    ) -> str | None:
        matrix = in_row_blocks(X)
        stop = self._train_on_blocks(matrix, y, sample_weight, report)
        note_features(self, X, matrix.shape[1])
        return stop

    def _train_on_blocks(
        self, X: Any, y: Any, sample_weight: ArrayLike | None, report: Report | None
    ) -> str | None:
        deadline = time.monotonic() + (self.max_time or math.inf)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if X.shape[0] <= FIRST_ROWS:
            # The first sample would be all the rows.
            X, y, sample_weight = gathered(X, y, sample_weight)
            stop = super()._train(X, y, sample_weight, report)
            self.n_rounds_, self.bytes_moved_ = 0, blocks.size_of(as_matrix(X))
            return stop
        weights = da.ones(X.shape[0], chunks=X.chunks[:1]) if sample_weight is None else sample_weight
        cluster = _Cluster(X, y, weights, is_classifier(self))
        surveys = cluster.survey(is_classifier(self), FIRST_ROWS / X.shape[0])
        held = Rows.join([survey.sample for survey in surveys])
        problem = self._problem(surveys, held)
        b = np.zeros((len(held.y), problem.others().shape[1]))
        objective, steps, self.n_rounds_ = math.inf, 0, 0
        while True:
            before, fit = b, self._solve_held(problem, held, b, deadline, int(np.max(steps)))
            b, steps, self.n_rounds_ = np.zeros_like(b), steps + fit.steps, self.n_rounds_ + 1
            b[fit.support] = fit.coefficients.T
            share = max(ROUND_ROWS, 4 * len(fit.support)) / X.shape[0]
            status = Status(held.numbers, b, fit.intercepts, share)
            reports = cluster.step(problem, status, _nonzero(held, b - before), certifying=False)
            stop = fit.early_stop or ("max_time" if time.monotonic() > deadline else None)
            fraction = 1 - math.log1p(sum(block.n_violators for block in reports)) / math.log1p(X.shape[0])
            if report and report("round", fraction, _gaps(reports).max()):
                stop = stop or "callback"
            if stop or not any(block.n_violators for block in reports):
                reports = cluster.step(problem, status, _nonzero(held, b), certifying=True)
                if (
                    stop
                    or _gaps(reports).max() <= self.tol
                    or not any(block.n_violators for block in reports)
                ):
                    break
            # Dropping rows while the objective stands still could cycle.
            has_fallen, objective = (
                fit.objectives.sum() < objective - 1e-9 * abs(fit.objectives.sum()),
                fit.objectives.sum(),
            )
            is_crowded = len(b) > 2 * share * X.shape[0]
            kept = np.flatnonzero(b.any(axis=1) | (not (has_fallen and is_crowded)))
            numbers, coefficients = held.numbers[kept], b[kept]
            held = Rows.join([held.take(kept), *(block.worst for block in reports)])
            b = np.zeros((len(held.y), b.shape[1]))
            b[np.searchsorted(held.numbers, numbers)] = coefficients
        self._adopt(fit, held.X, self._formulation())
        self.support_ = held.numbers[fit.support].astype(np.int32 if X.shape[0] < 2**31 else np.int64)
        self.shape_fit_, self.bytes_moved_ = X.shape, cluster.bytes_moved
        self.kkt_gap_, self.n_iter_ = _gaps(reports), steps if is_classifier(self) else int(np.sum(steps))
        stop = None if self.kkt_gap_.max() <= self.tol else stop or "stalled"
        self.fit_status_ = int(stop is not None)
        return stop

    def _problem(self, surveys: list[Survey], sample: Rows) -> Problem:
        if not len(sample.y):
            raise ValueError("Invalid input - all samples have zero or negative weights.")
        classes, factors = None, np.ones(1)
        if is_classifier(self):
            self.classes_, labels = np.unique(
                np.concatenate([survey.classes for survey in surveys]), return_inverse=True
            )
            if len(self.classes_) < 2:
                raise ValueError("The number of classes has to be greater than one; got 1 class")
            totals = np.concatenate([survey.class_totals for survey in surveys])
            self.class_weight_ = class_weights(self.class_weight, self.classes_, labels, totals)
            classes, factors = self.classes_, self.class_weight_
        self.kernel_ = self._global_kernel(surveys, sample)
        squared = getattr(self, "loss", None) == "squared_hinge"
        return Problem(
            self.kernel_, classes, factors, self.C, squared, getattr(self, "epsilon", 0.0), self.tol
        )

    def _global_kernel(self, surveys: list[Survey], sample: Rows) -> Any:
        """The fitted kernel, in which "scale" stands for the variance of all blocks."""
        weights, means, variances = np.array([survey.moments for survey in surveys]).T
        spread = np.average(variances + (means - np.average(means, weights=weights)) ** 2, weights=weights)
        n_features = sample.X.shape[1]
        if isinstance(self.kernel, str):
            return fitted_kernel(self, np.outer([1, -1], np.full(n_features, spread**0.5)), None, None, 1)
        kernel: Kernel = clone(self.kernel)
        _set_scale(kernel, 1 / n_features / spread if spread > 0 else 1.0)
        return kernel._fitted(sample.X, sample.y, sample.weights, thread_count(self.n_jobs))

    def _solve_held(self, problem: Problem, held: Rows, b: Doubles, deadline: float, steps: int) -> Any:
        formulation, support = self._formulation(), np.flatnonzero(b.any(axis=1))
        trainer = self._trainer(
            formulation,
            tol=self.tol / 2,
            max_time=max(deadline - time.monotonic(), 0),
            max_iter=None if self.max_iter == -1 else max(self.max_iter - steps, 0),
        )
        return trainer.train(
            *self._kernel_source(held.X),
            held.y if problem.classes is None else problem.labels(held.y).astype(np.float64),
            held.weights,
            class_weights=problem.class_weights.tolist(),
            warm_start=(support.astype(np.uint32), b[support].T, formulation.bound),
            threads=thread_count(self.n_jobs),
            progress=None,
        )


def _set_scale(kernel: Kernel, gamma: float) -> None:
    """In these two kernels "scale" has another meaning, which they work out from the sample."""
    if isinstance(kernel, Invariant | LocalityImproved):
        return
    for name, value in kernel.get_params(deep=False).items():
        if isinstance(value, Kernel):
            _set_scale(value, gamma)
        elif isinstance(value, str) and value == "scale":
            kernel.set_params(**{name: gamma})


def _nonzero(rows: Rows, coefficients: Doubles) -> Terms:
    chosen = np.flatnonzero(coefficients.any(axis=1))
    return Terms(rows.take(chosen), coefficients[chosen])


def _gaps(reports: list[blocks.Report]) -> Doubles:
    rising = np.max([report.rising for report in reports], axis=0)
    gaps: Doubles = (rising - np.min([report.falling for report in reports], axis=0)).clip(0)
    return gaps


class DistributedSVC(_Distributed, SVC):
    """`SVC` fitted on Dask arrays, to the same exact solution.

    It takes `SVC`'s parameters, except that `kernel` is a name or a kernel object, `probability` must be
    False and `warm_start` may have no effect. The support vectors must fit in this process.

    Attributes
    ----------
    n_rounds_ : int
        Passes over the blocks in which the solution changed. Up to 20,000 rows are gathered, and need none.
    bytes_moved_ : int
        Rows and coefficients sent to and from the workers, counting a broadcast once.
    """

    _local = SVC
    _rules: ClassVar = {
        **SVC._rules,
        "kernel": _KERNEL,
        "probability": rules.Rule("False", lambda value: not value or value == "deprecated"),
    }


class DistributedSVR(_Distributed, SVR):
    """`SVR` fitted on Dask arrays, to the same exact solution. See `DistributedSVC`."""

    _local = SVR
    _rules: ClassVar = {**SVR._rules, "kernel": _KERNEL}
