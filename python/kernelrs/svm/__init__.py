"""Support vector machines, as drop-ins for `sklearn.svm`. Names that we do not replace are its own."""

from kernelrs._reexport import fall_back_to, publish
from kernelrs.svm._classifiers import SVC, NuSVC
from kernelrs.svm._least_squares import LSSVC, LSSVR
from kernelrs.svm._one_class import OneClassSVM
from kernelrs.svm._regressors import SVR, NuSVR

__all__ = [
    "LSSVC",
    "LSSVR",
    "SVC",
    "SVR",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "l1_min_c",
]

__getattr__ = fall_back_to("sklearn.svm", __name__)
publish(globals())
