"""A classifier's regions in the plane of two features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_regressor

from kernelrs._inside import final_estimator
from kernelrs._validation import MatrixLike, to_dense
from kernelrs.plot._canvas import axes_or_new, class_colors, legend, literal, scatter_classes
from kernelrs.svm._base import BaseSVM

_NAMED_IN_TITLE = 3


def decision_regions(
    model: Any,
    X: MatrixLike,
    y: ArrayLike | None = None,
    *,
    features: tuple[int | str, int | str] = (0, 1),
    resolution: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Shades the region of each class, with an SVM's margins and support vectors.

    With more than two features it shows the slice through the others' medians, and says so in the title.

    Parameters
    ----------
    model : fitted classifier or outlier detector
        It may be a pipeline or a search.
    X : array-like of shape (n_samples, n_features)
        Support vectors are ringed if these are the training samples.
    y : array-like of shape (n_samples,), default=the predictions
    features : pair of int or str, default=(0, 1)
    resolution : int, default=300
        Points along each axis.
    ax : Axes, default=a new figure
    """
    if is_regressor(model):
        raise ValueError("decision_regions needs a classifier or an outlier detector.")
    values = np.asarray(to_dense(X), dtype=np.float64)
    if values.ndim != 2 or values.shape[1] < 2:
        raise ValueError("decision_regions needs at least two features.")
    names = list(getattr(X, "columns", [f"feature {k}" for k in range(values.shape[1])]))
    shown = [names.index(key) if key in names else key for key in features]
    if len(set(shown)) != 2 or not all(key in range(len(names)) for key in shown):
        raise ValueError(f"features must name two different columns of X. Got {features!r}.")
    columns = [int(key) for key in shown]
    points, medians = values[:, columns], np.nanmedian(values, axis=0)
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    pad = np.where(high > low, 0.08 * (high - low), 1)
    xs, ys = np.linspace(low - pad, high + pad, resolution).T

    def on_grid(method: Any) -> NDArray[Any]:
        """A band at a time, since the whole grid of wide samples would not fit."""
        results = []
        for band in np.array_split(ys, min(resolution, 1 + resolution**2 * len(names) // 2**22)):
            samples = np.tile(medians, (len(band) * resolution, 1))
            samples[:, columns] = np.stack(np.meshgrid(xs, band), axis=-1).reshape(-1, 2)
            results.append(method(type(X)(samples, columns=names) if hasattr(X, "columns") else samples))
        return np.concatenate(results).reshape(resolution, resolution, -1)

    regions, labels = on_grid(model.predict)[..., 0], np.asarray(model.predict(X) if y is None else y)
    classes = list(dict.fromkeys([*np.unique(labels).tolist(), *set(regions.ravel().tolist())]))
    codes = sum(code * (regions == label) for code, label in enumerate(classes))
    ax, colors = axes_or_new(ax), ListedColormap(0.75 + 0.25 * class_colors(len(classes)))
    ax.pcolormesh(xs, ys, codes, cmap=colors, vmin=-0.5, vmax=len(classes) - 0.5, rasterized=True)
    scatter_classes(ax, points, labels, classes)
    if isinstance(svm := final_estimator(model), BaseSVM):
        if len(svm.intercept_) == 1:
            _draw_margins(ax, xs, ys, on_grid(model.decision_function)[..., 0], hasattr(svm, "classes_"))
        if _is_training_set(model, svm, X):
            ring = {"s": 50, "facecolors": "none", "edgecolors": "black", "linewidths": 0.6}
            ax.scatter(*points[svm.support_].T, label="support vectors", **ring)  # type: ignore[arg-type]
    ax.set(xlabel=literal(names[columns[0]]), ylabel=literal(names[columns[1]]))
    if held := [f"{names[k]} = {medians[k]:.3g}" for k in range(len(names)) if k not in columns]:
        where = (
            ", ".join(held) if len(held) <= _NAMED_IN_TITLE else f"the medians of {len(held)} other features"
        )
        ax.set_title(literal(f"Slice at {where}"), fontsize="medium", wrap=True)
    legend(ax)
    return ax


def _draw_margins(ax: Axes, xs: Any, ys: Any, decisions: NDArray[Any], has_margin: bool) -> None:
    for level in (-1, 0, 1) if has_margin else (0,):
        if decisions.min() < level < decisions.max():
            style = "dashed" if level else "solid"
            ax.contour(xs, ys, decisions, [level], colors="black", linewidths=0.9, linestyles=style)


def _is_training_set(model: Any, svm: Any, X: Any) -> bool:
    """Whether the rows at `support_` are the support vectors, once they are preprocessed."""
    while model is not svm:
        if hasattr(model, "steps") and len(model) > 1:
            X = model[:-1].transform(X)
        model = model[-1] if hasattr(model, "steps") else model.best_estimator_
    samples, vectors = np.asarray(to_dense(X)), to_dense(svm.support_vectors_)
    return len(samples) == svm.shape_fit_[0] and (
        not vectors.size or np.allclose(samples[svm.support_], vectors)
    )
