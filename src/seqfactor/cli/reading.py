"""The reading options, declared once for every command that takes a data file."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

_OPTIONS: dict[str, tuple[Any, str | None, str]] = {
    "axes": (
        str,
        "A,B,C",
        "Columns that hold labels. Alone, the other columns form one more axis.",
    ),
    "value": (str, "NAME", "The column of values in a long table, or the array in a file."),
    "ignore": (str, "A,B", "Columns to leave out."),
    "transpose": (bool, None, "Reverse the axes."),
    "missing": (list[str], "VALUE", "A code that means a gap. May be repeated."),
    "mask": (Path, "FILE", "A file of the same shape that is true or 1 at the gaps."),
    "header": (int, "LINE", "The line that names the columns; 0 if there is none."),
    "separator": (str, "CHAR", "The field separator: a character, tab or space."),
    "decimal": (str, "CHAR", "The decimal mark: . or ,"),
    "dates": (str, "dmy|mdy", "Whether the day or the month comes first."),
    "sheet": (str, "NAME", "The sheet of a workbook."),
    "encoding": (str, "NAME", "The text encoding, if it is not UTF-8."),
}


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Add the reading options to a command, which gets those that were given as ``reading``."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        reading = {
            name: value for name, value in given.items() if value is not None and value is not False
        }
        command(**arguments, reading=reading)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if kind is bool else None,
            annotation=Annotated[kind, Option(f"--{name}", metavar=metavar, help=words)],
        )
        for name, (kind, metavar, words) in _OPTIONS.items()
    ]
    with_options.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in own + shared}
    return with_options
