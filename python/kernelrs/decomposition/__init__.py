"""Principal components, linear and in a kernel's feature space."""

from kernelrs._reexport import fall_back_to, publish
from kernelrs.decomposition._kernel_pca import KernelPCA
from kernelrs.decomposition._pca import PCA

__all__ = ["PCA", "KernelPCA"]
__getattr__ = fall_back_to("sklearn.decomposition", __name__)

publish(globals())
