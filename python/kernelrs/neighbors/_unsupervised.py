"""Searches without targets, and neighbour graphs."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if

from kernelrs._parameters import BOOLEAN, Rule, check_parameter, one_of
from kernelrs._validation import Matrix, MatrixLike
from kernelrs.neighbors._base import SEARCH_ATTRIBUTES, SEARCH_PARAMETERS, NeighborsBase, can_grow
from kernelrs.neighbors._queries import KNeighborsBase, RadiusNeighborsBase

_MODE = one_of("connectivity", "distance")


class _Unsupervised(NeighborsBase):
    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Keep the rows to search among. A dense float array is read in place, so do not change it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The distances between the rows, if the metric is "precomputed".
        y : ignored
        """
        self._add(X, None, None, partial=False)
        return self

    @available_if(can_grow)
    def partial_fit(self, X: MatrixLike, y: None = None) -> Self:
        """Add a copy of some rows, numbered after the earlier ones. The parameters are those of `fit`."""
        self._add(X, None, None, partial=True)
        return self


class NearestNeighbors(_Unsupervised, KNeighborsBase, RadiusNeighborsBase):
    __doc__ = f"""Exact searches for the nearest rows, or for those within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    {SEARCH_PARAMETERS}

    Attributes
    ----------
    {SEARCH_ATTRIBUTES}
    """
    _rules: ClassVar[Mapping[str, Rule]] = {**KNeighborsBase._rules, **RadiusNeighborsBase._rules}

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, verbose)
        self.n_neighbors = n_neighbors
        self.radius = radius


class _GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Unsupervised):
    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_


class KNeighborsTransformer(_GraphTransformer, KNeighborsBase):
    __doc__ = f"""Turns rows into the sparse graph of their nearest training rows.

    Parameters
    ----------
    mode : {{"distance", "connectivity"}}, default="distance"
    n_neighbors : int, default=5
        With distances there is one more, since a training row finds itself.
    {SEARCH_PARAMETERS}

    Attributes
    ----------
    {SEARCH_ATTRIBUTES}
    """
    _rules: ClassVar[Mapping[str, Rule]] = {**KNeighborsBase._rules, "mode": _MODE}
    n_neighbors: int

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, verbose)
        self.mode = mode
        self.n_neighbors = n_neighbors

    def transform(self, X: MatrixLike) -> Matrix:
        """The CSR graph of shape (n_queries, n_samples_fit_), each row in order of distance."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


class RadiusNeighborsTransformer(_GraphTransformer, RadiusNeighborsBase):
    __doc__ = f"""Turns rows into the sparse graph of the training rows within a radius.

    Parameters
    ----------
    mode : {{"distance", "connectivity"}}, default="distance"
    radius : float, default=1.0
    {SEARCH_PARAMETERS}

    Attributes
    ----------
    {SEARCH_ATTRIBUTES}
    """
    _rules: ClassVar[Mapping[str, Rule]] = {**RadiusNeighborsBase._rules, "mode": _MODE}

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, verbose)
        self.mode = mode
        self.radius = radius

    def transform(self, X: MatrixLike) -> Matrix:
        """The CSR graph of shape (n_queries, n_samples_fit_), each row's distances in order."""
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)


def kneighbors_graph(
    X: MatrixLike,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Matrix:
    """The CSR graph of each row's nearest neighbours.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features), or a fitted estimator
    n_neighbors, metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    mode : {"connectivity", "distance"}, default="connectivity"
    include_self : bool or "auto", default=False
        Whether a row is its own neighbour. "auto" means only for connectivity.
    """
    model, queries = _graph_search(
        X, mode, include_self, n_jobs, metric=metric, p=p, metric_params=metric_params
    )
    return model.kneighbors_graph(queries, n_neighbors, mode)


def radius_neighbors_graph(
    X: MatrixLike,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Matrix:
    """The CSR graph of each row's neighbours within a radius.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features), or a fitted estimator
    radius, metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    mode : {"connectivity", "distance"}, default="connectivity"
    include_self : bool or "auto", default=False
        Whether a row is its own neighbour. "auto" means only for connectivity.
    """
    model, queries = _graph_search(
        X, mode, include_self, n_jobs, metric=metric, p=p, metric_params=metric_params
    )
    return model.radius_neighbors_graph(queries, radius, mode)


def _graph_search(
    X: MatrixLike, mode: str, include_self: bool | str, n_jobs: int | None, **metric: Any
) -> tuple[Any, Matrix | None]:
    check_parameter("a neighbors graph", "include_self", include_self, BOOLEAN | one_of("auto"))
    model = X if isinstance(X, NeighborsBase) else NearestNeighbors(n_jobs=n_jobs, **metric).fit(X)
    for name, value in metric.items():
        if getattr(model, name) is not value and getattr(model, name) != value:
            raise ValueError(
                f"Got {value} for {name}, but the estimator was fitted with {getattr(model, name)}."
            )
    if not (mode == "connectivity" if include_self == "auto" else include_self):
        return model, None
    # The rows themselves, so that a data frame keeps its column names.
    return model, model._handle().samples if model is X else X
