"""The `.krs` file: a fixed header, JSON, raw arrays and a CRC-32. docs/files.md gives the layout."""

import contextlib
import json
import math
import os
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelrs import __version__, _core
from kernelrs._files import FilePath, naming, replacing
from kernelrs.io._state import PLAIN_DTYPE, Encoder, decode

MAGIC = b"\x89KRS\r\n\x1a\n"
VERSION = 1
# The magic, the version, the bytes of JSON and the bytes of the whole file.
_HEADER = struct.Struct("<8sQQQ")
_CHECKSUM_BYTES = 4
# Each array starts at a multiple of this, so that it can be used where it is read.
_ALIGNMENT = 16
_PADDING = np.zeros(_ALIGNMENT, np.uint8)
_MAX_JSON_BYTES = 1 << 28
# What a well-sealed file with nonsense inside can raise.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError)


def save(model: Any, path: FilePath, *, metadata: dict[str, Any] | None = None) -> None:
    """Writes a model, atomically, to a file that runs no code when it is loaded.

    Parameters
    ----------
    model : estimator
        Any estimator or search of kernelrs, alone or in a pipeline with scikit-learn's usual steps.
    path : str or path
        By convention it ends in `.krs`.
    metadata : dict, default=None
        Notes of your own, in types that JSON has, for `read_metadata`.

    Raises
    ------
    TypeError
        Naming the part that cannot be saved, before anything is written.
    """
    if not hasattr(model, "get_params") or isinstance(model, type):
        raise TypeError(f"save(model, path) takes an estimator first, but got a {type(model).__name__}.")
    encoder = Encoder()
    try:
        tree = encoder.encode(model, "the model")
    except RecursionError:
        raise TypeError("Cannot save a model that contains itself.") from None
    # BLAS rounds differently for the two orders, so each array keeps its own.
    arrays = [array if array.flags.forc else array.copy("K") for array in encoder.arrays]
    layouts = [[array.dtype.str, array.shape, "F" if array.flags.fnc else "C"] for array in arrays]
    manifest = {"kernelrs": __version__, "metadata": metadata or {}, "arrays": layouts, "model": tree}
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":")).encode()
    if len(text) > _MAX_JSON_BYTES:
        raise ValueError(f"The model's JSON is above the limit of {_MAX_JSON_BYTES} bytes.")
    parts, size = [np.frombuffer(text, np.uint8)], _HEADER.size + len(text)
    for array in arrays:
        parts += [_PADDING[: -size % _ALIGNMENT], array.ravel("K").view(np.uint8)]
        size += len(parts[-2]) + array.nbytes
    parts.insert(0, np.frombuffer(_HEADER.pack(MAGIC, VERSION, len(text), size + _CHECKSUM_BYTES), np.uint8))
    with replacing(path) as file:
        file.writelines(part.data for part in parts)
        file.write(_checksum(parts))


def _checksum(parts: list[NDArray[np.uint8]]) -> bytes:
    return _core.crc32(parts).to_bytes(_CHECKSUM_BYTES, "little")


def load(path: FilePath) -> Any:
    """Reads a model that `save` wrote. It predicts bit for bit as the original did.

    Raises
    ------
    ValueError
        If the file is truncated, altered, from a newer release, or not a `.krs` file.
    """
    with _opened(path) as (manifest, content, end):
        return decode(manifest["model"], list(_arrays(manifest["arrays"], content, end)))


def read_metadata(path: FilePath) -> dict[str, Any]:
    """The `metadata` that was given to `save`, without building the model."""
    with _opened(path) as (manifest, _, _):
        return dict(manifest["metadata"])


@contextlib.contextmanager
def _opened(path: FilePath) -> Iterator[tuple[Any, NDArray[np.uint8], int]]:
    """Checks the whole file. Gives its JSON, its bytes but for the checksum, and where the JSON ends."""
    with naming(path):
        with open(path, "rb") as file:
            actual = os.fstat(file.fileno()).st_size
            end = _check_header(file.read(_HEADER.size), actual)
            file.seek(0)
            content = np.empty(actual - _CHECKSUM_BYTES, np.uint8)
            file.readinto(content.data)
            if file.read() != _checksum([content]):
                raise ValueError("it was altered or damaged: its checksum does not match")
        try:
            yield json.loads(content[_HEADER.size : end].tobytes()), content, end
        except _MALFORMED as error:
            raise ValueError(f"its content is malformed ({error!r})") from None


def _check_header(header: bytes, actual: int) -> int:
    if not header or not MAGIC.startswith(header[: len(MAGIC)]):
        raise ValueError("it is not a .krs file")
    _, version, json_bytes, size = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    if version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads {VERSION}. Upgrade kernelrs"
        )
    if actual < max(size, _HEADER.size + _CHECKSUM_BYTES):
        raise ValueError(f"it is truncated after {actual} bytes")
    if json_bytes > _MAX_JSON_BYTES:
        raise ValueError(f"it is altered, or its JSON is above the limit of {_MAX_JSON_BYTES} bytes")
    return _HEADER.size + int(json_bytes)


def _arrays(layouts: Any, content: NDArray[np.uint8], end: int) -> Iterator[NDArray[Any]]:
    for dtype, shape, order in layouts:
        start = end + -end % _ALIGNMENT
        is_valid = PLAIN_DTYPE.fullmatch(dtype) and all(type(size) is int and size >= 0 for size in shape)
        if not is_valid or (end := start + math.prod(shape) * np.dtype(dtype).itemsize) > len(content):
            raise ValueError("it declares an array that is not plain, or is larger than the file")
        yield np.ndarray(shape, dtype, content, start, order=order)
