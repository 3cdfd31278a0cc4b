"""A short way to add nodes to skl2onnx's container, and the outputs that it expects."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from kernelrs._inside import final_estimator
from kernelrs.onnx._skl2onnx import data_types

# Softmax and the reductions took their present form in this version.
_LEAST_OPSET = 13


class Graph:
    def __init__(self, scope: Any, container: Any) -> None:
        self._scope, self._container = scope, container

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node and returns its output's name. An input is such a name, or a constant."""
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        output: str = self._scope.get_unique_variable_name(operator.lower())
        self.add(operator, names, output, **attributes)
        return output

    def add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> None:
        name = self._scope.get_unique_operator_name(operator)
        self._container.add_node(operator, inputs, [output], name=name, **attributes)

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), self._scope.get_unique_variable_name("constant")
        if array.dtype.kind in "UO":
            kind, values = TensorProto.STRING, [str(item).encode() for item in array.flat]
        else:
            array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
            kind, values = helper.np_dtype_to_tensor_dtype(array.dtype), array.ravel().tolist()
        self._container.add_initializer(name, kind, list(array.shape), values)
        return str(name)

    def wants_scores(self, model: Any) -> bool:
        # skl2onnx does not pass the option from a pipeline to its last step.
        owners = (operator.raw_operator for operator in self._scope.operators.values())
        return any(
            holder.get_options(owner, {"raw_scores": False}, fail=False).get("raw_scores")
            for owner in owners
            if final_estimator(owner) is model
            for holder in (self._scope, self._container)
        )

    def double(self, name: str) -> str:
        return self("Cast", name, to=TensorProto.DOUBLE)

    def row_sums(self, name: str) -> str:
        return self("ReduceSum", name, [1], keepdims=1)

    def best_class(self, model: Any, scores: str, order: Any = None) -> str:
        """The first among equals, in the given order of the classes."""
        classes = model.classes_ if _has_text_labels(model) else model.classes_.astype(np.int64)
        if (classes != model.classes_).any():
            raise ValueError("ONNX holds labels as text or as signed 64-bit integers, and these do not fit.")
        if order is not None:
            classes, scores = classes[order], self("Gather", scores, order, axis=1)
        return self("Gather", classes, self("ArgMax", scores, axis=1, keepdims=0))


# Takes a model and the name of its float64 input, and returns the names of its outputs.
type Builder = Callable[[Graph, Any, str], list[str]]


def _has_text_labels(model: Any) -> bool:
    return isinstance(model.classes_[0], str)


def declare_outputs(operator: Any) -> None:
    model, source = operator.raw_operator, operator.inputs[0]
    check_is_fitted(model)
    rows = source.get_first_dimension()
    real = (
        data_types.DoubleTensorType
        if isinstance(source.type, data_types.DoubleTensorType)
        else data_types.FloatTensorType
    )
    # The operator that turns probabilities into maps takes only float32.
    if is_classifier(model) and operator.scope_inst.get_options(model, {"zipmap": True})["zipmap"] is True:
        real = data_types.FloatTensorType
    if not hasattr(model, "predict"):
        types = [real([rows, model.n_features_in_])]
    elif is_regressor(model):
        types = [real([rows, getattr(model, "n_outputs_", 1)])]
    elif not is_classifier(model):
        types = [data_types.Int64TensorType([rows, 1]), real([rows, 1])]
    elif getattr(model, "_label_form", "vector") != "vector":
        types = [data_types.Int64TensorType([rows, len(model.classes_)]), real([rows, len(model.classes_)])]
    else:
        labels = data_types.StringTensorType if _has_text_labels(model) else data_types.Int64TensorType
        types = [labels([rows]), real([rows, len(model.classes_)])]
    for output, kind in zip(operator.outputs, types, strict=True):
        output.type = kind


def converter(build: Builder) -> Callable[[Any, Any, Any], None]:
    def convert(scope: Any, operator: Any, container: Any) -> None:
        if container.target_opset < _LEAST_OPSET:
            raise ValueError(f"kernelrs needs a target_opset of {_LEAST_OPSET} or more.")
        graph = Graph(scope, container)
        columns = [graph.double(source.full_name) for source in operator.inputs]
        results = build(graph, operator.raw_operator, graph("Concat", *columns, axis=1))
        for output, result in zip(operator.outputs, results, strict=True):
            if isinstance(output.type, data_types.FloatTensorType):
                result = graph("Cast", result, to=TensorProto.FLOAT)
            graph.add("Identity", [result], output.full_name)

    return convert
