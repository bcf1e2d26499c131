"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import re
import signal
import sys
import warnings
from typing import Any


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _spelt_out(words: list[str]) -> list[str]:
    """Typer has no option whose value may be left out, so a bare --smooth is given one."""
    return [
        "--smooth=auto"
        if word == "--smooth" and not re.fullmatch(r"auto|[-+.\de]+", after)
        else word
        for word, after in zip(words, [*words[1:], ""])
    ]


def main() -> None:
    """Run a command. A user's mistake ends with one plain message and exit status 2."""
    from seqfactor.cli.commands import app
    from seqfactor.core.errors import InputError

    warnings.showwarning = _show_warning
    # A request to stop unwinds like Ctrl-C does, which removes any half-written output.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(_spelt_out(sys.argv[1:]), prog_name="seqfactor")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Error: There is not enough memory. Try a part of the data.", file=sys.stderr)
        sys.exit(2)
