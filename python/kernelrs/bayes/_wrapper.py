"""What the rules that wrap another classifier share."""

from typing import Any

from sklearn.base import ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import get_tags

from kernelrs._estimator import Estimator


class Wrapper(ClassifierMixin, MetaEstimatorMixin, Estimator):
    """Hands X to the wrapped classifier untouched, so it takes whatever that takes."""

    estimator: Any

    def _adopt(self, fitted: Any) -> None:
        self.estimator_, self.classes_ = fitted, fitted.classes_

    def _build_handle(self) -> Any:
        return self.estimator_

    @property
    def n_features_in_(self) -> Any:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags
