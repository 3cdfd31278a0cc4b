"""Kernel principal component analysis (Schoelkopf, Smola and Mueller, 1998)."""

import functools
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from kernelrs import _parameters as rules
from kernelrs._algebra.ridge import factorise
from kernelrs._estimator import Estimator
from kernelrs._memory import require_square_matrices
from kernelrs._threads import thread_count
from kernelrs._validation import Doubles, Matrix, MatrixLike, as_matrix, is_single, validate_samples
from kernelrs.decomposition._spectrum import centred_eigenpairs, require_range
from kernelrs.kernels._bound import BoundKernel, Product
from kernelrs.kernels._leaves import GAMMA, numeric_gamma
from kernelrs.kernels._names import KERNEL, is_plain_callable, is_precomputed
from kernelrs.kernels._pairwise import pairwise_kernels


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal components in a kernel's feature space. A drop-in for scikit-learn's.

    A few components come from blocked products with the kernel, and the whole matrix is never held.

    Parameters
    ----------
    n_components : int, default=None
        None keeps every component whose eigenvalue is not zero.
    kernel : str, Kernel or callable, default="linear"
        A name from `kernelrs.kernels`, a kernel object, "precomputed", or a function of two rows.
        Of an asymmetric matrix, the symmetric part is decomposed.
    gamma : float, "scale" or "auto", default=1 / n_features
    degree : float, default=3
    coef0 : float, default=1
        These three belong to a named kernel.
    kernel_params : dict, default=None
        Keyword arguments for a function of two rows.
    alpha : float, default=1.0
        The ridge of the regression that learns the inverse transform.
    fit_inverse_transform : bool, default=False
    eigen_solver : {"auto", "dense", "arpack", "randomized"}, default="auto"
        "dense" decomposes the whole matrix. The others are alike: block Lanczos iteration if the components
        are few, and otherwise "dense". All find the largest eigenvalues, not the largest in magnitude.
    tol : float, default=0
        The largest residual, relative to its eigenvalue. 0 means 1e-10, or 1e-7 for float32 input.
    max_iter : int, default=None
        A limit on the products with the kernel matrix. Reaching it gives a `ConvergenceWarning`.
    iterated_power : int or "auto", default="auto"
        Ignored, since the iteration runs until it meets `tol`.
    remove_zero_eig : bool, default=False
        Whether to drop components whose eigenvalue is zero.
    random_state : int or RandomState, default=None
        Seeds the starting vectors.
    copy_X : bool, default=True
        Whether `X_fit_` is a copy of the training data.
    cache_size : float, default=1200
        Megabytes of kernel values that may be kept between products.
    n_jobs : int, default=all cores

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        Of the centred kernel matrix, in descending order.
    eigenvectors_ : ndarray of shape (n_samples, n_components)
        Of unit length. The entry of largest magnitude in each is positive.
    X_fit_ : ndarray or sparse matrix of shape (n_samples, n_features)
        Has no columns if the kernel is precomputed.
    gamma_ : float
    kernel_ : Kernel, callable or "precomputed"
    dual_coef_ : ndarray of shape (n_samples, n_features)
    X_transformed_fit_ : ndarray of shape (n_samples, n_components)
        These two define the inverse transform, if it was fitted.
    """

    _sources = ("eigenvalues_", "eigenvectors_", "X_fit_")
    _rules: ClassVar = {
        "n_components": rules.NONE | rules.integer(1),
        "kernel": KERNEL,
        "gamma": GAMMA | rules.NONE,
        "degree": rules.NON_NEGATIVE,
        "coef0": rules.FINITE,
        "kernel_params": rules.NONE | rules.instance_of(dict),
        "alpha": rules.NON_NEGATIVE,
        "fit_inverse_transform": rules.BOOLEAN,
        "eigen_solver": rules.one_of("auto", "dense", "arpack", "randomized"),
        "tol": rules.NON_NEGATIVE,
        "max_iter": rules.NONE | rules.integer(1),
        "iterated_power": rules.integer(0) | rules.one_of("auto"),
        "remove_zero_eig": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
        "copy_X": rules.BOOLEAN,
        "cache_size": rules.NON_NEGATIVE,
        "n_jobs": rules.N_JOBS,
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: Any = None,
        copy_X: bool = True,
        cache_size: float = 1200,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.cache_size = cache_size
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Finds the components of X, an array or sparse matrix of shape (n_samples, n_features)."""
        with self._fitting():
            samples, threads = validate_samples(self, X, reset=True), thread_count(self.n_jobs)
            precomputed, single = is_precomputed(self.kernel), is_single(X, samples)
            if self.fit_inverse_transform:
                if precomputed:
                    raise ValueError("Cannot fit_inverse_transform with a precomputed kernel.")
                if sp.issparse(samples):
                    raise NotImplementedError("The inverse transform is not implemented for sparse input.")
                require_square_matrices(samples.shape[0], 1, "Do without fit_inverse_transform.")
            self.kernel_ = BoundKernel.fit(self, samples, None, None, threads).kernel
            self.gamma_ = numeric_gamma(self.gamma, samples, None, threads)
            if precomputed:
                self.X_fit_ = np.empty((samples.shape[0], 0), samples.dtype)
            else:
                self.X_fit_ = samples.copy() if self.copy_X else samples
            values, vectors, self._column_means = centred_eigenpairs(
                self, self._bind(self.X_fit_).centred(), samples, single, threads
            )
            count = np.count_nonzero(values) if self.remove_zero_eig or not self.n_components else len(values)
            dtype = np.float32 if single else np.float64
            require_range(values[0], dtype, values.any)
            self.eigenvalues_: NDArray[np.floating[Any]] = values[:count].astype(dtype)
            self.eigenvectors_ = vectors[:count].T.astype(dtype)
            self._fit_inverse(samples, threads)
        return self

    def fit_transform(self, X: MatrixLike, y: object = None, **params: Any) -> NDArray[Any]:
        """Fits, and returns the components of X, which the eigenvectors give at no cost."""
        return self.fit(X, **params)._training_scores()

    def transform(self, X: MatrixLike) -> NDArray[Any]:
        """The components of each row of X, in an array of shape (n_samples, n_components)."""
        product, offsets = self._handle()
        samples = validate_samples(self, X, reset=False)
        return self._as_output(product(samples, thread_count(self.n_jobs)) - offsets, X, samples)

    def inverse_transform(self, X: MatrixLike) -> NDArray[Any]:
        """Approximate pre-images of the rows of X, by kernel ridge regression from the components."""
        check_is_fitted(self)
        if not hasattr(self, "dual_coef_"):
            raise NotFittedError("The inverse transform needs a fit with fit_inverse_transform=True.")
        scores, threads = as_matrix(X), thread_count(self.n_jobs)
        if scores.shape[1] != self._n_features_out:
            raise ValueError(f"X has {scores.shape[1]} components, but the model has {self._n_features_out}.")
        product = self._bind(self.X_transformed_fit_).product(self.dual_coef_, threads)
        return self._as_output(product(scores, threads), X, scores)

    def _bind(self, basis: Matrix) -> BoundKernel:
        if is_precomputed(self.kernel_):
            return BoundKernel(self.kernel_, np.arange(len(basis)))
        if is_plain_callable(self.kernel_):
            options = {"metric": self.kernel_, "n_jobs": self.n_jobs, **(self.kernel_params or {})}
            return BoundKernel(functools.partial(pairwise_kernels, **options), basis)
        return BoundKernel(self.kernel_, basis)

    def _training_scores(self) -> NDArray[Any]:
        return np.ascontiguousarray(self.eigenvectors_ * np.sqrt(self.eigenvalues_))

    def _fit_inverse(self, samples: Matrix, threads: int) -> None:
        for name in ("X_transformed_fit_", "dual_coef_"):
            self.__dict__.pop(name, None)
        if self.fit_inverse_transform:
            scores = self.X_transformed_fit_ = self._training_scores()
            self.dual_coef_ = factorise(self._bind(scores).gram(scores, threads), self.alpha).times(samples)

    def _build_handle(self) -> tuple[Product, Doubles]:
        roots = np.sqrt(self.eigenvalues_, dtype=np.float64)
        weights = self.eigenvectors_ / np.where(roots > 0, roots, np.inf)
        # Weights that sum to zero take care of each new row's own mean.
        weights -= weights.mean(axis=0)
        product = self._bind(self.X_fit_).centred().product(weights, thread_count(self.n_jobs))
        return product, self._column_means @ weights

    def _as_output(self, values: Doubles, given: MatrixLike, converted: Matrix) -> NDArray[Any]:
        single = self.eigenvalues_.dtype == np.float32 and is_single(given, converted)
        return values.astype(np.float32) if single else values

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
