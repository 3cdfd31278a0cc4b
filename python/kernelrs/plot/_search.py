"""What a search tried: its scores over the parameters, and the path of its best score."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.spatial import KDTree

from kernelrs._validation import Doubles
from kernelrs.plot._canvas import axes_or_new, legend, literal

_SHARES = np.linspace(-0.08, 1.08, 201)


class _Axis(NamedTuple):
    """Where each trial lies along one parameter."""

    places: Doubles
    is_logarithmic: bool
    # For a parameter that is not a number.
    names: list[str] | None


def _trials(search: Any) -> tuple[list[dict[str, Any]], Doubles, dict[str, Any]]:
    """The parameters and score of each trial, and the chosen parameters."""
    search = search[-1] if hasattr(search, "steps") else search
    best = getattr(search, "best_params_", {})
    if hasattr(search, "history_"):
        return [trial.params for trial in search.history_], np.array([t.score for t in search.history_]), best
    if not hasattr(search, "cv_results_"):
        raise ValueError(f"This {type(search).__name__} is not a fitted search.")
    results = search.cv_results_
    keys = [key for key in (f"mean_test_{search.refit}", *results) if key in results and "mean_test_" in key]
    return results["params"], np.asarray(results[keys[0]]), best


def _axis(values: list[Any]) -> _Axis:
    if all(isinstance(value, Real) and np.isfinite(float(value)) for value in values):
        places = np.array(values, float)
        return _Axis(places, bool(0 < 10 * places.min() <= places.max()), None)
    names = list(dict.fromkeys(map(str, values)))
    return _Axis(np.array([names.index(str(value)) for value in values], float), False, names)


def search_surface(search: Any, parameters: Sequence[str] | None = None, *, ax: Axes | None = None) -> Axes:
    """Colours the plane of two parameters by the nearest trial's score, with the path of the best so far.

    Where trials differ only in other parameters, the best is shown. A single parameter gets a curve.

    Parameters
    ----------
    search : fitted GridSearchCV, RandomizedSearchCV, KernelSearch, AutoSVC or AutoSVR
    parameters : one or two names, default=the two that took most values
    ax : Axes, default=a new figure
    """
    settings, scores, best = _trials(search)
    tried = {name: len({str(setting.get(name)) for setting in settings}) for one in settings for name in one}
    varied = sorted((name for name in tried if tried[name] > 1), key=lambda name: -tried[name])[:2]
    names = (
        sorted(varied) if parameters is None else [parameters] if isinstance(parameters, str) else parameters
    )
    if len(names) not in (1, 2) or not set(names) <= set(tried):
        raise ValueError(f"search_surface needs one or two parameters that varied. There are {list(tried)}.")
    kept = [k for k, setting in enumerate(settings) if set(names) <= set(setting) and np.isfinite(scores[k])]
    if not kept:
        raise ValueError(f"No trial that has {names} succeeded.")
    axes, scores = [_axis([settings[k][name] for k in kept]) for name in names], scores[kept]
    trials = np.column_stack([axis.places for axis in axes])
    points, owners = np.unique(trials, axis=0, return_inverse=True)
    heights = np.full(len(points), -np.inf)
    np.maximum.at(heights, owners.ravel(), scores)
    ax = axes_or_new(ax)
    for axis, name, key in zip(axes, names, "xy", strict=False):
        ax.set(**{f"{key}label": literal(name), f"{key}scale": "log" if axis.is_logarithmic else "linear"})
        if axis.names:
            getattr(ax, f"set_{key}ticks")(range(len(axis.names)), map(literal, axis.names))
    if len(names) == 1:
        ax.plot(points[:, 0], heights, "o" if axes[0].names else "o-")
        ax.set_ylabel("score")
        trials = np.column_stack([trials, scores])
    else:
        _draw_surface(ax, points, heights, axes)
        if not hasattr(search, "cv_results_"):
            ax.plot(*trials[_records(scores)].T, "-", color="red", lw=1.2, label="best so far")
    chosen = [at for at, k in enumerate(kept) if all(str(settings[k][n]) == str(best.get(n)) for n in names)]
    if chosen:
        star = trials[max(chosen, key=lambda at: scores[at])]
        ax.plot(*star, "*", color="red", markersize=14, markeredgecolor="white", label="chosen")
    legend(ax)
    return ax


def _draw_surface(ax: Axes, points: Doubles, heights: Doubles, axes: list[_Axis]) -> None:
    # The poorest scores would use up the colours that tell the good ones apart.
    colors: dict[str, Any] = {"vmin": np.quantile(heights, 0.2), "vmax": heights.max(), "cmap": "viridis"}
    across, up = points.T
    # Each pixel takes the score of the nearest trial, with both axes scaled to one length.
    shares, edges = zip(
        *(_spread(axis, values) for axis, values in zip(axes, points.T, strict=True)), strict=True
    )
    middles = (_SHARES[1:] + _SHARES[:-1]) / 2
    cells: NDArray[np.float64] = np.stack(np.meshgrid(middles, middles), axis=-1)
    nearest = KDTree(np.column_stack(shares)).query(cells)[1]
    ax.pcolormesh(edges[0], edges[1], heights[nearest], rasterized=True, **colors)
    dots = ax.scatter(across, up, c=heights, s=30, edgecolors="white", linewidths=0.6, **colors)
    ax.figure.colorbar(dots, ax=ax, label="score", extend="min")


def _spread(axis: _Axis, values: Doubles) -> tuple[Doubles, Doubles]:
    """The values as shares of their range, and the edges of the pixels as values."""
    flat = np.log(values) if axis.is_logarithmic else values
    low, span = flat.min(), np.ptp(flat) or 1.0
    edges = low + span * _SHARES
    return (flat - low) / span, np.exp(edges) if axis.is_logarithmic else edges


def _records(scores: Doubles) -> NDArray[np.bool_]:
    """The trials that beat all before them."""
    is_record: NDArray[np.bool_] = scores > np.fmax.accumulate(np.r_[-np.inf, scores[:-1]])
    return is_record


def search_path(search: Any, *, ax: Axes | None = None) -> Axes:
    """Draws each trial's score in order, and the best so far.

    Parameters
    ----------
    search : fitted GridSearchCV, RandomizedSearchCV, KernelSearch, AutoSVC or AutoSVR
    ax : Axes, default=a new figure
    """
    scores, ax = _trials(search)[1], axes_or_new(ax)
    numbers = np.arange(1, len(scores) + 1)
    ax.plot(numbers, scores, "o", markersize=4, label="trial")
    ax.step(numbers, np.fmax.accumulate(scores), where="post", color="red", label="best so far")
    ax.set(xlabel="trial", ylabel="score")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    legend(ax)
    return ax
