"""Fisher's linear discriminant (1936)."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cho_solve
from sklearn.utils.metaestimators import available_if

from kernelrs import _parameters as rules
from kernelrs._algebra import covariance
from kernelrs._algebra.ridge import factorise, multiply
from kernelrs._algebra.scores import as_decision, class_labels, logarithm, normalised
from kernelrs._estimator import Estimator
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, validate_samples
from kernelrs.discriminant_analysis._projection import Discriminant
from kernelrs.kernels._bound import Product, linear_product, take_rows

# Beyond this squared distance between classes, in deviations, rounding shows in the posteriors.
_FAR_SQUARED = 1e8
# Each class has its own slopes for all the others, so with very many only some are kept.
_KEPT_SLOPES = 1 << 22


def _has_posteriors(model: FisherDiscriminant) -> bool:
    return model.threshold != "weighted"


class FisherDiscriminant(Discriminant, Estimator):
    """Projects onto the axes that best separate the classes, and classifies there.

    For two classes the axis is w = S^-1 (m_1 - m_0), with S the pooled covariance, whose divisor is
    n_samples - n_classes. Constant and redundant features, and more features than samples, need no setting.

    Parameters
    ----------
    n_components : int, default=min(n_classes - 1, n_features)
        How many axes `transform` gives. Decisions use them all.
    threshold : {"bayes", "midpoint", "weighted"}, default="bayes"
        Where the boundary between two projected means p_0 and p_1 lies. "midpoint" is halfway. "bayes" moves
        that by the log ratio of the priors, as is best for normal classes. "weighted" is P_0 p_0 + P_1 p_1
        for priors P, which lies nearer the likelier class. With more classes, the winner is the class whose
        worst margin against any other is greatest.
    priors : array-like of shape (n_classes,), default=the shares of the classes
    shrinkage : float in [0, 1] or "auto", default=None
        As for `kernelrs.bayes.GaussianBayes`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    priors_ : ndarray of shape (n_classes,)
    means_ : ndarray of shape (n_classes, n_features)
    xbar_ : ndarray of shape (n_features,)
        The mean of those under the priors.
    scalings_ : ndarray of shape (n_features, min(n_classes - 1, n_features))
        The axes, along each of which the pooled variance is 1.
    explained_variance_ratio_ : ndarray of shape (n_components,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The linear decision function. With more than two classes, "weighted" keeps that of "midpoint" here.
    """

    _sources = ("coef_", "intercept_", "scalings_", "xbar_")
    _rules: ClassVar = {
        "n_components": rules.NONE | rules.integer(1),
        "threshold": rules.one_of("bayes", "midpoint", "weighted"),
        "shrinkage": covariance.SHRINKAGE,
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        threshold: str = "bayes",
        priors: ArrayLike | None = None,
        shrinkage: float | str | None = None,
    ) -> None:
        self.n_components = n_components
        self.threshold = threshold
        self.priors = priors
        self.shrinkage = shrinkage

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Finds the axes and the thresholds."""
        with self._fitting():
            samples = validate_samples(self, X, reset=True)
            self.classes_, labels = class_labels(self, y, samples.shape[0])
            (n_samples, width), n_classes = samples.shape, len(self.classes_)
            self.priors_ = covariance.class_priors(self.priors, np.bincount(labels).astype(np.float64))
            solve = _solve_wide if width >= n_samples else _solve_tall
            moments, solved = solve(samples, labels, self.priors_, self.shrinkage)
            solved *= max(1, n_samples - n_classes) / n_samples
            self.means_, self.xbar_ = moments.means, self.priors_ @ moments.means
            offsets = moments.offsets_from_mean(self.priors_)
            self.scalings_ = self._find_axes(offsets, solved, self.priors_, min(n_classes - 1, width))
            self._place_thresholds(offsets, solved.T)
            self._fitted_rule = self._far_rule()
        return self

    def transform(self, X: MatrixLike) -> Doubles:
        """The projection, of shape (n_samples, n_components)."""
        projection: Product = self._handle()[1]
        return projection(validate_samples(self, X, reset=False), thread_count(None))

    def decision_function(self, X: MatrixLike) -> Doubles:
        """Of shape (n_samples,) and favouring the second class of two, or else one score per class."""
        scores = self._scores(X)
        if len(self.classes_) == 2:
            return scores[:, 1].copy()
        if self._shifts is None:
            return scores
        rivals: Doubles = np.column_stack([(scores + shifts).max(axis=1) for shifts in self._shifts])
        return scores - rivals

    @available_if(_has_posteriors)
    def predict_proba(self, X: MatrixLike) -> Doubles:
        """The posteriors of normal classes with the pooled covariance. "midpoint" takes equal priors."""
        return normalised(self._scores(X))

    @available_if(_has_posteriors)
    def predict_log_proba(self, X: MatrixLike) -> Doubles:
        """The logarithm of `predict_proba`, computed without underflow."""
        return normalised(self._scores(X), log=True)

    def _scores(self, X: MatrixLike) -> Doubles:
        product, _, product_about = self._handle()
        samples, threads = validate_samples(self, X, reset=False), thread_count(None)
        scores: Doubles = product(samples, threads)
        if product_about:
            # Huge scores tell only the neighbourhood. Seen from its winner, they are small where it matters.
            winners = scores.argmax(axis=1)
            for winner in np.unique(winners):
                rows = np.flatnonzero(winners == winner)
                scores[rows] = product_about(winner)(take_rows(samples, rows), threads)
        return scores

    def _far_rule(self) -> Doubles | None:
        """`coef_` beside `intercept_`, if the classes are so far apart that their scores cancel."""
        spread = np.vdot(self.coef_, self.means_ - self.xbar_) if len(self.coef_) > 2 else 0
        return np.column_stack([self.coef_, self.intercept_]) if spread > _FAR_SQUARED else None

    def _products_about(self) -> Callable[[int], Product] | None:
        """For each class, the scores less its own, computed from its mean. None if the plain ones serve."""
        rule = self._far_rule()
        # A saved model may lack the record.
        fitted = getattr(self, "_fitted_rule", rule)
        # The means say where the fitted slopes cross, and nothing about edited ones.
        if rule is None or fitted is None or not np.array_equal(rule[:, :-1], fitted[:, :-1]):
            return None
        coef, means = rule[:, :-1], self.means_.copy()
        biases = self._log_priors + (rule[:, -1] - fitted[:, -1])

        @functools.lru_cache(1 + _KEPT_SLOPES // coef.size)
        def product_about(label: int) -> Product:
            slopes, midpoints = coef - coef[label], (means + means[label]) / 2
            return linear_product(slopes.T, biases - np.einsum("ij,ij->i", slopes, midpoints))

        return product_about

    def _build_handle(self) -> tuple[Product, Product, Callable[[int], Product] | None]:
        """The classes' scores, of which the first of two is zero; the projection; the finer scores."""
        axes, zeros = self.scalings_[:, : self._n_features_out], (int(len(self.classes_) == 2), 0)
        slopes, intercepts = np.pad(self.coef_, (zeros, (0, 0))), np.pad(self.intercept_, zeros)
        return (
            linear_product(slopes.T, intercepts),
            linear_product(axes, -self.xbar_ @ axes),
            self._products_about(),
        )

    def _place_thresholds(self, offsets: Doubles, slopes: Doubles) -> None:
        lengths, priors = np.einsum("ij,ij->i", offsets, slopes), self.priors_
        intercepts, self._shifts = -slopes @ self.xbar_ - lengths / 2, None
        self._log_priors = logarithm(priors) if self.threshold == "bayes" else np.zeros(len(priors))
        intercepts += self._log_priors
        if self.threshold == "weighted":
            # By how much the row's class must beat the column's.
            pairs = zip(slopes, offsets, strict=True)
            distances = np.array(
                [np.einsum("ij,ij->i", slopes - slope, offsets - own) for slope, own in pairs]
            )
            totals = np.add.outer(priors, priors)
            self._shifts = distances * np.subtract.outer(priors, priors) / np.where(totals, 2 * totals, 1)
            np.fill_diagonal(self._shifts, -np.inf)
            if len(priors) == 2:
                intercepts[1] -= self._shifts[1, 0]
        self.coef_ = np.atleast_2d(as_decision(slopes.T).T)
        self.intercept_ = as_decision(intercepts[None]).ravel()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _solve_tall(
    X: Matrix, labels: NDArray[np.intp], priors: Doubles, shrinkage: Any
) -> tuple[covariance.Moments, Doubles]:
    """The moments, and the pooled covariance's inverse times each class's offset from the mean."""
    moments = covariance.class_moments(X, labels, np.ones(len(labels)), "tied")
    _, features, factors = covariance.regularise(moments, shrinkage)
    solved = np.zeros(moments.means.T.shape)
    if len(features):
        offsets = moments.offsets_from_mean(priors).T[features]
        solved[features] = cho_solve((factors[0].T, False), offsets, check_finite=False)
    return moments, solved


def _solve_wide(
    X: Matrix, labels: NDArray[np.intp], priors: Doubles, shrinkage: Any
) -> tuple[covariance.Moments, Doubles]:
    """As `_solve_tall`, through a matrix of samples by samples, by Woodbury's identity."""
    n_samples, weights = len(labels), np.ones(len(labels))
    moments = covariance.class_moments(X, labels, weights, "diag")
    target, total = moments.variances()
    varying = int(np.count_nonzero(total))
    if varying < n_samples and not shrinkage:
        return _solve_tall(X, labels, priors, shrinkage)
    is_given = shrinkage not in (None, 0, "auto")
    scales = 1 / np.sqrt(np.where(total > 0, target.mean() if is_given else target, np.inf))
    rows = np.vstack(
        [covariance.centred_class(X, rows, weights)[1] for rows in covariance.class_rows(labels)]
    )
    rows *= scales / np.sqrt(n_samples)
    gram, offsets = multiply(rows, rows.T), (moments.offsets_from_mean(priors) * scales).T
    amount = shrinkage
    if not is_given:
        amount = covariance.automatic_shrinkage(
            float(gram.trace()), np.square(gram).sum(), varying, n_samples
        )
    inner = factorise((1 - amount) * gram, amount).times(multiply(rows, offsets))
    return moments, scales[:, None] * (offsets - (1 - amount) * multiply(rows.T, inner)) / amount
