"""The guard against a square matrix that cannot fit."""

import os
import sys


def require_square_matrices(size: int, copies: float, advice: str) -> None:
    """Raises `MemoryError` where allocating would succeed and the system would then kill the process."""
    # Windows commits memory when it is allocated, so there NumPy raises the error.
    if sys.platform != "win32":
        needed, installed = 8 * copies * size**2, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > installed:
            raise MemoryError(
                f"This method works on a {size} x {size} matrix and needs {needed / 1e9:,.1f} GB, but the "
                f"machine has {installed / 1e9:,.1f} GB. {advice}"
            )
