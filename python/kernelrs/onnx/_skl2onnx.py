"""skl2onnx, made safe to use with scikit-learn 1.10, which its latest release predates."""

from typing import Any
from unittest.mock import patch

from sklearn.calibration import CalibratedClassifierCV
from sklearn.utils.validation import check_is_fitted

# It imports two classes that no longer exist, only to list them in its tables.
_REMOVED: dict[str, Any] = {
    name: type(name, (), {}) for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor")
}

with patch.multiple("sklearn.linear_model", create=True, **_REMOVED):
    from skl2onnx import to_onnx, update_registered_converter, update_registered_parser
    from skl2onnx._parse import parse_sklearn, sklearn_parsers_map
    from skl2onnx.common import data_types

__all__ = ["data_types", "parse_sklearn", "to_onnx", "update_registered_converter"]

_parse_classifier = sklearn_parsers_map[CalibratedClassifierCV]


def _parse_calibration(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    check_is_fitted(model)
    if hasattr(model.calibrated_classifiers_[0].estimator, "predict_proba"):
        raise NotImplementedError(
            "scikit-learn calibrates a model that has predict_proba from its probabilities, which skl2onnx "
            "would get wrong. Calibrate a model without them, such as SVC(probability=False)."
        )
    return _parse_classifier(scope, model, inputs, custom_parsers=custom_parsers)


update_registered_parser(CalibratedClassifierCV, _parse_calibration)
