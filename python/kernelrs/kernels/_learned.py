"""Kernels that are built from training data or from prior knowledge."""

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import lapack

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._labels import encode_labels
from kernelrs._memory import require_square_matrices
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    as_matrix,
    finite_doubles,
    to_core,
    validate_target,
    validate_weights,
)
from kernelrs.kernels._base import Kernel
from kernelrs.kernels._bound import BoundKernel, bands, dense_doubles
from kernelrs.kernels._leaves import RBF, numeric_gamma

_SHARE = rules.number(0, 1, "[]")


class _Learned(Kernel):
    """An estimator fits a copy on its own training data. On its own, it is used after `fit`."""

    _rules: ClassVar = {"kernel": rules.NONE | rules.instance_of(Kernel)}
    kernel: Kernel | None
    kernel_: Kernel

    def fit(self, X: MatrixLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from the samples X and their classes y."""
        X = as_matrix(X)
        target = None if y is None else validate_target(self, y, X.shape[0])
        weights = validate_weights(sample_weight, X.shape[0])
        self.__dict__.update(vars(self._taught(X, target, weights, thread_count(None))))
        return self

    @property
    def positive_semidefinite(self) -> bool:
        return self._base().positive_semidefinite

    def _base(self) -> Kernel:
        return RBF("scale") if self.kernel is None else self.kernel

    def _fitted(self, X: Matrix, y: NDArray[Any] | None, weights: Doubles | None, threads: int) -> Self:
        if y is None and hasattr(self, "kernel_"):
            return self
        return self._taught(X, y, np.ones(X.shape[0]) if weights is None else weights, threads)

    def _taught(self, X: Matrix, y: NDArray[Any] | None, weights: Doubles, threads: int) -> Self:
        rules.check_parameters(self, self._rules)
        copy = type(self)(**self.get_params(deep=False))
        if not weights.all():
            X, y, weights = X[weights > 0], None if y is None else y[weights > 0], weights[weights > 0]
        copy._learn(X, y, weights, threads)
        return copy

    def _learn(self, X: Matrix, y: NDArray[Any] | None, weights: Doubles, threads: int) -> None:
        raise NotImplementedError

    def _labels(self, y: NDArray[Any] | None) -> tuple[NDArray[np.intp], int]:
        if y is not None and y.ndim == 1 and not (y.dtype.kind == "f" and (y % 1).any()):
            classes, labels = encode_labels(y)
            if len(classes) > 1:
                return labels, len(classes)
        raise ValueError(
            f"{type(self).__name__} learns from labels of more than one class. "
            "Give it to a classifier, or call its fit(X, y) first."
        )


def holds_samples(kernel: Any) -> bool:
    """Whether a fitted kernel, or a part of it, keeps copies of training samples."""
    return isinstance(kernel, Conformal | Interpolated) or (
        isinstance(kernel, Kernel) and any(map(holds_samples, vars(kernel).values()))
    )


class Conformal(_Learned):
    """D(x) D(z) k(x, z), where D is large near the support vectors of a first SVM (Amari and Wu 1999).

    D is `floor + (1 - floor) B`, where B is a sum of bumps on those vectors, scaled to a mean of 1 over the
    training samples. The floor is our addition: without it, D vanishes far from the data.

    Parameters
    ----------
    kernel : Kernel, default=RBF("scale")
    C : float, default=1.0
        Of the first SVM.
    bumps : "adaptive" or "weighted", default="adaptive"
        "adaptive" is exp(-|x - x_i|^2 / t_i^2), with t_i^2 the mean squared distance to the nearest other
        support vectors (Wu and Amari 2002). "weighted" is a_i exp(-|x - x_i|^2 / (2 width^2)).
    n_neighbors : int, default=5
        For "adaptive".
    width : float, default=None
        For "weighted". None is the width of `RBF("scale")` over the root of the number of features.
    floor : float, default=0.5
        At 1 the kernel is unchanged.

    Attributes
    ----------
    kernel_ : Kernel
    centers_, heights_, rates_ : ndarray
        D(x) = sum_i heights_[i] exp(-rates_[i] |x - centers_[i]|^2). The last term is the floor.
    """

    _rules: ClassVar = {
        **_Learned._rules,
        "C": rules.number(0, brackets="(]"),
        "bumps": rules.one_of("adaptive", "weighted"),
        "n_neighbors": rules.integer(1),
        "width": rules.NONE | rules.POSITIVE,
        "floor": _SHARE,
    }

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        C: float = 1.0,
        bumps: str = "adaptive",
        n_neighbors: int = 5,
        width: float | None = None,
        floor: float = 0.5,
    ) -> None:
        self.kernel, self.C, self.bumps = kernel, C, bumps
        self.n_neighbors, self.width, self.floor = n_neighbors, width, floor

    def _learn(self, X: Matrix, y: NDArray[Any] | None, weights: Doubles, threads: int) -> None:
        from kernelrs.neighbors import NearestNeighbors
        from kernelrs.svm import SVC

        first = SVC(C=self.C, kernel=self._base(), n_jobs=threads).fit(X, self._labels(y)[0], weights)
        self.kernel_ = first.kernel_
        centres, copies = np.unique(dense_doubles(first.support_vectors_), axis=0, return_inverse=True)
        if self.bumps == "weighted" or len(centres) == 1:
            heights = np.bincount(copies.ravel(), abs(first._core_coefficients()).sum(axis=0)).astype(float)
            scale = X.shape[1] * numeric_gamma("scale", X, weights, threads)
            rates = np.full(len(centres), scale if self.width is None else 0.5 / self.width**2)
        else:
            search = NearestNeighbors(n_neighbors=min(self.n_neighbors, len(centres) - 1), n_jobs=threads)
            spreads = np.square(search.fit(centres).kneighbors()[0]).mean(axis=1)
            heights, rates = np.ones(len(centres)), 1 / np.maximum(spreads, 1e-300)
        bumps = _core.Kernel.linear().on_bumps(centres, heights.tolist(), rates.tolist())
        mean = np.average(np.sqrt(bumps.diagonal(to_core(X), threads=threads)), weights=weights)
        self.centers_ = np.vstack([centres, centres[:1]])
        self.heights_ = np.append((1 - self.floor) / mean * heights, self.floor)
        self.rates_ = np.append(rates, 0.0)

    def _compiled(self) -> _core.Kernel:
        centres = np.require(self.centers_, float, "A")
        factors = _core.Kernel.linear().on_bumps(centres, self.heights_.tolist(), self.rates_.tolist())
        return self.kernel_._compiled().times(factors)


class Invariant(_Learned):
    """k(Bx, Bz), where B shrinks the directions in which a sample can move without changing its class.

    With T the mean of t t' over the tangents t, B = ((1 - softness) T + softness I)^(-1/2) (Schoelkopf
    et al. 1998). This is the exact soft invariance for the linear kernel, and a heuristic for others.

    Parameters
    ----------
    tangents : array-like of shape (n_tangents, n_features), or callable
        Directions, or a function that takes some rows of X and returns any number of their tangents.
    kernel : Kernel, default=RBF("scale")
        Its gamma is taken from the transformed samples.
    softness : float, default=0.5
        At 1 the kernel is unchanged. At 0, B projects the tangents out, which makes it exactly invariant.

    Attributes
    ----------
    kernel_ : Kernel
    transform_ : ndarray of shape (n_features, n_features)
        B.
    """

    _rules: ClassVar = {
        **_Learned._rules,
        "tangents": rules.CALLABLE | rules.Rule("a matrix", lambda value: np.ndim(value) == 2),
        "softness": _SHARE,
    }

    def __init__(
        self,
        tangents: ArrayLike | Callable[[Any], ArrayLike],
        kernel: Kernel | None = None,
        *,
        softness: float = 0.5,
    ) -> None:
        self.tangents, self.kernel, self.softness = tangents, kernel, softness

    def _learn(self, X: Matrix, y: NDArray[Any] | None, weights: Doubles, threads: int) -> None:
        width = X.shape[1]
        require_square_matrices(width, 4, "Invariant needs fewer features.")
        values, axes = self._spectrum(X, weights)
        is_tangent = values > width * np.finfo(float).eps * values.max()
        values, axes = values[is_tangent], axes[is_tangent]
        if self.softness == 0 and len(values) == width:
            raise ValueError("The tangents span every direction, so softness=0 would leave nothing.")
        if self.softness == 0:
            gains, elsewhere = np.zeros(len(values)), 1.0
        else:
            gains = ((1 - self.softness) * values + self.softness) ** -0.5
            elsewhere = self.softness**-0.5 if len(values) < width else 0.0
        self.transform_ = (axes.T * (gains - elsewhere)) @ axes
        self.transform_.flat[:: width + 1] += elsewhere
        self.kernel_ = self._base()._fitted(as_matrix(X @ self.transform_), y, weights, threads)

    def _spectrum(self, X: Matrix, weights: Doubles) -> tuple[Doubles, Doubles]:
        """Eigenvalues of T, among them all that are not zero, and their axes as rows."""
        width = X.shape[1]

        def checked(given: ArrayLike) -> Doubles:
            tangents = finite_doubles(given, "tangents")
            if tangents.shape[-1] != width or not tangents.size:
                raise ValueError(f"The tangents have shape {tangents.shape}, but X has {width} features.")
            return tangents.reshape(-1, width)

        parts: Iterable[tuple[float, Doubles]]
        if callable(tangents_of := self.tangents):
            # The function's rows need not match the samples, so it gets those of one weight at a time.
            groups = ((weight, np.flatnonzero(weights == weight)) for weight in np.unique(weights))
            parts = (
                (weight, checked(tangents_of(X[rows[band]])))
                for weight, rows in groups
                for band in bands(len(rows), width)
            )
        elif len(given := checked(tangents_of)) < width:
            _, roots, axes = np.linalg.svd(given, full_matrices=False)
            return roots**2 / len(given), axes
        else:
            parts = [(1.0, given)]
        scatter, count = np.zeros((width, width)), 0.0
        for weight, tangents in parts:
            scatter, count = scatter + weight * (tangents.T @ tangents), count + weight * len(tangents)
        values, vectors = np.linalg.eigh(scatter / count)
        return values, vectors.T

    def _compiled(self) -> _core.Kernel:
        return self.kernel_._compiled().on_projections(np.require(self.transform_, float, "A"))


class Interpolated(_Learned):
    """u(x)' G u(z): a training matrix G that knows the labels, interpolated to other samples.

    The idea is that of Wu, He and He (2003), and the formula is ours. u_i(x) is proportional to
    |x - x_i|^-power and sums to 1. G = (1 - label_weight) K + label_weight Y, where Y is 1 within a class and
    -1 / (n_classes - 1) between classes. It holds an n x n matrix, and its training error means nothing.

    Parameters
    ----------
    kernel : Kernel, default=RBF("scale")
        It must be positive semidefinite.
    label_weight : float, default=0.1
    power : float, default=None
        None is n_features + 1, at which near samples outweigh the many far ones.

    Attributes
    ----------
    kernel_ : Kernel
    points_, masses_, power_
        The training samples, their weights and the power.
    factor_ : ndarray of shape (n_samples, rank)
        G = factor_ @ factor_.T
    """

    _rules: ClassVar = {**_Learned._rules, "label_weight": _SHARE, "power": rules.NONE | rules.POSITIVE}

    def __init__(
        self, kernel: Kernel | None = None, *, label_weight: float = 0.1, power: float | None = None
    ) -> None:
        self.kernel, self.label_weight, self.power = kernel, label_weight, power

    def _learn(self, X: Matrix, y: NDArray[Any] | None, weights: Doubles, threads: int) -> None:
        labels, n_classes = self._labels(y)
        if not self.positive_semidefinite:
            raise ValueError("Interpolated needs a positive semidefinite kernel.")
        require_square_matrices(len(labels), 6, "Interpolated needs fewer training samples.")
        self.kernel_ = self._base()._fitted(X, y, weights, threads)
        self.points_, self.masses_ = dense_doubles(X).copy(), weights.copy()
        self.power_ = float(X.shape[1] + 1 if self.power is None else self.power)
        gram = (1 - self.label_weight) * BoundKernel(self.kernel_, X).gram(X, threads)
        gram += self.label_weight * np.where(labels[:, None] == labels, 1, -1 / (n_classes - 1))
        lower, pivots, rank, _ = lapack.dpstrf(gram.T, lower=True, overwrite_a=True)
        self.factor_ = np.tril(lower)[np.argsort(pivots), : max(rank, 1)]

    def _compiled(self) -> _core.Kernel:
        points, factor = (np.require(array, float, "A") for array in (self.points_, self.factor_))
        return _core.Kernel.linear().on_interpolation(points, self.masses_.tolist(), factor, self.power_)


def _is_image_shape(shape: Any) -> bool:
    is_short = isinstance(shape, tuple | list) and len(shape) in (2, 3)
    return is_short and all(map(rules.integer(1).accepts, shape))


class LocalityImproved(Kernel):
    """A polynomial kernel on images that favours products of nearby pixels (Schoelkopf et al. 1998).

    k = (gamma sum_p (sum_q h(p - q) x_q z_q)^inner_degree)^outer_degree over pixels p and q. h is the pyramid
    max(0, radius + 1 - max |v_j|), scaled to sum to 1. Pixels beyond the border are zero.

    Parameters
    ----------
    image_shape : (height, width) or (height, width, channels)
        Each sample is such an image in C order.
    radius : int, default=2
        At most the image's longer side.
    inner_degree, outer_degree : int, default=2
    gamma : float or "scale", default="scale"
        "scale" gives what is raised to `outer_degree` a mean of 1 between a training sample and itself.
    """

    _rules: ClassVar = {
        "image_shape": rules.Rule("two or three positive ints", _is_image_shape),
        "radius": rules.integer(0),
        "inner_degree": rules.integer(1, 64),
        "outer_degree": rules.integer(1, 64),
        "gamma": rules.POSITIVE | rules.one_of("scale"),
    }

    def __init__(
        self,
        image_shape: tuple[int, ...],
        radius: int = 2,
        inner_degree: int = 2,
        outer_degree: int = 2,
        gamma: float | str = "scale",
    ) -> None:
        self.image_shape, self.radius, self.gamma = image_shape, radius, gamma
        self.inner_degree, self.outer_degree = inner_degree, outer_degree

    def _fitted(self, X: Matrix, y: NDArray[Any] | None, weights: Doubles | None, threads: int) -> Self:
        fitted = super()._fitted(X, y, weights, threads)
        if math.prod(self.image_shape) != X.shape[1]:
            raise ValueError(f"image_shape is {self.image_shape}, but X has {X.shape[1]} features.")
        if self.radius > max(self.image_shape[:2]):
            raise ValueError(f"radius={self.radius} exceeds the image, whose shape is {self.image_shape}.")
        if self.gamma == "scale":
            mean = float(
                np.average(self._with(1, 1.0).diagonal(to_core(X), threads=threads), weights=weights)
            )
            if not math.isfinite(mean):
                raise ValueError('gamma="scale" is undefined: the pixels are too large. Scale the data.')
            fitted.gamma = 1 / mean if mean > 1e-300 else 1.0
        return fitted

    def _with(self, outer_degree: int, gamma: float) -> _core.Kernel:
        shape = [*self.image_shape, 1][:3]
        return _core.Kernel.locality(shape, self.radius, self.inner_degree, outer_degree, gamma)

    def _compiled(self) -> _core.Kernel:
        return self._with(self.outer_degree, float(self.gamma))


def refuse_label_leak(kernel: Any, what: str) -> None:
    """Held-out scores mean nothing if the kernel has seen the held-out labels."""
    parts = [kernel, *kernel.get_params().values()] if isinstance(kernel, Kernel) else []
    if any(isinstance(part, Conformal | Interpolated) for part in parts):
        raise ValueError(
            f"{what} cannot leave rows out of a kernel that learns from labels. Use cross-validation."
        )
