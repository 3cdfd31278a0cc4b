"""Turns a model into JSON and a list of arrays, and back.

JSON's scalars and lists stand for themselves. Anything else is an object with one key, which names its kind.
"""

import functools
import math
import re
import sys
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import Bunch

from kernelrs.io._allowed import find, path_of

PLAIN_DTYPE = re.compile(r"[<>|]([biufcSU][1-9]\d*|[mM]8(\[\w+\])?)")
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS = {"dict": dict, "bunch": Bunch}
_SPANS = {"slice": slice, "range": range}
_SPARSE = ("csr_array", "csr_matrix", "csc_array", "csc_matrix")
# Callbacks watch a fit and requests steer one. They are no part of the model.
_TRANSIENT = ("_skl_callbacks", "_parent_callback_ctx", "_metadata_request")


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._positions: dict[int, int] = {}

    def encode(self, value: Any, where: str) -> Any:
        """`where` describes the value's place in the model, for the message if it cannot be saved."""
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return self._each(value, where)
        tag, content = self._tagged(value, kind, where)
        return {tag: content}

    def _each(self, values: Any, where: str) -> list[Any]:
        return [self.encode(value, where) for value in values]

    def _tagged(self, value: Any, kind: Any, where: str) -> tuple[str, Any]:
        if kind is np.ndarray:
            return self._array(value, where)
        if kind is float:
            return "float", repr(value)
        if kind in _COLLECTIONS.values():
            return kind.__name__, self._each(value, where)
        if kind in _MAPPINGS.values():
            pairs = [[self.encode(key, where), self.encode(item, where)] for key, item in value.items()]
            return kind.__name__.lower(), pairs
        if kind in _SPANS.values():
            return kind.__name__, self._each((value.start, value.stop, value.step), where)
        if kind is np.random.RandomState and isinstance(state := value.get_state(), tuple):
            return "random_state", self._each(state, where)
        if isinstance(value, np.dtype) and (value.kind == "O" or PLAIN_DTYPE.fullmatch(value.str)):
            return "dtype", value.str
        if isinstance(value, np.ma.MaskedArray):
            return "masked", self._each((value.data, np.ma.getmaskarray(value)), where)
        if isinstance(value, np.generic):
            return "scalar", self.encode(np.asarray(value), where)
        if isinstance(value, np.ndarray):
            return self._array(value, where)
        if sp.issparse(value):
            matrix: Any = value
            matrix = matrix if kind.__name__ in _SPARSE else matrix.tocsr()
            parts = (type(matrix).__name__, matrix.data, matrix.indices, matrix.indptr, matrix.shape)
            return "sparse", self._each(parts, where)
        if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Index | pandas.Series):
            return self._array(np.asarray(value), where)
        if pandas and value is pandas.NA:
            return "pandas_na", None
        if (name := getattr(getattr(value, "dist", None), "name", None)) and type(value.dist) is type(
            _distribution(name)
        ):
            return "distribution", self._each((name, value.args, value.kwds), where)
        return self._object(value, kind, where)

    def _array(self, array: NDArray[Any], where: str) -> tuple[str, Any]:
        if array.dtype.kind == "O":
            return "objects", [list(array.shape), self._each(array.flat, where)]
        if not PLAIN_DTYPE.fullmatch(array.dtype.str):
            raise TypeError(f"Cannot save the array of {array.dtype} in {where}.")
        position = self._positions.setdefault(id(array), len(self.arrays))
        if position == len(self.arrays):
            self.arrays.append(array)
        return "array", position

    def _object(self, value: Any, kind: Any, where: str) -> tuple[str, Any]:
        if hasattr(value, "__name__") and (path := path_of(value)):
            return "name", path
        if (path := path_of(kind)) is None or path.startswith(("builtins.", "numpy.")):
            name = getattr(value, "__name__", kind.__name__)
            raise TypeError(
                f"Cannot save {name} in {where}: a .krs file holds no code, and only the classes that its "
                "documentation lists. Use pickle for this model."
            )
        if isinstance(value, tuple):
            return "record", [path, self._each(value, where)]
        state = {
            name: self.encode(item, f"{kind.__name__}.{name}")
            for name, item in (value.__getstate__() or {}).items()
            if name not in _TRANSIENT
        }
        return "object", [path, state]


def decode(node: Any, arrays: list[NDArray[Any]]) -> Any:
    """The inverse of `Encoder.encode`. A malformed node raises whichever error its parts cause."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    if tag == "object":
        return _restore(
            _allowed(content[0]), {name: decode(item, arrays) for name, item in content[1].items()}
        )
    content = decode(content, arrays)
    match tag, content:
        case "array", int():
            return arrays[content]
        case "float", str():
            return float(content)
        case "name", str():
            return _allowed(content)
        case "dtype", str() if content == "|O" or PLAIN_DTYPE.fullmatch(content):
            return np.dtype(content)
        case "scalar", np.ndarray():
            return content[()]
        case "objects", [shape, list(items)]:
            return np.fromiter(items, object, len(items)).reshape(shape)
        case "masked", [values, mask]:
            return np.ma.MaskedArray(values, mask)
        case "sparse", [name, values, indices, starts, shape] if name in _SPARSE:
            matrix = getattr(sp, name)((values, indices, starts), shape=shape)
            matrix.check_format(full_check=True)
            return matrix
        case "random_state", ["MT19937", _, int(position), _, _] if 0 <= position <= 624:
            random = np.random.RandomState(0)
            random.set_state(tuple(content))
            return random
        case "distribution", [name, arguments, keywords]:
            return _distribution(name)(*arguments, **keywords)
        case "pandas_na", None:
            import pandas

            return pandas.NA
        case "record", [path, list(items)]:
            return _allowed(path)._make(items)
        case _, list() if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](content)
        case _, list() if tag in _SPANS:
            return _SPANS[tag](*content)
        case _, list() if tag in _MAPPINGS:
            mapping = _MAPPINGS[tag]()
            mapping.update(content)
            return mapping
    raise ValueError(f"it holds a malformed value of the kind {tag[:40]!r}")


def _distribution(name: str) -> Any:
    from scipy import stats

    found = vars(stats).get(name)
    return found if isinstance(found, stats.rv_continuous | stats.rv_discrete) else None


def _allowed(path: str) -> Any:
    if (found := find(path)) is None:
        raise ValueError(f"it names {path[:200]!r}, which this release of kernelrs does not load")
    return found


@functools.lru_cache(1 << 12)
def _is_reserved(kind: Any, name: str) -> bool:
    return name.startswith("__") or callable(getattr(kind, name, None))


def _restore(kind: Any, state: dict[str, Any]) -> Any:
    if any(_is_reserved(kind, name) for name in state):
        raise ValueError(f"it tries to replace a method of {kind.__name__}")
    # A pipeline's cache is a folder of pickles, which a refit would load.
    if "memory" in state:
        state["memory"] = None
    instance = kind.__new__(kind)
    if hasattr(kind, "__setstate__"):
        instance.__setstate__(state)
    else:
        vars(instance).update(state)
    return instance
