"""What a worker does with its block of a distributed SVM.

Every function here is pure, so that Dask can redo a lost block's history on another worker. Matrices have a
row per sample and LIBSVM's columns: one for each class other than the sample's own, or one in regression.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelrs import _core
from kernelrs._labels import encode_labels
from kernelrs._validation import Doubles, Matrix, as_matrix, finite_doubles, to_core
from kernelrs.distributed._arrays import stacked
from kernelrs.kernels import Kernel, Linear
from kernelrs.kernels._bound import BoundKernel
from kernelrs.svm._base import pair_number


class Rows(NamedTuple):
    """Samples with their global numbers, which ascend."""

    numbers: NDArray[np.int64]
    X: Matrix
    y: NDArray[Any]
    weights: Doubles

    def take(self, chosen: NDArray[Any]) -> Rows:
        return Rows(self.numbers[chosen], self.X[chosen], self.y[chosen], self.weights[chosen])

    @staticmethod
    def join(parts: list[Rows]) -> Rows:
        numbers, X, y, weights = zip(*parts, strict=True)
        matrix = stacked(X)
        joined = Rows(np.concatenate(numbers), matrix, np.concatenate(y), np.concatenate(weights))
        return joined.take(np.argsort(joined.numbers))

    @property
    def nbytes(self) -> int:
        return size_of(self.X) + self.numbers.nbytes + self.y.nbytes + self.weights.nbytes


def size_of(X: Matrix) -> int:
    return int(X.nbytes if isinstance(X, np.ndarray) else X.data.nbytes + X.indices.nbytes)


class Survey(NamedTuple):
    classes: NDArray[Any]
    class_totals: Doubles
    # The weight, mean and variance of the entries.
    moments: tuple[float, float, float]
    sample: Rows


class Problem(NamedTuple):
    kernel: Kernel
    # None in regression.
    classes: NDArray[Any] | None
    class_weights: Doubles
    C: float
    squared: bool
    epsilon: float
    tol: float

    def labels(self, y: NDArray[Any]) -> NDArray[np.intp]:
        return np.zeros(len(y), np.intp) if self.classes is None else np.searchsorted(self.classes, y)

    def others(self) -> NDArray[np.intp]:
        """For each class and column, the other class of that pair."""
        own, columns = np.ogrid[: len(self.class_weights), : max(1, len(self.class_weights) - 1)]
        return np.asarray(columns + (columns >= own))

    def pairs(self) -> NDArray[np.intp]:
        """For each class and column, the number of that pair."""
        n_classes = len(self.class_weights)
        return pair_number(np.arange(n_classes)[:, None], self.others(), n_classes)


class Terms(NamedTuple):
    """A kernel expansion: the change in one round, or the whole model."""

    rows: Rows
    coefficients: Doubles


class Gradient(NamedTuple):
    """K b for a block's rows, and bounds on its errors."""

    outputs: Doubles
    errors: Doubles


class Status(NamedTuple):
    """What the driver tells every block about the current solution."""

    held: NDArray[np.int64]
    coefficients: Doubles
    intercepts: Doubles
    # The most rows that a block may send, as a share of its own.
    share: float


class Report(NamedTuple):
    # For each pair, the largest gradient that can rise and the least that can fall.
    rising: Doubles
    falling: Doubles
    n_violators: int
    worst: Rows


def load(start: int, X: Any, y: Any, weights: Any, classifying: bool) -> Rows:
    X = as_matrix(X)
    _core.check_finite(to_core(X), "X", 1)
    y = np.asarray(y) if classifying else finite_doubles(y, "y")
    return Rows(start + np.arange(X.shape[0]), X, y, finite_doubles(weights, "sample_weight").clip(0))


def survey(block: Rows, classifying: bool, share: float) -> Survey:
    """The block's totals, and a first sample in which each of its classes is present."""
    classes, labels = (
        encode_labels(block.y, 1) if classifying else (np.zeros(1), np.zeros(len(block.y), np.intp))
    )
    rng, total, chosen = np.random.default_rng(block.numbers[0]), block.weights.sum(), []
    for label in range(len(classes)):
        members = np.flatnonzero((labels == label) & (block.weights > 0))
        chosen.append(rng.permutation(members)[: math.ceil(share * len(members))])
    moments = 0.0, 0.0, 0.0
    if total > 0:
        means = np.asarray(block.X.sum(axis=1, dtype=np.float64)).ravel() / block.X.shape[1]
        moments = (
            total,
            block.weights @ means / total,
            _core.variance(to_core(block.X), block.weights, threads=1),
        )
    return Survey(
        classes, np.bincount(labels, block.weights).astype(float), moments, block.take(np.concatenate(chosen))
    )


