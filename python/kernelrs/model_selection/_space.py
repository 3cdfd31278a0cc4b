"""A search space: boxes in the logarithms of some parameters, one for each combination of the choices."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelrs._validation import Doubles


class Box(NamedTuple):
    fixed: dict[str, Any]
    # Each range's ends: numbers, or vectors for a parameter that is one.
    ranges: dict[str, tuple[Doubles, Doubles]]

    @property
    def bounds(self) -> Doubles:
        """A row of lower and a row of upper ends, in logarithms, with a column per coordinate."""
        logarithms: Doubles = np.log(
            [np.hstack([ends[side] for ends in self.ranges.values()]) for side in (0, 1)]
        )
        return logarithms

    def parameters(self, point: Doubles) -> dict[str, Any]:
        parameters, values = dict(self.fixed), np.exp(point)
        for name, (low, high) in self.ranges.items():
            own, values = values[: low.size].clip(low, high), values[low.size :]
            parameters[name] = own if low.ndim else own.item()
        return parameters

    def flattened(self, gradient: Mapping[str, Any]) -> Doubles:
        if missing := self.ranges.keys() - gradient.keys():
            raise ValueError(
                f"The criterion has no gradient in {sorted(missing)}, only in {sorted(gradient)}."
            )
        return np.hstack([gradient[name] for name in self.ranges])


def boxes_of(space: Any) -> list[Box]:
    boxes = []
    for part in [space] if isinstance(space, Mapping) else space:
        if not isinstance(part, Mapping):
            raise ValueError(f"space must be a dict or a list of dicts, but it holds {part!r}.")
        # C comes last, so that a grid's rows run along it and share their work.
        names = sorted(part, key=lambda name: name.rpartition("__")[2] in ("C", "n_neighbors"))
        ranges = {name: _range(name, part[name]) for name in names if isinstance(part[name], tuple)}
        choices = {name: _choices(name, part[name]) for name in names if name not in ranges}
        boxes += [
            Box(dict(zip(choices, chosen, strict=True)), ranges)
            for chosen in itertools.product(*choices.values())
        ]
    if not boxes:
        raise ValueError("space is empty.")
    return boxes


def _range(name: str, ends: tuple[Any, ...]) -> tuple[Doubles, Doubles]:
    try:
        low, high = np.broadcast_arrays(*(np.asarray(end, dtype=np.float64) for end in ends))
        if low.ndim <= 1 and low.size and ((low > 0) & (low < high) & (high < np.inf)).all():
            return low, high
    except TypeError, ValueError:
        pass
    raise ValueError(
        f"A tuple for {name!r} is a range with 0 < low < high, not {ends!r}. Give choices as a list."
    )


def _choices(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
        raise ValueError(f"{name!r} needs a tuple (low, high) or a list of choices, not {values!r}.")
    return list(values)
