"""Kernel matrices as functions. Each returns float32 if X and Y are float32, and otherwise float64."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from kernelrs._parameters import N_JOBS, check_parameter
from kernelrs._validation import MatrixLike
from kernelrs.kernels import _leaves
from kernelrs.kernels._base import Kernel
from kernelrs.kernels._names import BY_NAME, KERNEL, named

type Floats = NDArray[np.floating[Any]]


def pairwise_kernels(
    X: MatrixLike,
    Y: MatrixLike | None = None,
    metric: Any = "linear",
    *,
    filter_params: bool = False,
    n_jobs: int | None = None,
    **kwds: Any,
) -> Any:
    """The matrix of k(X[i], Y[j]).

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples_X, n_features)
    Y : array-like or sparse matrix of shape (n_samples_Y, n_features), default=X
    metric : str, Kernel or callable, default="linear"
        A kernel's name or object, "precomputed", or a function of two rows.
    filter_params : bool, default=False
        Whether to ignore those of `kwds` that the named kernel does not have.
    n_jobs : int, default=all cores
    **kwds
        The kernel's parameters.
    """
    check_parameter("pairwise_kernels", "metric", metric, KERNEL)
    check_parameter("pairwise_kernels", "n_jobs", n_jobs, N_JOBS)
    if isinstance(metric, Kernel):
        return metric(X, Y, n_jobs=n_jobs, **({} if filter_params else kwds))
    if isinstance(metric, str) and metric in BY_NAME and (filter_params or "dense_output" not in kwds):
        return (named(metric, kwds) if filter_params else BY_NAME[metric](**kwds))(X, Y, n_jobs=n_jobs)
    from sklearn.metrics import pairwise

    return pairwise.pairwise_kernels(X, Y, metric, filter_params=filter_params, n_jobs=n_jobs, **kwds)


def _dense_or_sparse(name: str, X: MatrixLike, Y: MatrixLike | None, dense_output: bool) -> Any:
    stays_sparse = not dense_output and sp.issparse(X) and (Y is None or sp.issparse(Y))
    return pairwise_kernels(X, Y, name, dense_output=False) if stays_sparse else BY_NAME[name]()(X, Y)


def linear_kernel(X: MatrixLike, Y: MatrixLike | None = None, dense_output: bool = True) -> Any:
    """The matrix of `Linear`. Unless `dense_output`, sparse input gives SciPy's sparse product."""
    return _dense_or_sparse("linear", X, Y, dense_output)


def cosine_similarity(X: MatrixLike, Y: MatrixLike | None = None, dense_output: bool = True) -> Any:
    """The matrix of `Cosine`. Unless `dense_output`, sparse input gives SciPy's sparse product."""
    return _dense_or_sparse("cosine", X, Y, dense_output)


def polynomial_kernel(
    X: MatrixLike,
    Y: MatrixLike | None = None,
    degree: float = 3,
    gamma: float | None = None,
    coef0: float = 1,
) -> Floats:
    """The matrix of `Polynomial`."""
    return _leaves.Polynomial(degree, gamma, coef0)(X, Y)


def sigmoid_kernel(
    X: MatrixLike, Y: MatrixLike | None = None, gamma: float | None = None, coef0: float = 1
) -> Floats:
    """The matrix of `Sigmoid`."""
    return _leaves.Sigmoid(gamma, coef0)(X, Y)


def rbf_kernel(X: MatrixLike, Y: MatrixLike | None = None, gamma: ArrayLike | None = None) -> Floats:
    """The matrix of `RBF`."""
    return _leaves.RBF(gamma)(X, Y)


def laplacian_kernel(X: MatrixLike, Y: MatrixLike | None = None, gamma: float | None = None) -> Floats:
    """The matrix of `Laplacian`."""
    return _leaves.Laplacian(gamma)(X, Y)


def chi2_kernel(X: MatrixLike, Y: MatrixLike | None = None, gamma: float = 1.0) -> Floats:
    """The matrix of `Chi2`."""
    return _leaves.Chi2(gamma)(X, Y)


def additive_chi2_kernel(X: MatrixLike, Y: MatrixLike | None = None) -> Floats:
    """The matrix of `AdditiveChi2`."""
    return _leaves.AdditiveChi2()(X, Y)


def tanimoto_kernel(X: MatrixLike, Y: MatrixLike | None = None) -> Floats:
    """The matrix of `Tanimoto`."""
    return _leaves.Tanimoto()(X, Y)


def kmod_kernel(X: MatrixLike, Y: MatrixLike | None = None, gamma: float = 1.0, sigma: float = 1.0) -> Floats:
    """The matrix of `KMOD`."""
    return _leaves.KMOD(gamma, sigma)(X, Y)
