"""A network's loss by epoch, and a rule's risk by threshold."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from kernelrs._inside import final_estimator
from kernelrs._validation import MatrixLike, finite_doubles, validate_target
from kernelrs.plot._canvas import axes_or_new, legend, literal


def loss_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draws the training loss by epoch, and the validation loss if the fit kept one.

    Parameters
    ----------
    model : fitted estimator with `loss_curve_`
        It may be a pipeline or a search.
    ax : Axes, default=a new figure
    """
    network = final_estimator(model)
    if not len(getattr(network, "loss_curve_", ())):
        raise ValueError(f"This {type(network).__name__} has no loss_curve_. Is it a fitted network?")
    curves = {"training": network.loss_curve_, "validation": getattr(network, "validation_loss_curve_", None)}
    ax = axes_or_new(ax)
    for name, losses in curves.items():
        if losses:
            ax.plot(np.arange(1, len(losses) + 1), losses, label=name)
    is_steep = 0 < 20 * min(network.loss_curve_) < max(network.loss_curve_)
    ax.set(xlabel="epoch", ylabel="loss", yscale="log" if is_steep else "linear")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    legend(ax)
    return ax


def bayes_risk(
    model: Any, X: MatrixLike, y: ArrayLike, *, loss_matrix: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Draws the mean loss of choosing the second class where its probability exceeds a threshold.

    The threshold that Bayes's rule takes is marked. With calibrated probabilities it lies near the minimum.

    Parameters
    ----------
    model : fitted classifier of two classes, with `predict_proba`
    X, y : labelled samples that the model has not seen
    loss_matrix : array-like of shape (2, 2), default=the model's `loss_matrix_`, or else 0/1 loss
        `loss_matrix[action, truth]`, as in `MinimumRiskClassifier`.
    ax : Axes, default=a new figure
    """
    own: Any = getattr(final_estimator(model), "loss_matrix_", 1 - np.eye(2))
    costs = finite_doubles(own if loss_matrix is None else loss_matrix, "loss_matrix")
    probabilities = model.predict_proba(X)
    if probabilities.shape[1] != 2 or costs.shape != (2, 2):
        raise ValueError("bayes_risk needs two classes, and a loss_matrix of shape (2, 2).")
    truths = validate_target(model, y, len(probabilities))
    if not np.isin(truths, model.classes_).all():
        raise ValueError(f"y has labels that are not among the classes {model.classes_.tolist()}.")
    thresholds, parts = np.unique(np.r_[0, probabilities[:, 1], 1]), []
    ax = axes_or_new(ax)
    for truth, label in enumerate(model.classes_):
        scores = np.sort(probabilities[truths == label, 1])
        below = np.searchsorted(scores, thresholds, side="right")
        parts.append((costs[0, truth] * below + costs[1, truth] * (len(scores) - below)) / len(truths))
        ax.step(thresholds, parts[-1], where="post", lw=1, label=literal(f"from class {label}"))
    ax.step(thresholds, parts[0] + parts[1], where="post", color="black", label="risk")
    false_alarm, miss = costs[1, 0] - costs[0, 0], costs[0, 1] - costs[1, 1]
    if false_alarm > 0 and miss > 0:
        best = false_alarm / (false_alarm + miss)
        ax.axvline(best, color="gray", linestyle="dashed", label=f"Bayes threshold {best:.3g}")
    ax.set(xlabel=literal(f"threshold on P({model.classes_[1]})"), ylabel="mean loss", xlim=(0, 1))
    legend(ax)
    return ax
