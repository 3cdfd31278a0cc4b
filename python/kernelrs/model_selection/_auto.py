"""SVMs that tune themselves, by climbing a lattice of settings that are a factor of four apart.

The climb starts at the gamma that suits the data's distances. It scores the block of settings around its
centre and moves to the best, until that is the centre itself: so the range widens wherever an edge wins. On
large data it climbs on a subsample first, and each fourfold larger one then only checks and corrects it.
"""

import contextlib
import itertools
import math
import time
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, indexable

from kernelrs import _parameters as rules
from kernelrs._labels import encode_labels
from kernelrs._progress import Report, progress_bar
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    finite_doubles,
    validate_samples,
    validate_target,
    validate_weights,
)
from kernelrs.kernels import Linear
from kernelrs.model_selection._engine import CrossValidator
from kernelrs.model_selection._folds import (
    CV,
    Data,
    Split,
    configured,
    fit_weighted,
    fitted_head,
    is_count,
    make_splits,
)
from kernelrs.model_selection._scoring import SCORING, Scoring
from kernelrs.model_selection._standardizer import PREPROCESSOR, Standardizer, moments
from kernelrs.model_selection._trials import BudgetSpent, Trial, Trials, by_cross_validation
from kernelrs.model_selection._tuned import Tuned
from kernelrs.svm import SVC, SVR
from kernelrs.svm._function_kernel import count

# Each parameter's number of steps from its starting value.
type Point = tuple[int, ...]

STEP = 4.0
# The least number of training rows in a subsample.
FIRST_ROWS = 1000
# Further folds would refine a score by less than settings differ.
ENOUGH_HELD_OUT = 10_000
DISTANCE_ROWS = 300
# A move must gain this share of the score's standard error, or the climb would wander over plateaus.
LEAST_GAIN = 0.1
# The steps that each parameter may take, down and up.
REACH = {"C": (-5, 7), "gamma": (-7, 7), "epsilon": (-4, 2)}
# The share of `max_time` that is kept for the final fit.
REFIT_SHARE = 0.3

_DOCUMENTATION = """
    Parameters
    ----------
    scoring : str or callable, default=None
        What to maximise. None means {score}.
    cv : int, splitter or iterable, default=5, or fewer if rows are too few
        A number means shuffled folds{stratified} that keep each of the `groups` together.{more}
    preprocessor : transformer, default=None
        Comes before all else, and is fitted within each fold. X is then whatever it takes.
    max_time : float, default=None
        Seconds for the search and the final fit together.
    random_state : int or RandomState, default=0
        Draws the folds and the subsamples.
    n_jobs : int, default=all cores
        It changes only the speed.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    best_estimator_ : Pipeline
        A `Standardizer` named "scale" and the SVM named "svm", after any "preprocess", fitted on all rows.
    best_params_ : dict
        The SVM's chosen parameters.
    best_score_ : float
        Their cross-validated score, which is a little optimistic. NaN if there was no time or data for one.
    history_ : list of Trial
        What was tried, in order. On large data the first trials are on subsamples.
    """


def typical_gamma(X: Matrix, weights: Doubles, rng: np.random.RandomState) -> float:
    """One over the median squared distance between distinct rows."""
    rows = np.flatnonzero(weights)
    rows = rng.choice(rows, DISTANCE_ROWS, replace=False) if len(rows) > DISTANCE_ROWS else rows
    products = Linear()(X[rows], n_jobs=1)
    norms = products.diagonal()[:, None] + products.diagonal()
    squares = norms - 2 * products
    apart = np.triu(squares > 1e-12 * norms)
    if not apart.any():
        return 1.0
    order, relative = np.argsort(squares[apart]), weights[rows] / weights[rows].max()
    shares = np.cumsum(np.outer(relative, relative)[apart][order])
    return float(1 / squares[apart][order[np.searchsorted(shares, shares[-1] / 2)]])


def subsample(splits: list[Split], size: int, priority: Doubles, may_drop: bool) -> list[Split]:
    """The first rows by priority on each side of each split, and only as many splits as are needed."""

    def first(rows: NDArray[np.intp]) -> NDArray[np.intp]:
        return rows if len(rows) <= size else np.sort(rows[np.argsort(priority[rows])[:size]])

    splits = [(first(train), first(test)) for train, test in splits]
    held_out = np.cumsum([len(test) for _, test in splits])
    return splits[: 1 + np.searchsorted(held_out, ENOUGH_HELD_OUT)] if may_drop else splits


