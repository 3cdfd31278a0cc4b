"""The guard against a square matrix that cannot fit."""

import sys

# Reading the limits takes longer than a small fit, and Python with SciPy alone needs about this much.
_ALWAYS_FITS = 100e6


def require_square_matrices(size: int, copies: float, advice: str) -> None:
    """Raises `MemoryError` where allocating would succeed and the system would then kill the process."""
    needed = 8 * copies * size**2
    # Windows commits memory when it is allocated, so there NumPy raises the error.
    if sys.platform != "win32" and needed > _ALWAYS_FITS:
        import resource

        import proclimits

        container = proclimits.get_memory_budget()
        limits = (
            container.limit if container else proclimits.get_machine_memory_bytes(),
            resource.getrlimit(resource.RLIMIT_AS)[0],
        )
        if exceeded := [limit for limit in limits if limit and 0 < limit < needed]:
            raise MemoryError(
                f"This method works on a {size} x {size} matrix and needs {needed / 1e9:,.1f} GB, but this "
                f"process may use {min(exceeded) / 1e9:,.1f} GB. {advice}"
            )
