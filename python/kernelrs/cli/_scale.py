"""`kernelrs scale`, after svm-scale, whose output and range files it reproduces byte for byte."""

import math
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelrs import _core
from kernelrs._files import naming, read_bytes, write_bytes
from kernelrs._libsvm.rows import Rows, read_rows
from kernelrs._threads import thread_count
from kernelrs.cli._terminal import check_destination

_BAND_VALUES = 1 << 20


class _Ranges(NamedTuple):
    lower: float
    upper: float
    # The features that vary, in order, and their extremes.
    features: NDArray[Any]
    least: NDArray[np.float64]
    most: NDArray[np.float64]
    # The targets' lower and upper limit, then their extremes. Empty if they stay as they are.
    targets: tuple[float, ...]


def run(options: Namespace) -> None:
    threads = thread_count(options.threads)
    if options.lower >= options.upper or (options.y and options.y[0] >= options.y[1]):
        raise ValueError("a lower limit must be below its upper limit")
    rows, queries = read_rows(options.data, 1, threads)
    if 0 < len(queries) < len(rows.leading):
        raise ValueError(f"{options.data}: only {len(queries)} of its {len(rows.leading)} samples have a qid")
    ranges = _measure(rows, options.lower, options.upper, options.y)
    if options.restore:
        with naming(options.restore):
            saved = _parse(read_bytes(options.restore))
        if len(unseen := np.setdiff1d(ranges.features, saved.features)):
            count = f"{len(unseen)} features, from index {unseen[0] + 1} on,"
            warnings.warn(f"{count} are not in {options.restore}, and are scaled to 0.", stacklevel=1)
        ranges = saved._replace(targets=saved.targets or ranges.targets)
    if options.save:
        check_destination(options.save, options.data)
        write_bytes(options.save, _text(ranges).encode())
    stored = 0
    for band in _scaled(rows, ranges):
        own, queries = np.split(queries, [len(band.leading)])
        sys.stdout.buffer.write(band.text(1, threads, as_svm_scale=True, queries=own))
        stored += int(np.count_nonzero(band.values))
    if stored > len(rows.values):
        growth = f"the non-zeros grew from {len(rows.values)} to {stored}."
        warnings.warn(f"{growth} For sparse features that are not negative, use -l 0.", stacklevel=1)


def _measure(rows: Rows, lower: float, upper: float, target_limits: list[float] | None) -> _Ranges:
    features, positions, counts = np.unique(rows.features, return_inverse=True, return_counts=True)
    has_zero = counts < len(rows.leading)
    least, most = np.where(has_zero, 0, np.inf), np.where(has_zero, 0, -np.inf)
    np.minimum.at(least, positions, rows.values)
    np.maximum.at(most, positions, rows.values)
    targets = (*target_limits, rows.labels.min(), rows.labels.max()) if target_limits else ()
    varies = least < most
    return _Ranges(lower, upper, features[varies], least[varies], most[varies], targets)


def _stretch(values: Any, lower: float, upper: float, least: Any, most: Any) -> Any:
    with np.errstate(all="ignore"):
        inside = lower + (upper - lower) * (values - least) / (most - least)
    return np.where(values == least, lower, np.where(values == most, upper, inside))


def _scaled(rows: Rows, ranges: _Ranges) -> Iterator[Rows]:
    """Band by band, since the result can be far denser than the input."""
    lower, upper, features, least, most, targets = ranges
    zeros = _stretch(0.0, lower, upper, least, most)
    filled, n_rows, stride = np.flatnonzero(zeros), len(rows.leading), max(1, len(features))
    height = max(1, _BAND_VALUES // (1 + len(filled) + len(rows.values) // n_rows))
    for start in range(0, n_rows, height):
        band = rows.take(np.arange(start, min(n_rows, start + height)))
        firsts, kept = stride * np.arange(len(band.leading) + 1), np.isin(band.features, features)
        columns = np.searchsorted(features, band.features[kept])
        # An entry's key is its place in a dense matrix. `unique` keeps the first, and so the given value.
        keys = np.repeat(firsts[:-1], np.diff(band.starts))[kept] + columns
        keys, chosen = np.unique(np.r_[keys, (firsts[:-1, None] + filled).ravel()], return_index=True)
        given = _stretch(band.values[kept], lower, upper, least[columns], most[columns])
        yield Rows(
            _stretch(band.leading, *targets) if targets else band.leading,
            np.r_[given, np.tile(zeros[filled], len(band.leading))][chosen],
            features[keys % stride].astype(np.int32),
            np.searchsorted(keys, firsts),
            int(features.max(initial=0)) + 1,
        )


def _text(ranges: _Ranges) -> str:
    head = "y\n{:.17g} {:.17g}\n{:.17g} {:.17g}\n".format(*ranges.targets) if ranges.targets else ""
    extremes = zip(ranges.features + 1, ranges.least, ranges.most, strict=True)
    lines = "".join(f"{index} {least:.17g} {most:.17g}\n" for index, least, most in extremes)
    return f"{head}x\n{ranges.lower:.17g} {ranges.upper:.17g}\n{lines}"


def _parse(content: bytes) -> _Ranges:
    numbered = enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1)
    lines = [(number, line.split()) for number, line in numbered if line.strip()]

    def numbers(position: int, count: int) -> list[float]:
        number, words = lines[position]
        try:
            values = [float(word) for word in words]
        except ValueError:
            values = []
        if len(values) != count or not all(map(math.isfinite, values)) or values[-2] > values[-1]:
            raise ValueError(f"line {number}: expected {count} numbers, the last two in rising order")
        if count == 3 and not (values[0] % 1 == 0 and 1 <= values[0] <= _core.MAX_LIBSVM_INDEX):
            raise ValueError(f"line {number}: {words[0][:40]} is not a feature's index")
        return values

    start = 3 if lines and lines[0][1] == ["y"] else 0
    if len(lines) < start + 2 or lines[start][1] != ["x"]:
        raise ValueError("it is not a range file, which has a line x followed by the limits")
    table = np.array([numbers(position, 3) for position in range(start + 2, len(lines))]).reshape(-1, 3)
    table = table[table[:, 1] < table[:, 2]]
    indices, order = np.unique(table[:, 0].astype(np.int64), return_index=True)
    if len(indices) < len(table):
        raise ValueError("a feature has two ranges")
    lower, upper = numbers(start + 1, 2)
    targets = (*numbers(1, 2), *numbers(2, 2)) if start else ()
    return _Ranges(lower, upper, indices - 1, table[order, 1], table[order, 2], targets)
