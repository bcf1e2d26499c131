"""`read`: from a file of any supported kind to a labelled array."""

import gzip
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import InputError, listing
from seqfactor.core.labels import match, strip
from seqfactor.core.storage import Placed, chunks_of, ledger_for
from seqfactor.core.tensors import check_finite, numeric
from seqfactor.io import cells
from seqfactor.io.assemble import assemble
from seqfactor.io.audio import AUDIO, read_audio
from seqfactor.io.containers import ARRAY_READERS, SPREADSHEETS, sheet_as_text
from seqfactor.io.delimited import Table, parse_table
from seqfactor.io.handles import Handle
from seqfactor.io.layout import find_layout
from seqfactor.io.options import Options
from seqfactor.numerics.chunks import Chunks, dense
from seqfactor.numerics.products import Array

FilePath = str | PathLike[str]
_READERS = ARRAY_READERS | dict.fromkeys(AUDIO, read_audio)
_USUAL_CODES = (-99.99, -999.0, -999.9, -999.99, -9999.0, -99999.0)


def read(
    path: FilePath,
    axes: str | Sequence[str] | None = None,
    value: str | None = None,
    *,
    ignore: str | Sequence[str] | None = None,
    transpose: bool = False,
    missing: str | float | Sequence[str | float] | None = None,
    mask: FilePath | None = None,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    quiet: bool = False,
) -> xr.DataArray:
    """Read a table or an array from a file, with its labels.

    The formats are delimited text (also gzipped), spreadsheets, npy, npz and mat; with the
    ``formats`` extra h5ad, HDF5, netCDF and Zarr; and with the ``audio`` extra WAV, FLAC, AIFF,
    Ogg and MP3, as samples x channels. Whatever is not given is worked out from the file, and
    whatever could mean two things is refused with the option that settles it. `chunked` reads an
    array that is too large for memory.

    Parameters
    ----------
    path : str or path
    axes : list of str, or "A,B,C", optional
        The columns that hold labels. Without ``value``, the remaining columns form one more axis.
        For an array file, names for its axes.
    value : str, optional
        The column of values in a long table, or the array to take from a file that has several.
    ignore : list of str, or "A,B", optional
        Columns to leave out.
    transpose : bool, default=False
        Reverse the axes.
    missing : value or list of values, optional
        Codes that mean a gap, besides the usual spellings such as NA.
    mask : path, optional
        A file of the same shape that is true or 1 at the gaps.
    header : int, optional
        The line that names the columns, counting from 1; 0 if there is none.
    separator, decimal, dates, sheet, encoding : str, optional
        The field separator, the decimal mark, "dmy" or "mdy", the sheet, and the text encoding.
    quiet : bool, default=False
        Do not print, to standard error, the line that says how the file was read.

    Returns
    -------
    xarray.DataArray
        Labels that stand for values are sorted by value, and repeated cells are averaged. Columns
        that describe an axis's labels are further coordinates. ``attrs["reading"]`` is the line.
    """
    given: dict[str, Any] = {"axes": axes, "value": value}
    given |= {"ignore": ignore, "transpose": transpose, "mask": mask}
    given |= {"missing": missing, "header": header, "separator": separator, "decimal": decimal}
    given |= {"dates": dates, "sheet": sheet, "encoding": encoding, "quiet": quiet}
    return read_or_leave(path, None, given)


def read_or_leave(path: FilePath, over: float | None, reading: dict[str, Any]) -> Any:
    """`read`; but an array of ``over`` so many bytes is left on disk, if its format allows."""
    path, given = Path(path), dict(reading)
    transpose, mask, quiet = (given.pop(name, None) for name in ("transpose", "mask", "quiet"))
    if unknown := set(given) - set(signature(read).parameters):
        raise InputError(f"{listing(sorted(unknown))} is not an option of read.")
    options = options_for(**given, over=over if mask is None else None)
    with blamed_on(path):
        array = _read_array(path, options)
        if mask is not None:
            array = _masked(array, Path(mask))
        array = array.T if transpose else array
        values, labels = strip(array)
        if options.left:
            chunks = _left_on_disk(options)
        else:
            check_finite(values, labels)

    sizes = " x ".join(f"{length:,} {name}" for name, length in array.sizes.items())
    if options.left:
        options.notes.append("left on disk")
        array = announced(array, path, sizes, options, bool(quiet))
        return Placed(chunks.T if transpose else chunks, labels, array)
    gaps = float(np.isnan(values).mean())
    options.notes.append(f"{gaps:.1%} missing" if gaps else "no gaps")
    return announced(array, path, sizes, options, bool(quiet))


class _Checked(Handle):
    """Each slice is searched, once, for a code for gaps that was not declared."""

    def __getitem__(self, where: Any) -> Any:
        block, seen = super().__getitem__(where), vars(self).setdefault("seen", set())
        if where not in seen:
            values = block if isinstance(block, np.ndarray) else block.data
            if values.size:
                mark_gaps(values, Options())
            seen.add(where)
        return block


