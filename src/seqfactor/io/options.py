"""What the user can say about a file, and what the reader says back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from seqfactor.core.errors import InputError


@dataclass(frozen=True)
class Options:
    """The settings of `read`. ``notes`` collects the decisions made on the way."""

    axes: Sequence[str] = ()
    value: str | None = None
    missing: Sequence[str] = ()
    header: int | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    ignore: Sequence[str] = ()
    categories: bool = False  # whether cells may all be words
    over: float | None = None  # bytes, beyond which an array is left on disk and noted in ``left``
    left: list[Any] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.dates not in (None, "dmy", "mdy"):
            raise InputError(f"--dates is dmy or mdy, not {self.dates!r}.")
        if self.header is not None and self.header < 0:
            raise InputError("--header is the line of the column names, or 0 if there is none.")
        if self.separator is not None and len(self.separator) != 1:
            raise InputError("--separator is one character, or the word tab or space.")
        if len(set(self.axes)) < len(self.axes):
            raise InputError("--axes names the same axis twice.")
