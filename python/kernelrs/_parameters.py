"""Rules for parameters, checked in `fit` with messages of the form that scikit-learn uses."""

import math
import operator
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: Rule) -> Rule:
        return Rule(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


def number(low: float = -math.inf, high: float = math.inf, brackets: str = "()") -> Rule:
    """A real number in the interval, whose ends are closed where `brackets` are square."""
    return _interval("a float", (float, int, Real), low, high, brackets)


def integer(low: int, high: float = math.inf) -> Rule:
    return _interval("an int", (int, Integral), low, high, "[)" if high == math.inf else "[]")


def _interval(kind: str, types: tuple[type, ...], low: float, high: float, brackets: str) -> Rule:
    above: Callable[[Any, float], bool] = operator.ge if brackets[0] == "[" else operator.gt
    below: Callable[[Any, float], bool] = operator.le if brackets[1] == "]" else operator.lt

    def accepts(value: Any) -> bool:
        return bool(isinstance(value, types) and above(value, low) and below(value, high))

    return Rule(f"{kind} in the range {brackets[0]}{low}, {high}{brackets[1]}", accepts)


def one_of(*options: str) -> Rule:
    description = "a str among {" + ", ".join(map(repr, options)) + "}"
    return Rule(description, lambda value: isinstance(value, str) and value in options)


def instance_of(kind: type) -> Rule:
    return Rule(f"an instance of {kind.__name__!r}", lambda value: isinstance(value, kind))


NONE = Rule("None", lambda value: value is None)
CALLABLE = Rule("a callable", callable)
BOOLEAN = Rule("a bool", lambda value: isinstance(value, bool | np.bool_))
FINITE = number()
POSITIVE = number(0)
NON_NEGATIVE = number(0, brackets="[)")
VERBOSE = BOOLEAN | integer(0)
RANDOM_STATE = NONE | integer(0, 2**32 - 1) | instance_of(np.random.RandomState)
CLASS_WEIGHT = NONE | one_of("balanced") | instance_of(dict)
N_JOBS = NONE | Rule("an int other than 0", lambda value: isinstance(value, Integral) and value != 0)
MAX_TIME = NONE | number(0, brackets="(]")


def check_parameter(owner: str, name: str, value: object, rule: Rule) -> None:
    if not rule.accepts(value):
        raise InvalidParameterError(
            f"The {name!r} parameter of {owner} must be {rule.description}. Got {value!r} instead."
        )


def check_parameters(owner: object, rules: Mapping[str, Rule]) -> None:
    for name, rule in rules.items():
        check_parameter(type(owner).__name__, name, getattr(owner, name), rule)
