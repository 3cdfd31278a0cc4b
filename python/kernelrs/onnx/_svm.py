"""The graphs of the support vector machines: kernel values, then votes or coupled probabilities."""

from typing import Any

import numpy as np
from onnx import TensorProto

from kernelrs import kernels
from kernelrs._validation import Doubles, to_dense
from kernelrs.kernels._names import is_precomputed
from kernelrs.onnx._graph import Graph

# As in the core, a pair's probability stays this far from 0 and 1.
_LEAST = 1e-7


def _kernel_values(graph: Graph, kernel: Any, x: str, vectors: Doubles) -> str:
    match kernel:
        case kernels.Linear():
            return graph("MatMul", x, vectors.T)
        case kernels.Polynomial() | kernels.Sigmoid():
            inner = graph(
                "Add", graph("MatMul", x, vectors.T * np.asarray(kernel.gamma)), float(kernel.coef0)
            )
            if isinstance(kernel, kernels.Sigmoid):
                return graph("Tanh", inner)
            return graph("Pow", inner, float(kernel.degree))
        case kernels.RBF():
            # Centring keeps the expanded square accurate far from the origin.
            centre, root = vectors.mean(axis=0), np.sqrt(np.asarray(kernel.gamma, float))
            x, vectors = graph("Mul", graph("Sub", x, centre), root), (vectors - centre) * root
            norms = graph("Add", graph.row_sums(graph("Mul", x, x)), np.square(vectors).sum(axis=1))
            return graph("Exp", graph("Min", graph("Sub", graph("MatMul", x, 2 * vectors.T), norms), 0.0))
        case kernels.Scaled():
            return graph("Mul", _kernel_values(graph, kernel.kernel, x, vectors), float(kernel.scale))
        case kernels.Sum() | kernels.Product():
            parts = (_kernel_values(graph, part, x, vectors) for part in (kernel.k1, kernel.k2))
            return graph("Add" if isinstance(kernel, kernels.Sum) else "Mul", *parts)
    raise NotImplementedError(
        f"The kernel {kernel!r} cannot be exported. Linear, polynomial, RBF, sigmoid and precomputed kernels "
        "can, with their sums, products and multiples."
    )


def _decisions(graph: Graph, model: Any, x: str) -> str:
    """A column per pair of classes, with LIBSVM's sign."""
    coefficients = model._pair_coefficients().toarray().T
    if not len(model.support_):
        values, coefficients = x, np.zeros((model.n_features_in_, len(model.intercept_)))
    elif isinstance(model.kernel_, kernels.Linear):
        values, coefficients = x, to_dense(model.coef_).T
    elif is_precomputed(model.kernel_):
        values = graph("Gather", x, model.support_, axis=1)
    else:
        values = _kernel_values(graph, model.kernel_, x, to_dense(model.support_vectors_))
    sign = model._sign()
    return graph("Add", graph("MatMul", values, sign * coefficients), sign * model.intercept_)


def regressor(graph: Graph, model: Any, x: str) -> list[str]:
    return [_decisions(graph, model, x)]


def one_class(graph: Graph, model: Any, x: str) -> list[str]:
    decisions = _decisions(graph, model, x)
    is_outside = graph("Cast", graph("Less", decisions, 0.0), to=TensorProto.INT64)
    return [graph("Sub", 1, graph("Mul", is_outside, 2)), decisions]


def classifier(graph: Graph, model: Any, x: str) -> list[str]:
    """The label, and the probabilities, or else a score per class."""
    decisions, n_classes = _decisions(graph, model, x), len(model.classes_)
    first, second = (np.eye(n_classes)[side] for side in np.triu_indices(n_classes, 1))
    wins = graph.double(graph("Greater", decisions, model._vote_thresholds()))
    votes = graph("Add", graph("MatMul", wins, first - second), second.sum(axis=0))
    scores = graph("MatMul", decisions, first - second)
    if n_classes > 2:
        scores = graph(
            "Add", votes, graph("Div", scores, graph("Mul", graph("Add", graph("Abs", scores), 1.0), 3.0))
        )
    order = getattr(model, "_vote_order", None)
    label = graph.best_class(model, scores if model.break_ties and n_classes > 2 else votes, order)
    if not model.probA_.size or graph.wants_scores(model):
        return [label, scores]
    pairwise = graph("Sigmoid", graph("Sub", graph("Mul", decisions, -model.probA_), model.probB_))
    return [label, _couple(graph, graph("Min", graph("Max", pairwise, _LEAST), 1 - _LEAST), n_classes)]


def _couple(graph: Graph, pairwise: str, k: int) -> str:
    """Solves the core's system (Q + 11') p = 1 for each sample, by unrolled Gauss-Jordan steps."""
    first, second = np.triu_indices(k, 1)
    n_pairs, identity = len(first), np.eye(k)
    # Entry (i, j) of `against` is the probability of j against i. Its diagonal is 0.
    places = np.full((k, k), 2 * n_pairs)
    places[second, first], places[first, second] = np.arange(n_pairs), n_pairs + np.arange(n_pairs)
    known = graph("Concat", pairwise, graph("Sub", 1.0, pairwise), graph("Mul", pairwise, 0.0), axis=1)
    against, favour = (graph("Gather", known, order, axis=1) for order in (places, places.T))
    diagonal = graph("Mul", graph("ReduceSum", graph("Mul", against, against), [2], keepdims=1), identity)
    system = graph("Sub", diagonal, graph("Mul", against, favour))
    system = graph("Add", graph("MatMul", system, np.eye(k, k + 1)), 1.0)
    for step in range(k):
        row, column = (graph("Gather", system, [step], axis=axis) for axis in (1, 2))
        row = graph("Div", row, graph("Gather", row, [step], axis=2))
        system = graph("Sub", system, graph("Mul", graph("Sub", column, identity[:, [step]]), row))
    solution = graph("Max", graph("Gather", system, k, axis=2), np.finfo(float).eps)
    return graph("Div", solution, graph.row_sums(solution))
