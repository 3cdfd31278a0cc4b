"""Criteria with analytic gradients (Chapelle, Vapnik, Bousquet and Mukherjee 2002). Lower is better.

Each derivative is gathered into one matrix of weights on the kernel's values, so that its cost hardly grows
with the number of parameters. It holds while the sets of free and bounded vectors stay as they are.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils import get_tags

from kernelrs import _parameters as rules
from kernelrs._validation import Doubles, Matrix, MatrixLike, as_matrix, validate_weights
from kernelrs.kernels._bound import bands
from kernelrs.model_selection._folds import CV, Data, Rows, fitted_head, head_of, make_splits, transformed
from kernelrs.model_selection._kernel_gradient import Gradient, added
from kernelrs.model_selection._machines import Analysis, Machine, documented, require, require_svc

# A value, and its gradient if that is wanted.
Term = tuple[float, Gradient]


def _total(terms: list[Term], factor: float, return_gradient: bool) -> Any:
    value = factor * float(sum(term[0] for term in terms))
    return (value, added(*(term[1] for term in terms), factor=factor)) if return_gradient else value


@documented
def radius_margin(
    estimator: Any,
    X: MatrixLike,
    y: ArrayLike,
    *,
    return_gradient: bool = False,
    sample_weight: ArrayLike | None = None,
    groups: Any = None,
) -> Any:
    """R^2 |w|^2, where R is the radius of the data in feature space, summed over the pairs of classes.

    Four times this is an upper bound on the number of leave-one-out errors. It needs `loss="squared_hinge"`
    or `C=inf`.

    {parameters}
    {gradient}
    """
    analysis = Analysis.on_all_rows("radius_margin", "hard", estimator, X, y, sample_weight, groups)
    return _total([_radius_margin(m, return_gradient) for m in analysis.machines()], 1, return_gradient)


def _radius_margin(machine: Machine, wants_gradient: bool) -> Term:
    (radius, centre), norm = machine.ball(machine.shift), machine.alpha.sum()
    if not wants_gradient:
        return radius * norm, {}
    active = np.flatnonzero(centre + machine.alpha)
    p, c = centre[active], machine.c[active]

    def weights(rows: slice) -> Doubles:
        W = -norm * np.outer(p[rows], p) - radius * np.outer(c[rows], c)
        own = np.arange(len(active))[rows]
        W[own - own[0], own] += norm * p[rows]
        return np.asarray(W)

    in_cost = machine.shift[active] @ (radius * c**2 - norm * p * (1 - p))
    return radius * norm, machine.whole.named(
        machine.contracted(machine.samples(active), active, weights), in_cost
    )


@documented
def smoothed_span(
    estimator: Any,
    X: MatrixLike,
    y: ArrayLike,
    *,
    eta: float = 0.1,
    slope: float = 5.0,
    return_gradient: bool = False,
    sample_weight: ArrayLike | None = None,
    groups: Any = None,
) -> Any:
    """A smooth `span_estimate`: the mean of sigmoid(slope (alpha S^2 - 1)) over the rows of all pairs.

    It is an estimate, not a bound. It needs `loss="squared_hinge"` or `C=inf`.

    {parameters}
    eta : float, default=0.1
        Makes the span S continuous where a support vector comes or goes. 0 is the plain span.
    slope : float, default=5.0
    {gradient}
    """
    rules.check_parameter("smoothed_span", "eta", eta, rules.NON_NEGATIVE)
    rules.check_parameter("smoothed_span", "slope", slope, rules.POSITIVE)
    machines = Analysis.on_all_rows(
        "smoothed_span", "hard", estimator, X, y, sample_weight, groups
    ).machines()
    terms = [_smoothed_span(machine, eta, slope, return_gradient) for machine in machines]
    return _total(terms, 1 / float(sum(machine.weights.sum() for machine in machines)), return_gradient)


def _smoothed_span(machine: Machine, eta: float, slope: float, wants_gradient: bool) -> Term:
    free = machine.free
    alpha, weights = machine.alpha[free], machine.weights[free]
    A = machine.inverse(eta / alpha)[:-1, :-1]
    spans = 1 / A.diagonal() - eta / alpha
    errors = expit(slope * (alpha * spans - 1))
    value = weights @ errors + (machine.weights.sum() - weights.sum()) * expit(-slope)
    if not wants_gradient:
        return value, {}
    rates = weights * slope * errors * (1 - errors)
    W = (A * (rates * alpha / A.diagonal() ** 2)) @ A
    in_alpha = rates * spans - (W.diagonal() - rates * alpha) * eta / alpha**2
    W -= np.outer(machine.solve(np.append(in_alpha * machine.signs[free], 0))[:-1], machine.c[free])
    in_kernel = machine.contracted(machine.samples(free), free, W.__getitem__)
    return value, machine.whole.named(in_kernel, float(-W.diagonal() @ machine.shift[free]))


def smoothed_validation_error(
    estimator: Any,
    X: MatrixLike,
    y: ArrayLike,
    *,
    cv: Any = None,
    groups: Any = None,
    random_state: Any = 0,
    return_gradient: bool = False,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The held-out mean of sigmoid(-10 y f / std(f)), over the folds and the pairs of classes.

    It is a smooth estimate of the error rate (Keerthi, Sindhwani and Chapelle 2007), for either loss.
    Everything is fitted within each fold.

    Parameters
    ----------
    estimator : SVC, or a pipeline that ends in one
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    cv : int, splitter or iterable, default=5
        A number means shuffled folds, stratified by class.
    groups : array-like of shape (n_samples,), default=None
        Rows of one group are never on both sides of a split.
    random_state : int or RandomState, default=0
    return_gradient : bool, default=False
        Whether to return a dict too, of derivatives in the logarithms of C and the kernel's parameters.
    sample_weight : array-like of shape (n_samples,), default=None
    """
    name, data, terms = "smoothed_validation_error", Data.checked(X, y, sample_weight), []
    rules.check_parameter(name, "cv", cv, CV)
    is_pairwise = get_tags(require_svc(name, estimator)).input_tags.pairwise
    for train, test in make_splits(cv, data, groups, True, random_state):
        columns = train if is_pairwise else None
        head, ready = fitted_head(head_of(estimator), data.take(train, columns))
        analysis, held_out = Analysis(estimator, ready), transformed(head, data.take(test, columns))
        samples, labels = as_matrix(held_out.X), np.ravel(held_out.y)
        decisions, weights = (
            analysis.model._apply(samples, "pairs"),
            validate_weights(held_out.weights, len(test)),
        )
        for machine in analysis.machines():
            first, second = analysis.model.classes_[list(analysis.pairs[machine.pair])]
            rows = np.flatnonzero(((labels == first) | (labels == second)) & (weights > 0))
            if len(rows) > 1:
                signs = np.where(labels[rows] == first, 1.0, -1.0)
                value, rates = _smoothed_error(decisions[rows, machine.pair], signs, weights[rows])
                terms.append(
                    (value, _through_outputs(machine, samples[rows], rates) if return_gradient else {})
                )
    require(terms, name, "needs folds that hold out two rows or more.")
    return _total(terms, 1 / len(terms), return_gradient)


