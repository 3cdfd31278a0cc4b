from typing import final

import numpy as np
from numpy.typing import NDArray

from kernelrs._core import Kernel, _Floats, _Samples

@final
class Triangle:
    @staticmethod
    def of_kernel(kernel: Kernel, x: _Samples, *, cache_bytes: int, threads: int) -> Triangle: ...
    @staticmethod
    def of_matrix(matrix: _Floats, *, threads: int) -> Triangle: ...
    @property
    def cost(self) -> float: ...
    def multiply(self, vectors: NDArray[np.float64], *, threads: int) -> NDArray[np.float64]: ...
