"""Reruns the tests marked `simd` on the instruction sets that this processor would not choose."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kernelrs import _core

OTHER_PATHS = [path for path in _core.available_simd_paths() if path != _core.simd_path()]


def run_on(path, *arguments):
    environment = os.environ | {"KERNELRS_SIMD": path}
    root = Path(__file__).parent.parent
    return subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=root, capture_output=True, text=True
    )


@pytest.mark.parametrize("path", OTHER_PATHS)
def test_vector_code_on_another_path(path):
    assert run_on(path, "-c", "import kernelrs; print(kernelrs.simd_path())").stdout.strip() == path
    result = run_on(path, "-m", "pytest", "-q", "-m", "simd", "-p", "no:cacheprovider")
    assert result.returncode == 0, result.stdout[-10_000:]


def test_an_unknown_path_is_refused():
    assert "KERNELRS_SIMD=avx9, but this processor offers" in run_on("avx9", "-c", "import kernelrs").stderr
