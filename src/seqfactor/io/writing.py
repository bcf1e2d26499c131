"""Writing results so that a reader never meets half of one, and nothing is lost by accident."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from seqfactor.core.errors import InputError, listing
from seqfactor.io.cells import is_number


def check_free(folder: Path, names: Sequence[str], force: bool) -> None:
    """Refuse, before any work is done, outputs that cannot or may not be written."""
    existing = next(parent for parent in [folder, *folder.resolve().parents] if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write into {existing}: it is not a folder that you may change.")
    taken = [folder / name for name in names if (folder / name).exists()]
    if taken and not force:
        raise InputError(
            f"{listing(taken, 1)} exists. Choose another --out, or replace it with --force."
        )


def check_free_file(path: Path, force: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    check_free(path.parent, [path.name], force)


def check_outputs(source: Path, targets: Mapping[str, Path | None], force: bool) -> None:
    """Refuse a command's output files if any is taken, or is the input or another of them."""
    paths = [path for path in targets.values() if path is not None]
    for path in paths:
        check_free_file(path, force)
    if len({path.resolve() for path in (source, *paths)}) <= len(paths):
        *first, last = ["The input", *targets]
        raise InputError(f"{', '.join(first)} and {last} must be different files.")


def check_inputs_kept(folder: Path, names: Sequence[str], inputs: Iterable[Any]) -> None:
    """Refuse outputs that would replace an input. Inputs that are not paths are passed over."""
    for source in (Path(item).resolve() for item in inputs if isinstance(item, str | os.PathLike)):
        if any(source.is_relative_to((folder / name).resolve()) for name in names):
            raise InputError(f"The results would replace the input {source}. Choose another --out.")


def check_picture(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot takes a .png, .svg or .pdf file, not {path.name!r}.")


def write_picture(path: Path, figure: Any) -> None:
    with staged(path.parent, [path.name]) as scratch:
        figure.savefig(scratch / path.name, dpi=130)


@contextmanager
def staged(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a scratch folder, then move its contents into ``folder`` in place of ``names``.

    If anything fails or is interrupted, ``folder`` is left as it was.
    """
    folder = folder.resolve()
    home = next(parent for parent in [folder, *folder.parents] if parent.exists())
    scratch = Path(tempfile.mkdtemp(prefix=".seqfactor-", dir=home))
    fresh, old = scratch / "new", scratch / "old"
    moves: list[tuple[Path, Path]] = []
    try:
        fresh.mkdir()
        old.mkdir()
        yield fresh
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            moves = [(fresh, folder)]
        elif len(names) == 1:
            moves = [(fresh / names[0], folder / names[0])]  # one rename replaces one file
        else:
            moves = [(folder / name, old / name) for name in names if (folder / name).exists()]
            moves += [(fresh / name, folder / name) for name in names if (fresh / name).exists()]
        for source, target in moves:
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves if len(moves) > 1 else []):
            if target.exists() and not source.exists():
                target.replace(source)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def file_names(labels: Iterable[object]) -> list[str]:
    """Distinct names that any file system takes, as close to the labels as can be."""
    names: list[str] = []
    for label in labels:
        name = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", str(label)).strip(". ")[:60] or "axis"
        while name.casefold() in map(str.casefold, names):
            name += "_"
        names.append(name)
    return names


def _as_text(label: Any) -> Any:
    """Guard a label that a spreadsheet would run as a formula. `read` takes the guard off."""
    risky = isinstance(label, str) and label.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{label}" if risky and not is_number(label) else label


def guarded(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        index = index.set_levels([guarded(level) for level in index.levels])
    elif index.dtype.kind == "O":
        index = index.map(_as_text)
    return index.set_names([_as_text(name) for name in index.names])


def write_table(table: pd.DataFrame, path: Any) -> None:
    """Write a table, with its labels, as CSV."""
    if any(dtype.kind == "O" for dtype in table.dtypes):
        table = table.map(_as_text)
    table.set_axis(guarded(table.index)).set_axis(guarded(table.columns), axis=1).to_csv(path)


def write_to(path: Path | None, result: Any) -> None:
    """Write a labelled array or a table as CSV, whole or not at all; with no path, print it."""
    table = as_table(result) if hasattr(result, "dims") else pd.DataFrame(result)
    if path is None:
        write_table(table, sys.stdout)
        return
    with staged(path.parent, [path.name]) as scratch:
        write_table(table, scratch / path.name)


def as_table(array: Any) -> pd.DataFrame:
    """A labelled table wide, or a tensor long, in the form that `read` takes."""
    indexes = [array[name].to_index() for name in array.dims]
    if array.ndim == 2:
        return pd.DataFrame(array.values, *indexes)
    cells = pd.MultiIndex.from_product(indexes)
    return pd.DataFrame({array.name or "value": array.values.ravel()}, cells)
