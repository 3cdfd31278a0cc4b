from collections.abc import Callable, Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

__version__: str

type _Doubles = NDArray[np.float64]
type _Indices = NDArray[np.int64]
type _Floats = NDArray[np.floating[Any]]
# A C-ordered float32 or float64 matrix, or CSR as (data, indices, indptr, n_features).
type _Samples = _Floats | tuple[_Floats, NDArray[np.int32], _Indices, int]
# Takes (step, fraction done, value) and returns whether to stop.
type _Progress = Callable[[str, float, float], bool]

def simd_path() -> str: ...
def available_simd_paths() -> list[str]: ...
def available_cores() -> int: ...
def fill_lazy_cells() -> None: ...
def shared_seconds() -> float: ...
def check_finite(samples: _Samples, name: str, threads: int) -> None: ...
def check_gram_matrix(matrix: _Samples) -> None: ...
def estimate_expansion(
    kernel: Kernel, support: _Samples, weights: _Doubles, x: _Samples, *, threads: int
) -> tuple[_Doubles, _Doubles]: ...
def variance(x: _Samples, weights: _Doubles, *, threads: int) -> float: ...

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
    def on_projections(self, matrix: _Doubles) -> Kernel: ...
    def on_bumps(self, centres: _Doubles, heights: list[float], rates: list[float]) -> Kernel: ...
    def on_interpolation(
        self, points: _Doubles, masses: list[float], values: _Doubles, power: float
    ) -> Kernel: ...
    def plus(self, other: Kernel) -> Kernel: ...
    def times(self, other: Kernel) -> Kernel: ...
    def scaled(self, factor: float) -> Kernel: ...
    def matrix(self, x: _Samples, y: _Samples | None, *, single: bool, threads: int) -> _Floats: ...
    def diagonal(self, x: _Samples, *, threads: int) -> _Doubles: ...

@final
class Expansion:
    def __new__(cls, kernel: Kernel, support: _Samples, weights: _Doubles, *, threads: int) -> Expansion: ...
    def apply(self, x: _Samples, *, threads: int) -> _Doubles: ...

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
        kernel: Kernel | Callable[[NDArray[np.uint32], NDArray[np.uint32]], _Doubles] | None,
        x: _Samples | None,
        targets: _Doubles,
        weights: _Doubles,
        *,
        class_weights: list[float],
        warm_start: tuple[NDArray[np.uint32], _Doubles, float] | None,
        threads: int,
        progress: _Progress | None,
    ) -> SvmFit: ...

type _Ledger = tuple[_Doubles, _Doubles, list[float]]

@final
class SvmUpdater:
    def __new__(cls) -> SvmUpdater: ...
    def update(
        self,
        trainer: SvmTrainer,
        kernel: Kernel | Callable[[NDArray[np.uint32], NDArray[np.uint32]], _Doubles] | None,
        x: _Samples | None,
        labels: NDArray[np.uint32],
        weights: _Doubles,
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
    def coefficients(self) -> _Doubles: ...
    @property
    def intercepts(self) -> _Doubles: ...
    @property
    def sigmoids(self) -> _Doubles: ...
    @property
    def gaps(self) -> _Doubles: ...
    @property
    def objectives(self) -> _Doubles: ...
    @property
    def margins(self) -> _Doubles: ...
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
        coefficients: _Doubles,
        intercepts: list[float],
        sigmoids: list[list[float]],
        *,
        threads: int,
    ) -> SvmModel: ...
    def apply(self, x: _Samples, output: str, threads: int) -> _Doubles: ...
    def decide(self, decisions: _Doubles, output: str) -> _Doubles: ...

# Model selection

# A kernel on samples, or None and their kernel matrix.
type _Source = tuple[Kernel | None, _Samples]
# A source, its targets, its weights and its classes' weights.
type _TrainingSet = tuple[_Source, _Doubles, _Doubles, list[float]]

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

# Neighbours

# Where each query's neighbours start, ending with their total count; their rows; their weights.
type _Ballots = tuple[_Indices, _Indices, _Doubles | None]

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

# Networks

# Samples; labels or rows of targets; what each loss is multiplied by; what each adds to the divisor.
type _Examples = tuple[_Samples, _Indices | _Samples, _Doubles | None, _Doubles | None]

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

# Dense methods

# Some problems, each row's outputs in them, and their intercepts.
type _Change = tuple[list[int], _Doubles, list[float]]

def normalise(scores: _Doubles, as_logarithms: bool, threads: int) -> None: ...

@final
class Affine:
    def __new__(cls, weights: _Doubles, offsets: _Doubles, origin: _Doubles) -> Affine: ...
    def values(self, x: _Samples, threads: int) -> _Doubles: ...
    def squared_lengths(self, x: _Samples, threads: int) -> _Doubles: ...

@final
class NormalEquations:
    def __new__(cls, shift: list[float], target_shift: list[float]) -> NormalEquations: ...
    def add(
        self,
        band: _Doubles,
        targets: _Doubles | tuple[NDArray[np.intp], int],
        weights: _Doubles,
        *,
        threads: int,
    ) -> None: ...
    def sums(self, *, threads: int) -> _Doubles: ...

@final
class SquaredHinge:
    def __new__(
        cls,
        labels: NDArray[np.intp],
        weights: _Doubles,
        class_costs: list[float],
        classes: list[int],
        n_features: int,
        *,
        threads: int,
    ) -> SquaredHinge: ...
    def crossed(self, problems: list[int]) -> NDArray[np.uint32]: ...
    def add(self, problems: list[int], rows: NDArray[np.uint32], band: _Doubles) -> None: ...
    def sums(self, problem: int) -> _Doubles: ...
    def probe(self, change: _Change, lengths: list[float]) -> list[list[float]]: ...
    def advance(self, change: _Change, lengths: list[float]) -> None: ...

@final
class Triangle:
    @staticmethod
    def of_kernel(kernel: Kernel, x: _Samples, *, cache_bytes: int, threads: int) -> Triangle: ...
    @staticmethod
    def of_matrix(matrix: _Floats, *, threads: int) -> Triangle: ...
    @property
    def cost(self) -> float: ...
    def multiply(self, vectors: _Doubles, *, threads: int) -> _Doubles: ...

# File formats

MAX_LIBSVM_INDEX: int

def crc32(parts: Sequence[NDArray[np.uint8]]) -> int: ...
def parse_libsvm(
    text: bytes, *, leading: int, first_index: int, first_line: int, threads: int
) -> tuple[
    _Doubles,
    tuple[_Doubles, NDArray[np.int32], _Indices, int],
    _Indices,
]: ...
def format_libsvm(
    leading: _Doubles,
    queries: _Indices,
    x: _Samples,
    *,
    first_index: int,
    as_svm_scale: bool,
    threads: int,
) -> bytes: ...
def table_numbers(
    body: tuple[str, int, int, list[str]], *, mark: int, missing: list[str], threads: int
) -> tuple[_Indices, _Doubles, list[bool]] | None: ...
def table_words(
    body: tuple[str, int, int, list[str]], columns: list[int], *, threads: int
) -> list[tuple[list[str], NDArray[np.uint32]]]: ...
