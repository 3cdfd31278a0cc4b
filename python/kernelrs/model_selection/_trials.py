"""A search's memory and budget: what it has tried, with what result, and when it must stop."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kernelrs._progress import Report
from kernelrs._validation import Doubles
from kernelrs.model_selection._engine import CrossValidator, candidates_of, token
from kernelrs.model_selection._folds import Parameters
from kernelrs.model_selection._results import describe


class Trial(NamedTuple):
    """One evaluation of a search's criterion.

    Attributes
    ----------
    params : dict
    score : float
        Higher is better, so errors and bounds are negated. NaN if it failed.
    spread : float
        The standard deviation over the folds, or NaN if there are none.
    seconds : float
    status : {"ok", "stalled", "failed"}
        A stalled trial has a score, from a solver that stopped short of `tol`.
    message : str or None
        The warning or the error.
    gradient : dict or None
        The score's derivative in the logarithm of each parameter, if the search asked for it.
    """

    params: dict[str, Any]
    score: float
    spread: float
    seconds: float
    status: str = "ok"
    message: str | None = None
    gradient: dict[str, Any] | None = None


# Takes candidates and the seconds left, and yields each one's position with its trial, in any order.
type Judge = Callable[[Sequence[Parameters], float], Iterator[tuple[int, Trial]]]


class SearchError(ValueError, TypeError):
    """Every candidate failed. Bad input raises either of these types in a single fit."""


class BudgetSpent(Exception):
    """Its argument names the limit."""


@contextlib.contextmanager
def noting_stalls() -> Iterator[Callable[[], str | None]]:
    """Holds convergence warnings back. Yields a function that takes the latest, and passes on all others."""
    others: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)

            def take() -> str | None:
                stalls = [str(note.message) for note in caught if note.category is ConvergenceWarning]
                others.extend(note for note in caught if note.category is not ConvergenceWarning)
                caught.clear()
                return stalls[-1] if stalls else None

            yield take
    finally:
        for note in {str(note.message): note for note in others}.values():
            warnings.warn_explicit(note.message, note.category, note.filename, note.lineno)


def concluded(trial: Trial, error: Exception | None, stall: str | None) -> Trial:
    if error is not None or math.isnan(trial.score):
        return trial._replace(
            score=math.nan, status="failed", message=describe(error) if error else "The score is NaN."
        )
    return trial._replace(status="stalled", message=stall) if stall else trial


def by_cross_validation(validator: CrossValidator) -> Judge:
    def judge(settings: Sequence[Parameters], seconds: float) -> Iterator[tuple[int, Trial]]:
        done: list[list[tuple[Any, float, str | None]]] = [[] for _ in settings]
        cells = validator.cells(candidates_of(validator.estimator, settings), seconds)
        with noting_stalls() as take_stall, contextlib.closing(cells):
            for cell in cells:
                folds = done[cell.candidate]
                folds.append(
                    (cell.fit_error or cell.scores[0], cell.fit_seconds + cell.score_seconds, take_stall())
                )
                if len(folds) == len(validator.splits):
                    results, times, stalls = zip(*folds, strict=True)
                    error = next((result for result in results if isinstance(result, Exception)), None)
                    scores = np.array([math.nan] if error else results, dtype=np.float64)
                    trial = Trial(
                        dict(settings[cell.candidate]), float(scores.mean()), float(scores.std()), sum(times)
                    )
                    yield cell.candidate, concluded(trial, error, next(filter(None, stalls), None))

    return judge


class Trials:
    """Evaluates each candidate once, and raises `BudgetSpent` at a limit. `planned` scales the progress."""

    def __init__(
        self, judge: Judge, most: float, seconds: float | None, planned: int, report: Report | None
    ) -> None:
        self.history: list[Trial] = []
        self.most, self._planned, self._report = most, planned, report
        self._start, self._seconds = time.monotonic(), math.inf if seconds is None else seconds
        self._end = self._start + self._seconds
        self.restart(judge)

    def restart(self, judge: Judge) -> None:
        """Goes on under another judge, whose scores cannot be compared with those so far."""
        self._judge = judge
        self._known: dict[Any, Trial] = {}

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def allow_share(self, share: float) -> None:
        """Limits the next trials to a share of the time that is left overall."""
        now = time.monotonic()
        self._end = now + share * (self._start + self._seconds - now)

    @property
    def best(self) -> Trial | None:
        """The first of the highest scores under the present judge."""
        scored = (trial for trial in self._known.values() if trial.status != "failed")
        return max(scored, key=lambda trial: trial.score, default=None)

    def run(self, settings: Sequence[Parameters]) -> list[Trial]:
        keys = [_key(parameters) for parameters in settings]
        new = {
            key: parameters for key, parameters in zip(keys, settings, strict=True) if key not in self._known
        }
        allowed = list(new)[: int(min(len(new), self.most - len(self.history)))]
        if allowed:
            self._evaluate(allowed, [new[key] for key in allowed])
        if len(allowed) < len(new):
            raise BudgetSpent("max_evaluations")
        return [self._known[key] for key in keys]

    def losses(self, settings: Sequence[Parameters]) -> Doubles:
        """What an optimiser minimises: infinite for a failure."""
        return np.array(
            [math.inf if trial.status == "failed" else -trial.score for trial in self.run(settings)]
        )

    def _evaluate(self, keys: list[Any], settings: list[Parameters]) -> None:
        if self.seconds_left <= 0:
            raise BudgetSpent("max_time")
        results: Any = self._judge(settings, self.seconds_left)
        try:
            with contextlib.closing(results):
                for position, trial in results:
                    self._known[keys[position]] = trial
                    self.history.append(trial)
                    if self._report:
                        done = max(
                            len(self.history) / self._planned,
                            (time.monotonic() - self._start) / self._seconds,
                        )
                        self._report("trial", done, best.score if (best := self.best) else math.nan)
        except TimeoutError:
            raise BudgetSpent("max_time") from None

    def failure(self) -> ValueError:
        if not self.history:
            return ValueError("max_time was too short to evaluate a single candidate.")
        reasons = "\n".join(list(dict.fromkeys(str(trial.message) for trial in self.history))[:3])
        return SearchError(f"All the {len(self.history)} candidates failed:\n{reasons}")


def _key(parameters: Parameters) -> Any:
    return tuple(
        (name, value.tobytes() if isinstance(value, np.ndarray) else token(value))
        for name, value in sorted(parameters.items())
    )
