"""A temporary matrix on disk, of which runs of rows and runs of columns are both quick to read."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.numerics.chunks import Where
from seqfactor.numerics.products import Array


@dataclass(frozen=True)
class Scratch:
    """The file holds strips of ``width`` columns, one after another, each of them row by row.

    A strip has ``room`` for so many rows, of which this matrix is those from ``first`` on.
    """

    file: Any
    shape: tuple[int, int]
    width: int
    room: int
    first: int = 0
    dtype = np.dtype(np.float64)

    @classmethod
    def create(cls, shape: tuple[int, int], width: int, files: ExitStack) -> Self:
        """The system deletes the file once ``files`` is closed, or the process ends in any way."""
        size, folder = 8 * shape[0] * shape[1], tempfile.gettempdir()
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"The oscillation test needs a temporary copy of {size / 1e9:,.1f} GB, and "
                f"{folder} has {free / 1e9:,.1f} GB free. Set TMPDIR to a folder with more room."
            )
        file = tempfile.TemporaryFile(buffering=8)  # noqa: SIM115 - reading ahead would be wasted
        return cls(files.enter_context(file), shape, width, shape[0])

    @property
    def chunks(self) -> tuple[int, int]:
        return 1, self.width

    def run(self, span: slice) -> Self:
        start, stop, _ = span.indices(self.shape[0])
        return replace(self, shape=(stop - start, self.shape[1]), first=self.first + start)

    def _strips(self, where: Where) -> Iterator[tuple[int, int]]:
        """Seek the first of these rows in each strip. Yields its first column and its width."""
        rows, columns = where
        for start in range(columns.start - columns.start % self.width, columns.stop, self.width):
            width = min(self.width, self.shape[1] - start)
            self.file.seek(8 * (start * self.room + (self.first + rows.start) * width))
            yield start, width

    def __setitem__(self, where: Where, block: Array) -> None:
        """The block must be as wide as some whole strips."""
        for start, width in self._strips(where):
            part = block[:, start - where[1].start :][:, :width]
            self.file.write(np.ascontiguousarray(part, np.float64))

    def __getitem__(self, where: Where) -> Array:
        """A new array."""
        (rows, columns), order = where, "F" if self.width == 1 else "C"
        block = np.empty((rows.stop - rows.start, columns.stop - columns.start), order=order)  # type: ignore[call-overload]
        for start, width in self._strips(where):
            skipped = max(columns.start - start, 0)
            part = block[:, start + skipped - columns.start :][:, : width - skipped]
            if part.shape[1] == width and part.flags.c_contiguous:
                self.file.readinto(part)
            else:
                self.file.readinto(strip := np.empty((len(block), width)))
                part[:] = strip[:, skipped:][:, : part.shape[1]]
        return block
