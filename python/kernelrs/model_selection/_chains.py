"""Fits several models on one fold, where they differ only in parameters that let them share the work."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelrs import _core
from kernelrs._parameters import check_parameters
from kernelrs._validation import Doubles, Matrix, validate_samples, validate_weights
from kernelrs.kernels._names import is_plain_callable, is_precomputed, named
from kernelrs.model_selection._folds import Data
from kernelrs.neighbors import KNeighborsClassifier, KNeighborsRegressor
from kernelrs.svm import LSSVC, LSSVR, SVC, SVR, NuSVC, NuSVR, OneClassSVM

if TYPE_CHECKING:
    from kernelrs._core import _TrainingSet

SVMS = (SVC, NuSVC, SVR, NuSVR, OneClassSVM)
NEIGHBORS = (KNeighborsClassifier, KNeighborsRegressor)
LEAST_SQUARES = (LSSVC, LSSVR)


class Context(NamedTuple):
    train: Data
    # What the models will be asked about.
    queries: Sequence[Any]
    paths: _core.SvmPaths
    # None in a worker, which is then the only thread.
    threads: int | None


class Family(NamedTuple):
    # The parameters that may differ within a chain.
    varying: frozenset[str]
    # Takes unfitted models, which it leaves alone, and returns fitted ones with the warning that each is due.
    fit: Callable[[Sequence[Any], Context], list[tuple[Any, str | None]]]
    # Whether chains run side by side.
    is_threadsafe: bool = False


def family_of(model: Any) -> Family | None:
    """Subclasses have none, since they may fit differently."""
    if hasattr(model, "_skl_callbacks") or getattr(model, "verbose", False):
        return None
    if type(model) in SVMS:
        # Where a limit or an indefinite kernel is in play, the result depends on the start.
        is_unlimited = model.max_iter == -1 and model.max_time is None
        return SVM_FAMILY if is_unlimited and _has_path(model) else None
    if type(model) in NEIGHBORS:
        return NEIGHBORS_FAMILY
    return LEAST_SQUARES_FAMILY if type(model) in LEAST_SQUARES else None


def _has_path(model: Any) -> bool:
    try:
        check_parameters(model, model._rules)
        return not (is_plain_callable(model.kernel) or is_indefinite(model))
    except TypeError, ValueError, AttributeError:
        # The model's own `fit` will say what is wrong.
        return False


def is_indefinite(model: Any) -> bool:
    """Whether a checked SVM's kernel may have negative eigenvalues. A matrix or a function is trusted."""
    kernel = model.kernel
    if is_precomputed(kernel) or is_plain_callable(kernel):
        return False
    if isinstance(kernel, str):
        kernel = named(kernel, {"degree": model.degree, "coef0": model.coef0})
    return not kernel.positive_semidefinite


def twin(model: Any, **attributes: Any) -> Any:
    """A quick, shallow copy. Like a clone, it has a random generator of its own."""
    other = object.__new__(type(model))
    vars(other).update(vars(model), **attributes)
    if isinstance(getattr(other, "random_state", None), np.random.RandomState):
        other.random_state = copy.deepcopy(other.random_state)
    return other


def prepare_svm(model: Any, data: Data, threads: int) -> tuple[Matrix, _TrainingSet]:
    """Does what `fit` does before it solves. The kernel is not a Python function."""
    check_parameters(model, model._rules)
    X = validate_samples(model, data.X, reset=True)
    weights = validate_weights(data.weights, X.shape[0])
    targets, class_weights = model._targets(data.y, weights)
    model.kernel_ = model._fitted_kernel(X, targets, weights, threads)
    return X, (model._kernel_source(X), targets, weights, class_weights)


def adopt_svm(model: Any, fit: _core.SvmFit, X: Matrix) -> str | None:
    """Does what `fit` does after it solves, and returns its warning."""
    model._adopt(fit, X, model._formulation())
    model._drop_handle()
    return fit.early_stop and model._explain(fit.early_stop)


def _fit_svms(models: Sequence[Any], context: Context) -> list[tuple[Any, str | None]]:
    first = twin(models[0], n_jobs=context.threads or 1)
    X, training_set = prepare_svm(first, context.train, first.n_jobs)
    fitted = [twin(first, **_varying(model, SVM_FAMILY)) for model in models]
    order = sorted(range(len(fitted)), key=lambda index: _difficulty(fitted[index]))
    formulations = [fitted[index]._formulation() for index in order]
    trainer = first._trainer(formulations[0])
    fits = context.paths.train(trainer, formulations, training_set, threads=context.threads)
    return [(model, adopt_svm(model, fits[order.index(index)], X)) for index, model in enumerate(fitted)]


def _varying(model: Any, family: Family) -> dict[str, Any]:
    return {name: getattr(model, name) for name in family.varying if name in model._rules}


def _difficulty(model: Any) -> tuple[float, ...]:
    return getattr(model, "C", 0), -getattr(model, "epsilon", 0), -getattr(model, "nu", 0)


def _fit_neighbors(models: Sequence[Any], context: Context) -> list[tuple[Any, str | None]]:
    for model in models:
        check_parameters(model, model._rules)
    first = twin(models[0], n_jobs=context.threads).fit(*context.train)
    most = min(max(model.n_neighbors for model in models), first.n_samples_fit_)
    found = {id(X): first._voters(X, most) for X in context.queries}

    def voters(k: int) -> Callable[[Any], Any]:
        return lambda X: found[id(X)].first(k) if id(X) in found and k <= most else first._voters(X, k)

    return [
        (twin(first, **_varying(model, NEIGHBORS_FAMILY), _voters=voters(model.n_neighbors)), None)
        for model in models
    ]


def _fit_least_squares(models: Sequence[Any], context: Context) -> list[tuple[Any, str | None]]:
    kept: list[Doubles] = []

    def gram(bound: Any, X: Matrix, copies: int) -> Doubles:
        if not kept:
            kept.append(models[0]._gram(bound, X, copies + 1))
        # A factorisation overwrites its matrix.
        return np.array(kept[0])

    shared = {"_gram": gram} if len(models) > 1 else {}
    fitted = [twin(model, n_jobs=context.threads, **shared).fit(*context.train) for model in models]
    for model in fitted:
        vars(model).pop("_gram", None)
    return [(model, None) for model in fitted]


SVM_FAMILY = Family(frozenset({"C", "nu", "epsilon"}), _fit_svms, is_threadsafe=True)
NEIGHBORS_FAMILY = Family(frozenset({"n_neighbors", "weights", "ties"}), _fit_neighbors)
LEAST_SQUARES_FAMILY = Family(frozenset({"C"}), _fit_least_squares)
