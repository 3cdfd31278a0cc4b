"""How many threads a call may use."""

import contextlib
import functools
import os
import threading
from typing import Any

import threadpoolctl

from kernelrs import _core

_limit: int | None = None
# By process, since a fork may catch the lock held.
_holds: dict[int, _Hold] = {}


def thread_count(n_jobs: int | None) -> int:
    """`n_jobs` as joblib reads it, except that None means all cores within the limits in force."""
    if n_jobs is None:
        return _limit or _default(os.getpid())
    # More threads than this only cost memory.
    most = 4 * _cores(os.getpid())
    return min(int(n_jobs), most) if n_jobs > 0 else max(1, _cores(os.getpid()) + 1 + int(n_jobs))


@functools.cache
def _cores(process: int) -> int:
    return _core.available_cores()


@functools.cache
def _default(process: int) -> int:
    # joblib sets OMP_NUM_THREADS in its workers. OpenMP allows a list, outermost level first.
    for variable in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
        value = os.environ.get(variable, "").partition(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            return thread_count(int(value))
    return _cores(process)


class _Hold:
    """The limit is the whole process's, so the first thread to come sets it and the last to go lifts it."""

    def __init__(self) -> None:
        self._holders, self._lock = 0, threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit = _libraries().limit(limits=1)
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.restore_original_limits()


def single_threaded_libraries() -> contextlib.AbstractContextManager[None]:
    """Holds BLAS to one thread, and leaves our own limit alone."""
    return _holds.setdefault(os.getpid(), _Hold())


@functools.cache
def _libraries() -> Any:
    # Finding the libraries takes milliseconds. SciPy has a BLAS of its own, which this import loads.
    import scipy.linalg  # noqa: F401

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class _Controller(threadpoolctl.LibController):
    user_api = internal_api = "kernelrs"
    filename_prefixes = ("_core",)
    check_symbols = ("PyInit_kernelrs_library",)

    def get_num_threads(self) -> int:
        return thread_count(None)

    def set_num_threads(self, num_threads: int) -> None:
        global _limit
        _limit = None if num_threads == _default(os.getpid()) else thread_count(num_threads)

    def get_version(self) -> str:
        return _core.__version__


threadpoolctl.register(_Controller)
