"""Parameter types. An annotation says once what a parameter may hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import isfinite
from typing import Annotated, Any, get_type_hints

import numpy as np

from seqfactor.core.errors import InputError


@dataclass(frozen=True)
class Rule:
    """The values that a parameter accepts, as words and as a test."""

    words: str
    accepts: Callable[[Any], bool]

    def check(self, name: str, value: object) -> None:
        if not self.accepts(value):
            raise InputError(f"{name}={value!r} is not valid: give {self.words}.")


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    return is_integer(value) or (isinstance(value, float | np.floating) and isfinite(value))


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_axis(value: Any) -> bool:
    return is_integer(value) or isinstance(value, str)


def _is_axes(value: Any) -> bool:
    if isinstance(value, list | tuple | range):
        return all(map(_is_axis, value)) or all(map(_is_flag, value))
    return value is None or _is_flag(value) or _is_axis(value)


def _is_seed(value: Any) -> bool:
    generator = isinstance(value, np.random.Generator | np.random.RandomState)
    return value is None or generator or (is_integer(value) and value >= 0)


POSITIVE_INT = Rule("a whole number of at least 1", lambda v: is_integer(v) and v >= 1)
PROBABILITY = Rule("a number between 0 and 1", lambda v: is_number(v) and 0 < v < 1)
FRACTION = Rule("a number above 0 and at most 1", lambda v: is_number(v) and 0 < v <= 1)
SEED = Rule("a whole number of at least 0, a NumPy generator or None", _is_seed)

NON_NEGATIVE = Rule("a number of at least 0", lambda v: is_number(v) and v >= 0)
POSITIVE = Rule("a number above 0", lambda v: is_number(v) and v > 0)
COUNT = Rule("a whole number of at least 0", lambda v: is_integer(v) and v >= 0)


def one_of(*choices: Any) -> Rule:
    words = ", ".join(map(repr, choices[:-1])) + f" or {choices[-1]!r}"
    return Rule(words, lambda v: (v is None or np.isscalar(v)) and v in choices)


def optional(rule: Rule) -> Rule:
    return Rule(f"{rule.words}, or None", lambda v: v is None or rule.accepts(v))


def or_auto(rule: Rule) -> Rule:
    return Rule(
        f"{rule.words}, or 'auto'", lambda v: v == "auto" if isinstance(v, str) else rule.accepts(v)
    )


def one_or_many(rule: Rule) -> Rule:
    def accepts(value: Any) -> bool:
        if isinstance(value, list | tuple | range) or np.ndim(value) == 1:
            return len(value) > 0 and all(map(rule.accepts, value))
        return rule.accepts(value)

    return Rule(f"{rule.words}, or a list of them", accepts)


PositiveInt = Annotated[int, POSITIVE_INT]
Count = Annotated[int, COUNT]
NonNegative = Annotated[float, NON_NEGATIVE]
Positive = Annotated[float, POSITIVE]
OptionalPositive = Annotated[float | None, optional(POSITIVE)]
OptionalPositiveInt = Annotated[int | None, optional(POSITIVE_INT)]
Lags = Annotated[Any, one_or_many(POSITIVE_INT)]
Flag = Annotated[bool, Rule("True or False", _is_flag)]
Axis = Annotated[int | str, Rule("an axis's number or name", _is_axis)]
OptionalAxis = Annotated[
    int | str | None, Rule("an axis's number or name, or None", lambda v: v is None or _is_axis(v))
]
Axes = Annotated[Any, Rule("True, False, or a list of axes by number or name", _is_axes)]
Seed = Annotated[int | np.random.Generator | np.random.RandomState | None, SEED]


@cache
def rules_of(cls: type) -> dict[str, Rule]:
    hints = get_type_hints(cls, include_extras=True).items()
    return {name: hint.__metadata__[0] for name, hint in hints if hasattr(hint, "__metadata__")}


def check_fields(instance: object) -> None:
    cls: type = type(instance)
    for name, rule in rules_of(cls).items():
        rule.check(name, getattr(instance, name))


def generator(random_state: Seed) -> np.random.Generator:
    """The generator for a ``random_state``. NumPy's global one is neither read nor changed."""
    SEED.check("random_state", random_state)
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    return np.random.default_rng(random_state)
