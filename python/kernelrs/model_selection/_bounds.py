"""Bounds and estimates of an `SVC`'s error that need one fit. Lower is better."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernelrs import _parameters as rules
from kernelrs._validation import MatrixLike
from kernelrs.kernels import KMOD, RBF, Chi2, Laplacian, Linear, Polynomial
from kernelrs.kernels._bound import bands
from kernelrs.model_selection._leave_one_out import winners
from kernelrs.model_selection._machines import Analysis, Machine, documented, require


@documented
def xi_alpha(
    estimator: Any,
    X: MatrixLike,
    y: ArrayLike,
    *,
    rho: float = 2.0,
    sample_weight: ArrayLike | None = None,
    groups: Any = None,
) -> float:
    """The share of rows with rho alpha R^2 + xi >= 1 (Joachims 2000), R^2 being the range of the kernel.

    With rho = 2 it is an upper bound on the leave-one-out error rate. It needs the hinge loss and a free
    support vector. Among many classes, a row counts if it does in any of its pairs.

    {parameters}
    rho : float, default=2.0
        1 gives a closer estimate, which is not a bound.
    """
    rules.check_parameter("xi_alpha", "rho", rho, rules.POSITIVE)
    analysis = Analysis.on_all_rows("xi_alpha", "hinge", estimator, X, y, sample_weight, groups)
    at_risk = _lacks_a_machine(analysis)
    for machine in analysis.machines():
        require(
            len(machine.free), "xi_alpha", "needs a free support vector, and all are at the bound. Raise C."
        )
        slack = np.maximum(0, 1 - machine.margins)
        at_risk[machine.rows] |= rho * machine.alpha * _kernel_range(machine) + slack >= 1
    return analysis.mean(at_risk)


def _lacks_a_machine(analysis: Analysis) -> Any:
    """The rows of classes without weight, which are never predicted."""
    return analysis.model.class_weight_[analysis.labels] == 0


def _kernel_range(machine: Machine) -> float:
    if isinstance(machine.whole.kernel, RBF | Laplacian | Chi2 | KMOD):
        return 1.0
    size = len(machine.rows)
    least = min(machine.block(rows, slice(rows.start, None)).min() for rows in bands(size, size))
    return float(machine.diagonal().max() - least)


@documented
def gacv(
    estimator: Any, X: MatrixLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None, groups: Any = None
) -> float:
    """Generalised approximate cross-validation (Wahba, Lin and Zhang 2000).

    It estimates the mean held-out hinge loss, so it is neither an error rate nor a bound, and can exceed 1.
    It needs the hinge loss. Among many classes the mean is over the rows of all pairs.

    {parameters}
    """
    machines = Analysis.on_all_rows("gacv", "hinge", estimator, X, y, sample_weight, groups).machines()
    losses = [
        np.maximum(0, 1 - m.margins) + (1 + (m.margins < -1)) * m.alpha * m.diagonal() for m in machines
    ]
    return float(np.average(np.concatenate(losses), weights=np.concatenate([m.weights for m in machines])))


@documented
def span_estimate(
    estimator: Any, X: MatrixLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None, groups: Any = None
) -> float:
    """The span estimate of the leave-one-out error rate (Vapnik and Chapelle 2000).

    It is exact for each row whose removal leaves the sets of free and bounded vectors otherwise unchanged,
    and is not a bound. Without a free vector it is the training error.

    {parameters}
    """
    analysis = Analysis.on_all_rows("span_estimate", None, estimator, X, y, sample_weight, groups)
    decisions = analysis.decisions.copy()
    for machine in analysis.machines():
        decisions[machine.rows, machine.pair] = machine.signs * span_margins(machine)
    return analysis.mean(winners(analysis.model, decisions) != analysis.labels)


def span_margins(machine: Machine) -> Any:
    """y f - alpha S^2, where S is the distance to the affine hull of the other free vectors."""
    free, bounded, spans = machine.free, np.flatnonzero(machine.is_bounded), np.zeros(len(machine.rows))
    if len(free):
        inverse, diagonal = machine.inverse(), machine.diagonal()
        # A lone free vector has no hull to lean on.
        spans[free] = (1 / inverse.diagonal()[:-1] if len(free) > 1 else np.inf) - machine.shift[free]
        for rows in (bounded[band] for band in bands(len(bounded), len(free))):
            h = np.column_stack([machine.block(rows, free), np.ones(len(rows))])
            spans[rows] = diagonal[rows] - ((h @ inverse) * h).sum(axis=1)
    return machine.margins - machine.alpha * spans


@documented
def vc_dimension(
    estimator: Any, X: MatrixLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None, groups: Any = None
) -> float:
    """An estimate of a two-class machine's VC dimension: R^2 |w|^2 + 1 (Vapnik 1995).

    It is at most one more than the dimension of a linear or polynomial kernel's feature space.

    {parameters}
    """
    return _dimension(
        "vc_dimension", Analysis.on_all_rows("vc_dimension", None, estimator, X, y, sample_weight, groups)
    )


def _dimension(name: str, analysis: Analysis) -> float:
    require(len(analysis.pairs) == 1, name, "is defined for two classes.")
    [machine], kernel, n_features = analysis.machines(), analysis.kernel, analysis.X.shape[1]
    dimension: float = n_features if isinstance(kernel, Linear) else math.inf
    if isinstance(kernel, Polynomial):
        dimension = math.comb(n_features + int(kernel.degree) - (kernel.coef0 == 0), int(kernel.degree))
    squared_norm = max(0.0, float(machine.alpha @ machine.margins))
    return 1.0 + min(machine.ball(np.zeros(len(machine.rows)))[0] * squared_norm, dimension)


@documented
def srm_bound(
    estimator: Any,
    X: MatrixLike,
    y: ArrayLike,
    *,
    delta: float = 0.05,
    sample_weight: ArrayLike | None = None,
    groups: Any = None,
) -> float:
    """Vapnik's bound on the risk, at most 1: training error + sqrt((h (ln(2n / h) + 1) - ln(delta / 4)) / n).

    h is `vc_dimension`. Since that comes from the fitted data, the result ranks models but guarantees
    nothing.

    {parameters}
    delta : float, default=0.05
        The probability with which the bound may fail, for a fixed h.
    """
    rules.check_parameter("srm_bound", "delta", delta, rules.number(0, 1))
    analysis = Analysis.on_all_rows("srm_bound", None, estimator, X, y, sample_weight, groups)
    h, n = _dimension("srm_bound", analysis), analysis.weights.sum()
    if h >= n:
        return 1.0
    error = analysis.mean((analysis.decisions[:, 0] <= 0) != analysis.labels)
    return min(1.0, error + math.sqrt((h * (math.log(2 * n / h) + 1) - math.log(delta / 4)) / n))
