"""Support vector machines, as drop-ins for `sklearn.svm`. Names that we do not replace are its own."""

from kernelrs._reexport import fall_back_to, publish
from kernelrs.svm._central import CentralSVC
from kernelrs.svm._classifiers import SVC, NuSVC
from kernelrs.svm._fuzzy import FuzzySVC
from kernelrs.svm._guards import guard_vectors
from kernelrs.svm._incremental import IncrementalSVC
from kernelrs.svm._least_squares import LSSVC, LSSVR
from kernelrs.svm._one_class import OneClassSVM
from kernelrs.svm._online import OnlineSVC
from kernelrs.svm._reduced import ReducedSVC
from kernelrs.svm._regressors import SVR, NuSVR
from kernelrs.svm._svdd import SVDD

__all__ = [
    "LSSVC",
    "LSSVR",
    "SVC",
    "SVDD",
    "SVR",
    "CentralSVC",
    "FuzzySVC",
    "IncrementalSVC",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "OnlineSVC",
    "ReducedSVC",
    "guard_vectors",
    "l1_min_c",
]

__getattr__ = fall_back_to("sklearn.svm", __name__)
publish(globals())
