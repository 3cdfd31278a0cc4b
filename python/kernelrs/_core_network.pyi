from collections.abc import Sequence
from typing import Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from kernelrs._core import _Floats, _Progress, _Samples

_Doubles: TypeAlias = NDArray[np.float64]
_Indices: TypeAlias = NDArray[np.int64]
# Samples; labels or rows of targets; what each loss is multiplied by; what each adds to the divisor.
_Examples: TypeAlias = tuple[_Samples, _Indices | _Samples, _Doubles | None, _Doubles | None]

def check_finite(samples: _Samples, name: str, threads: int) -> None: ...
def network_outputs(
    samples: _Samples, layers: Sequence[tuple[_Floats, _Floats]], hidden: str, output: str, threads: int
) -> _Floats: ...

@final
class NetworkTrainer:
    steps: int
    def __new__(
        cls,
        widths: Sequence[int],
        hidden: str,
        output: str,
        loss: str,
        alpha: float,
        state: _Floats,
        threads: int,
    ) -> Self: ...
    def load(self, state: _Floats) -> None: ...
    def save(self, state: _Floats) -> None: ...
    def drop_out(self, rate: float, seed: int) -> None: ...
    def epoch(
        self,
        examples: _Examples,
        order: _Indices,
        batch_size: int,
        rule: tuple[str, float, float, float, float],
        seconds: float,
    ) -> tuple[float, float, int]: ...
    def measure(
        self, examples: _Examples, rows: _Indices, gradient: _Doubles | None = None
    ) -> tuple[float, float]: ...

def train_perceptron(
    samples: _Samples,
    labels: _Indices,
    weights: _Doubles,
    parameters: _Doubles,
    *,
    rate: float,
    fit_intercept: bool,
    step_units: bool,
    batch: bool,
    keep_best: bool,
    max_epochs: int,
    tolerance: float,
    patience: int,
    seed: int | None,
    threads: int,
    progress: _Progress | None,
) -> tuple[int, bool]: ...
def shuffle(values: _Indices, seed: int, threads: int) -> None: ...
def settle_hopfield(
    couplings: _Doubles, order: _Indices, states: _Doubles, fields: _Doubles, threads: int
) -> None: ...

@final
class UnitMap:
    def __new__(cls, units: _Doubles) -> Self: ...
    def save(self, units: _Doubles) -> None: ...
    def learn(
        self,
        samples: _Samples,
        order: _Indices,
        columns: int,
        sigma: Sequence[float],
        rate: Sequence[float],
        masses: _Doubles | None,
        threads: int,
    ) -> float: ...
    def winners(self, samples: _Samples, threads: int) -> tuple[_Indices, _Doubles]: ...
    def distances(self, samples: _Samples, threads: int) -> _Doubles: ...
