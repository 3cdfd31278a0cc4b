from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernelrs._core_neighbors import *  # noqa: F403
from kernelrs._core_network import *  # noqa: F403

__version__: str

_Floats: TypeAlias = NDArray[np.floating[Any]]
# A C-ordered float32 or float64 matrix, or CSR as (data, indices, indptr, n_features).
_Samples: TypeAlias = _Floats | tuple[_Floats, NDArray[np.int32], NDArray[np.int64], int]
# Takes (step, fraction done, value) and returns whether to stop.
_Progress: TypeAlias = Callable[[str, float, float], bool]

def simd_path() -> str: ...
def available_simd_paths() -> list[str]: ...
def available_cores() -> int: ...
