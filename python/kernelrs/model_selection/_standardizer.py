"""Scaling for distance kernels."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.sparsefuncs import mean_variance_axis

from kernelrs import _parameters as rules
from kernelrs._algebra.covariance import LEAST_SQUARE, refuse_tiny_variance
from kernelrs._algebra.ridge import EPSILON
from kernelrs._estimator import Estimator
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, to_dense, validate_samples, validate_weights
from kernelrs.kernels._bound import bands, finite_samples

_BAND_VALUES = 1 << 15

PREPROCESSOR = rules.NONE | rules.Rule(
    "a transformer", lambda value: hasattr(value, "fit") and hasattr(value, "transform")
)


def _is_sparse(X: Matrix) -> bool:
    return not isinstance(X, np.ndarray)


def moments(X: Matrix, weights: Doubles) -> tuple[Doubles, Doubles]:
    """Each column's weighted mean and variance, which is zero for a constant column."""
    shares = weights / weights.sum()
    if shares.max() > 1 - 1e-12 and np.count_nonzero(weights) > 1:
        raise ValueError("One sample's weight is so large that the other samples are lost in rounding.")
    with np.errstate(over="ignore", invalid="ignore"):
        if _is_sparse(X):
            mean, variance = mean_variance_axis(X.astype(np.float64, copy=False), 0, weights)
            refuse_tiny_variance(mean[variance < LEAST_SQUARE])
            variance[np.sqrt(abs(variance)) <= len(weights) * EPSILON * abs(mean)] = 0
        else:
            origin, parts = (
                X[weights.argmax()].astype(np.float64),
                list(bands(len(X), X.shape[1], _BAND_VALUES)),
            )
            drift, variance = np.zeros((2, len(origin)))
            for rows in parts:
                drift += np.einsum("i,ij->j", shares[rows], X[rows] - origin)
            for rows in parts:
                centred = X[rows] - origin
                centred -= drift
                variance += np.einsum("i,ij->j", shares[rows], np.square(centred, out=centred))
            mean = origin + drift
            refuse_tiny_variance(drift[variance < LEAST_SQUARE])
    if not np.isfinite(variance).all():
        raise ValueError("The variance of a column is too large for float64's range. Rescale it.")
    return mean, variance


def _is_binary(X: Matrix, mean: Doubles, variance: Doubles) -> NDArray[np.bool_]:
    # The moments rule most columns out.
    is_binary: NDArray[np.bool_] = abs(variance - mean.clip(0, 1) * (1 - mean.clip(0, 1))) < 1e-6
    if is_binary.any():
        if _is_sparse(X):
            is_binary[X.indices[(X.data != 0) & (X.data != 1)]] = False
        else:
            is_binary &= ((X == 0) | (X == 1)).all(axis=0)
    return is_binary


class Standardizer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Gives each column zero mean and unit variance, but leaves columns of 0 and 1 alone.

    Sparse data is only scaled, so that it stays sparse. Distances are the same either way.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (n_features,)
        The result is (X - mean_) / scale_.
    """

    def fit(self, X: MatrixLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Measure the columns. A whole-number weight has the effect of repeating the row."""
        with self._fitting():
            X = finite_samples(validate_samples(self, X, reset=True), thread_count(None))
            weights = validate_weights(sample_weight, X.shape[0])
            if not weights.all():
                X, weights = X[weights > 0], weights[weights > 0]
            mean, variance = moments(X, weights)
            is_binary = _is_binary(X, mean, variance)
            self.mean_ = np.where(is_binary | _is_sparse(X), 0.0, mean)
            self.scale_ = np.where(is_binary | (variance <= 0), 1.0, np.sqrt(abs(variance)))
        return self

    def transform(self, X: MatrixLike) -> Any:
        """A scaled copy in float64, which is sparse if both X and the training data are."""
        (mean, scale), X = self._handle(), finite_samples(validate_samples(self, X, reset=False))
        if _is_sparse(X) and not mean.any():
            return type(X)((X.data / scale.take(X.indices), X.indices.copy(), X.indptr.copy()), X.shape)
        scaled = to_dense(X) - mean
        scaled /= scale
        return scaled

    def _build_handle(self) -> tuple[Doubles, Doubles]:
        return self.mean_, self.scale_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
