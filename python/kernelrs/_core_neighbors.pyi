from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from kernelrs._core import _Progress, _Samples

_Doubles: TypeAlias = NDArray[np.float64]
_Indices: TypeAlias = NDArray[np.int64]
# Where each query's neighbours start, ending with their total count; their rows; their weights.
_Ballots: TypeAlias = tuple[_Indices, _Indices, _Doubles | None]

@final
class NeighborIndex:
    def __new__(
        cls, samples: _Samples, metric: str, p: float, weights: _Doubles | None, algorithm: str
    ) -> NeighborIndex: ...
    @staticmethod
    def precomputed() -> NeighborIndex: ...
    def nearest(
        self, queries: _Samples, k: int, own_rows: int | None, threads: int, progress: _Progress | None
    ) -> tuple[_Doubles, _Indices]: ...
    def within(
        self,
        queries: _Samples,
        radii: _Doubles,
        by_distance: bool,
        own_rows: int | None,
        threads: int,
        progress: _Progress | None,
    ) -> tuple[_Doubles, _Indices, _Indices]: ...

def vote_winners(
    ballots: _Ballots, labels: _Indices, n_classes: int, earliest_wins: bool, running: bool, threads: int
) -> _Indices: ...
def vote_shares(ballots: _Ballots, labels: _Indices, n_classes: int, threads: int) -> _Doubles: ...
def vote_means(ballots: _Ballots, targets: _Doubles, threads: int) -> _Doubles: ...
def find_labels(
    labels: NDArray[np.uint8], classes: NDArray[np.uint8], width: int, threads: int
) -> tuple[_Indices, int]: ...
def sum_by_group(
    groups: _Indices, n_groups: int, samples: _Samples | None, weights: _Doubles | None, threads: int
) -> _Doubles: ...
