"""The reduced SVM (Lee and Mangasarian 2001): every sample in the loss, and a few in the expansion.

With Z = [K(X, basis), 1], minimise (C / 2) sum_i w_i max(0, 1 - y_i Z_i u)^2 + u'u / 2. Each Newton step is a
ridge regression on the rows inside the margin. Its sums are kept, and only the rows that have crossed the
margin since the last step are added or taken away, in bands.
"""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import blas
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from kernelrs import _parameters as rules
from kernelrs._algebra.memory import require_square_matrices
from kernelrs._algebra.model import KernelModel
from kernelrs._algebra.ridge import factorise, multiply
from kernelrs._algebra.scores import class_labels, decided, signed_targets
from kernelrs._threads import thread_count
from kernelrs._validation import (
    Doubles,
    Matrix,
    MatrixLike,
    class_weights,
    to_dense,
    validate_samples,
    validate_weights,
)
from kernelrs.kernels._bound import BoundKernel, bands, finite_samples
from kernelrs.kernels._names import is_precomputed

# A large problem starts from the solution on a share of its rows, if that leaves enough for each unknown.
_THINNING, _ROWS_PER_UNKNOWN = 8, 4
# Up to this many rows are solved to rounding error.
_SMALL = 256
_SEARCH_STEPS = 40


class _Newton:
    """One problem for each column of `signs`, sharing each band of the kernel."""

    def __init__(self, bound: BoundKernel, X: Matrix, signs: Doubles, costs: Doubles, threads: int) -> None:
        self._bound, self._X, self._signs, self._costs, self._threads = bound, X, signs, costs, threads
        self._size = bound.size + 1
        self._inside = np.zeros(signs.shape, dtype=bool)
        self._scatters = [np.zeros((self._size, self._size), order="F") for _ in signs]
        self._crosses = np.zeros((len(signs), self._size))

    def solve(self, tol: float, max_iter: int) -> tuple[Doubles, Doubles, int, bool]:
        """The coefficients and objective of each problem, the steps taken, and whether all converged."""
        u, margins = np.zeros_like(self._crosses), np.zeros(self._signs.shape)
        if self._X.shape[0] >= _THINNING * _ROWS_PER_UNKNOWN * self._size:
            rows = np.random.default_rng(0).permutation(self._X.shape[0])[::_THINNING]
            thin = self._X[rows], self._signs[:, rows], _THINNING * self._costs[rows]
            u = _Newton(self._bound, *thin, self._threads).solve(1e-2, max_iter)[0]
            margins = self._signs * self._outputs(u)
        objectives = np.array([self._objective(*point) for point in zip(u, margins, strict=True)])
        pending, steps = list(range(len(u))), 0
        while pending and steps < max_iter:
            steps += 1
            self._update_sums((margins < 1) & (self._costs > 0), pending)
            directions = np.array([self._least_squares(problem) - u[problem] for problem in pending])
            slopes = self._signs[pending] * self._outputs(directions)
            for problem, direction, slope in zip(pending.copy(), directions, slopes, strict=True):
                length, objective = self._search(u[problem], margins[problem], direction, slope)
                u[problem] += length * direction
                margins[problem] += length * slope
                gain, objectives[problem] = objectives[problem] - objective, objective
                # A short step says little about how far the optimum is.
                if gain <= tol * min(length, 1) * objective:
                    pending.remove(problem)
        return u, objectives, steps, not pending

    def _outputs(self, u: Doubles) -> Doubles:
        product = self._bound.product(np.ascontiguousarray(u[:, :-1].T), self._threads)
        return product(self._X, self._threads).T + u[:, -1:]

    def _objective(self, u: Doubles, margins: Doubles) -> float:
        slack = np.maximum(1 - margins, 0)
        return float(np.einsum("i,i,i", slack, slack, self._costs) + np.square(u).sum()) / 2

    def _search(
        self, u: Doubles, margins: Doubles, direction: Doubles, slope: Doubles
    ) -> tuple[float, float]:
        """The best step length, and the objective there. The derivative is piecewise linear, and rises."""
        slack, weighted = 1 - margins, self._costs * slope
        along, norm = (u * direction).sum(), np.square(direction).sum()
        low, length, high = 0.0, 1.0, np.inf
        for _ in range(_SEARCH_STEPS if norm > 0 else 0):
            pull = weighted * (slack > length * slope)
            root = (np.einsum("i,i", pull, slack) - along) / (norm + np.einsum("i,i", pull, slope))
            if abs(root - length) <= 1e-3 * length:
                break
            low, high = (length, high) if root > length else (low, length)
            length = root if low < root < high else (low + high) / 2
        start, end = (
            self._objective(u, margins),
            self._objective(u + length * direction, margins + length * slope),
        )
        return (length, end) if end < start else (0.0, start)

    def _least_squares(self, problem: int) -> Doubles:
        scatter = self._scatters[problem]
        if not np.isfinite(scatter.diagonal()).all():
            raise ValueError("The kernel's values are too large to square. Scale the data.")
        return factorise(scatter + np.triu(scatter, 1).T, 1.0).times(self._crosses[problem, :, None])[:, 0]

    def _update_sums(self, inside: NDArray[np.bool_], problems: list[int]) -> None:
        for problem in problems:
            if np.count_nonzero(inside[problem] != self._inside[problem]) > np.count_nonzero(inside[problem]):
                self._inside[problem], self._scatters[problem][:], self._crosses[problem] = False, 0, 0
        changes = inside[problems].view(np.int8) - self._inside[problems].view(np.int8)
        # From a cold start all problems have the same rows, and so the same scatter.
        shared = not self._inside[problems].any() and bool((changes == changes[0]).all())
        changed = np.flatnonzero(changes.any(axis=0))
        for part in bands(len(changed), self._size):
            rows = changed[part]
            roots, band = np.sqrt(self._costs[rows]), np.empty((len(rows), self._size))
            np.multiply(self._bound.block(self._X[rows], self._threads), roots[:, None], out=band[:, :-1])
            band[:, -1], own = roots, changes[:, rows]
            self._crosses[problems] += multiply(own * self._signs[:, rows][problems] * roots, band)
            for problem, change in zip(problems[:1] if shared else problems, own, strict=False):
                for sign in np.unique(change[change != 0]):
                    chosen = band if (change == sign).all() else band[change == sign]
                    blas.dsyrk(float(sign), chosen.T, 1.0, self._scatters[problem], overwrite_c=True)
        for problem in problems[1:] if shared else []:
            self._scatters[problem][:] = self._scatters[problems[0]]
        self._inside[problems] = inside[problems]


