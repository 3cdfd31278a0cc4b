"""Guard vectors (Yang and Ahuja 2000): the samples that some separating hyperplane touches."""

import itertools

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_consistent_length, column_or_1d

from kernelrs._labels import encode_labels
from kernelrs._validation import Doubles, MatrixLike, as_matrix
from kernelrs.kernels._bound import dense_doubles

# Margins within this of zero count as touching. The classes' means are 1 apart on the same scale.
_TOUCHING = 1e-7
# So many constraints cost less than the extra programs that would find those that matter.
_FEW_ROWS = 200


def guard_vectors(X: MatrixLike, y: ArrayLike) -> NDArray[np.intp]:
    """The rows that can be support vectors of a linear hard-margin SVM, found by linear programs.

    Training on these rows alone gives the same model. With more than two classes, they are those of any pair.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)

    Returns
    -------
    ndarray of int, ascending

    Raises
    ------
    ValueError
        If no hyperplane separates two of the classes.
    """
    samples = dense_doubles(as_matrix(X))
    classes, labels = encode_labels(column_or_1d(y))
    check_consistent_length(samples, labels)
    if len(classes) < 2:
        raise ValueError("guard_vectors needs at least two classes, but y has only one class.")
    is_guard = np.zeros(len(samples), dtype=bool)
    for first, second in itertools.combinations(range(len(classes)), 2):
        rows = np.flatnonzero((labels == first) | (labels == second))
        found = _guards(samples[rows], np.where(labels[rows] == first, 1.0, -1.0))
        if found is None:
            raise ValueError(
                f"The classes {classes[first]} and {classes[second]} are not linearly separable."
            )
        is_guard[rows[found]] = True
    return np.flatnonzero(is_guard)


def _guards(X: Doubles, signs: Doubles) -> NDArray[np.bool_] | None:
    """Minimises each row's margin over the separating hyperplanes, or returns None if there are none.

    Each program has only the constraints that have mattered so far, and gains those that its answer breaks.
    """
    # Without integers it solves a linear program, with less overhead than `linprog`.
    from scipy.optimize import Bounds, LinearConstraint, milp

    X = X - X.mean(axis=0)
    X /= np.where(X.any(axis=0), abs(X).max(axis=0), 1)
    margins_of = signs[:, None] * np.column_stack([X, np.ones(len(X))])
    # This equation, which is ours, rules out w = 0.
    scale = np.append(X[signs > 0].mean(axis=0) - X[signs < 0].mean(axis=0), 0)
    is_guard, matters = np.zeros(len(X), dtype=bool), np.full(len(X), len(X) <= _FEW_ROWS)
    for row in np.argsort(margins_of @ scale):
        while not is_guard[row]:
            rows = np.append(np.flatnonzero(matters), row)
            low, high = np.append(np.zeros(len(rows)), 1), np.append(np.full(len(rows), np.inf), 1)
            constraints = LinearConstraint(np.vstack([margins_of[rows], scale]), low, high)
            result = milp(
                margins_of[row], bounds=Bounds(), constraints=constraints, options={"presolve": False}
            )
            if result.status == 2:
                return None
            if result.x is None or result.status != 0:
                raise ValueError(f"A linear program failed: {result.message}")
            margins = margins_of @ result.x
            worst = np.argsort(np.where(matters, 0, margins))[: X.shape[1]]
            if not len(broken := worst[~matters[worst] & (margins[worst] < -_TOUCHING)]):
                is_guard |= margins <= _TOUCHING
            if margins[row] > _TOUCHING:
                break
            matters[broken] = True
    return is_guard if is_guard.any() else None