def _smoothed_error(outputs: Doubles, signs: Doubles, weights: Doubles) -> tuple[float, Doubles]:
    """The error, and its derivative in each output."""
    shares = weights / weights.sum()
    deviations = outputs - shares @ outputs
    # The floor is for outputs that are all equal.
    variance = max(shares @ deviations**2, 1e-30)
    slope = 10 / np.sqrt(variance)
    errors = expit(-slope * signs * outputs)
    direct = -shares * errors * (1 - errors) * slope * signs
    return float(shares @ errors), direct - (direct @ outputs) * shares * deviations / variance


def _through_outputs(machine: Machine, samples: Matrix, rates: Doubles) -> Gradient:
    """The gradient of rates . f(samples)."""
    support, threads = machine.support, machine.whole.threads

    def pulled(X: Matrix, weights: Doubles) -> Doubles:
        """K(support, X) @ weights."""
        bound = machine.kernel_on(support)
        parts = (weights[rows] @ bound.block(X[rows], threads) for rows in bands(len(weights), len(support)))
        return np.asarray(sum(parts))

    c, is_bounded, pull = machine.c[support], machine.is_bounded[support], pulled(samples, rates)
    if len(machine.free):
        anchors, z = (
            machine.free,
            machine.solve(np.append(pull[~is_bounded], rates.sum())),
        )
    else:
        anchors, z = _intercept_anchors(machine), rates.sum() * np.array([0.5, 0.5, 0])
    anchor_rows = machine.samples(anchors)
    in_cost = (pull - pulled(anchor_rows, z[:-1]) - z[-1]) @ (c * is_bounded)
    in_cost += z[:-1] @ (machine.shift * machine.c)[anchors]
    in_kernel = added(
        machine.contracted(samples, support, lambda rows: np.outer(rates[rows], c)),
        machine.contracted(anchor_rows, support, lambda rows: np.outer(-z[:-1][rows], c)),
    )
    return machine.whole.named(in_kernel, in_cost)


def _intercept_anchors(machine: Machine) -> Rows:
    """Without a free vector, the intercept is midway between the limits that these two rows set."""
    residuals, can_rise = machine.signs * (1 - machine.margins), (machine.signs > 0) != machine.is_bounded
    return np.array(
        [np.where(can_rise, residuals, -np.inf).argmax(), np.where(can_rise, np.inf, residuals).argmin()]
    )
