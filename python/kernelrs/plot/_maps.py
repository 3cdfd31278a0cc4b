"""Samples on a model's own axes: projections and self-organising maps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from kernelrs._inside import final_estimator
from kernelrs._validation import MatrixLike, validate_target
from kernelrs.plot._canvas import axes_or_new, class_colors, legend, literal, scatter_classes


def projection(
    model: Any,
    X: MatrixLike,
    y: ArrayLike | None = None,
    *,
    components: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Draws samples on two axes of a PCA, a kernel PCA or a Fisher discriminant.

    A model with a single axis gets a histogram for each class.

    Parameters
    ----------
    model : fitted transformer
        It may be a pipeline.
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,), default=None
        Class labels, for the colours.
    components : pair of int, default=(0, 1)
    ax : Axes, default=a new figure
    """
    scores, inner = np.asarray(model.transform(X)), final_estimator(model)
    if scores.shape[1] > 1 and not all(0 <= k < scores.shape[1] for k in components):
        raise ValueError(f"The model has {scores.shape[1]} components, but {components} were asked for.")
    labels = None if y is None else validate_target(model, y, len(scores))
    ax, word = axes_or_new(ax), "discriminant" if hasattr(inner, "classes_") else "component"
    shares = getattr(inner, "explained_variance_ratio_", ())

    def title(k: int) -> str:
        return f"{word} {k + 1}" + (f" ({shares[k]:.0%})" if len(shares) > max(1, k) else "")

    if scores.shape[1] == 1:
        edges = np.histogram_bin_edges(scores, 40).tolist()
        parts = (
            {None: scores}
            if labels is None
            else {label: scores[labels == label] for label in np.unique(labels)}
        )
        for (label, part), color in zip(parts.items(), class_colors(len(parts)), strict=True):
            ax.hist(part, edges, color=color, alpha=0.6, label=None if label is None else literal(label))
        ax.set(xlabel=title(0), ylabel="samples")
    else:
        if labels is None:
            ax.scatter(scores[:, components[0]], scores[:, components[1]], s=16)
        else:
            scatter_classes(ax, scores[:, components], labels, np.unique(labels).tolist())
        ax.set(xlabel=title(components[0]), ylabel=title(components[1]))
    legend(ax)
    return ax


def u_matrix(model: Any, X: MatrixLike = None, y: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Shades each unit of a map by its mean distance to the adjacent units. Dark ridges part clusters.

    Parameters
    ----------
    model : fitted SelfOrganizingMap
        It may end a pipeline.
    X, y : labelled samples, default=None
        If given, each unit is marked with the class of which it wins most samples.
    ax : Axes, default=a new figure
    """
    som = final_estimator(model)
    check_is_fitted(som, "positions_")
    units = som.cluster_centers_.reshape(*(som.positions_.max(axis=0) + 1), -1)
    sums, counts = np.zeros((2, *units.shape[:2]))
    for axis in (0, 1):
        steps = np.linalg.norm(np.diff(units, axis=axis), axis=2).swapaxes(0, axis)
        for side in (slice(1, None), slice(-1)):
            sums.swapaxes(0, axis)[side] += steps
            counts.swapaxes(0, axis)[side] += 1
    ax = axes_or_new(ax)
    image = ax.imshow(sums / np.maximum(counts, 1), cmap="Greys")
    ax.figure.colorbar(image, ax=ax, label="mean distance to adjacent units")
    if X is not None and y is not None:
        winners = model.predict(X)
        classes, codes = np.unique(validate_target(model, y, len(winners)), return_inverse=True)
        tally = np.zeros((len(som.positions_), len(classes)))
        np.add.at(tally, (winners, codes), 1)
        used = tally.any(axis=1)
        scatter_classes(ax, som.positions_[used, ::-1], classes[tally[used].argmax(axis=1)], classes.tolist())
    ax.set(xlabel="column", ylabel="row")
    for ticks in (ax.xaxis, ax.yaxis):
        ticks.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if ax.collections:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, fontsize="small", frameon=False)
    return ax
