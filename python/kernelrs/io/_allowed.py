"""The classes and functions that a `.krs` file may name. Nothing else is imported or built on loading."""

import importlib
import re
from typing import Any

from sklearn.base import BaseEstimator

# From these: the public functions, and the estimators and named tuples.
_OUR_PACKAGES = """bayes cluster decomposition discriminant_analysis kernels model_selection neighbors
    neural_network svm"""

# Their state is plain data, and neither restoring nor applying them runs anything that the data names.
_OTHERS = {
    "builtins": "bool float int object str",
    "numpy": "bool_ expm1 exp float32 float64 int32 int64 log log1p number sqrt",
    "sklearn.calibration": """CalibratedClassifierCV _CalibratedClassifier _SigmoidCalibration
        _TemperatureScaling""",
    "sklearn.compose": "ColumnTransformer TransformedTargetRegressor make_column_selector",
    "sklearn.decomposition": "PCA TruncatedSVD",
    "sklearn.dummy": "DummyClassifier DummyRegressor",
    "sklearn.feature_extraction.text": "CountVectorizer HashingVectorizer TfidfTransformer TfidfVectorizer",
    "sklearn.feature_selection": "SelectKBest SelectPercentile VarianceThreshold chi2 f_classif f_regression",
    "sklearn.frozen": "FrozenEstimator",
    "sklearn.impute": "MissingIndicator SimpleImputer",
    "sklearn.isotonic": "IsotonicRegression",
    "sklearn.metrics._scorer": "_MultimetricScorer _PassthroughScorer _Scorer",
    "sklearn.mixture": "GaussianMixture",
    "sklearn.model_selection": """GridSearchCV GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut
        PredefinedSplit RandomizedSearchCV RepeatedKFold RepeatedStratifiedKFold ShuffleSplit
        StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit""",
    "sklearn.multiclass": "OneVsOneClassifier OneVsRestClassifier _ConstantPredictor",
    "sklearn.multioutput": "MultiOutputClassifier MultiOutputRegressor",
    "sklearn.pipeline": "FeatureUnion Pipeline",
    "sklearn.preprocessing": """Binarizer FunctionTransformer KBinsDiscretizer LabelBinarizer LabelEncoder
        MaxAbsScaler MinMaxScaler Normalizer OneHotEncoder OrdinalEncoder PolynomialFeatures PowerTransformer
        QuantileTransformer RobustScaler StandardScaler TargetEncoder""",
    "types": "SimpleNamespace",
    "sklearn.svm": "LinearSVC LinearSVR",
}
_METRIC = re.compile(r"[a-z]\w*_(score|error|loss|deviance|corrcoef)")
_OUR_MODULE = re.compile(rf"kernelrs\.({'|'.join(_OUR_PACKAGES.split())})(\._?[a-z]\w*)?")


def find(path: str) -> Any:
    """The allowed class or function with that dotted name, or None."""
    module, _, name = path.rpartition(".")
    if name in _OTHERS.get(module, "").split() or (module == "sklearn.metrics" and _METRIC.fullmatch(name)):
        return getattr(importlib.import_module(module), name, None)
    if not _OUR_MODULE.fullmatch(module):
        return None
    try:
        namespace = vars(importlib.import_module(module))
    except ImportError:
        return None
    found = namespace.get(name)
    if getattr(found, "__module__", None) != module:
        return None
    is_plain_class = isinstance(found, type) and issubclass(found, BaseEstimator | tuple)
    return found if is_plain_class or name in namespace.get("__all__", ()) else None


def path_of(value: Any) -> str | None:
    """The dotted name under which `find` gives this class or function, or None."""
    name = getattr(value, "__name__", "")
    modules = (getattr(value, "__module__", None) or "numpy", *_OTHERS, "sklearn.metrics")
    return next((path for module in modules if find(path := f"{module}.{name}") is value), None)
