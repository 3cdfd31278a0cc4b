"""Importing this module lets skl2onnx export the SVMs and MLPs, alone or inside pipelines.

It needs the `onnx` extra. The graphs use standard operators, and compute in float64 whatever their input.
"""

from skl2onnx import to_onnx, update_registered_converter
from sklearn.base import ClassifierMixin

from kernelrs import model_selection, neural_network, svm
from kernelrs.onnx import _graph, _network, _svm

__all__ = ["to_onnx"]

_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "nocl": [False],
}


def _standardizer(graph: _graph.Graph, model: model_selection.Standardizer, x: str) -> list[str]:
    return [graph("Div", graph("Sub", x, model.mean_), model.scale_)]


def _register(kind: type, build: _graph.Builder) -> None:
    options = _CLASSIFIER_OPTIONS if issubclass(kind, ClassifierMixin) else None
    if options and hasattr(kind, "decision_function"):
        # Through this option, calibration and other wrappers ask for scores in place of probabilities.
        options = options | {"raw_scores": [False, True]}
    update_registered_converter(
        kind,
        f"Kernelrs{kind.__name__}",
        _graph.declare_outputs,
        _graph.converter(build),
        options=options,
    )


for _kind, _build in {
    model_selection.Standardizer: _standardizer,
    svm.SVC: _svm.classifier,
    svm.NuSVC: _svm.classifier,
    svm.SVR: _svm.regressor,
    svm.NuSVR: _svm.regressor,
    svm.OneClassSVM: _svm.one_class,
    neural_network.MLPClassifier: _network.classifier,
    neural_network.MLPRegressor: _network.regressor,
}.items():
    _register(_kind, _build)
