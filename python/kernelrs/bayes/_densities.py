"""The Bayes rule for class densities of any form."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from kernelrs._algebra.covariance import class_priors, class_rows
from kernelrs._algebra.scores import class_labels
from kernelrs._parameters import Rule
from kernelrs._validation import Doubles, MatrixLike, validate_samples
from kernelrs.bayes._rule import BayesRule
from kernelrs.kernels._bound import dense_doubles, take_rows


def _log_density_of(density: Any) -> Any:
    names = ("score_samples", "logpdf", "logpmf")
    return next((getattr(density, name) for name in names if hasattr(density, name)), None)


def _are_densities(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return all(map(_log_density_of, value.values() if isinstance(value, Mapping) else value))
    return hasattr(value, "fit") and hasattr(value, "score_samples")


class BayesClassifier(BayesRule):
    """The maximum-posterior rule for any class densities.

    Parameters
    ----------
    densities : estimator, list or dict
        An estimator whose `score_samples` is a log density, such as `KernelDensity` or `GaussianMixture`,
        of which a clone is fitted to each class. Or one density per class, in the order of the sorted classes
        or keyed by class: such an estimator, or a frozen SciPy distribution, continuous or discrete.
        A univariate distribution applies to each feature independently.
    priors : array-like of shape (n_classes,), default=the shares of the classes

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    priors_ : ndarray of shape (n_classes,)
    densities_ : list of length n_classes
    """

    _rules: ClassVar = {
        "densities": Rule(
            "an estimator with score_samples, or a list or dict of such or of distributions", _are_densities
        )
    }

    def __init__(self, densities: Any, priors: ArrayLike | None = None) -> None:
        self.densities = densities
        self.priors = priors

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Finds the classes and their priors, and fits those densities that are estimators."""
        with self._fitting():
            samples = dense_doubles(validate_samples(self, X, reset=True))
            self.classes_, labels = class_labels(self, y, len(samples))
            self.priors_ = class_priors(self.priors, np.bincount(labels).astype(np.float64))
            self.densities_ = [
                clone(density).fit(take_rows(samples, rows)) if hasattr(density, "score_samples") else density
                for density, rows in zip(self._one_per_class(), class_rows(labels), strict=True)
            ]
        return self

    def log_likelihood(self, X: MatrixLike) -> Doubles:
        """ln p(x | class), of shape (n_samples, n_classes)."""
        densities = self._handle()
        samples = dense_doubles(validate_samples(self, X, reset=False))
        likelihoods = np.empty((len(samples), len(self.classes_)), order="F")
        for column, label, density in zip(likelihoods.T, self.classes_, densities, strict=True):
            if getattr(density, "dim", samples.shape[1]) != samples.shape[1]:
                raise ValueError(f"The density of class {label} has {density.dim} features, unlike X.")
            values = np.asarray(_log_density_of(density)(samples), dtype=np.float64)
            if values.size not in (len(samples), samples.size) or np.isnan(values).any():
                raise ValueError(f"The density of class {label} must give one number, not NaN, per sample.")
            if values.size > len(samples):
                values = values.reshape(samples.shape)
                # One impossible feature outweighs another's pole.
                values = np.where(np.isneginf(values).any(axis=1, keepdims=True), -np.inf, values).sum(axis=1)
            column[:] = values.ravel()
        return likelihoods

    def _build_handle(self) -> list[Any]:
        return self.densities_

    def _one_per_class(self) -> list[Any]:
        classes, densities = self.classes_.tolist(), self.densities
        if isinstance(densities, Mapping):
            densities = [densities[label] for label in classes if label in densities]
        elif not isinstance(densities, list | tuple):
            densities = [densities] * len(classes)
        if len(densities) != len(classes):
            raise ValueError(f"densities must hold one density for each of the classes {classes}.")
        return list(densities)
