"""Kernel methods and classical pattern recognition, with a Rust core.

The modules are named after scikit-learn's. Importing this package alone loads none of them.
"""

from kernelrs import _threads  # noqa: F401  (registers with threadpoolctl)
from kernelrs._core import __version__, simd_path

__all__ = ["__version__", "simd_path"]
