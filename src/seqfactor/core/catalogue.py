"""The catalogue of methods, and the decorator that enters an estimator in it."""

import inspect
import re
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from typing import Any, dataclass_transform

from seqfactor.core.errors import InputError
from seqfactor.core.recipes import RECIPES

_registered: set[type] = set()
PARTS: dict[str, type] = {}
# What an estimator may be able to take, and the attribute of its class that says so.
ABILITIES = {
    "gaps": "takes_gaps",
    "sparse": "keeps_storage",
    "streaming": "partial_fit",
    "disk": "by_chunks",
    "Dask": "by_chunks",
    "GPU": "on_device",
}


@dataclass_transform(eq_default=False)
def estimator[Class: type](cls: Class) -> Class:
    """Make the annotated fields of a class its constructor's parameters, and register it."""
    dataclass(eq=False, repr=False)(cls)
    _registered.add(cls)
    return cls


@dataclass_transform(eq_default=False, frozen_default=True)
def part[Class: type](cls: Class) -> Class:
    """Make a small public value that estimators take as a parameter, and that can be saved."""
    PARTS[cls.__name__] = dataclass(frozen=True, eq=False)(cls)
    return cls


@dataclass(frozen=True)
class Entry:
    """A public estimator or function; or a recipe, whose target is its text."""

    name: str
    target: Any

    @property
    def is_estimator(self) -> bool:
        return self.target in _registered

    @property
    def family(self) -> str:
        if self.name in RECIPES:
            return "recipes"
        _, room, *rest = self.target.__module__.split(".")
        return rest[0] if room == "methods" else room

    @property
    def supports(self) -> list[str]:
        """Those of `ABILITIES` that an estimator declares."""
        declared = ABILITIES.items() if self.is_estimator else ()
        return [ability for ability, name in declared if getattr(self.target, name, False)]

    @property
    def manual(self) -> str:
        return RECIPES.get(self.name) or inspect.getdoc(self.target) or ""

    @property
    def summary(self) -> str:
        return self.manual.partition("\n")[0]


def catalogue() -> list[Entry]:
    """List every public estimator, penalty and function, and the recipes."""
    entries = map(_entry, _names())
    return [
        e
        for e in entries
        if e.is_estimator or inspect.isfunction(e.target) or e.name in PARTS or e.name in RECIPES
    ]


def abilities_table() -> str:
    """What each estimator supports, in Markdown."""
    rows = [["Model", *ABILITIES], ["---", *[":-:"] * len(ABILITIES)]]
    for entry in sorted(catalogue(), key=lambda entry: entry.name.lower()):
        if entry.is_estimator:
            rows.append([f"`{entry.name}`", *("yes" * (a in entry.supports) for a in ABILITIES)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _names() -> list[str]:
    return [*import_module("seqfactor").__all__, *RECIPES]


def _entry(name: str) -> Entry:
    return Entry(name, RECIPES.get(name) or getattr(import_module("seqfactor"), name))


def _key(name: str) -> str:
    return re.sub(r"[-+_ ]|\b(with|and)\b", "", name.lower())


def find(name: str) -> Entry:
    """The entry of that name, in any letter case and spacing. Only its own module is imported."""
    names = {_key(public): public for public in _names()}
    if _key(name) in names:
        return _entry(names[_key(name)])
    near = get_close_matches(_key(name), names, n=1)
    hint = f"Did you mean {names[near[0]]}? " if near else ""
    raise InputError(f"There is no method called {name!r}. {hint}`seqfactor methods` lists them.")


def find_estimator(name: str) -> Any:
    entry = find(name)
    if not entry.is_estimator:
        if entry.name in RECIPES:
            raise InputError(
                f"{entry.name} is a recipe. `seqfactor methods {entry.name}` gives it."
            )
        raise InputError(f"{entry.name} is not a model. `seqfactor methods` lists the models.")
    return entry.target
