"""The Bayes rule for normal classes."""

import itertools
import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import ndtr
from sklearn.utils import check_random_state

from kernelrs import _parameters as rules
from kernelrs._algebra import covariance
from kernelrs._algebra.covariance import Moments
from kernelrs._algebra.scores import class_labels, logarithm, normalised
from kernelrs._validation import Doubles, MatrixLike, finite_doubles, validate_samples, validate_weights
from kernelrs.bayes._normal import Normals, chernoff_distance
from kernelrs.bayes._rule import BayesRule


class GaussianBayes(BayesRule):
    """The maximum-posterior rule for classes with normal densities.

    "full" covariances give quadratic discriminant analysis, "tied" linear, and "diag" naive Bayes.
    What is not given is estimated by maximum likelihood. `from_parameters` needs no data at all.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    priors : array-like of shape (n_classes,), default=the shares of the classes
    means : array-like of shape (n_classes, n_features), default=None
    covariances : array-like, default=None
        In the shape of `covariances_`. All three follow the order of the sorted classes.
    shrinkage : float in [0, 1] or "auto", default=None
        A number s gives (1 - s) C + s (trace(C) / n_features) I. "auto" moves "full" and "tied" covariances
        towards the pooled variances by an amount found from the data. None does so only if one is singular.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    priors_ : ndarray of shape (n_classes,)
    means_ : ndarray of shape (n_classes, n_features)
    covariances_ : ndarray
        After shrinkage. The shape is (n_classes, n_features, n_features) if "full", (n_features, n_features)
        if "tied", (n_classes, n_features) if "diag" and (n_classes,) if "spherical".
    features_ : ndarray of int
        The columns that the densities cover. Constant and redundant columns are left out.
    """

    _sources = ("means_", "features_")
    _rules: ClassVar = {
        "covariance_type": rules.one_of("full", "tied", "diag", "spherical"),
        "shrinkage": covariance.SHRINKAGE,
    }

    def __init__(
        self,
        covariance_type: str = "full",
        *,
        priors: ArrayLike | None = None,
        means: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
        shrinkage: float | str | None = None,
    ) -> None:
        self.covariance_type = covariance_type
        self.priors = priors
        self.means = means
        self.covariances = covariances
        self.shrinkage = shrinkage

    @classmethod
    def from_parameters(
        cls,
        means: ArrayLike,
        covariances: ArrayLike,
        priors: ArrayLike | None = None,
        *,
        covariance_type: str = "full",
    ) -> Self:
        """A fitted model of the classes 0, 1, ..., whose priors are equal unless given."""
        model = cls(covariance_type, priors=priors, means=means, covariances=covariances)
        centres = finite_doubles(means, "means")
        if centres.ndim != 2:
            raise ValueError(f"means must have shape (n_classes, n_features), not {centres.shape}.")
        return model.fit(centres, np.arange(len(centres)))

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimates what was not given. A whole-number weight equals repeating the row."""
        with self._fitting():
            samples = validate_samples(self, X, reset=True)
            self.classes_, labels = class_labels(self, y, samples.shape[0])
            weights = validate_weights(sample_weight, len(labels))
            shape = (len(self.classes_), samples.shape[1])
            means = None if self.means is None else _given(self.means, "means", shape)
            is_diagonal = self.covariance_type in ("diag", "spherical")
            kind = "diag" if is_diagonal or self.covariances is not None else self.covariance_type
            moments = covariance.class_moments(samples, labels, weights, kind, means)
            self.priors_, self.means_ = covariance.class_priors(self.priors, moments.counts), moments.means
            if self.covariances is not None:
                # They carry no sampling noise, as if from a huge sample.
                moments = Moments(np.full(shape[0], 1e100), self.means_, self._given_covariances(*shape))
            if is_diagonal:
                spherical = self.covariance_type == "spherical"
                variances, self.features_ = covariance.regularise_variances(
                    moments, self.shrinkage, spherical
                )
                self.covariances_ = variances[:, 0].copy() if spherical else variances
                self._factors = np.sqrt(variances[:, self.features_])
            else:
                matrices, self.features_, self._factors = covariance.regularise(moments, self.shrinkage)
                self.covariances_ = matrices[0] if self.covariance_type == "tied" else matrices
        return self

    def log_likelihood(self, X: MatrixLike) -> Doubles:
        """ln p(x | class) on the columns `features_`, of shape (n_samples, n_classes)."""
        normals: Normals = self._handle()
        return normals.log_densities(validate_samples(self, X, reset=False))

    def chernoff_bound(self, s: float | None = None) -> float:
        """An upper bound on the error probability, if the classes are as the model says.

        For two classes it is the integral of (P_0 p_0)^s (P_1 p_1)^(1-s), at the best s in [0, 1] unless one
        is given. For more it is the sum over all pairs, which may exceed 1.
        """
        rules.check_parameter("chernoff_bound", "s", s, rules.NONE | rules.number(0, 1, "[]"))
        normals: Normals = self._handle()
        pairs = itertools.combinations(np.flatnonzero(self.priors_).tolist(), 2)
        return sum((_chernoff_bound(s, self.priors_[[a, b]], *normals.contrast(a, b)) for a, b in pairs), 0.0)

    def bhattacharyya_bound(self) -> float:
        """The Chernoff bound at s = 1/2."""
        return self.chernoff_bound(0.5)

    def error_probability(self, n_samples: int = 100_000, random_state: Any = 0) -> float:
        """The probability of a wrong decision, if the classes are as the model says.

        It is exact for two classes with a tied covariance. Otherwise it is the mean of 1 - max P(class | x)
        over `n_samples` points drawn from the model, with a standard error under 0.5 / sqrt(n_samples).
        """
        rules.check_parameter("error_probability", "n_samples", n_samples, rules.integer(1))
        normals: Normals = self._handle()
        log_priors = logarithm(self.priors_)
        if normals.is_tied and len(log_priors) == 2 and (gap := math.hypot(*normals.contrast(0, 1)[0])):
            shift = (log_priors[1] - log_priors[0]) / gap
            return float(self.priors_ @ ndtr(np.array([shift, -shift]) - gap / 2))
        rng, error = check_random_state(random_state), 0.0
        for label in np.flatnonzero(self.priors_).tolist():
            scores = normals.sample_log_densities(label, math.ceil(n_samples * self.priors_[label]), rng)
            error += self.priors_[label] * (1 - normalised(scores + log_priors).max(axis=1)).mean()
        return float(error)

    def _given_covariances(self, n_classes: int, width: int) -> Doubles:
        shapes = {
            "full": (n_classes, width, width),
            "tied": (width, width),
            "diag": (n_classes, width),
            "spherical": (n_classes,),
        }
        given = _given(self.covariances, "covariances", shapes[self.covariance_type])
        if self.covariance_type in ("diag", "spherical"):
            given = np.broadcast_to(given.reshape(n_classes, -1), shapes["diag"])
            is_valid = given.min() >= 0
        else:
            given = given.reshape(-1, width, width)
            scales = np.sqrt(abs(given.diagonal(axis1=1, axis2=2))) + 1e-150
            unit = given / scales[:, :, None] / scales[:, None]
            is_valid = abs(unit - unit.swapaxes(1, 2)).max() < 1e-6 and np.linalg.eigvalsh(unit).min() > -1e-6
        if not is_valid:
            raise ValueError("The covariances must be symmetric and positive semidefinite.")
        return given

    def _relative_likelihood(self, X: MatrixLike) -> Doubles:
        normals: Normals = self._handle()
        return normals.log_densities(validate_samples(self, X, reset=False), relative=True)

    def _build_handle(self) -> Normals:
        return Normals(self.means_, self._factors, self.features_)


def _given(values: Any, name: str, shape: tuple[int, ...]) -> Doubles:
    array = finite_doubles(values, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    return array.copy()


def _chernoff_bound(s: float | None, priors: Doubles, mean: Doubles, variances: Doubles) -> float:
    def log_bound(s: float) -> float:
        return s * math.log(priors[0]) + (1 - s) * math.log(priors[1]) - chernoff_distance(s, mean, variances)

    if s is not None:
        return math.exp(log_bound(s))
    # It is convex. The search never quite reaches the ends, nor exactly the middle.
    best = minimize_scalar(log_bound, bounds=(0, 1), method="bounded").x
    return math.exp(min(map(log_bound, (0.0, 0.5, 1.0, float(best)))))
