"""Importing this module lets skl2onnx export the SVMs and MLPs, alone or in pipelines and searches.

It needs the `onnx` extra. The graphs use standard operators, and compute in float64 whatever their input.
"""

from typing import Any

from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from kernelrs import model_selection, neural_network, svm
from kernelrs.onnx import _graph, _network, _svm
from kernelrs.onnx._skl2onnx import parse_sklearn, to_onnx, update_registered_converter

__all__ = ["to_onnx"]

_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "nocl": [False],
}


def _standardizer(graph: _graph.Graph, model: model_selection.Standardizer, x: str) -> list[str]:
    return [graph("Div", graph("Sub", x, model.mean_), model.scale_)]


def _parse_search(scope: Any, search: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """A search leaves no node of its own: it stands for its best estimator, which takes its options."""
    check_is_fitted(search, "best_estimator_")
    if options := scope.get_options(search):
        scope.add_options(id(search.best_estimator_), options)
    return parse_sklearn(scope, search.best_estimator_, inputs, custom_parsers=custom_parsers)


def _register(kind: type, build: _graph.Builder) -> None:
    options = _CLASSIFIER_OPTIONS if issubclass(kind, ClassifierMixin) else None
    if options and hasattr(kind, "decision_function"):
        # Through this option, wrappers ask for scores in place of probabilities.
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

for _kind in (
    model_selection.GridSearchCV,
    model_selection.RandomizedSearchCV,
    model_selection.KernelSearch,
    model_selection.AutoSVC,
    model_selection.AutoSVR,
):
    # skl2onnx takes options only for a class that has a converter, though this one has no node to convert.
    update_registered_converter(
        _kind,
        f"Kernelrs{_kind.__name__}",
        lambda operator: None,
        lambda scope, operator, container: None,
        parser=_parse_search,
        options="passthrough",
    )
