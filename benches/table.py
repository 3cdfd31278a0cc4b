"""The form of a row in the comparison."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Trial(NamedTuple):
    """One contestant, ready to run. Only `run` is timed."""

    run: Callable[[], Any]
    # Describes the quality of what `run` returned. Raises `WrongAnswer` if its time must not count.
    check: Callable[[Any], str] = lambda result: ""


class WrongAnswer(Exception):
    pass


class Case(NamedTuple):
    group: str
    name: str
    # The first is ours. A name that starts with "kernelrs" is never a peer, and one that ends in "@avx2"
    # runs with KERNELRS_SIMD=avx2.
    contestants: tuple[str, ...]
    # Takes the data folder and a contestant's name, in that contestant's own process.
    prepare: Callable[[Path, str], Trial]
    # More than one for calls so short that their median and 99th percentile matter, and not their best.
    calls: int = 1
