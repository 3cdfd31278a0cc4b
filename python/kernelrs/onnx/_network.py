"""The graphs of the multilayer perceptrons."""

from typing import Any

import numpy as np
from onnx import TensorProto

from kernelrs.onnx._graph import Graph

_OPERATORS = {
    "identity": "Identity",
    "logistic": "Sigmoid",
    "tanh": "Tanh",
    "exp": "Exp",
    "softmax": "Softmax",
}
_LEAK = 0.01


def _activate(graph: Graph, activation: str, sums: str) -> str:
    if activation == "relu":
        return graph("Max", sums, 0.0)
    if activation == "leaky_relu":
        return graph("Max", sums, graph("Mul", sums, _LEAK))
    if activation == "piecewise_linear":
        return graph("Min", graph("Max", sums, -1.0), 1.0)
    return graph(_OPERATORS[activation], sums)


def regressor(graph: Graph, model: Any, x: str) -> list[str]:
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    for weights, biases, activation in zip(model.coefs_, model.intercepts_, activations, strict=True):
        x = _activate(graph, activation, graph("Add", graph("MatMul", x, weights), biases))
    return [x]


def classifier(graph: Graph, model: Any, x: str) -> list[str]:
    (outputs,) = regressor(graph, model, x)
    if model._label_form != "vector":
        return [graph("Cast", graph("Greater", outputs, 0.5), to=TensorProto.INT64), outputs]
    if model.n_outputs_ == 1:
        outputs = graph("Concat", graph("Sub", 1.0, outputs), outputs, axis=1)
    elif model.out_activation_ == "logistic":
        outputs = graph("Add", outputs, np.finfo(float).tiny)
        outputs = graph("Div", outputs, graph.row_sums(outputs))
    return [graph.best_class(model, outputs), outputs]
