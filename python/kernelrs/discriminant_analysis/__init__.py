"""Fisher's discriminant, linear and in a kernel's feature space."""

from kernelrs._reexport import fall_back_to, publish
from kernelrs.discriminant_analysis._kernel import KernelFisherDiscriminant
from kernelrs.discriminant_analysis._linear import FisherDiscriminant

__all__ = ["FisherDiscriminant", "KernelFisherDiscriminant"]
__getattr__ = fall_back_to("sklearn.discriminant_analysis", __name__)

publish(globals())
