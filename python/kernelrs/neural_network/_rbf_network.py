"""Networks of Gaussian units with linear outputs (Broomhead and Lowe 1988; Moody and Darken 1989)."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._algebra.basis import BasisRidge, draw_basis
from kernelrs._algebra.scores import SignedTargets, Targets, decided
from kernelrs._estimator import Estimator
from kernelrs._kmeans import cluster_centers
from kernelrs._labels import encode_labels
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    to_core,
    validate_samples,
    validate_target,
    validate_weights,
)
from kernelrs.kernels import RBF
from kernelrs.kernels._bound import BoundKernel, Product, dense_doubles
from kernelrs.kernels._leaves import numeric_gamma
from kernelrs.neural_network._shared import (
    ARRAY_LIKE,
    class_factors,
    documented,
    real_targets,
    validate_targets,
)

DOCUMENTED = documented(
    parameters="""n_centers : int, default=100
        The number of hidden units, unless `centers` are given or there are fewer distinct samples.
    centers : {"kmeans", "sample"} or array-like of shape (n_centers, n_features), default="kmeans"
        Cluster centres, samples drawn at random, or these points.
    gamma : float or "scale", default="scale"
        A unit's output is ``exp(-gamma * |x - centre|**2)``. "scale" is ``1 / (n_features * X.var())``.
    alpha : float, default=0.001
        The output weights minimise the summed squared errors plus `alpha` times their own summed squares.
    random_state : int, RandomState or None, default=None
    n_jobs : int, default=None
        Threads: all cores by default. Their number does not change the result.""",
    attributes="""centers_ : ndarray of shape (n_centers, n_features)
    gamma_ : float
    coef_ : ndarray of shape (n_outputs, n_centers)
    intercept_ : ndarray of shape (n_outputs,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if the samples had named columns""",
)


class RBFNetwork(Estimator):
    _sources = ("centers_", "coef_")
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "n_centers": rules.integer(1),
        "centers": rules.one_of("kmeans", "sample") | ARRAY_LIKE,
        "gamma": rules.POSITIVE | rules.one_of("scale"),
        "alpha": rules.POSITIVE,
        "random_state": rules.RANDOM_STATE,
        "n_jobs": rules.N_JOBS,
    }

    def __init__(
        self,
        n_centers: int = 100,
        *,
        centers: str | ArrayLike = "kmeans",
        gamma: float | str = "scale",
        alpha: float = 1e-3,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_centers = n_centers
        self.centers = centers
        self.gamma = gamma
        self.alpha = alpha
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _train(
        self, samples: Matrix, targets: Targets, weights: Doubles, factors: Doubles | float = 1.0
    ) -> None:
        """`factors` weigh the errors, but do not move the hidden units."""
        threads = thread_count(self.n_jobs)
        _core.check_finite(to_core(samples), "X", threads)
        self.gamma_ = float(numeric_gamma(self.gamma, samples, weights, threads))
        self.centers_ = self._place_centers(samples, weights)
        problem = BasisRidge(self._hidden_layer(), samples, targets, weights * factors, [self.alpha], threads)
        coefficients, self.intercept_ = problem.solve(self.alpha)
        self.coef_ = coefficients.T

    def _place_centers(self, samples: Matrix, weights: Doubles) -> Doubles:
        if not isinstance(self.centers, str):
            centers = dense_doubles(
                check_array(self.centers, accept_sparse="csr", copy=True, input_name="centers")
            )
            if centers.shape[1] != samples.shape[1]:
                raise ValueError(f"centers has {centers.shape[1]} features, but X has {samples.shape[1]}.")
            return centers
        if self.centers == "kmeans":
            return cluster_centers(samples, self.n_centers, weights, self.random_state, self.n_jobs)
        rows = draw_basis(samples, weights, self.n_centers, self.random_state, thread_count(self.n_jobs))
        return dense_doubles(samples[rows])

    def _hidden_layer(self) -> BoundKernel:
        return BoundKernel(RBF(self.gamma_), self.centers_)

    def _build_handle(self) -> Product:
        return self._hidden_layer().product(np.ascontiguousarray(self.coef_.T), thread_count(self.n_jobs))

    def _outputs(self, X: MatrixLike) -> Doubles:
        product: Product = self._handle()
        outputs = product(validate_samples(self, X, reset=False), thread_count(self.n_jobs))
        outputs += self.intercept_
        return outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@DOCUMENTED
class RBFNetworkClassifier(ClassifierMixin, RBFNetwork):
    """A radial basis function network with an output per class, or one for two, fitted to +1 and -1.

    Parameters
    ----------
    {parameters}
    class_weight : dict or "balanced", default=None
        Multiplies each class's squared errors.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    {attributes}
    """

    _rules: ClassVar[dict[str, rules.Rule]] = RBFNetwork._rules | {"class_weight": rules.CLASS_WEIGHT}

    def __init__(
        self,
        n_centers: int = 100,
        *,
        centers: str | ArrayLike = "kmeans",
        gamma: float | str = "scale",
        alpha: float = 1e-3,
        class_weight: dict[Any, float] | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_centers, centers=centers, gamma=gamma, alpha=alpha, random_state=random_state, n_jobs=n_jobs
        )
        self.class_weight = class_weight

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on dense or sparse samples `X` with labels `y`. Negative weights count as zero."""
        with self._fitting():
            samples = validate_samples(self, X, reset=True)
            self.classes_, labels = encode_labels(validate_target(self, y, samples.shape[0]), self.n_jobs)
            if len(self.classes_) < 2:
                raise ValueError("The network needs at least two classes, and got one class.")
            weights = validate_weights(sample_weight, len(labels))
            targets = SignedTargets(labels, len(self.classes_))
            self._train(samples, targets, weights, class_factors(self, labels, weights))
        return self

    def decision_function(self, X: MatrixLike) -> Doubles:
        """The outputs, of shape (n_samples,) for two classes and otherwise (n_samples, n_classes)."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The class with the largest output."""
        outputs = self.decision_function(X)
        return decided(self.classes_, outputs)


@DOCUMENTED
class RBFNetworkRegressor(MultiOutputMixin, RegressorMixin, RBFNetwork):
    """A radial basis function network that predicts one or more numbers.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on dense or sparse samples `X`, with a vector or matrix of targets `y`."""
        with self._fitting():
            samples = validate_samples(self, X, reset=True)
            targets = real_targets(validate_targets(self, y, samples))
            self._train(samples, targets, validate_weights(sample_weight, len(targets)))
        return self

    def predict(self, X: MatrixLike) -> Doubles:
        """The outputs, of shape (n_samples,) if there is one and otherwise (n_samples, n_outputs)."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
