"""Neural networks: the multilayer perceptron, and the classical networks beside it."""

from kernelrs._reexport import fall_back_to, publish
from kernelrs.neural_network._hopfield import Hopfield
from kernelrs.neural_network._map import SelfOrganizingMap
from kernelrs.neural_network._mlp import MLPClassifier, MLPRegressor
from kernelrs.neural_network._perceptron import Perceptron
from kernelrs.neural_network._rbf_network import RBFNetworkClassifier, RBFNetworkRegressor

__all__ = [
    "Hopfield",
    "MLPClassifier",
    "MLPRegressor",
    "Perceptron",
    "RBFNetworkClassifier",
    "RBFNetworkRegressor",
    "SelfOrganizingMap",
]
__getattr__ = fall_back_to("sklearn.neural_network", __name__)

publish(globals())
