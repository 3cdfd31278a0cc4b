"""Choosing parameters and models. Names that we do not replace are those of `sklearn.model_selection`."""

import sklearn.model_selection

from kernelrs._reexport import fall_back_to, publish
from kernelrs.model_selection._auto import AutoSVC, AutoSVR
from kernelrs.model_selection._bounds import gacv, span_estimate, srm_bound, vc_dimension, xi_alpha
from kernelrs.model_selection._compare import Comparison, Result, compare
from kernelrs.model_selection._criteria import cross_validation
from kernelrs.model_selection._grid import GridSearchCV, RandomizedSearchCV
from kernelrs.model_selection._leave_one_out import leave_one_out
from kernelrs.model_selection._machines import NotApplicableError
from kernelrs.model_selection._search import KernelSearch
from kernelrs.model_selection._smooth import radius_margin, smoothed_span, smoothed_validation_error
from kernelrs.model_selection._standardizer import Standardizer
from kernelrs.model_selection._trials import Trial

__all__ = [
    "AutoSVC",
    "AutoSVR",
    "Comparison",
    "GridSearchCV",
    "KernelSearch",
    "NotApplicableError",
    "RandomizedSearchCV",
    "Result",
    "Standardizer",
    "Trial",
    "compare",
    "cross_validation",
    "gacv",
    "leave_one_out",
    "radius_margin",
    "smoothed_span",
    "smoothed_validation_error",
    "span_estimate",
    "srm_bound",
    "vc_dimension",
    "xi_alpha",
]
__all__ += [name for name in sklearn.model_selection.__all__ if name not in __all__]

__getattr__ = fall_back_to("sklearn.model_selection", __name__)
publish(globals())
