from collections.abc import Callable
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from kernelrs._core_facade import *  # noqa: F403
from kernelrs._core_formats import *  # noqa: F403
from kernelrs._core_neighbors import *  # noqa: F403
from kernelrs._core_network import *  # noqa: F403
from kernelrs._core_selection import *  # noqa: F403

__version__: str

_Floats: TypeAlias = NDArray[np.floating[Any]]
# A C-ordered float32 or float64 matrix, or CSR as (data, indices, indptr, n_features).
_Samples: TypeAlias = _Floats | tuple[_Floats, NDArray[np.int32], NDArray[np.int64], int]
# Takes (step, fraction done, value) and returns whether to stop.
_Progress: TypeAlias = Callable[[str, float, float], bool]

def simd_path() -> str: ...
def available_simd_paths() -> list[str]: ...
def available_cores() -> int: ...
def check_gram_matrix(matrix: _Samples) -> None: ...
def estimate_expansion(
    kernel: Kernel, support: _Samples, weights: NDArray[np.float64], x: _Samples, *, threads: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
def variance(x: _Samples, weights: NDArray[np.float64], *, threads: int) -> float: ...

@final
class Kernel:
    @staticmethod
    def linear() -> Kernel: ...
    @staticmethod
    def polynomial(gamma: float, coef0: float, degree: float) -> Kernel: ...
    @staticmethod
    def sigmoid(gamma: float, coef0: float) -> Kernel: ...
    @staticmethod
    def cosine() -> Kernel: ...
    @staticmethod
    def tanimoto() -> Kernel: ...
    @staticmethod
    def rbf(gamma: float, weights: list[float] | None = None) -> Kernel: ...
    @staticmethod
    def kmod(gamma: float, sigma: float) -> Kernel: ...
    @staticmethod
    def laplacian(gamma: float) -> Kernel: ...
    @staticmethod
    def chi2(gamma: float) -> Kernel: ...
    @staticmethod
    def additive_chi2() -> Kernel: ...
    @staticmethod
    def locality(shape: list[int], radius: int, inner: int, outer: int, gamma: float) -> Kernel: ...
    def on_projections(self, matrix: NDArray[np.float64]) -> Kernel: ...
    def on_bumps(self, centres: NDArray[np.float64], heights: list[float], rates: list[float]) -> Kernel: ...
    def on_interpolation(
        self, points: NDArray[np.float64], masses: list[float], values: NDArray[np.float64], power: float
    ) -> Kernel: ...
    def plus(self, other: Kernel) -> Kernel: ...
    def times(self, other: Kernel) -> Kernel: ...
    def scaled(self, factor: float) -> Kernel: ...
    def matrix(self, x: _Samples, y: _Samples | None, *, single: bool, threads: int) -> _Floats: ...
    def diagonal(self, x: _Samples, *, threads: int) -> NDArray[np.float64]: ...

@final
class Expansion:
    def __new__(
        cls, kernel: Kernel, support: _Samples, weights: NDArray[np.float64], *, threads: int
    ) -> Expansion: ...
    def apply(self, x: _Samples, *, threads: int) -> NDArray[np.float64]: ...

@final
class Formulation:
    @staticmethod
    def c_svc(c: float, squared: bool) -> Formulation: ...
    @staticmethod
    def nu_svc(nu: float) -> Formulation: ...
    @staticmethod
    def epsilon_svr(c: float, epsilon: float) -> Formulation: ...
    @staticmethod
    def nu_svr(c: float, nu: float) -> Formulation: ...
    @staticmethod
    def one_class(nu: float) -> Formulation: ...
    @staticmethod
    def ball(nu: float) -> Formulation: ...
    @property
    def bound(self) -> float: ...

@final
class SvmTrainer:
    def __new__(
        cls,
        formulation: Formulation,
        *,
        tol: float,
        shrinking: bool,
        cache_megabytes: float,
        max_iter: int | None,
        max_time: float | None,
        probability_seed: int | None,
        solver: str = "auto",
    ) -> SvmTrainer: ...
    def train(
        self,
        kernel: Kernel | Callable[[NDArray[np.uint32], NDArray[np.uint32]], NDArray[np.float64]] | None,
        x: _Samples | None,
        targets: NDArray[np.float64],
        weights: NDArray[np.float64],
        *,
        class_weights: list[float],
        warm_start: tuple[NDArray[np.uint32], NDArray[np.float64], float] | None,
        threads: int,
        progress: _Progress | None,
    ) -> SvmFit: ...

_Ledger: TypeAlias = tuple[NDArray[np.float64], NDArray[np.float64], list[float]]

@final
class SvmUpdater:
    def __new__(cls) -> SvmUpdater: ...
    def update(
        self,
        trainer: SvmTrainer,
        kernel: Kernel | Callable[[NDArray[np.uint32], NDArray[np.uint32]], NDArray[np.float64]] | None,
        x: _Samples | None,
        labels: NDArray[np.uint32],
        weights: NDArray[np.float64],
        keys: NDArray[np.uint64],
        *,
        ledger: _Ledger,
        movable: NDArray[np.bool_] | None,
        threads: int,
    ) -> tuple[SvmFit, _Ledger]: ...

@final
class SvmFit:
    @property
    def support(self) -> NDArray[np.int32]: ...
    @property
    def counts(self) -> NDArray[np.int32]: ...
    @property
    def coefficients(self) -> NDArray[np.float64]: ...
    @property
    def intercepts(self) -> NDArray[np.float64]: ...
    @property
    def sigmoids(self) -> NDArray[np.float64]: ...
    @property
    def gaps(self) -> NDArray[np.float64]: ...
    @property
    def objectives(self) -> NDArray[np.float64]: ...
    @property
    def margins(self) -> NDArray[np.float64]: ...
    @property
    def steps(self) -> NDArray[np.int32]: ...
    @property
    def kernel_values(self) -> int: ...
    @property
    def early_stop(self) -> str | None: ...

@final
class SvmModel:
    def __new__(
        cls,
        basis: tuple[Kernel, _Samples] | tuple[list[int], int],
        counts: list[int],
        coefficients: NDArray[np.float64],
        intercepts: list[float],
        sigmoids: list[list[float]],
        *,
        threads: int,
    ) -> SvmModel: ...
    def apply(self, x: _Samples, output: str, threads: int) -> NDArray[np.float64]: ...
