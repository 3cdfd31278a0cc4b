"""scikit-learn's PCA, given centred data whenever its own centring would lose the answer.

It forms X'X - n mm' and XV - mV in the type of the data, and both cancel when the mean m is large.
"""

import math
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import decomposition, get_config
from sklearn.utils.validation import check_array, validate_data

from kernelrs._estimator import Estimator
from kernelrs._validation import MatrixLike, validate_samples
from kernelrs.kernels._bound import bands, finite_samples

_ROWS_SURVEYED = 64


class PCA(decomposition.PCA, Estimator):
    """Principal component analysis that stays right when the data lies far from the origin.

    The parameters, attributes and methods are those of `sklearn.decomposition.PCA`, which does the work.
    """

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Finds the components of X, an array or sparse matrix of shape (n_samples, n_features)."""
        if not self._fit_with_offset(X):
            super().fit(X)
        return self

    def fit_transform(self, X: MatrixLike, y: object = None) -> Any:
        """Fits, and returns the components of X."""
        return self.transform(X) if self._fit_with_offset(X) else super().fit_transform(X)

    def transform(self, X: MatrixLike) -> Any:
        """The components of each row of X, in an array of shape (n_samples, n_components)."""
        if not getattr(self, "_has_offset", False) or sp.issparse(X):
            return super().transform(X)
        samples = finite_samples(validate_samples(self, X, reset=False))
        scores = np.empty((len(samples), self.n_components_), np.result_type(samples, self.components_))
        for rows in bands(len(samples), samples.shape[1], values=1 << 18):
            np.matmul(samples[rows] - self.mean_, self.components_.T, out=scores[rows])
        if self.whiten:
            scores /= np.maximum(np.sqrt(self.explained_variance_), np.finfo(self.components_.dtype).eps)
        return scores

    def _fit_with_offset(self, X: MatrixLike) -> bool:
        """Fits if X has an offset that matters, and returns whether it has."""
        self._has_offset = False
        samples = X
        if not (type(X) is np.ndarray and X.dtype.char in "fd" and X.ndim == 2 and X.size):
            if get_config()["array_api_dispatch"]:
                return False
            samples = check_array(X, accept_sparse="csr", dtype=[float, np.float32], ensure_all_finite=False)
        if not _offset_matters(samples):
            return False
        if not isinstance(samples, np.ndarray):
            super().fit(samples.astype(np.float64))
        else:
            # Near the mean is near enough, and subtracting a number of the data's own type rounds least.
            shift = np.mean(samples, axis=0, dtype=np.float64).astype(samples.dtype)
            super().fit(samples - np.nan_to_num(shift))
            self.mean_: Any = self.mean_ + shift
        validate_data(self, X, skip_check_array=True)
        self._has_offset = True
        return True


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
