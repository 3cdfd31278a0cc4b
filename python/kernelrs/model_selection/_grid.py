"""scikit-learn's two searches, with a route of their own for the estimators whose fits can share work."""

import contextlib
import operator
import time
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any, Self

import sklearn
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils import check_random_state, indexable

from kernelrs import _parameters as rules
from kernelrs._estimator import all_or_nothing
from kernelrs._threads import thread_count
from kernelrs._validation import MatrixLike
from kernelrs.model_selection._chains import twin
from kernelrs.model_selection._engine import Candidate, Cell, CrossValidator, candidates_of
from kernelrs.model_selection._folds import (
    CV,
    FOLDS,
    Data,
    Parameters,
    configured,
    fit_weighted,
    fold_splitter,
    has_classes,
    is_count,
    last_step,
    numbered_splits,
)
from kernelrs.model_selection._results import cv_results, report_failures
from kernelrs.model_selection._scoring import SCORING, Scoring

# Other values go to the parent, which says what is wrong with them.
_SHARED_RULES = {
    "scoring": SCORING | rules.instance_of(list) | rules.instance_of(tuple) | rules.instance_of(dict),
    "n_jobs": rules.N_JOBS,
    "refit": rules.BOOLEAN | rules.CALLABLE | rules.instance_of(str),
    "cv": CV,
    "verbose": rules.VERBOSE,
    "error_score": rules.one_of("raise") | rules.instance_of(Real),
    "return_train_score": rules.BOOLEAN,
}


