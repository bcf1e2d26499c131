"""The errors and warnings that seqfactor raises on purpose, and the wording of messages."""

import sys
import warnings
from collections.abc import Iterable
from itertools import islice
from types import FrameType


class InputError(ValueError):
    """The data, a file or a parameter cannot be used. The message names the cause and a remedy."""


class SeqfactorWarning(UserWarning):
    """A result stands, but something about it needs the user's attention."""


def warn(message: str, category: type[Warning] = SeqfactorWarning) -> None:
    """Warn at the line of the user's code that led here."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("seqfactor.", "sklearn.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    shown = [repr(str(item)) for item in islice(items, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """``1 row`` or ``2,000 rows``."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """A share that is not rounded to all or nothing."""
    digits = 2 if share < 0.001 or share > 0.995 else 1 if share < 0.1 else 0
    return f"{share:.{digits}%}"


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse a request that would not fit, before it starts. An int may be of any size."""
    if n_bytes < 2**28:
        return
    import psutil

    available = psutil.virtual_memory().available
    if n_bytes > available:
        raise InputError(
            f"{what} would need {min(n_bytes, 1e300) / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is free. {remedy}"
        )