def _left_on_disk(options: Options) -> Chunks:
    if not options.missing:
        return chunks_of(_Checked(*options.left[0].way), ledger_for())
    step = partial(_with_gaps, replace(options, left=[], notes=[]))
    return chunks_of(options.left[0], ledger_for()).through(step, fills=True)


def _with_gaps(options: Options, block: Any, where: Any) -> Array:
    return mark_gaps(dense(block).astype(np.result_type(block.dtype, np.float32)), options)


def announced(data: Any, path: Path, what: str, options: Options, quiet: bool) -> Any:
    """The data, with the line that says how they were read."""
    data.attrs["reading"] = f"Read {path.name} as {what} ({'; '.join(options.notes)})."
    if not quiet:
        print(data.attrs["reading"], file=sys.stderr)
    return data


def options_for(
    axes: Any = None, ignore: Any = None, missing: Any = None, separator: Any = None, **rest: Any
) -> Options:
    codes = [] if missing is None else [str(code) for code in np.ravel(missing).tolist()]
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    return Options(_names(axes), missing=codes, separator=separator, ignore=_names(ignore), **rest)


def _names(given: str | Sequence[str] | None) -> Sequence[str]:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else given or ()


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Name the file in every complaint about it."""
    try:
        if not path.is_file() and not (path.is_dir() and path.suffix.lower() == ".zarr"):
            raise InputError("This is a folder, not a file." if path.is_dir() else "No such file.")
        if path.is_file() and path.stat().st_size == 0:
            raise InputError("The file is empty.")
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Other libraries' decoders fail on a damaged file with errors of every type."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"The file is not {getattr(error, 'encoding', 'such')} text. Save it as UTF-8, or "
            "name its encoding with --encoding (such as cp1252, utf-16 or shift_jis)."
        ) from error
    except Exception as error:
        raise InputError(
            f"It cannot be read as {what}, and may be damaged or cut short ({error})."
        ) from error


def read_table(path: Path, options: Options) -> Table:
    if path.suffix.lower() in SPREADSHEETS:
        with decoding("a spreadsheet"):
            text = sheet_as_text(path, options)
        return parse_table(text, options, "\t")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with decoding("text"), opener(path, "rt", encoding=options.encoding) as file:
        text = file.read()
    return parse_table(text, options)


def _read_array(path: Path, options: Options) -> xr.DataArray:
    if (reader := _READERS.get(path.suffix.lower())) is None:
        table = read_table(path, options)
        layout = find_layout(table, options)
        options.notes.append(
            "wide" if layout.across else f"long, values in {table.names[layout.values[0]]!r}"
        )
        return assemble(table, layout, options, partial(mark_gaps, options=options))
    with decoding(f"a {path.suffix} file"):
        array = reader(path, options)
    if options.left:
        return array
    values = numeric(array)[0]
    values = mark_gaps(values.astype(np.result_type(values, np.float32), copy=False), options)
    array = array.copy(deep=False, data=values)
    for name, index in array.indexes.items():
        if index.dtype.kind in "ifmM" and not index.is_monotonic_increasing:
            array = array.sortby(name)
    return array.expand_dims("column", 1) if array.ndim == 1 else array


def mark_gaps(values: Array, options: Options) -> Array:
    """Blank the declared codes. A code that was not declared is too costly to guess about."""
    for code in options.missing:
        if (number := cells.to_number(code.replace(",", "."), ".")) is not None:
            values = np.where(values == values.dtype.type(number), np.nan, values)
    lowest = np.fmin.reduce(values, axis=None)
    if not options.missing and np.isclose(lowest, _USUAL_CODES, rtol=1e-6).any():
        others = values[values > lowest]
        if others.size and others.min() > lowest / 2:
            raise InputError(
                f"The value {lowest:g} lies far below the rest, and looks like a code for a gap. "
                f"If it is, pass --missing {lowest:g}. If it is real, pass --missing NA."
            )
    return values


def _masked(array: xr.DataArray, path: Path) -> xr.DataArray:
    with blamed_on(path):
        mask = _read_array(path, Options())
    if mask.shape != array.shape:
        raise InputError(f"The mask has the shape {mask.shape}, and the data {array.shape}.")
    flags, labels = strip(mask)
    if mask.dims == array.dims:
        flags = match(flags, labels, strip(array)[1], None)[0]
    if not np.isin(flags, (0, 1)).all():
        raise InputError("The mask may hold only 1 or true (missing), and 0 or false (observed).")
    return array.where(flags == 0)


def read_metadata(path: FilePath, options: Options) -> pd.DataFrame:
    """A table that describes samples, with its columns as they are."""
    with blamed_on(Path(path)):
        table = read_table(Path(path), options)
    return table.frame.set_axis(table.names, axis=1)
