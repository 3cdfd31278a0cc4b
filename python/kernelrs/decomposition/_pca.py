"""scikit-learn's PCA, kept right when the data lies far from the origin.

It forms X'X - n mm' and XV - mV in the type of the data, and both cancel when the mean m is large. The exact
solvers for dense data are therefore here. The others are its own, given centred data if that matters.
"""

import math
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.linalg import get_blas_funcs, svd
from sklearn import decomposition, get_config
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._algebra.lanczos import dense_eigenpairs
from kernelrs._estimator import Estimator
from kernelrs._memory import require_square_matrices
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, as_matrix, is_single, validate_samples
from kernelrs.decomposition._spectrum import OUT_OF_RANGE, require_range
from kernelrs.kernels._bound import bands, finite_samples, linear_product

_ROWS_SURVEYED = 64
# Values per band, so that a centred band is still in cache when it is multiplied.
_BAND_VALUES = 1 << 18
# For so few, reading the data takes longer than the product, and the core reads it only once.
_FEW_COMPONENTS = 32
# Fewer features would leave much of the core's tile idle.
_WIDE = 64


class PCA(decomposition.PCA, Estimator):
    """Principal component analysis that stays right when the data lies far from the origin.

    The parameters, attributes and methods are those of `sklearn.decomposition.PCA`.
    """

    _rules: ClassVar = {
        "n_components": rules.NONE | rules.integer(0) | rules.number(0, 1) | rules.one_of("mle"),
        "copy": rules.BOOLEAN,
        "whiten": rules.BOOLEAN,
        "svd_solver": rules.one_of("auto", "full", "covariance_eigh", "arpack", "randomized"),
        "tol": rules.NON_NEGATIVE,
        "iterated_power": rules.one_of("auto") | rules.integer(0),
        "n_oversamples": rules.integer(1),
        "power_iteration_normalizer": rules.one_of("auto", "QR", "LU", "none"),
        "random_state": rules.RANDOM_STATE,
    }

    _resizable: ClassVar = dict.fromkeys(
        ("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"), 0
    )

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Finds the components of X, an array or sparse matrix of shape (n_samples, n_features)."""
        self._fit_or_delegate(X, super().fit)
        return self

    def fit_transform(self, X: MatrixLike, y: object = None) -> Any:
        """Fits, and returns the components of X."""
        scores = self._fit_or_delegate(X, super().fit_transform)
        return self.transform(X) if scores is None else scores

    def transform(self, X: MatrixLike) -> Any:
        """The components of each row of X, in an array of shape (n_samples, n_components)."""
        if get_config()["array_api_dispatch"]:
            return super().transform(X)
        if sp.issparse(X):
            return super().transform(_typed(X, as_matrix(X)))
        if not hasattr(self, "components_"):
            check_is_fitted(self)
        samples = _typed(X, validate_samples(self, X, reset=False))
        if sp.issparse(samples):
            return super().transform(X)
        axes = self.components_.T
        if self.whiten:
            axes = axes / np.maximum(np.sqrt(self.explained_variance_), np.finfo(axes.dtype).eps)
        dtype = np.result_type(samples, axes)
        if axes.shape[1] <= _FEW_COMPONENTS:
            return linear_product(axes, origin=self.mean_)(samples, thread_count(None)).astype(
                dtype, copy=False
            )
        scores = np.empty((len(samples), axes.shape[1]), dtype)
        for rows in bands(len(samples), len(axes), _BAND_VALUES):
            np.matmul(finite_samples(samples[rows]) - self.mean_, axes, out=scores[rows])
        return scores

    def _fit_or_delegate(self, X: MatrixLike, parents_fit: Any) -> Any:
        """Returns what `parents_fit` does, if that can be given X as it is."""
        with self._fitting():
            if get_config()["array_api_dispatch"]:
                return parents_fit(X)
            if sp.issparse(X):
                samples = _typed(X, as_matrix(X))
                return parents_fit(samples.astype(np.float64) if _offset_matters(samples) else samples)
            samples = _typed(X, validate_samples(self, X, reset=True))
            # A frame of sparse columns.
            if sp.issparse(samples):
                return parents_fit(X)
            if solver := self._exact_solver(*samples.shape):
                return self._fit_exactly(finite_samples(samples, thread_count(None)), solver)
            if not _offset_matters(samples):
                return parents_fit(X)
            shift = np.nan_to_num(_mean(samples))
            super().fit(samples - shift)
            self.mean_: Any = self.mean_ + shift
            validate_data(self, X, skip_check_array=True)
            return None

    def _exact_solver(self, n_samples: int, width: int) -> str | None:
        """By the policy that scikit-learn documents. None also for a count that it must refuse or infer."""
        count, most = self.n_components, min(n_samples, width)
        if count == "mle" or (count or 0) > most or n_samples < 2:
            return None
        if self.svd_solver != "auto":
            return self.svd_solver if self.svd_solver in ("full", "covariance_eigh") else None
        if width <= 1000 and n_samples >= 10 * width:
            return "covariance_eigh"
        return None if max(n_samples, width) > 500 and 1 <= (count or 0) < 0.8 * most else "full"

    def _fit_exactly(self, X: Matrix, solver: str) -> None:
        count = min(X.shape) if self.n_components is None else self.n_components
        is_share = not isinstance(count, Integral)
        found = _by_svd(X) if solver == "full" else _by_scatter(X, X.shape[1] if is_share else count)
        self.mean_, squares, axes, total, n_axes = found
        variances, shares = squares / (len(X) - 1), squares / (total or 1)
        require_range(total / len(X), X.dtype, lambda: np.ptp(X, axis=0).any())
        if is_share:
            count = min(1 + np.count_nonzero(shares.cumsum() <= count), *X.shape)
        axes = axes[:count]
        signs = np.sign(axes[np.arange(count), abs(axes).argmax(axis=1), None])
        self.n_samples_, self.n_components_ = len(X), int(count)
        self.components_ = np.ascontiguousarray(signs * axes, X.dtype)
        self.explained_variance_, self.explained_variance_ratio_, self.singular_values_ = (
            values[:count].astype(X.dtype) for values in (variances, shares, np.sqrt(squares))
        )
        rest = squares[count:].sum() if len(squares) == n_axes else max(total - squares.sum(), 0)
        self.noise_variance_ = X.dtype.type(
            rest / (n_axes - count) / (len(X) - 1) if count < min(X.shape) else 0
        )


class _Spectrum(NamedTuple):
    mean: NDArray[Any]
    # The leading sums of squares, and their axes as rows.
    squares: Doubles
    axes: NDArray[Any]
    # The sum over all the axes that the solver has, and their number.
    total: float
    n_axes: int


def _typed(given: MatrixLike, converted: Matrix) -> Matrix:
    return converted if is_single(given, converted) else converted.astype(np.float64, copy=False)


def _mean(X: Matrix) -> NDArray[Any]:
    """In the data's own type, which rounds least when it is subtracted."""
    return np.asarray(X.mean(axis=0, dtype=np.float64), X.dtype)


