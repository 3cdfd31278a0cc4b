"""Bayes decision rules: maximum posterior, minimum risk and Neyman-Pearson."""

from kernelrs._reexport import publish
from kernelrs.bayes._densities import BayesClassifier
from kernelrs.bayes._gaussian import GaussianBayes
from kernelrs.bayes._minimum_risk import MinimumRiskClassifier
from kernelrs.bayes._neyman_pearson import NeymanPearsonClassifier

__all__ = ["BayesClassifier", "GaussianBayes", "MinimumRiskClassifier", "NeymanPearsonClassifier"]

publish(globals())
