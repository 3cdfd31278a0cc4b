"""Scorers, and the short cuts that the usual ones allow."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import check_scoring, get_scorer, get_scorer_names, r2_score

from kernelrs import _parameters as rules
from kernelrs._validation import Doubles
from kernelrs.model_selection._folds import Data

# Takes the targets, their predictions and their weights.
type Metric = Callable[[Any, NDArray[Any], Doubles | None], float]

SCORING = (
    rules.NONE
    | rules.CALLABLE
    | rules.Rule("a scorer's name", lambda name: isinstance(name, str) and name in get_scorer_names())
)


def _accuracy(y: Any, predicted: NDArray[Any], weights: Doubles | None) -> float:
    return float(np.average(np.asarray(y) == predicted, weights=weights))


def _r2(y: Any, predicted: NDArray[Any], weights: Doubles | None) -> float:
    return float(r2_score(y, predicted, sample_weight=weights))


class Scoring:
    """`scoring` as scikit-learn reads it: None, a name, a callable, or a list or dict of several."""

    def __init__(self, estimator: Any, scoring: Any, raises: bool = True) -> None:
        self.given, self.scorer = scoring, check_scoring(estimator, scoring, raise_exc=raises)
        several = scoring.values() if isinstance(scoring, dict) else scoring
        parts = several if isinstance(scoring, dict | list | tuple) else [scoring]
        # Such scorers only ask for predictions, so a pipeline's last step can stand in for the whole.
        self.only_predicts = all(isinstance(part, str | None | type(get_scorer("r2"))) for part in parts)

    def metric(self, model: Any, y: Any) -> Metric | None:
        """For one of our own models, the function of its predictions that is this score, if it is known."""
        if is_classifier(model) and self.given in (None, "accuracy") and np.ndim(y) == 1:
            return _accuracy
        return _r2 if is_regressor(model) and self.given in (None, "r2") else None

    def __call__(self, estimator: Any, data: Data) -> Any:
        arguments = estimator, data.X, *([] if data.y is None else [data.y])
        if data.weights is None:
            return self.scorer(*arguments)
        # Under routing, a pipeline refuses weights that its last step has not requested.
        with config_context(enable_metadata_routing=False):
            return self.scorer(*arguments, sample_weight=data.weights)