def _by_svd(X: Matrix) -> _Spectrum:
    with np.errstate(over="ignore", invalid="ignore"):
        centred = X - (shift := _mean(X))
        centred -= (drift := _mean(centred))
        _, values, axes = svd(_in_range(centred), full_matrices=False, overwrite_a=True, check_finite=False)
        squares = _in_range(np.square(values, dtype=np.float64))
    return _Spectrum(shift + drift, squares, axes, squares.sum(), len(squares))


def _by_scatter(X: Matrix, count: int) -> _Spectrum:
    """The products are taken about the median of a few rows."""
    n_samples, width = X.shape
    require_square_matrices(width, 4, 'Use svd_solver="randomized".')
    surveyed = np.sort(X[:: 1 + n_samples // _ROWS_SURVEYED], axis=0)
    shift = surveyed[len(surveyed) // 2]
    with np.errstate(over="ignore", invalid="ignore"):
        scatter, sums = (_in_core if X.dtype == np.float64 and width >= _WIDE else _in_blas)(X, shift)
        scatter -= np.outer(sums / n_samples, sums).T
    total = _in_range(scatter).trace()
    squares, axes = dense_eigenpairs(scatter, count)
    return _Spectrum((shift + sums / n_samples).astype(X.dtype), squares.clip(0), axes, total, width)


def _in_blas(X: Matrix, shift: NDArray[Any]) -> tuple[Doubles, Doubles]:
    """The lower triangle of Z'Z, and the sum of the rows, for Z = X - shift. Bands keep the data's type."""
    scatter, sums = np.zeros((len(shift), len(shift)), order="F"), np.zeros(len(shift))
    syrk, gemv = get_blas_funcs(("syrk", "gemv"), (X,))
    for rows in bands(len(X), len(shift), max(_BAND_VALUES, 8 * scatter.size)):
        band = X[rows] - shift
        scatter += syrk(1.0, band.T, lower=True)
        sums += gemv(1.0, band.T, np.ones(len(band), X.dtype))
    return scatter, sums


def _in_core(X: Doubles, shift: Doubles) -> tuple[Doubles, Doubles]:
    """As `_in_blas`, with the subtraction on all threads too."""
    equations, threads = _core.NormalEquations(shift.tolist(), []), thread_count(None)
    for rows in bands(len(X), len(shift)):
        equations.add(X[rows], X[rows, :0], np.ones(len(X[rows])), threads=threads)
    sums = equations.sums(threads=threads)
    return sums[:-1, :-1].T, sums[-1, :-1]


def _in_range(values: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(values).all():
        raise ValueError(OUT_OF_RANGE)
    return values


def _offset_matters(X: Any) -> bool:
    """Whether rounding could spoil some feature's variance, to judge by a few rows."""
    n_samples = X.shape[0]
    rows = X[:: 1 + n_samples // _ROWS_SURVEYED].astype(np.float64)
    average = np.full(rows.shape[0], 1 / rows.shape[0])
    with np.errstate(all="ignore"):
        squared_mean = (average @ rows) ** 2
        variance = average @ (rows.power(2) if hasattr(rows, "power") else rows * rows) - squared_mean
        # The mean is summed row by row. Its errors add up at random, or steadily if values repeat.
        growth = math.sqrt(n_samples) + n_samples / 100
        allowed = 1e-4 / 2**-24 if X.dtype == np.float32 else 1e-7 / 2**-53
        # A variance far below the largest is lost in the decomposition in any case.
        return bool((growth * squared_mean > allowed * np.maximum(variance, 1e-6 * variance.max())).any())
