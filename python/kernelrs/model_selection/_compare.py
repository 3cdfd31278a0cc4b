"""A first look at which family of models suits some data."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

from kernelrs import _parameters as rules
from kernelrs._progress import progress_bar
from kernelrs._validation import MatrixLike
from kernelrs.model_selection._engine import CrossValidator
from kernelrs.model_selection._folds import CV, Data, has_classes, make_splits
from kernelrs.model_selection._scoring import SCORING, Scoring
from kernelrs.model_selection._standardizer import PREPROCESSOR, Standardizer
from kernelrs.model_selection._trials import by_cross_validation

# The dense methods cost the cube of their basis, so they get no more samples than this for one.
BASIS = 2000


class Result(NamedTuple):
    """One model's mean score, its standard deviation over the folds, and the seconds for all the folds.

    If the model failed, the score is NaN and `error` says why.
    """

    name: str
    score: float
    spread: float
    seconds: float
    error: str | None


class Comparison(list[Result]):
    """A list of `Result`, best first, that prints as a table. `pandas.DataFrame` takes it."""

    def __repr__(self) -> str:
        width = max([5, *(len(row.name) for row in self)])
        lines = [f"{'model':{width}}  {'score':>9}  {'spread':>9}  {'seconds':>8}"]
        for name, score, spread, seconds, error in self:
            outcome = (
                f"failed: {error.splitlines()[0]}"
                if error
                else f"{score:9.4g}  {spread:9.2g}  {seconds:8.3f}"
            )
            lines.append(f"{name:{width}}  {outcome}")
        return "\n".join(lines)


def judge_task(values: NDArray[Any], counts: NDArray[Any]) -> str:
    """Whole numbers are classes if they are few, or if none is rare, as the tail of a count would be."""
    if values.dtype.kind not in "fiu" or len(values) <= 2:
        return "classification"
    is_even = counts.min() >= max(5, counts.mean() / 4) and (len(values) <= 100 or values.dtype.kind != "f")
    are_classes = (len(values) <= 20 or is_even) and counts.mean() >= 2 and not (values % 1).any()
    return "classification" if are_classes else "regression"


def _classifiers(basis: int | None) -> list[Any]:
    from kernelrs import bayes, discriminant_analysis, neighbors, neural_network, svm

    return [
        svm.SVC(),
        svm.LSSVC(n_basis=basis),
        discriminant_analysis.KernelFisherDiscriminant(n_basis=basis),
        discriminant_analysis.FisherDiscriminant(),
        bayes.GaussianBayes(),
        neighbors.KNeighborsClassifier(),
        neighbors.PrototypeClassifier(),
        neural_network.MLPClassifier(),
        neural_network.RBFNetworkClassifier(),
        neural_network.Perceptron(),
    ]


def _regressors(basis: int | None) -> list[Any]:
    from kernelrs import neighbors, neural_network, svm

    return [
        svm.SVR(),
        svm.LSSVR(n_basis=basis),
        neighbors.KNeighborsRegressor(),
        neural_network.MLPRegressor(),
        neural_network.RBFNetworkRegressor(),
    ]


def _families(classifies: bool, n_rows: int, options: dict[str, Any]) -> dict[str, Any]:
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.dummy import DummyClassifier, DummyRegressor
    from sklearn.preprocessing import StandardScaler

    models = {"baseline": DummyClassifier() if classifies else DummyRegressor()}
    for model in (_classifiers if classifies else _regressors)(BASIS if n_rows > 2 * BASIS else None):
        model.set_params(**{name: value for name, value in options.items() if name in model.get_params()})
        scaled = model if classifies else TransformedTargetRegressor(model, transformer=StandardScaler())
        models[type(model).__name__] = make_pipeline(Standardizer(), scaled)
    return models


def compare(
    X: MatrixLike,
    y: Any,
    *,
    task: str = "auto",
    models: Mapping[str, Any] | None = None,
    preprocessor: Any = None,
    scoring: Any = None,
    cv: Any = None,
    groups: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    verbose: bool | int = False,
) -> Comparison:
    """Cross-validate each family of kernelrs, untuned and standardised, and a baseline, on the same folds.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" takes the kind of the given `models`, or else reads y: whole numbers are classes if they are
        few, or if none is rare.
    models : dict, default=None
        Estimators by name, to run as they are in place of ours.
    preprocessor : transformer, default=None
        Comes before all else, and is fitted within each fold. X is then whatever it takes.
    scoring : str or callable, default=None
        None means accuracy, or R^2.
    cv : int, splitter or iterable, default=5
        A number means shuffled folds, stratified by class.
    groups : array-like of shape (n_samples,), default=None
        Rows of one group are never on both sides of a split.
    random_state : int or RandomState, default=0
    n_jobs : int, default=all cores
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    Comparison
        The baseline predicts the commonest class, or the mean. A model that fails is a row with an `error`.
    """
    for name, value, rule in [
        ("task", task, rules.one_of("auto", "classification", "regression")),
        ("models", models, rules.NONE | rules.instance_of(Mapping)),
        ("preprocessor", preprocessor, PREPROCESSOR),
        ("scoring", scoring, SCORING),
        ("cv", cv, CV),
        ("random_state", random_state, rules.RANDOM_STATE),
        ("n_jobs", n_jobs, rules.N_JOBS),
    ]:
        rules.check_parameter("compare", name, value, rule)
    data, classifies = Data.checked(X, y, None), task == "classification"
    if task == "auto":
        has_labels = (
            has_classes(y, True) and judge_task(*np.unique(y, return_counts=True)) == "classification"
        )
        classifies = all(map(is_classifier, models.values())) if models else has_labels
    splits = make_splits(cv, data, groups, classifies, random_state)
    if models is None:
        models = _families(classifies, len(splits[0][0]), {"random_state": random_state, "n_jobs": n_jobs})
    rows = []
    with progress_bar("compare", None, verbose) as report:
        for name, model in models.items():
            whole = model if preprocessor is None else make_pipeline(preprocessor, model)
            validator = CrossValidator(
                whole, data, splits, Scoring(whole, scoring), n_jobs=n_jobs, aside=False
            )
            [(_, trial)] = by_cross_validation(validator)([{}], math.inf)
            error = trial.message if trial.status == "failed" else None
            rows.append(Result(name, trial.score, trial.spread, trial.seconds, error))
            if report:
                report("model", len(rows) / len(models), 0)
    return Comparison(sorted(rows, key=lambda row: math.inf if row.error else -row.score))
