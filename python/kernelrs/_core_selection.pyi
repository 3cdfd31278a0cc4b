from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from kernelrs._core import Formulation, Kernel, SvmFit, SvmTrainer, _Samples

_Doubles: TypeAlias = NDArray[np.float64]
# A kernel on samples, or None and their kernel matrix.
_Source: TypeAlias = tuple[Kernel | None, _Samples]
# A source, its targets, its weights and its classes' weights.
_TrainingSet: TypeAlias = tuple[_Source, _Doubles, _Doubles, list[float]]

@final
class SvmPaths:
    def __new__(cls, seconds: float) -> SvmPaths: ...
    def cancel(self) -> None: ...
    def train(
        self,
        trainer: SvmTrainer,
        formulations: list[Formulation],
        training_set: _TrainingSet,
        *,
        threads: int | None,
    ) -> list[SvmFit]: ...

def svm_leave_one_out(
    trainer: SvmTrainer, training_set: _TrainingSet, *, signs_only: bool, threads: int
) -> tuple[SvmFit, tuple[NDArray[np.uint32], NDArray[np.uint32], _Doubles], bool]: ...
def enclosing_ball(
    trainer: SvmTrainer, source: _Source, diagonal: _Doubles, shift: _Doubles, *, threads: int
) -> tuple[float, _Doubles]: ...
