"""Cross-validates many candidates, doing once whatever they have in common.

Candidates with the same preprocessing share each fold's transformed rows. Among those, candidates that differ
only in their family's varying parameters form a chain, which is fitted together. Folds share nothing.
"""

import contextlib
import functools
import itertools
import math
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Real
from typing import Any, NamedTuple

from joblib.parallel import get_active_backend
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from kernelrs import _core
from kernelrs._threads import thread_count
from kernelrs.model_selection._chains import Context, Family, family_of, twin
from kernelrs.model_selection._folds import (
    Data,
    Parameters,
    Split,
    configured,
    fit_weighted,
    fitted_head,
    head_of,
    last_step,
    transformed,
)
from kernelrs.model_selection._scoring import Scoring

# With more training rows, one solve keeps all threads busy, and one at a time needs less memory.
SIDE_BY_SIDE_ROWS = 20_000
# Between calls, up to this many folds keep their transformed rows.
KEPT_FOLDS = 10


class Candidate(NamedTuple):
    """Unfitted: the steps before the last, and the last with its prefix. Equal keys mean equal settings."""

    head: Any
    prefix: str
    model: Any
    family: Family | None
    head_key: Hashable
    chain_key: Hashable


class Fold(NamedTuple):
    head: Any
    train: Data
    # The held-out rows, and the training rows if they are scored too: as the scorer takes them.
    scored: list[Data]


class Cell(NamedTuple):
    """One candidate on one split. A score that could not be computed is the exception that was raised."""

    candidate: int
    split: int
    # For the held-out rows, then for the training rows. Empty if the fit failed.
    scores: list[Any]
    fit_seconds: float
    score_seconds: float
    fit_error: Exception | None


class _Fitted(NamedTuple):
    model: Any
    warning: str | None
    seconds: float
    # For each of the scored parts, if that is all the scorer needs.
    predictions: list[Any] | None = None
    predict_seconds: float = 0.0


def _awaited(future: Future[list[_Fitted]]) -> list[_Fitted]:
    # A second Ctrl-C can break `futures.wait`, which is written in Python, but not a plain lock.
    (running := threading.Lock()).acquire()
    future.add_done_callback(lambda _: running.release())
    # An endless wait would not wake for a signal that another thread received.
    while not running.acquire(timeout=0.05):
        pass
    return future.result()


def _narrowness(candidate: Candidate) -> float:
    """Narrow kernels take longest, so they go first and leave no thread idle at the end."""
    gamma = getattr(candidate.model, "gamma", None)
    return float(gamma) if isinstance(gamma, Real) else 0.0


def token(value: Any) -> Any:
    """Equal only for values that configure an estimator alike, while both exist."""
    return (type(value), value) if isinstance(value, Real | str | None) else id(value)


def _is_pairwise(estimator: Any) -> bool:
    return bool(get_tags(estimator).input_tags.pairwise)


def candidates_of(estimator: Any, settings: Sequence[Parameters]) -> list[Candidate]:
    (prefix, last), base_head, candidates = last_step(estimator), head_of(estimator), []
    last, is_pairwise = clone(last, safe=False), _is_pairwise(estimator)
    plain = {prefix + name for name in getattr(last, "_rules", ())} if family_of(last) else set()
    for index, parameters in enumerate(settings):
        if plain and all(name in plain and not callable(value) for name, value in parameters.items()):
            own = {name.removeprefix(prefix): value for name, value in parameters.items()}
            head, own_prefix, model = base_head, prefix, twin(last, **own)
        else:
            whole = configured(estimator, parameters)
            head, (own_prefix, model) = head_of(whole), last_step(whole)
        family, head_key, chain_key = family_of(model), [], []
        for name, value in sorted(parameters.items()):
            if not (name.startswith(own_prefix) or f"{name}__" == own_prefix):
                head_key.append((name, token(value)))
            elif family is None or name.removeprefix(own_prefix) not in family.varying:
                chain_key.append((name, token(value)))
        if head is None and _is_pairwise(model) != is_pairwise:
            head_key.append(("pairwise", None))
        key = tuple(chain_key) if family else index
        candidates.append(Candidate(head, own_prefix, model, family, tuple(head_key), key))
    return candidates