def _distinct_sample(X: Matrix, weights: Doubles, size: int, random_state: Any) -> NDArray[np.intp]:
    """Up to `size` different rows, drawn in proportion to their weights."""
    rows = np.flatnonzero(weights)
    order = np.argsort(check_random_state(random_state).exponential(size=len(rows)) / weights[rows])
    found: dict[bytes, int] = {}
    for part in bands(len(rows), X.shape[1], 1 << 16):
        drawn = rows[order[part]]
        for row, values in zip(drawn, to_dense(X[drawn]) + 0.0, strict=True):
            found.setdefault(np.flatnonzero(values).tobytes() + values[values != 0].tobytes(), row)
            if len(found) == size:
                return np.sort(list(found.values()))
    return np.sort(list(found.values()))


class ReducedSVC(ClassifierMixin, KernelModel):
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
            threads = thread_count(self.n_jobs)
            X = finite_samples(validate_samples(self, X, reset=True), threads)
            weights = validate_weights(sample_weight, X.shape[0])
            self.classes_, labels = class_labels(self, y, len(weights))
            self.class_weight_ = class_weights(self.class_weight, self.classes_, labels, weights)
            costs = self.C * weights * self.class_weight_[labels]
            if np.count_nonzero(np.bincount(labels, costs)) < 2:
                raise ValueError("At least two classes need samples of positive weight; got one class.")
            bound = BoundKernel.fit(self, X, labels, weights, threads)
            self.support_ = _distinct_sample(X, weights, self.n_basis, self.random_state)
            bound = bound.select(self.support_)
            self.kernel_ = bound.kernel
            self.support_vectors_ = np.empty((0, 0)) if is_precomputed(bound.kernel) else bound.basis
            signs = np.ascontiguousarray(signed_targets(labels, len(self.classes_)).T)
            require_square_matrices(bound.size, len(signs) + 2, "Use a smaller basis (n_basis).")
            newton = _Newton(bound, X, signs, costs, threads)
            tol = self.tol if len(labels) > _SMALL else min(self.tol, 1e-14)
            u, self.objective_, self.n_iter_, converged = newton.solve(tol, self.max_iter)
            self.dual_coef_, self._offsets = u[:, :-1].copy(), u[:, -1].copy()
        if not converged:
            message = f"Solver terminated early (max_iter={self.max_iter}). Scale the data, or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @property
    def intercept_(self) -> Doubles:
        """The constant in each decision function."""
        return self._offsets

    def decision_function(self, X: MatrixLike) -> Doubles:
        """For two classes a vector, positive for the second. Otherwise a column per class."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """The class with the largest decision value."""
        scores = self.decision_function(X)
        return decided(self.classes_, scores)