def _expand(problem: Problem, terms: Terms, X: Matrix, y: NDArray[Any], exactly: bool) -> Gradient:
    def product(weights: Doubles, X: Matrix) -> Gradient:
        kernel, basis = problem.kernel, terms.rows.X
        if not exactly and not isinstance(kernel, Linear):
            values, errors = _core.estimate_expansion(
                kernel._compiled(), to_core(basis), weights, to_core(X), threads=1
            )
            if np.isfinite(values).all() and np.isfinite(errors).all():
                return Gradient(values, errors)
        values = BoundKernel(kernel, basis).product(weights, 1)(X, 1)
        return Gradient(values, np.zeros_like(values))

    n_classes, shape = len(problem.class_weights), (len(y), terms.coefficients.shape[1])
    gradient = Gradient(np.zeros(shape), np.zeros(shape))
    if not (len(y) and len(terms.coefficients)):
        return gradient
    if n_classes <= 2:
        return product(terms.coefficients, X)
    labels, term_labels = problem.labels(y), problem.labels(terms.rows.y)
    for label in np.unique(labels):
        # A class's own terms serve all of its pairs, and each other class's terms serve one.
        weights = terms.coefficients * (term_labels == label)[:, None]
        others = np.flatnonzero(term_labels != label)
        other = term_labels[others]
        weights[others, other - (other > label)] = terms.coefficients[others, label - (label > other)]
        rows = np.flatnonzero(labels == label)
        gradient.outputs[rows], gradient.errors[rows] = product(weights, X[rows])
    return gradient


def advance(block: Rows, gradient: Gradient | None, problem: Problem, change: Terms) -> Gradient:
    step = _expand(problem, change, block.X, block.y, exactly=False)
    return (
        step if gradient is None else Gradient(gradient.outputs + step.outputs, gradient.errors + step.errors)
    )


def _slopes(
    block: Rows, outputs: Doubles, problem: Problem, status: Status
) -> tuple[Doubles, Doubles, Any, Any]:
    """The gradient where b can rise and where it can fall, each entry's pair, and the rows that are held."""
    labels, b = problem.labels(block.y), np.zeros_like(outputs)
    first, end = np.searchsorted(status.held, [block.numbers[0], block.numbers[-1] + 1])
    held = status.held[first:end] - block.numbers[0]
    b[held] = status.coefficients[first:end]
    weights = (block.weights * problem.class_weights[labels])[:, None]
    cost = np.multiply(problem.C, weights, out=np.zeros_like(weights), where=weights > 0)
    bound = np.where(cost > 0, np.inf, 0) if problem.squared else cost * (1 - 1e-9)
    if problem.classes is None:
        g, lower, upper = block.y[:, None] - outputs, -bound, bound
    else:
        is_first = problem.others()[labels] > labels[:, None]
        g, lower, upper = (
            2.0 * is_first - 1 - outputs,
            np.where(is_first, 0, -bound),
            np.where(is_first, bound, 0),
        )
    if problem.squared:
        g[held] -= b[held] / cost[held]
    rising = np.where(b < upper, g - np.where(b < 0, -problem.epsilon, problem.epsilon), -np.inf)
    falling = np.where(b > lower, g + np.where(b > 0, -problem.epsilon, problem.epsilon), np.inf)
    return rising, falling, problem.pairs()[labels], held


def certify(block: Rows, gradient: Gradient, problem: Problem, status: Status, model: Terms) -> Gradient:
    """Recomputes in float64 every row that, within its error, comes near enough to matter to the gap."""
    rising, falling, pairs, _ = _slopes(block, gradient.outputs, problem, status)
    violations = np.maximum(rising - status.intercepts[pairs], status.intercepts[pairs] - falling)
    outputs, errors = gradient.outputs.copy(), gradient.errors.copy()
    rows = np.flatnonzero(((violations + errors > -problem.tol) & (errors > 0)).any(axis=1))
    outputs[rows], errors[rows] = _expand(problem, model, block.X[rows], block.y[rows], exactly=True)
    return Gradient(outputs, errors)


def inspect(block: Rows, gradient: Gradient, problem: Problem, status: Status) -> Report:
    rising, falling, pairs, held = _slopes(block, gradient.outputs, problem, status)
    highest, lowest = np.full(len(status.intercepts), -np.inf), np.full(len(status.intercepts), np.inf)
    np.maximum.at(highest, pairs.ravel(), rising.ravel())
    np.minimum.at(lowest, pairs.ravel(), falling.ravel())
    violations = np.maximum(rising - status.intercepts[pairs], status.intercepts[pairs] - falling).max(axis=1)
    violations[held] = -np.inf
    n_violators = int(np.count_nonzero(violations > problem.tol / 2))
    # Rows that nearly violate come too, or the next solution would only trade these violators for them.
    count = min(
        4 * n_violators, math.ceil(status.share * len(violations)), int(np.isfinite(violations).sum())
    )
    worst = np.argpartition(-violations, max(count - 1, 0))[:count]
    return Report(highest, lowest, n_violators, block.take(worst))
