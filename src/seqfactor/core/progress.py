"""A progress bar on standard error that appears only once work has proved to be long."""

import sys
from contextvars import ContextVar
from time import monotonic
from typing import Any, Self

PATIENCE = 2.0  # seconds
_outermost: ContextVar[Progress | None] = ContextVar("progress", default=None)


class Progress:
    """Count steps inside a ``with`` block. When blocks nest, the outermost owns the bar."""

    def __init__(self, description: str, total: int | None = None) -> None:
        self.description, self.total, self.done = description, total, 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        self._due = monotonic() + PATIENCE
        self._owner = _outermost.get() or self
        self._token = _outermost.set(self._owner)
        return self

    def advance(self) -> None:
        self.done += 1
        if monotonic() >= self._owner._due:
            self._owner._draw(self)

    def _draw(self, inner: Progress) -> None:
        self._due = monotonic() + 0.1
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress as Bar
            from rich.progress import TimeElapsedColumn

            console = Console(file=sys.stderr)
            self._bar = Bar(
                *Bar.get_default_columns()[:2],
                TimeElapsedColumn(),
                console=console,
                transient=True,
                disable=not (console.is_terminal or console.is_jupyter),
            )
            self._task = self._bar.add_task("", total=self.total)
            self._bar.start()
        text = f"{self.description} (step {inner.done:,})"
        shown = self if self.total else inner
        if shown.total is None:
            self._bar.update(self._task, description=text)
        else:
            self._bar.update(self._task, description=text, total=shown.total, completed=shown.done)

    def __exit__(self, *_: object) -> None:
        _outermost.reset(self._token)
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()