class CrossValidator:
    """`n_jobs` is the number of threads for our own models, with None for what each model asks.

    Without `aside`, chains never run side by side, so that their seconds add up to the time taken.
    """

    def __init__(
        self,
        estimator: Any,
        data: Data,
        splits: Sequence[Split],
        scoring: Scoring,
        *,
        n_jobs: int | None = None,
        train_scores: bool = False,
        keeps_folds: bool = False,
        aside: bool = True,
    ) -> None:
        self.estimator, self.data, self.splits, self.scoring = estimator, data, splits, scoring
        self.n_jobs, self.train_scores, self.aside = n_jobs, train_scores, aside
        self._kept: dict[int, Fold] | None = {} if keeps_folds and len(splits) <= KEPT_FOLDS else None

    def cells(self, candidates: Sequence[Candidate], seconds: float = math.inf) -> Generator[Cell]:
        """Each cell comes just after its warnings. SVMs raise `TimeoutError` once the seconds are up."""
        groups: dict[Hashable, dict[Hashable, list[int]]] = {}
        for index, candidate in enumerate(candidates):
            groups.setdefault(candidate.head_key, {}).setdefault(candidate.chain_key, []).append(index)
        if type(get_active_backend()[0]).__name__ == "DaskDistributedBackend":
            chains = [chain for chains in groups.values() for chain in chains.values()]
            yield from self._cells_from_cluster(candidates, chains, seconds)
            return
        n_jobs = getattr(candidates[0].model, "n_jobs", None) if self.n_jobs is None else self.n_jobs
        threads, paths = (
            thread_count(n_jobs if candidates[0].family else self.n_jobs),
            _core.SvmPaths(seconds),
        )
        n_chains = len(self.splits) * sum(map(len, groups.values()))
        is_small = max(len(train) for train, _ in self.splits) <= SIDE_BY_SIDE_ROWS
        side_by_side = self.aside and is_small and 1 < threads <= 2 * n_chains - 1
        started: deque[Callable[[], Iterator[Cell]]] = deque()
        workers = ThreadPoolExecutor(threads)
        try:
            for split, fold, chain in self._chains(candidates, groups):
                members = [candidates[index] for index in chain]
                is_aside = side_by_side and members[0].family is not None and members[0].family.is_threadsafe
                fit = functools.partial(self._fit, members, fold, paths, None if is_aside else threads)
                result = functools.partial(_awaited, workers.submit(fit)) if is_aside else fit
                started.append(functools.partial(self._score, result, members, chain, split, fold))
                while len(started) > (4 * threads if is_aside else 0):
                    yield from started.popleft()()
            while started:
                yield from started.popleft()()
        finally:
            # First, and with no Python call before it, in which a second Ctrl-C could land.
            paths.cancel()
            workers.shutdown(cancel_futures=True)

    def _cells_from_cluster(
        self, candidates: Sequence[Candidate], chains: list[list[int]], seconds: float
    ) -> Iterator[Cell]:
        """One task for each chain on each split. The data goes as bare arrays, which joblib sends once."""
        task = delayed(
            functools.partial(_chain_on_worker, self.estimator, self.scoring, self.train_scores, seconds)
        )
        calls = (
            task([candidates[index] for index in chain], chain, split, *rows, *self.data)
            for split, rows in enumerate(self.splits)
            for chain in chains
        )
        for cell, warning in itertools.chain.from_iterable(Parallel(n_jobs=-1)(calls)):
            if warning:
                warnings.warn(warning, ConvergenceWarning, stacklevel=2)
            yield cell

    def _chains(
        self, candidates: Sequence[Candidate], groups: dict[Hashable, dict[Hashable, list[int]]]
    ) -> Iterator[tuple[int, Fold | Exception, list[int]]]:
        for split in range(len(self.splits)):
            for head_key, chains in groups.items():
                # Only the estimator's own preprocessing is sure to be asked for again.
                kept = {} if head_key or self._kept is None else self._kept
                fold: Fold | Exception
                try:
                    first = candidates[next(iter(chains.values()))[0]]
                    fold = kept[split] = kept.get(split) or self._fold(first, *self.splits[split])
                except Exception as error:
                    fold = error
                ordered = sorted(chains.values(), key=lambda chain: -_narrowness(candidates[chain[0]]))
                yield from ((split, fold, chain) for chain in ordered)

    def _fold(self, candidate: Candidate, train_rows: Any, test_rows: Any) -> Fold:
        columns = train_rows if _is_pairwise(candidate.head or candidate.model) else None
        train, test = self.data.take(train_rows, columns), self.data.take(test_rows, columns)
        head, ready = fitted_head(candidate.head, train)
        scored = [test, train] if self.train_scores else [test]
        return Fold(
            head, ready, [transformed(head if self.scoring.only_predicts else None, part) for part in scored]
        )

    def _fit(
        self, members: list[Candidate], fold: Fold | Exception, paths: _core.SvmPaths, threads: int | None
    ) -> list[_Fitted]:
        if isinstance(fold, Exception):
            return [_Fitted(fold, None, 0.0)] * len(members)
        family, start = members[0].family, time.perf_counter()
        try:
            if family is None:
                model = clone(members[0].model)
                fit_weighted(model, fold.train.copied())
                return [_Fitted(model, None, time.perf_counter() - start)]
            queries = [part.X for part in fold.scored] if self.scoring.only_predicts or not fold.head else []
            models = family.fit(
                [member.model for member in members], Context(fold.train, queries, paths, threads)
            )
        except TimeoutError:
            raise
        except Exception as error:
            if len(members) == 1:
                return [_Fitted(error, None, time.perf_counter() - start)]
            return [self._fit([member], fold, paths, threads)[0] for member in members]
        seconds = (time.perf_counter() - start) / len(members)
        return [self._predicted(_Fitted(*model, seconds), fold) for model in models]

    def _predicted(self, fitted: _Fitted, fold: Fold) -> _Fitted:
        start = time.perf_counter()
        # What fails here fails again in the scorer, which reports it.
        with contextlib.suppress(Exception):
            if self.scoring.metric(fitted.model, fold.train.y):
                predictions = [fitted.model.predict(part.X) for part in fold.scored]
                return fitted._replace(predictions=predictions, predict_seconds=time.perf_counter() - start)
        return fitted

    def _score(
        self,
        result: Callable[[], list[_Fitted]],
        members: list[Candidate],
        chain: list[int],
        split: int,
        fold: Any,
    ) -> Iterator[Cell]:
        for index, member, fitted in zip(chain, members, result(), strict=True):
            if isinstance(fitted.model, Exception):
                yield Cell(index, split, [], fitted.seconds, 0.0, fitted.model)
                continue
            if fitted.warning:
                warnings.warn(fitted.warning, ConvergenceWarning, stacklevel=2)
            start = time.perf_counter()
            scores = [self._score_part(fitted, member.prefix, fold, part) for part in range(len(fold.scored))]
            seconds = fitted.predict_seconds + time.perf_counter() - start
            yield Cell(index, split, scores, fitted.seconds, seconds, None)

    def _score_part(self, fitted: _Fitted, prefix: str, fold: Fold, part: int) -> Any:
        model, data = fitted.model, fold.scored[part]
        try:
            if fitted.predictions and (metric := self.scoring.metric(model, data.y)):
                return metric(data.y, fitted.predictions[part], data.weights)
            if prefix and not self.scoring.only_predicts:
                model = Pipeline([*(fold.head.steps if fold.head else ()), (prefix[:-2], model)])
                data = data.copied() if fold.head else data
            return self.scoring(model, data)
        except Exception as error:
            return error


def _chain_on_worker(
    estimator: Any,
    scoring: Scoring,
    train_scores: bool,
    seconds: float,
    members: list[Candidate],
    chain: list[int],
    split: int,
    train_rows: Any,
    test_rows: Any,
    *data: Any,
) -> list[tuple[Cell, str | None]]:
    """Each member's cell and warning, found on one thread, since the worker runs other tasks too."""
    validator = CrossValidator(
        estimator, Data(*data), [(train_rows, test_rows)], scoring, train_scores=train_scores
    )
    _, fold, _ = next(validator._chains(members, {None: {None: [0]}}))
    fits = validator._fit(members, fold, _core.SvmPaths(seconds), 1)
    cells = validator._score(
        lambda: [fit._replace(warning=None) for fit in fits], members, chain, split, fold
    )
    return list(zip(cells, (fit.warning for fit in fits), strict=True))
