"""The reduced SVM (Lee and Mangasarian 2001): every sample in the loss, and a few in the expansion.

With Z = [K(X, basis), 1], minimise (C / 2) sum_i w_i max(0, 1 - y_i Z_i u)^2 + u'u / 2. Each Newton step is a
ridge regression on the rows inside the margin. The core keeps its sums, and adds or takes away only the rows
that have crossed the margin since the last step.
"""

import warnings
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from kernelrs import _core
from kernelrs import _parameters as rules
from kernelrs._algebra.basis import BasisRidge
from kernelrs._algebra.model import KernelModel, OneAgainstRest
from kernelrs._algebra.ridge import factorise, refuse_lost_samples, squarable
from kernelrs._algebra.scores import SignedTargets, class_labels
from kernelrs._labels import class_totals
from kernelrs._memory import require_square_matrices
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    class_weights,
    validate_samples,
    validate_weights,
)
from kernelrs.kernels._bound import BoundKernel, bands, take_rows

# A large problem starts from the solution on a share of its rows, if that leaves enough for each unknown.
_THINNING, _ROWS_PER_UNKNOWN = 8, 4
# Up to this many rows are solved to rounding error.
_SMALL = 256
_SEARCH_STEPS = 40
# The total cost, over the penalty or a class's usual cost, at which a Newton step still has five digits.
_WIDEST_COSTS = 1e10
# Classes are solved in groups that share each pass over the kernel. A group's matrices, and its margins,
# each hold about this many values, but the margins of a few classes are always worth their memory.
_GROUP_VALUES, _FEW_CLASSES = 1 << 24, 8


class _Solution(NamedTuple):
    # A row for each class, with the intercept last.
    u: Doubles
    objectives: Doubles
    steps: int
    converged: bool


