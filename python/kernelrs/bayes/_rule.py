"""The maximum-posterior rule on any class densities, in log space."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from kernelrs._algebra.scores import as_decision, decided, difference, logarithm, normalised
from kernelrs._estimator import Estimator
from kernelrs._validation import Doubles, MatrixLike


class BayesRule(ClassifierMixin, Estimator):
    classes_: NDArray[Any]
    priors_: Doubles

    def log_likelihood(self, X: MatrixLike) -> Doubles:
        """ln p(x | class), of shape (n_samples, n_classes)."""
        raise NotImplementedError

    def log_likelihood_ratio(self, X: MatrixLike, pair: tuple[Any, Any] | None = None) -> Doubles:
        """ln p(x | b) - ln p(x | a) for the classes `pair = (a, b)`, which two classes need not name.

        The priors play no part. It is 0 where both densities vanish.
        """
        likelihoods, columns = self._relative_likelihood(X), self._positions(pair)
        if len(columns) != 2:
            raise ValueError("With more than two classes, name the two to compare: pair=(a, b).")
        return difference(likelihoods[:, columns[1]], likelihoods[:, columns[0]])

    def predict_joint_log_proba(self, X: MatrixLike) -> Doubles:
        """ln p(x, class), of shape (n_samples, n_classes)."""
        return self.log_likelihood(X) + logarithm(self.priors_)

    def predict_log_proba(self, X: MatrixLike) -> Doubles:
        """ln P(class | x). Where no class gives x any density, the posteriors are the priors."""
        return normalised(self._scores(X), log=True)

    def predict_proba(self, X: MatrixLike) -> Doubles:
        """P(class | x), of shape (n_samples, n_classes)."""
        return normalised(self._scores(X))

    def decision_function(self, X: MatrixLike) -> Doubles:
        """The log odds of the second class of two, or else the log posteriors up to a term per sample."""
        return as_decision(self._scores(X))

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The class of greatest posterior probability."""
        decision = self.decision_function(X)
        return decided(self.classes_, decision)

    def _relative_likelihood(self, X: MatrixLike) -> Doubles:
        """May leave out a term that all classes share."""
        return self.log_likelihood(X)

    def _scores(self, X: MatrixLike) -> Doubles:
        scores = self._relative_likelihood(X)
        log_priors = logarithm(self.priors_)
        if np.isfinite(scores).all():
            scores += log_priors
            return scores
        scores[:, self.priors_ == 0] = -np.inf
        # Classes that tie at an infinite likelihood, of either sign, are told apart by their priors.
        best = scores.max(axis=1, keepdims=True)
        untied: Doubles = np.where(np.isinf(best), np.where(scores == best, 0, -np.inf), scores)
        return untied + log_priors

    def _positions(self, pair: tuple[Any, Any] | None) -> list[int]:
        known = self.classes_.tolist()
        if pair is None:
            return list(range(len(known)))
        if len(pair) != 2 or any(label not in known for label in pair):
            raise ValueError(f"pair must be two of the classes {known}. Got {pair!r}.")
        return [known.index(label) for label in pair]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
