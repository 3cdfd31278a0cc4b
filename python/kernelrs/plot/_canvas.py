"""What the pictures share: axes, class colours, and labels that stay text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from numpy.typing import NDArray


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def literal(text: object) -> str:
    """Matplotlib reads dollar signs as mathematics, and hides a legend entry that starts with "_"."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def class_colors(count: int) -> NDArray[Any]:
    if count <= 10:
        return np.asarray(colormaps["tab10"](np.arange(count)))
    return np.asarray(colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def scatter_classes(ax: Axes, points: NDArray[Any], y: NDArray[Any], classes: Sequence[Any]) -> None:
    for label, color in zip(classes, class_colors(len(classes)), strict=True):
        across, up = points[y == label].T
        ax.scatter(across, up, s=16, color=color, edgecolors="white", lw=0.3, label=literal(label))


def legend(ax: Axes) -> None:
    if count := len(ax.get_legend_handles_labels()[1]):
        # Looking for the best place among the cells of a mesh takes seconds.
        has_mesh = any(isinstance(artist, QuadMesh) for artist in ax.collections)
        ax.legend(loc="upper right" if has_mesh else "best", fontsize="small", ncols=1 + count // 8)
