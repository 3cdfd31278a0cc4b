"""What all estimators share: parameter rules, versioned pickles and fits that fail cleanly."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from kernelrs import _core
from kernelrs._parameters import Rule, check_parameters

_VERSION_KEY = "_kernelrs_state_version"
# The thread that is fitting each estimator, by the estimator's id.
_fitters: dict[int, int] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_fitters.clear)


@contextlib.contextmanager
def all_or_nothing(estimator: object) -> Iterator[None]:
    """Spans a fit, and restores the earlier attributes if it fails or is interrupted."""
    key, thread = id(estimator), threading.get_ident()
    is_nested = _fitters.get(key) == thread
    if _fitters.setdefault(key, thread) != thread:
        raise RuntimeError(f"Another thread is fitting this {type(estimator).__name__}.")
    attributes = vars(estimator)
    before = attributes.copy()
    try:
        yield
    except BaseException:
        # scikit-learn still needs what it has added, to tear its callbacks down.
        before |= {name: value for name, value in attributes.items() if "callback" in name}
        attributes.clear()
        attributes.update(before)
        raise
    finally:
        if not is_nested:
            _fitters.pop(key, None)


class _Slot:
    """The handle, and a checksum of each of its sources that has been handed out and could be edited."""

    def __init__(self) -> None:
        self.handle: Any = None
        self.checksums: dict[str, int] = {}


class _Source:
    """A fitted array that the handle copies. Checking it on every call would cost as much as a one-row
    prediction, so that lasts only while somebody has it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, kind: type | None = None) -> Any:
        attributes = {} if model is None else vars(model)
        if self.name not in attributes:
            raise AttributeError(f"{(kind or type(model)).__name__!r} object has no attribute {self.name!r}")
        slot = attributes.get("_slot")
        if slot and id(model) not in _fitters:
            added = {} if self.name in slot.checksums else {self.name: _checksum(attributes[self.name])}
            # Always a new dictionary, by which a call in another thread sees that an array went out.
            slot.checksums = slot.checksums | added
        return attributes[self.name]

    def __set__(self, model: Any, value: Any) -> None:
        vars(model)[self.name] = value

    def __delete__(self, model: Any) -> None:
        self.__get__(model)
        del vars(model)[self.name]


def _checksum(source: Any) -> int:
    parts = [source.data, source.indices] if hasattr(source, "indices") else [source]
    arrays = (array for array in map(np.asarray, parts) if not array.dtype.hasobject)
    return _core.crc32([np.ascontiguousarray(array.ravel("K")).view(np.uint8) for array in arrays])


def _references(attributes: Mapping[str, Any], name: str) -> int:
    return sys.getrefcount(attributes[name])


_SOLE_REFERENCE = _references({"": np.empty(0)}, "")


def _is_out_of_reach(attributes: Mapping[str, Any], name: str) -> bool:
    """Whether only the estimator has this array. A view or a buffer of it would hold a reference."""
    is_owner = isinstance(attributes.get(name), np.ndarray) and attributes[name].flags.owndata
    return is_owner and _references(attributes, name) == _SOLE_REFERENCE


class Estimator(BaseEstimator):
    """Saved state is plain arrays and a version. The Rust object that predicts is rebuilt from them."""

    _rules: ClassVar[Mapping[str, Rule]] = {}
    _state_version: ClassVar[int] = 1
    # Fitted arrays that users may replace by longer or shorter ones, and the axis along which.
    _resizable: ClassVar[Mapping[str, int]] = {}
    # The public arrays from which the handle is built.
    _sources: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).get("_sources", ()):
            setattr(cls, name, _Source(name))

    @classmethod
    @functools.lru_cache
    def _get_param_names(cls) -> Any:
        """The parent reads the constructor's signature each time, which is most of the cost of `clone`."""
        return super()._get_param_names()

    @contextlib.contextmanager
    def _fitting(self) -> Iterator[None]:
        """Checks the parameters, and restores the earlier attributes if the fit fails or is interrupted."""
        check_parameters(self, self._rules)
        with all_or_nothing(self):
            yield
            self._drop_handle()

    def __setattr__(self, name: str, value: Any) -> None:
        if name[-1] == "_" and id(self) not in _fitters and "_slot" in self.__dict__:
            self._check_edit(name, value)
            watched = dict.fromkeys([*self._slot.checksums, *({name} & set(self._sources))], 0)
            self._drop_handle()
            self._slot.checksums = watched
        object.__setattr__(self, name, value)

    def _check_edit(self, name: str, value: Any) -> None:
        """Refuses a fitted array of another shape, which NumPy might broadcast into wrong answers."""
        old = getattr(self.__dict__.get(name), "shape", ())
        # An empty array only holds a place, and a user's subclass may keep arrays of its own.
        if any(old) and type(self).__module__.startswith("kernelrs."):
            new, free = np.shape(value), self._resizable.get(name)
            if len(new) != len(old) or any(
                new[axis] != old[axis] for axis in range(len(old)) if axis != free
            ):
                raise ValueError(
                    f"{name} of this {type(self).__name__} has shape {old}, and the rest of the model does "
                    f"not fit a value of shape {new}."
                )

    def _build_handle(self) -> Any:
        """The frozen, thread-safe `_core` object that applies the fitted model."""
        raise NotImplementedError

    def _handle(self) -> Any:
        """Built on first use, in a slot, since predicting must not change the estimator's attributes."""
        slot = self.__dict__.get("_slot") or _Slot()
        if slot.handle is not None and not slot.checksums:
            return slot.handle
        watched = slot.checksums
        # Asked first, so that the last edit of an array that has been let go is in its checksum.
        reachable = [name for name in watched if not _is_out_of_reach(vars(self), name)]
        checksums = {name: _checksum(vars(self).get(name)) for name in watched}
        kept = {name: checksums[name] for name in reachable}
        if slot.handle is None or checksums != watched:
            check_is_fitted(self)
            # Building reads the sources, but hands none out.
            slot.handle, slot.checksums = self._build_handle(), kept
        elif slot.checksums is watched:
            slot.checksums = kept
        return slot.handle

    def _drop_handle(self) -> None:
        self._slot = _Slot()

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {_VERSION_KEY: self._state_version}
        state.pop("_slot", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_VERSION_KEY, None)
        if version != self._state_version:
            raise ValueError(
                f"This {type(self).__name__} was saved with state version {version}, and this release of "
                f"kernelrs reads version {self._state_version}. Upgrade kernelrs to load it."
            )
        self.__dict__.update(state, _slot=_Slot())
