import numpy as np
from numpy.typing import NDArray

from kernelrs._core import _Samples

MAX_LIBSVM_INDEX: int

def parse_libsvm(
    text: bytes, *, leading: int, first_index: int, first_line: int, threads: int
) -> tuple[
    NDArray[np.float64],
    tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.int64], int],
    NDArray[np.int64],
]: ...
def format_libsvm(
    leading: NDArray[np.float64],
    queries: NDArray[np.int64],
    x: _Samples,
    *,
    first_index: int,
    as_svm_scale: bool,
    threads: int,
) -> bytes: ...
def table_numbers(
    body: tuple[str, int, int, list[str]], *, mark: int, missing: list[str], threads: int
) -> tuple[NDArray[np.int64], NDArray[np.float64], list[bool]] | None: ...
def table_words(
    body: tuple[str, int, int, list[str]], columns: list[int], *, threads: int
) -> list[tuple[list[str], NDArray[np.uint32]]]: ...
