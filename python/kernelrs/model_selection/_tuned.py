"""What a search offers once it has refitted its best candidate."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from kernelrs._estimator import Estimator
from kernelrs._validation import MatrixLike
from kernelrs.model_selection._folds import Data
from kernelrs.model_selection._scoring import Scoring


def _offers(method: str) -> Callable[[Any], bool]:
    return lambda search: hasattr(vars(search).get("best_estimator_", search._template()), method)


class Tuned(Estimator):
    best_estimator_: Any

    def _template(self) -> Any:
        """The unfitted estimator whose parameters are searched."""
        raise NotImplementedError

    def _adopt(self, fitted: Any) -> None:
        self.best_estimator_ = fitted
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(fitted, name):
                setattr(self, name, getattr(fitted, name))

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @available_if(_offers("predict"))
    def predict(self, X: MatrixLike) -> Any:
        """The predictions of `best_estimator_`."""
        return self._best().predict(X)

    @available_if(_offers("decision_function"))
    def decision_function(self, X: MatrixLike) -> Any:
        """The decision function of `best_estimator_`."""
        return self._best().decision_function(X)

    @available_if(_offers("predict_proba"))
    def predict_proba(self, X: MatrixLike) -> Any:
        """The probabilities of `best_estimator_`."""
        return self._best().predict_proba(X)

    @available_if(_offers("predict_log_proba"))
    def predict_log_proba(self, X: MatrixLike) -> Any:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)

    def score(self, X: MatrixLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The score that `scoring` names, or else the estimator's own."""
        best = self._best()
        return float(Scoring(best, self.scoring)(best, Data.checked(X, y, sample_weight)))
