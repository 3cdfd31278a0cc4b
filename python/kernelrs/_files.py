"""Reads files whole, within limits, and replaces them atomically."""

import contextlib
import importlib
import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

type FilePath = str | os.PathLike[str]

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_PIECE_BYTES = 1 << 22
# A small model is many short arrays, which then take one system call.
_BUFFER_BYTES = 1 << 16
# A compressed file may unpack to the larger of a size and a multiple of its own size.
_UNPACKED_BYTES, _UNPACKED_RATIO = 1 << 28, 200


@contextlib.contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Puts the file's name before the message of a `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def read_bytes(path: FilePath) -> bytes:
    """The file's content, unpacked if its name says that it is compressed."""
    path = Path(path)
    if not (codec := _CODECS.get(path.suffix.lower())):
        return path.read_bytes()
    from lzma import LZMAError

    room, pieces = max(_UNPACKED_BYTES, _UNPACKED_RATIO * path.stat().st_size), []
    with importlib.import_module(codec).open(path) as file:
        try:
            while room >= 0 and (piece := file.read(_PIECE_BYTES)):
                pieces.append(piece)
                room -= len(piece)
        except (EOFError, OSError, LZMAError, zlib.error) as error:
            raise ValueError(f"it is not an intact {path.suffix} file ({error})") from None
    if room < 0:
        raise ValueError(
            f"it unpacks to over {_UNPACKED_RATIO} times its size. If that is right, unpack it first"
        )
    return b"".join(pieces)


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete. After a failure, `path` is as it was."""
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    # A pipe or a device such as /dev/stdout cannot be replaced.
    if mode is not None and (not stat.S_ISREG(mode) or os.path.dirname(os.fspath(path)) == "/dev"):
        with open(path, "ab") as stream:
            yield stream
        return
    target = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    draft = os.path.join(os.path.dirname(target), f".kernelrs-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", _BUFFER_BYTES) as file:
            if mode is not None:
                os.chmod(draft, mode)
            yield file
            # The old content must not leave the disk before the new has reached it.
            if mode is not None:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        if isinstance(error, OSError):
            error.filename = os.fspath(path)
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def write_bytes(path: FilePath, content: bytes, threads: int = 1) -> None:
    """Writes atomically, compressing if the name asks for it."""
    with replacing(path) as file:
        if not (codec := _CODECS.get(Path(path).suffix.lower())):
            file.write(content)
            return
        from concurrent.futures import ThreadPoolExecutor

        # All three formats allow streams end to end, which threads can share and Ctrl-C can come between.
        whole, starts = memoryview(content), range(0, max(1, len(content)), _PIECE_BYTES)
        with ThreadPoolExecutor(threads) as pool:
            pieces = (whole[start : start + _PIECE_BYTES] for start in starts)
            file.writelines(pool.map(importlib.import_module(codec).compress, pieces))
