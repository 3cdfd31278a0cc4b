"""The lines of a data file, or the support vectors of a model file."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernelrs import _core
from kernelrs._files import FilePath, naming, read_bytes


class Rows(NamedTuple):
    """A CSR matrix, with the labels or coefficients that precede each row."""

    leading: NDArray[np.float64]
    values: NDArray[np.float64]
    features: NDArray[np.int32]
    starts: NDArray[np.int64]
    width: int

    @property
    def labels(self) -> NDArray[np.float64]:
        return np.ascontiguousarray(self.leading[:, 0])

    @property
    def samples(self) -> tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.int64], int]:
        return self.values, self.features, self.starts, self.width

    def take(self, rows: NDArray[Any]) -> Rows:
        lengths = np.diff(self.starts)[rows]
        starts = np.concatenate([[0], lengths.cumsum()])
        entries = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return Rows(self.leading[rows], self.values[entries], self.features[entries], starts, self.width)

    def serial_numbers(self) -> NDArray[np.intp]:
        """With a precomputed kernel, feature 0 says which column of kernel values belongs to the row."""
        firsts = self.starts[:-1]
        if not np.diff(self.starts).all() or self.features[firsts].any():
            raise ValueError("with a precomputed kernel, each row must begin with 0:serial_number")
        numbers = self.values[firsts]
        if ((numbers < 1) | (numbers > _core.MAX_LIBSVM_INDEX) | (numbers % 1 != 0)).any():
            raise ValueError("a serial number (feature 0) is not a whole number in range")
        return numbers.astype(np.intp)

    def kernel_values(self, serial_numbers: NDArray[np.intp]) -> NDArray[np.float64]:
        """The dense matrix of those columns."""
        if serial_numbers.max(initial=-1) >= self.width:
            needed, found = serial_numbers.max(), self.width - 1
            raise ValueError(f"serial number {needed} is out of range: the rows have {found} kernel values")
        if len(self.values) == len(self.leading) * self.width:
            return self.values.reshape(-1, self.width).take(serial_numbers, axis=1)
        wanted, order = np.unique(serial_numbers, return_inverse=True)
        kept = np.isin(self.features, wanted)
        rows = np.repeat(np.arange(len(self.leading)), np.diff(self.starts))
        matrix = np.zeros((len(self.leading), len(wanted)))
        matrix[rows[kept], np.searchsorted(wanted, self.features[kept])] = self.values[kept]
        return matrix.take(order, axis=1)

    def text(
        self, first_index: int, threads: int, *, as_svm_scale: bool = False, queries: ArrayLike = ()
    ) -> bytes:
        return _core.format_libsvm(
            self.leading,
            np.asarray(queries, np.int64),
            self.samples,
            first_index=first_index,
            as_svm_scale=as_svm_scale,
            threads=threads,
        )


def aligned(*parts: Rows) -> list[Rows]:
    """The rows at one width. Where most indices are unused, as with hashing, those are left out."""
    width = max(1, *(part.width for part in parts))
    if width <= sum(len(part.values) for part in parts) + 1:
        return [part._replace(width=width) for part in parts]
    used = np.unique(np.concatenate([[0], *(part.features for part in parts)]))
    return [
        part._replace(features=np.searchsorted(used, part.features).astype(np.int32), width=len(used))
        for part in parts
    ]


def parse_rows(
    text: bytes, first_index: int, threads: int, leading: int = 1, first_line: int = 1
) -> tuple[Rows, NDArray[np.int64]]:
    """The rows, and the `qid` of those that have one."""
    numbers, samples, queries = _core.parse_libsvm(
        text, leading=leading, first_index=first_index, first_line=first_line, threads=threads
    )
    return Rows(numbers.reshape(-1, leading), *samples), queries


def read_rows(path: FilePath, first_index: int, threads: int) -> tuple[Rows, NDArray[np.int64]]:
    with naming(path):
        rows, queries = parse_rows(read_bytes(path), first_index, threads)
        if not len(rows.leading):
            raise ValueError("it holds no samples")
    return rows, queries