class _SharedSearch:
    estimator: Any
    scoring: Any
    n_jobs: int | None
    refit: Any
    cv: Any
    verbose: int
    error_score: Any
    return_train_score: bool

    def _settings(self) -> Iterable[Parameters]:
        raise NotImplementedError

    def fit(self, X: MatrixLike, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, and refit the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
        **params
            As in scikit-learn. Given `groups`, a `cv` that is None or a number keeps each group in one fold.
        """
        with all_or_nothing(self):
            settings, candidates = [], []
            if self._may_share(params):
                # A look at the candidates must not use up the draws that the parent would make.
                random = check_random_state(getattr(self, "random_state", None))
                settings = list(twin(self, random_state=random)._settings())
                candidates = candidates_of(self.estimator, settings)
            shares = any(candidate.family for candidate in candidates)
            with self._splitting(y, params.get("groups"), shares):
                if shares:
                    list(self._settings())  # Now the draws are used.
                    self._fit_shared(settings, candidates, X, y, **params)
                else:
                    super().fit(X, y, **params)  # type: ignore[misc]
            self.shared_ = shares
        return self

    @contextlib.contextmanager
    def _splitting(self, y: Any, groups: Any, shares: bool) -> Iterator[None]:
        """Inspects the labels once. Both routes then find a splitter in `cv`, in place of a number."""
        given, is_number = self.cv, is_count(self.cv) and CV.accepts(self.cv)
        classifies = hasattr(self.estimator, "fit") and is_classifier(self.estimator)
        # A user's own splitter and estimator may take labels that cannot be sorted.
        is_inspected = is_number or shares
        stratified = is_inspected and has_classes(y, classifies)
        try:
            if is_number:
                self.cv = fold_splitter(given or FOLDS, stratified, groups)
            yield
        except TypeError, ValueError:
            if not is_inspected:
                has_classes(y, classifies)
            raise
        finally:
            self.cv = given

    def _may_share(self, params: dict[str, Any]) -> bool:
        if (
            type(self) not in (GridSearchCV, RandomizedSearchCV)
            or not all(rule.accepts(getattr(self, name)) for name, rule in _SHARED_RULES.items())
            or not hasattr(self.estimator, "fit")
            or any(hasattr(owner, "_skl_callbacks") for owner in (self, self.estimator))
            or sklearn.get_config()["enable_metadata_routing"]
            or not params.keys() <= {"groups", "sample_weight"}
        ):
            return False
        if params.get("sample_weight") is None:
            return True
        scorer_takes_weights = self.scoring is None or (
            isinstance(self.scoring, str)
            and "sample_weight" in get_scorer(self.scoring).get_metadata_routing().score.requests
        )
        return scorer_takes_weights and not last_step(self.estimator)[0]

    def _fit_shared(
        self,
        settings: list[Parameters],
        candidates: list[Candidate],
        X: MatrixLike,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> None:
        data, scoring = Data.checked(X, y, sample_weight), Scoring(self.estimator, self.scoring, self._raises)
        named = self.scoring if isinstance(self.scoring, dict | list | tuple) else None
        if named is not None:
            self._check_refit_names(list(named))
        cells = self._cells(candidates, data, indexable(groups)[0], scoring)
        if not self._raises:
            report_failures(cells, self.error_score)
        several = next(
            (cell.scores[0] for cell in cells if cell.scores and isinstance(cell.scores[0], dict)), named
        )
        self.multimetric_ = several is not None
        names = ["score"] if several is None else self._check_refit_names(list(several))
        self.cv_results_ = cv_results(settings, cells, names, 1 + self.return_train_score, self.error_score)
        self.scorer_ = scoring.scorer
        if named is not None:
            given = named if isinstance(named, dict) else dict(zip(named, named, strict=True))
            self.scorer_ = {name: check_scoring(self.estimator, part) for name, part in given.items()}
        if self.refit or not self.multimetric_:
            self._choose(self.refit if self.multimetric_ else "score")
        if self.refit:
            self.best_estimator_, start = configured(self.estimator, self.best_params_), time.perf_counter()
            fit_weighted(self.best_estimator_, data)
            self.refit_time_ = time.perf_counter() - start
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_

    @property
    def _raises(self) -> bool:
        return isinstance(self.error_score, str)

    def _check_refit_names(self, names: list[str]) -> list[str]:
        if not (self.refit is False or callable(self.refit) or self.refit in names):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key, a callable or "
                f"False. Got {self.refit!r} instead."
            )
        return names

    def _cells(self, candidates: list[Candidate], data: Data, groups: Any, scoring: Scoring) -> list[Cell]:
        splitter = model_selection.check_cv(self.cv)
        splits = numbered_splits(splitter, data, groups)
        self.n_splits_ = splitter.get_n_splits(data.X, data.y, groups=groups)
        if not splits or len(splits) != self.n_splits_:
            raise ValueError(
                f"No fits were performed: cv gave {len(splits)} splits, and promised {self.n_splits_}."
            )
        if self.verbose:
            print(f"Fitting {len(splits)} folds for each of {len(candidates)} candidates")
        # In the parent, each of `n_jobs` processes would use the estimator's own threads.
        own = next(candidate.model.n_jobs for candidate in candidates if candidate.family)
        threads = max(thread_count(own if rules.N_JOBS.accepts(own) else 1), thread_count(self.n_jobs or 1))
        validator = CrossValidator(
            self.estimator, data, splits, scoring, n_jobs=threads, train_scores=self.return_train_score
        )
        cells = []
        with contextlib.closing(validator.cells(candidates)) as results:
            for cell in results:
                for error in (cell.fit_error, *cell.scores):
                    if self._raises and isinstance(error, Exception):
                        raise error
                if self.verbose > 1:
                    outcome = cell.fit_error or cell.scores[0]
                    print(f"[CV {cell.split + 1}/{len(splits)}] candidate {cell.candidate}: {outcome}")
                cells.append(cell)
        return cells

    def _choose(self, name: str) -> None:
        results = self.cv_results_
        if callable(self.refit):
            self.best_index_ = operator.index(self.refit(results))
            if not 0 <= self.best_index_ < len(results["params"]):
                raise IndexError("best_index_ index out of range")
        else:
            self.best_index_ = results[f"rank_test_{name}"].argmin()
            self.best_score_ = results[f"mean_test_{name}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]


class GridSearchCV(_SharedSearch, model_selection.GridSearchCV):
    """scikit-learn's `GridSearchCV`, with its parameters, attributes and results.

    For our SVMs, k-nearest neighbours and LS-SVMs, alone or as a pipeline's last step, it preprocesses each
    fold once, starts each SVM from the solution for the previous C, searches once for every number of
    neighbours, and computes an LS-SVM's kernel matrix once for every C. It then runs on threads, and each
    chain's time is divided evenly among its candidates. Everything else goes to scikit-learn's `fit`.

    Attributes
    ----------
    shared_ : bool
        Whether the last fit took the route that shares work.
    """

    def _settings(self) -> Iterable[Parameters]:
        settings: Iterable[Parameters] = model_selection.ParameterGrid(self.param_grid)
        return settings


class RandomizedSearchCV(_SharedSearch, model_selection.RandomizedSearchCV):
    """scikit-learn's `RandomizedSearchCV`, which shares work as our `GridSearchCV` does."""

    def _may_share(self, params: dict[str, Any]) -> bool:
        return rules.integer(1).accepts(self.n_iter) and super()._may_share(params)

    def _settings(self) -> Iterable[Parameters]:
        settings: Iterable[Parameters] = model_selection.ParameterSampler(
            self.param_distributions, self.n_iter, random_state=self.random_state
        )
        return settings
