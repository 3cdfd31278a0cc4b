"""Exact nearest neighbours, and the classifiers and regressors that rest on them.

The other names of `sklearn.neighbors` are scikit-learn's own.
"""

from kernelrs._reexport import fall_back_to, publish
from kernelrs.neighbors._classification import KNeighborsClassifier, RadiusNeighborsClassifier
from kernelrs.neighbors._prototypes import PrototypeClassifier
from kernelrs.neighbors._regression import KNeighborsRegressor, RadiusNeighborsRegressor
from kernelrs.neighbors._unsupervised import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "PrototypeClassifier",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]

publish(globals())
__getattr__ = fall_back_to("sklearn.neighbors", __name__)
