"""What the commands print, and the guard on what they overwrite."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

_BAR_DELAY_SECONDS = 0.5


def printable(value: object) -> str:
    """Text from a file, with the characters that would control a terminal spelled out."""
    return "".join(
        letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in str(value)
    )


def say(line: object) -> None:
    print(printable(line), flush=True)


@contextlib.contextmanager
def progress(title: str, quiet: bool) -> Iterator[Callable[[str, float, float], bool] | None]:
    """A bar on a terminal. It appears after a moment, so that a quick job does not pay for the import."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    start, bar = time.monotonic(), None
    with contextlib.ExitStack() as stack:

        def report(step: str, fraction: float, gap: float) -> bool:
            nonlocal bar
            if bar is None and time.monotonic() - start > _BAR_DELAY_SECONDS:
                from tqdm import tqdm

                layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
                bar = stack.enter_context(
                    tqdm(desc=title, total=1.0, bar_format=layout, leave=False, miniters=0)
                )
            if bar is not None:
                bar.update(min(fraction, 1.0) - bar.n)
            return False

        yield report


def check_destination(path: str, *sources: str) -> None:
    """Fails before the work, and not after it, if the result has nowhere to go or would replace an input."""
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
        raise ValueError(f"{path}: it is a folder, or its folder does not exist")
    if os.path.isfile(path) and any(os.path.samefile(path, source) for source in sources):
        raise ValueError(f"{path} is an input, and would be overwritten")


def accuracy_line(truth: NDArray[np.generic], predictions: NDArray[np.generic]) -> str:
    right = int((truth == predictions).sum())
    return f"Accuracy = {100 * right / len(truth):g}% ({right}/{len(truth)}) (classification)"


def regression_lines(truth: NDArray[np.float64], predictions: NDArray[np.float64]) -> list[str]:
    a, b = truth - truth.mean(), predictions - predictions.mean()
    with np.errstate(all="ignore"):
        return [
            f"Mean squared error = {np.square(truth - predictions).mean():g}",
            f"Squared correlation coefficient = {(a @ b) ** 2 / ((a @ a) * (b @ b)):g}",
        ]