class _Auto(Tuned):
    _rules: ClassVar = {
        "scoring": SCORING,
        "cv": CV,
        "preprocessor": PREPROCESSOR,
        "max_time": rules.MAX_TIME,
        "random_state": rules.RANDOM_STATE,
        "n_jobs": rules.N_JOBS,
        "verbose": rules.VERBOSE,
    }

    def _targets(self, y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """The checked targets, and each row's stratum."""
        raise NotImplementedError

    def _start(self, y: NDArray[Any], weights: Doubles) -> tuple[dict[str, float], dict[str, float]]:
        """The starting values of the searched parameters other than gamma, and the fixed ones."""
        raise NotImplementedError

    def _pipeline(self, svm: Any) -> Pipeline:
        first = [] if self.preprocessor is None else [("preprocess", self.preprocessor)]
        return Pipeline([*first, ("scale", Standardizer()), ("svm", svm)])

    def fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Choose the parameters, and fit on all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Weighs each row in the scaling, the fits and the scores.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group are never on both sides of a split.
        """
        with self._fitting(), progress_bar(type(self).__name__, "score", self.verbose) as report:
            began, rng = time.monotonic(), check_random_state(self.random_state)
            samples = validate_samples(self, X, reset=True) if self.preprocessor is None else indexable(X)[0]
            targets, strata = self._targets(validate_target(self, y, count(samples)))
            weights = validate_weights(sample_weight, len(targets))
            data = Data(samples, targets, None if sample_weight is None else weights)
            template = self._template()
            start, fixed = self._start(targets, weights)
            # Weights multiply C. Where they count repeats, the light ones are 1.
            start["C"] /= float(np.quantile(weights[weights > 0], 0.1, method="higher"))
            start["gamma"] = typical_gamma(fitted_head(template[:-1], data)[1].X, weights, rng)
            template[-1].set_params(**fixed)
            self._search(template, start, data, self._stages(data, weights, strata, groups, rng), report)
            model = configured(template, _prefixed(self.best_params_))
            if self.max_time is not None:
                model[-1].max_time = max(
                    began + self.max_time - time.monotonic(), REFIT_SHARE * self.max_time
                )
            self._adopt(fit_weighted(model, data._replace(X=X)))
            if report:
                report("refit", 1, self.best_score_)
        return self

    def _stages(
        self, data: Data, weights: Doubles, strata: NDArray[np.intp], groups: Any, rng: np.random.RandomState
    ) -> list[list[Split]]:
        """The splits at each size of subsample. There are none if the data is too small to hold any out."""
        if self.cv is None and len(weights) < 4:
            return []
        # R^2 is undefined on one row, which is all that small groups or zero weights may leave in a fold.
        fewest = 2 if is_count(self.cv) and not is_classifier(self) and self.scoring in (None, "r2") else 1
        splits = []
        for split in make_splits(self.cv, data, groups, is_classifier(self), rng):
            train, test = (rows[weights[rows] > 0] for rows in split)
            if len(train) and len(test) >= fewest and (np.ptp(strata[train]) or not is_classifier(self)):
                splits.append((train, test))
        if not splits:
            return []
        # Each class is spread evenly over the order, and has a row at the very start.
        order = np.lexsort((rng.random_sample(len(strata)), strata))
        counts = np.bincount(strata)
        priority = (np.argsort(order) - (np.cumsum(counts) - counts)[strata]) / counts[strata]
        sizes = [max(len(rows) for split in splits for rows in split)]
        while sizes[0] >= 2 * FIRST_ROWS:
            sizes.insert(0, max(FIRST_ROWS, sizes[0] // 4))
        return [subsample(splits, size, priority, may_drop=self.cv is None) for size in sizes]

    def _search(
        self,
        template: Any,
        start: dict[str, float],
        data: Data,
        stages: list[list[Split]],
        report: Report | None,
    ) -> None:
        scoring = Scoring(template, self.scoring)
        if self.scoring is None and getattr(template[-1], "probability", False):
            template = configured(template, {"svm__probability": False})
        seconds = None if self.max_time is None else (1 - REFIT_SHARE) * self.max_time
        judges = [
            by_cross_validation(CrossValidator(template, data, splits, scoring, keeps_folds=True))
            for splits in stages
        ]
        climb = _Climb(start, Trials(lambda *_: iter(()), math.inf, seconds, 10 + 10 * len(stages), report))
        with contextlib.suppress(BudgetSpent):
            for stage, splits in enumerate(stages):
                climb.trials.restart(judges.pop(0))
                climb.run(len(splits), is_first=stage == 0)
        self.best_params_, self.best_score_ = climb.parameters(climb.centre), climb.score
        self.history_ = [
            trial._replace(params={name.removeprefix("svm__"): value for name, value in trial.params.items()})
            for trial in climb.trials.history
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _prefixed(parameters: dict[str, float]) -> dict[str, float]:
    return {f"svm__{name}": value for name, value in parameters.items()}


class _Climb:
    def __init__(self, start: dict[str, float], trials: Trials) -> None:
        self.start, self.trials, self.score = start, trials, math.nan
        self.centre: Point = (0,) * len(start)

    def parameters(self, point: Point) -> dict[str, float]:
        return {
            name: value * STEP**steps for (name, value), steps in zip(self.start.items(), point, strict=True)
        }

    def _around(self, is_first: bool) -> list[Point]:
        """The centre first. C and gamma trade against each other, so they also move together."""
        points = []
        for move in itertools.product((0, -1, 1), repeat=len(self.start)):
            steps = dict(zip(self.start, move, strict=True))
            both = steps["C"] * steps["gamma"]
            if np.count_nonzero(move) <= 1 or (not steps.get("epsilon") and (is_first or both < 0)):
                point = tuple(np.add(self.centre, move).tolist())
                if all(REACH[name][0] <= at <= REACH[name][1] for name, at in zip(steps, point, strict=True)):
                    points.append(point)
        return points

    def run(self, n_splits: int, is_first: bool) -> None:
        while True:
            points = self._around(is_first)
            trials = self.trials.run([_prefixed(self.parameters(point)) for point in points])
            scored: dict[Point, Trial] = {
                point: trial for point, trial in zip(points, trials, strict=True) if trial.status != "failed"
            }
            if not scored:
                raise self.trials.failure()
            best, here = max(scored, key=lambda point: scored[point].score), scored.get(self.centre)
            self.centre, self.score = best, scored[best].score
            if here and not self.score - here.score > LEAST_GAIN * here.spread / math.sqrt(n_splits):
                return


class AutoSVC(ClassifierMixin, _Auto):
    __doc__ = (
        "An RBF `SVC` that standardises the data and chooses its own C and gamma.\n"
        + _DOCUMENTATION.format(
            score="accuracy",
            stratified=", stratified by class,",
            more="""
    class_weight : dict or "balanced", default=None
        Weighs the classes in each fit. To weigh them in the choice too, set `scoring="balanced_accuracy"`.
    probability : bool, default=False
        Whether to offer `predict_proba`.""",
        )
    )
    _rules: ClassVar = {**_Auto._rules, "class_weight": rules.CLASS_WEIGHT, "probability": rules.BOOLEAN}

    def __init__(
        self,
        *,
        scoring: Any = None,
        cv: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        preprocessor: Any = None,
        max_time: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.scoring = scoring
        self.cv = cv
        self.class_weight = class_weight
        self.probability = probability
        self.preprocessor = preprocessor
        self.max_time = max_time
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _template(self) -> Any:
        shared = ("class_weight", "probability", "random_state", "n_jobs")
        svm = SVC(**{name: getattr(self, name) for name in shared})
        return self._pipeline(svm)

    def _targets(self, y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
        return y, encode_labels(y, self.n_jobs)[1]

    def _start(self, y: NDArray[Any], weights: Doubles) -> tuple[dict[str, float], dict[str, float]]:
        return {"C": 4.0}, {}


class AutoSVR(RegressorMixin, _Auto):
    __doc__ = (
        "An RBF `SVR` that standardises X and chooses its own C, gamma and epsilon, in the units of y.\n"
    ) + _DOCUMENTATION.format(score="R^2", stratified="", more="")

    def __init__(
        self,
        *,
        scoring: Any = None,
        cv: Any = None,
        preprocessor: Any = None,
        max_time: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.scoring = scoring
        self.cv = cv
        self.preprocessor = preprocessor
        self.max_time = max_time
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _template(self) -> Any:
        return self._pipeline(SVR(n_jobs=self.n_jobs))

    def _targets(self, y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
        return finite_doubles(y, "y"), np.zeros(len(y), np.intp)

    def _start(self, y: NDArray[Any], weights: Doubles) -> tuple[dict[str, float], dict[str, float]]:
        unit = math.sqrt(moments(y[weights > 0, None], weights[weights > 0])[1][0]) or 1.0
        return {"C": 4 * unit, "epsilon": 0.1 * unit}, {"tol": 1e-3 * unit}
