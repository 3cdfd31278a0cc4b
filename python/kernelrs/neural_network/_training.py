"""One call's training of a multilayer perceptron: what happens between the epochs that the core runs."""

import itertools
import math
import time
import warnings
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from kernelrs import _core
from kernelrs._progress import Report
from kernelrs._threads import single_threaded_libraries, thread_count
from kernelrs._validation import Doubles, Matrix, to_core
from kernelrs.neural_network._shared import shuffle

if TYPE_CHECKING:
    from kernelrs._core import _Examples
    from kernelrs.neural_network._mlp_base import MultilayerPerceptron

AUTO_BATCH_SIZE = 200
# The adaptive schedule divides the rate by five, until it is this small.
LEAST_RATE = 1e-6


class Examples(NamedTuple):
    X: Matrix
    # A vector of class positions, or a matrix with a column per output.
    targets: Matrix
    weights: Doubles | None
    # What each sample adds to the divisor of its batch's loss.
    counts: Doubles | None

    def take(self, rows: NDArray[np.int64]) -> Examples:
        return Examples._make(None if part is None else part[rows] for part in self)

    def for_core(self) -> _Examples:
        return to_core(self.X), to_core(self.targets), self.weights, self.counts


class Training:
    """Trains `model` from its present weights, and records the course of it in the model's attributes."""

    def __init__(self, model: MultilayerPerceptron, examples: Examples, validation: Examples | None) -> None:
        self.model, self.examples, self.validation = model, examples.for_core(), validation
        self.deadline = time.monotonic() + (model.max_time or math.inf)
        self.shapes = [np.shape(weights) for weights in model.coefs_]
        layers = zip(model.coefs_, model.intercepts_, strict=True)
        self.start: NDArray[Any] = np.concatenate(
            [np.ravel(part) for layer in layers for part in layer], dtype=model._dtype()
        )
        widths = [self.shapes[0][0], *(width for _, width in self.shapes)]
        self.trainer = _core.NetworkTrainer(
            widths,
            model.activation,
            model.out_activation_,
            model.loss,
            model.alpha,
            self.start,
            thread_count(model.n_jobs),
        )

    def descend(
        self,
        rows: NDArray[np.int64],
        random: np.random.RandomState,
        report: Report | None,
        *,
        incremental: bool,
    ) -> None:
        """Runs epochs of sgd or adam, or just one that goes on from the last if `incremental`."""
        model, trainer = self.model, self.trainer
        optimizer = self._optimizer(incremental)
        batch_size = self._batch_size(len(rows))
        if model.dropout:
            # An integer random_state starts every partial_fit alike, so the samples seen count too.
            trainer.drop_out(model.dropout, int(random.randint(2**62, dtype=np.int64)) + model.t_)
        best, complaint, diverged = self.start, None, False
        for epoch in range(1 if incremental else model.max_iter):
            if model.shuffle:
                shuffle(rows, random, model.n_jobs)
            error, penalty, seen = trainer.epoch(
                self.examples,
                rows,
                batch_size,
                self._rule(optimizer.learning_rate),
                self.deadline - time.monotonic(),
            )
            model.n_iter_, model.t_ = epoch + 1, model.t_ + seen
            stopped = self._record(error, penalty, report)
            if self._note_progress():
                best = self._state()
            if model.solver == "sgd" and model.learning_rate == "invscaling":
                optimizer.learning_rate = model.learning_rate_init / (model.t_ + 1) ** model.power_t
            diverged = not math.isfinite(model.loss_) and not np.isfinite(self._state()).all()
            if stopped or diverged or self._has_stalled(optimizer):
                break
            if complaint := self._out_of_time():
                break
        else:
            if not incremental:
                complaint = (
                    f"Stochastic Optimizer: Maximum iterations ({model.max_iter}) reached and the "
                    "optimization hasn't converged yet."
                )
        parameters, optimizer.averages = np.split(self._state(planes=3), [len(self.start)])
        optimizer.steps = trainer.steps
        overflowed = not (math.isfinite(model.loss_) and np.isfinite(optimizer.averages).all())
        # An earlier fit's record was set on other rows, so missing it is no reason to undo this fit.
        keeps_best = model.early_stopping and (best is not self.start or self._is_cold() or overflowed)
        self._finish(best if keeps_best else parameters.copy())
        if overflowed or (not incremental and self._has_worsened(rows)):
            complaint = f"Training diverged: the loss ended at {model.loss_:.3g}. {self._advice()}"
        if complaint:
            warnings.warn(complaint, ConvergenceWarning, stacklevel=5)

    def minimize(self, rows: NDArray[np.int64], report: Report | None) -> None:
        """Runs SciPy's L-BFGS."""
        from scipy.optimize import minimize

        model, terms, stopped, complaint = self.model, (math.nan, math.nan), False, None

        def objective(parameters: Any, /) -> tuple[float, Doubles]:
            nonlocal terms
            gradient = np.empty(len(parameters))
            self.trainer.load(np.asarray(parameters, self.start.dtype))
            terms = self.trainer.measure(self.examples, rows, gradient)
            return sum(terms), gradient

        def after_iteration(intermediate_result: Any) -> None:
            nonlocal stopped, complaint
            model.n_iter_ += 1
            if (stopped := self._record(*terms, report)) or (complaint := self._out_of_time()):
                raise StopIteration

        model.n_iter_ = 0
        options: Any = {"maxiter": model.max_iter, "maxfun": model.max_fun, "gtol": model.tol}
        # Threads in SciPy's vector operations would compete with ours, and change the rounding.
        with single_threaded_libraries(), np.errstate(over="ignore"):
            result = minimize(
                objective,
                self.start.astype(np.float64),
                method="L-BFGS-B",
                jac=True,
                callback=after_iteration,
                options=options,
            )
            objective(result.x)
        model.loss_ = model._reported_error(terms[0]) + terms[1]
        self._finish(self._state())
        if not math.isfinite(model.loss_):
            complaint = f"Training diverged: the loss ended at {model.loss_}. {self._advice()}"
        elif result.status and not (stopped or complaint):
            complaint = (
                f"lbfgs failed to converge after {model.n_iter_} iteration(s): {result.message}. "
                f"Raise max_iter or max_fun. {self._advice()}"
            )
        if complaint:
            warnings.warn(complaint, ConvergenceWarning, stacklevel=5)

    def _optimizer(self, incremental: bool) -> SimpleNamespace:
        """Gives the model a new optimiser state, which after `partial_fit` is a copy of the last."""
        model, last = self.model, getattr(self.model, "_optimizer", None)
        schedule = (model.solver, model.learning_rate, model.learning_rate_init)
        model._optimizer = SimpleNamespace(schedule=schedule, learning_rate=float(model.learning_rate_init))
        if incremental and last is not None and last.schedule[0] == model.solver:
            self.trainer.load(np.concatenate([self.start, last.averages], dtype=self.start.dtype))
            self.trainer.steps = last.steps
            if last.schedule == schedule:
                model._optimizer.learning_rate = last.learning_rate
        return model._optimizer

    def _batch_size(self, n_rows: int) -> int:
        if isinstance(self.model.batch_size, str):
            return n_rows if self.model.batch_size == "full" else min(AUTO_BATCH_SIZE, n_rows)
        if self.model.batch_size > n_rows:
            warnings.warn(
                f"`batch_size` is larger than the sample size, and is clipped to {n_rows}.", stacklevel=6
            )
        return min(self.model.batch_size, n_rows)

    def _rule(self, rate: float) -> tuple[str, float, float, float, float]:
        model = self.model
        if model.solver == "adam":
            return "adam", rate, model.beta_1, model.beta_2, model.epsilon
        return "nesterov" if model.nesterovs_momentum else "momentum", rate, model.momentum, 0, 0

    def _record(self, error: float, penalty: float, report: Report | None) -> bool:
        """Adds an iteration to the curves. Returns whether the target is met or a callback says to stop."""
        model = self.model
        model.loss_ = model._reported_error(error) + penalty
        model.loss_curve_.append(model.loss_)
        if model.verbose > 1:
            print(f"Iteration {model.n_iter_}, loss = {model.loss_:.8f}")
        if self.validation is not None:
            self._validate(self.validation)
        elif report:
            self._publish(self._state())
        step = "iteration" if model.solver == "lbfgs" else "epoch"
        stopped = report is not None and report(step, model.n_iter_ / model.max_iter, model.loss_)
        return stopped or (model.target_loss is not None and model.loss_ <= model.target_loss)

    def _validate(self, validation: Examples) -> None:
        model = self.model
        self._publish(self._state())
        error, _ = self.trainer.measure(
            validation.for_core(), np.arange(validation.X.shape[0], dtype=np.int64)
        )
        outputs = model._outputs(validation.X)
        model.validation_loss_curve_.append(model._reported_error(error))
        with np.errstate(over="ignore", invalid="ignore"):
            score = model._validation_score(outputs, validation) if np.isfinite(outputs).all() else math.nan
        model.validation_scores_.append(score)
        if model.verbose > 1:
            print(f"Validation score: {score:f}")

    def _note_progress(self) -> bool:
        """Counts the epochs that gain less than `tol`. Returns whether this one validated best."""
        model = self.model
        if model.early_stopping:
            gain = model.validation_scores_[-1] - model.best_validation_score_
            if gain > 0:
                model.best_validation_score_ = model.validation_scores_[-1]
        else:
            gain = model.best_loss_ - model.loss_
            model.best_loss_ = min(model.best_loss_, model.loss_)
        model._no_improvement_count = 0 if gain >= model.tol else model._no_improvement_count + 1
        return bool(model.early_stopping and gain > 0)

    def _has_stalled(self, optimizer: SimpleNamespace) -> bool:
        """The adaptive schedule answers a stall with a lower rate, while it can."""
        model = self.model
        if model._no_improvement_count <= model.n_iter_no_change:
            return False
        if (model.solver, model.learning_rate) != (
            "sgd",
            "adaptive",
        ) or optimizer.learning_rate <= LEAST_RATE:
            return True
        optimizer.learning_rate /= 5
        model._no_improvement_count = 0
        return False

    def _out_of_time(self) -> str | None:
        if time.monotonic() < self.deadline:
            return None
        return f"Training stopped at max_time={self.model.max_time} seconds, before it converged."

    def _has_worsened(self, rows: NDArray[np.int64]) -> bool:
        """Whether the error is far above that at the start: first on a few rows, which costs little."""
        end = self._state()

        def error(parameters: NDArray[Any], rows: NDArray[np.int64]) -> float:
            self.trainer.load(parameters)
            return self.trainer.measure(self.examples, rows)[0]

        # A warm start may begin at a minimum, where a restarted optimiser's noise would count as worsening.
        return self._is_cold() and all(
            error(end, some) > 2 * error(self.start, some) for some in (rows[:32], rows)
        )

    def _is_cold(self) -> bool:
        return bool(len(self.model.loss_curve_) == self.model.n_iter_)

    def _advice(self) -> str:
        if self.model.solver == "lbfgs":
            return "Scale the features and the targets, for example with StandardScaler."
        return (
            f"Lower learning_rate_init (now {self.model.learning_rate_init:g}), or scale the features "
            "and the targets, for example with StandardScaler."
        )

    def _state(self, planes: int = 1) -> NDArray[Any]:
        state = np.empty(planes * len(self.start), self.start.dtype)
        self.trainer.save(state)
        return state

    def _publish(self, parameters: NDArray[Any]) -> None:
        ends = itertools.accumulate(((fan_in + 1) * width for fan_in, width in self.shapes), initial=0)
        layers = [
            parameters[start:end].reshape(-1, width)
            for (start, end), (_, width) in zip(itertools.pairwise(ends), self.shapes, strict=True)
        ]
        self.model.coefs_ = [layer[:-1] for layer in layers]
        self.model.intercepts_ = [layer[-1] for layer in layers]

    def _finish(self, parameters: NDArray[Any]) -> None:
        if not np.isfinite(parameters).all():
            raise ValueError(
                "Solver produced non-finite parameter weights. The input data may contain large values "
                f"and need to be preprocessed. Training diverged in iteration {self.model.n_iter_}. "
                + self._advice()
            )
        self._publish(parameters)