class _Problem(NamedTuple):
    bound: BoundKernel
    X: Matrix
    labels: NDArray[np.intp]
    weights: Doubles
    class_costs: Doubles
    threads: int

    def solve(self, tol: float, max_iter: int) -> _Solution:
        targets = SignedTargets(self.labels, len(self.class_costs))
        bound, X = self.bound.tabulated(self.X, self.threads)
        problem = self._replace(bound=bound, X=X)
        guess, size = problem._guess(targets, max_iter), bound.size + 1
        most = min(_GROUP_VALUES // size**2, max(_FEW_CLASSES, _GROUP_VALUES // len(self.labels))) or 1
        parts = [
            problem._descend([targets.classes[row] for row in rows], guess[rows], tol, max_iter)
            for rows in np.array_split(np.arange(len(guess)), -(-len(guess) // most))
        ]
        u, objectives, steps, converged = zip(*parts, strict=True)
        return _Solution(np.concatenate(u), np.concatenate(objectives), max(steps), all(converged))

    def _guess(self, targets: SignedTargets, max_iter: int) -> Doubles:
        """The solution on some of the rows, or else least squares, whose one matrix serves all classes."""
        bound, X, labels, weights, class_costs, threads = self
        if len(labels) >= _THINNING * _ROWS_PER_UNKNOWN * (bound.size + 1):
            # One row of each few, at random, since the classes may come in turn.
            rows = np.random.default_rng(0).integers(_THINNING, size=len(labels) // _THINNING)
            rows += np.arange(0, _THINNING * len(rows), _THINNING)
            thin = take_rows(X, rows), labels[rows], weights[rows], _THINNING * class_costs
            return _Problem(bound, *thin, threads).solve(1e-2, max_iter).u
        if not (costs := weights * class_costs[labels]).any():
            return np.zeros((targets.shape[1], bound.size + 1))
        return np.vstack(BasisRidge(bound, X, targets, costs, [1.0], threads).solve(1.0)).T

    def _descend(self, classes: list[int], guess: Doubles, tol: float, max_iter: int) -> _Solution:
        hinge = _core.SquaredHinge(
            self.labels,
            self.weights,
            self.class_costs.tolist(),
            classes,
            self.bound.size,
            threads=self.threads,
        )
        u, objectives = np.zeros(guess.shape), np.full(len(guess), np.inf)
        pending, steps = list(range(len(u))), 0
        self._step(hinge, pending, u, objectives, guess)
        while pending and steps < max_iter:
            crossed, steps, before = hinge.crossed(pending), steps + 1, objectives[pending]
            for part in bands(len(crossed), self.bound.size):
                band = self.bound.block(take_rows(self.X, crossed[part]), self.threads)
                hinge.add(pending, crossed[part], band)
            goals = np.array([_least_squares(hinge.sums(problem)) for problem in pending])
            lengths = self._step(hinge, pending, u, objectives, goals - u[pending])
            # A short step says little about how far the optimum is.
            gains = before - objectives[pending] > tol * lengths.clip(max=1) * objectives[pending]
            pending = np.compress(gains, pending).tolist()
        return _Solution(u, objectives, steps, not pending)

    def _step(
        self,
        hinge: _core.SquaredHinge,
        pending: list[int],
        u: Doubles,
        objectives: Doubles,
        directions: Doubles,
    ) -> Doubles:
        """Moves along the directions, and returns how far. The derivative is piecewise linear, and rises."""
        outputs = self.bound.product(directions[:, :-1].T, self.threads)(self.X, self.threads)
        change = pending, outputs, directions[:, -1].tolist()
        along, norms = (u[pending] * directions).sum(axis=1), np.square(directions).sum(axis=1)
        low, trials, high = np.full((len(pending), 3), [0, 1, np.inf]).T
        for _ in range(_SEARCH_STEPS):
            losses, pulls, curvatures = np.transpose(hinge.probe(change, (lengths := trials).tolist()))
            roots = np.divide(pulls - along, norms + curvatures, out=lengths.copy(), where=norms > 0)
            if not (is_off := abs(roots - lengths) > 1e-3 * lengths).any():
                break
            low, high = np.where(roots > lengths, (lengths, high), (low, lengths))
            trials = np.where(
                is_off, np.where((low < roots) & (roots < high), roots, (low + high) / 2), lengths
            )
        reached = losses + np.square(u[pending] + lengths[:, None] * directions).sum(axis=1) / 2
        if not np.isfinite(reached).all():
            raise ValueError("The objective overflows. Scale the data and the weights, or lower C.")
        taken: Doubles = np.where(reached < objectives[pending], lengths, 0)
        hinge.advance(change, taken.tolist())
        u[pending] += taken[:, None] * directions
        objectives[pending] = np.minimum(reached, objectives[pending])
        return taken


def _least_squares(sums: Doubles) -> Doubles:
    return factorise(squarable(sums)[:, :-1].copy(), 1.0).times(sums[:, -1:])[:, 0]


class ReducedSVC(OneAgainstRest):
    """A squared-hinge SVM that expands on a random basis, for very many samples. One class against the rest.

    Memory grows with `n_basis` squared, and not with the number of samples times `n_basis`.

    Parameters
    ----------
    n_basis : int, default=500
        The number of distinct samples in the expansion.
    C : float, default=1.0
        A violation v costs (C / 2) v^2. The penalty is on the coefficients and the intercept themselves,
        so the best C is larger than an `SVC`'s, often by a factor of 100 or more.
    kernel, degree, gamma, coef0, class_weight, n_jobs
        As for `SVC`. The kernel need not be positive semidefinite.
    tol : float, default=1e-5
        Newton steps end once one lowers the objective by less than this share.
    max_iter : int, default=500
    random_state : int or RandomState, default=None
        Draws the basis.

    Attributes
    ----------
    support_, support_vectors_
        The basis.
    dual_coef_ : ndarray of shape (1 or n_classes, n_basis)
    intercept_, objective_ : ndarray of shape (1 or n_classes,)
    classes_, class_weight_, kernel_, n_iter_
    """

    _rules: ClassVar = {
        **KernelModel._rules,
        "n_basis": rules.integer(1),
        "C": rules.POSITIVE,
        "tol": rules.POSITIVE,
        "max_iter": rules.integer(1),
        "class_weight": rules.CLASS_WEIGHT,
    }
    n_basis: int

    def __init__(
        self,
        n_basis: int = 500,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-5,
        max_iter: int = 500,
        class_weight: dict[Any, float] | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_basis, self.C, self.tol, self.max_iter = n_basis, C, tol, max_iter
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.class_weight, self.random_state, self.n_jobs = class_weight, random_state, n_jobs

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. The arguments are those of `SVC.fit`."""
        with self._fitting():
            X = validate_samples(self, X, reset=True)
            weights = validate_weights(sample_weight, X.shape[0])
            self.classes_, labels = class_labels(self, y, len(weights))
            self.class_weight_ = class_weights(self.class_weight, self.classes_, labels, weights)
            totals = class_totals(labels, weights, len(self.classes_), self.n_jobs)
            if np.count_nonzero(totals * self.class_weight_) < 2:
                raise ValueError("At least two classes need samples of positive weight; got one class.")
            self._choose_support(X, labels, weights)
            require_square_matrices(len(self.support_), 4, "Use a smaller basis (n_basis).")
            costs, threads = self.C * self.class_weight_, thread_count(self.n_jobs)
            if (total := float(totals @ costs)) > _WIDEST_COSTS:
                by_class = (cost * weights[labels == label] for label, cost in enumerate(costs))
                refuse_lost_samples(total, _WIDEST_COSTS, by_class)
            tol = self.tol if len(labels) > _SMALL else min(self.tol, 1e-14)
            problem = _Problem(self._bound(), X, labels, weights, costs, threads)
            u, self.objective_, self.n_iter_, converged = problem.solve(tol, self.max_iter)
            self.dual_coef_, self._offsets = u[:, :-1].copy(), u[:, -1].copy()
        if not converged:
            message = f"Solver terminated early (max_iter={self.max_iter}). Scale the data, or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @property
    def intercept_(self) -> Doubles:
        """The constant in each decision function."""
        return self._offsets
