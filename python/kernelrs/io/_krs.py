"""The `.krs` file: a fixed header, JSON, raw arrays and a SHA-256 digest. docs/files.md gives the layout."""

import hashlib
import json
import math
import os
import struct
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kernelrs import __version__
from kernelrs._files import FilePath, naming, replacing
from kernelrs.io._state import PLAIN_DTYPE, Encoder, decode

MAGIC = b"\x89KRS\r\n\x1a\n"
VERSION = 1
# The magic, the version, the bytes of JSON and the bytes of the whole file.
_HEADER = struct.Struct("<8sQQQ")
_DIGEST_BYTES = 32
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
    size = _HEADER.size + len(text) + sum(array.nbytes for array in arrays) + _DIGEST_BYTES
    digest = hashlib.sha256()
    with replacing(path) as file:
        for part in [
            memoryview(_HEADER.pack(MAGIC, VERSION, len(text), size) + text),
            *map(_bytes_of, arrays),
        ]:
            digest.update(part)
            file.write(part)
        file.write(digest.digest())


def load(path: FilePath) -> Any:
    """Reads a model that `save` wrote. It predicts bit for bit as the original did.

    Raises
    ------
    ValueError
        If the file is truncated, altered, from a newer release, or not a `.krs` file.
    """
    with naming(path), open(path, "rb") as file:
        try:
            manifest, array_bytes = _read_manifest(file)
            arrays = _read_arrays(file, manifest["arrays"], array_bytes)
            return decode(manifest["model"], arrays)
        except _MALFORMED as error:
            raise ValueError(f"its content is malformed ({error!r})") from None


def read_metadata(path: FilePath) -> dict[str, Any]:
    """The `metadata` that was given to `save`, without building the model."""
    with naming(path), open(path, "rb") as file:
        try:
            return dict(_read_manifest(file)[0]["metadata"])
        except _MALFORMED as error:
            raise ValueError(f"its content is malformed ({error!r})") from None


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.ravel("K").view(np.uint8).data


def _read_manifest(file: IO[bytes]) -> tuple[Any, int]:
    """Checks the whole file before it interprets any of it. Also returns the bytes that the arrays fill."""
    header, actual = file.read(_HEADER.size), os.fstat(file.fileno()).st_size
    if not header or not MAGIC.startswith(header[: len(MAGIC)]):
        raise ValueError("it is not a .krs file")
    _, version, json_bytes, size = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    if version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads {VERSION}. Upgrade kernelrs"
        )
    if actual < max(size, _HEADER.size + _DIGEST_BYTES):
        raise ValueError(f"it is truncated after {actual} bytes")
    if json_bytes > _MAX_JSON_BYTES:
        raise ValueError(f"it is altered, or its JSON is above the limit of {_MAX_JSON_BYTES} bytes")
    digest = hashlib.sha256(header)
    for start in range(_HEADER.size, size - _DIGEST_BYTES, 1 << 20):
        digest.update(file.read(min(1 << 20, size - _DIGEST_BYTES - start)))
    if file.read(_DIGEST_BYTES + 1) != digest.digest():
        raise ValueError("it was altered or damaged: its checksum does not match")
    file.seek(_HEADER.size)
    return json.loads(file.read(json_bytes)), size - _HEADER.size - json_bytes - _DIGEST_BYTES


def _read_arrays(file: IO[bytes], layouts: Any, room: int) -> list[NDArray[Any]]:
    arrays = []
    for dtype, shape, order in layouts:
        is_valid = PLAIN_DTYPE.fullmatch(dtype) and all(type(size) is int and size >= 0 for size in shape)
        if not is_valid or len(shape) > 32 or math.prod(shape) * np.dtype(dtype).itemsize > room:
            raise ValueError("it declares an array that is not plain, or is larger than the file")
        arrays.append(np.empty(shape, dtype, order))
        room -= file.readinto(_bytes_of(arrays[-1]))  # type: ignore[attr-defined]
    return arrays
