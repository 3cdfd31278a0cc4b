"""What both discriminants share: the axes along which classes lie farthest apart for their spread."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from kernelrs._algebra.scores import decided
from kernelrs._validation import Doubles, MatrixLike


class Discriminant(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin):
    classes_: NDArray[Any]
    n_components: int | None

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The class that `decision_function` favours."""
        decision = self.decision_function(X)
        return decided(self.classes_, decision)

    def _find_axes(self, offsets: Doubles, solved: Doubles, shares: Doubles, count: int) -> Doubles:
        """The `count` leading solutions of B w = l W w, as columns with w'Ww = 1, or zero where l is.

        The rows of `offsets` are the class means less their mean, and `solved` is W^-1 offsets'.
        Each axis points towards the last class.
        """
        if (self.n_components or 0) > count:
            raise ValueError(f"n_components cannot be more than {count} for these classes and features.")
        roots = np.sqrt(shares)
        values, vectors = np.linalg.eigh(roots[:, None] * (offsets @ solved) * roots)
        values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
        values[values <= 1e-14 * values[0]] = 0
        axes = solved @ (roots[:, None] * vectors) / np.sqrt(np.where(values > 0, values, np.inf))
        self._n_features_out = self.n_components or count
        self.explained_variance_ratio_ = values[: self._n_features_out] / (values.sum() or 1)
        return np.asarray(axes * np.where(offsets[-1] @ axes < 0, -1, 1))
