"""Kernel objects, and kernel matrices with the signatures of `sklearn.metrics.pairwise`."""

from kernelrs._reexport import publish
from kernelrs.kernels._base import Kernel, Product, Scaled, Sum
from kernelrs.kernels._learned import Conformal, Interpolated, Invariant, LocalityImproved
from kernelrs.kernels._leaves import (
    KMOD,
    RBF,
    AdditiveChi2,
    Chi2,
    Cosine,
    Laplacian,
    Linear,
    Polynomial,
    Sigmoid,
    Tanimoto,
)
from kernelrs.kernels._pairwise import (
    additive_chi2_kernel,
    chi2_kernel,
    cosine_similarity,
    kmod_kernel,
    laplacian_kernel,
    linear_kernel,
    pairwise_kernels,
    polynomial_kernel,
    rbf_kernel,
    sigmoid_kernel,
    tanimoto_kernel,
)

__all__ = [
    "KMOD",
    "RBF",
    "AdditiveChi2",
    "Chi2",
    "Conformal",
    "Cosine",
    "Interpolated",
    "Invariant",
    "Kernel",
    "Laplacian",
    "Linear",
    "LocalityImproved",
    "Polynomial",
    "Product",
    "Scaled",
    "Sigmoid",
    "Sum",
    "Tanimoto",
    "additive_chi2_kernel",
    "chi2_kernel",
    "cosine_similarity",
    "kmod_kernel",
    "laplacian_kernel",
    "linear_kernel",
    "pairwise_kernels",
    "polynomial_kernel",
    "rbf_kernel",
    "sigmoid_kernel",
    "tanimoto_kernel",
]

publish(globals())
