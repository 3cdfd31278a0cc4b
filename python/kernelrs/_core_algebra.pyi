from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from kernelrs._core import _Samples

_Values: TypeAlias = NDArray[np.float64]
# Some problems, each row's outputs in them, and their intercepts.
_Change: TypeAlias = tuple[list[int], _Values, list[float]]

def normalise(scores: _Values, as_logarithms: bool, threads: int) -> None: ...

@final
class Affine:
    def __new__(cls, weights: _Values, offsets: _Values, origin: _Values) -> Affine: ...
    def values(self, x: _Samples, threads: int) -> _Values: ...
    def squared_lengths(self, x: _Samples, threads: int) -> _Values: ...

@final
class NormalEquations:
    def __new__(cls, shift: list[float], target_shift: list[float]) -> NormalEquations: ...
    def add(
        self,
        band: _Values,
        targets: _Values | tuple[NDArray[np.intp], int],
        weights: _Values,
        *,
        threads: int,
    ) -> None: ...
    def sums(self, *, threads: int) -> _Values: ...

@final
class SquaredHinge:
    def __new__(
        cls,
        labels: NDArray[np.intp],
        weights: _Values,
        class_costs: list[float],
        classes: list[int],
        n_features: int,
        *,
        threads: int,
    ) -> SquaredHinge: ...
    def crossed(self, problems: list[int]) -> NDArray[np.uint32]: ...
    def add(self, problems: list[int], rows: NDArray[np.uint32], band: _Values) -> None: ...
    def sums(self, problem: int) -> _Values: ...
    def probe(self, change: _Change, lengths: list[float]) -> list[list[float]]: ...
    def advance(self, change: _Change, lengths: list[float]) -> None: ...
