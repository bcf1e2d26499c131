"""Which of a table's first rows names its columns, and where its data begin."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from seqfactor.core.errors import InputError, counted
from seqfactor.core.ordering import IDENTIFIER_NAME
from seqfactor.io import cells
from seqfactor.io.options import Options


class Row(NamedTuple):
    line: int
    cells: list[str]


def find_header(rows: list[Row], options: Options) -> tuple[list[str], bool, list[Row]]:
    """The columns' names, whether the file gave them, and the rows of data."""
    if not rows:
        raise InputError("The file is empty.")
    widths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    width = max(widths, key=lambda w: (widths[w], w))
    if options.header is None:
        header, body = _guess(rows, width, options)
    else:
        header = next((row for row in rows if row.line == options.header), None)
        body = [row for row in rows if row.line > options.header]
        if options.header and header is None:
            raise InputError(f"--header {options.header} points at an empty line.")
        if header and body and _is_units(body[0]):
            body = body[1:]
    if not body:
        raise InputError("The file has no rows of data, only text or a header.")
    if skipped := rows.index(body[0]) - (header is not None):
        options.notes.append(f"{counted(skipped, 'row')} of titles or units skipped")
    if header is None:
        options.notes.append("no header (--header 1 if there is one)")
        return [f"column_{k + 1}" for k in range(width)], False, body

    # Repeated names are replicates, unless a second row of names tells them apart.
    given = [cell for cell in header.cells if cell]
    above = any(sum(map(bool, row.cells[1:])) > 1 for row in rows[: rows.index(header)])
    bare = any(len(row.cells) > 2 and not any(row.cells[1:]) for row in body[:2])
    if len(set(given)) < len(given) and (above or bare) and options.header is None:
        raise InputError(
            "The columns are named on two rows, and repeat on each. Join each pair of names into "
            "one, such as WT_0, or save the table with one value per row."
        )

    names = list(header.cells)
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and any(row.cells[-1] for row in body):  # R names no row labels
        if width == 2 and all(re.fullmatch(r"-?\d+,\d+", ",".join(row.cells)) for row in body):
            raise InputError(
                "This may be one column with decimal commas. If so, pass --separator ';'. If it "
                "is two columns, name both in the header."
            )
        names.insert(0, "")
    if len(names) > width:
        raise InputError(
            f"The header has {len(names)} fields and line {body[0].line} has {width}. The file "
            "may be cut short, or --separator may be needed."
        )
    return names + [""] * (width - len(names)), True, body


def _is_units(row: Row) -> bool:
    return all(
        re.fullmatch(r"|-|[(\[].*[)\]]|units?|#q2:types|numeric|categorical", c) for c in row.cells
    )


def _guess(rows: list[Row], width: int, options: Options) -> tuple[Row | None, list[Row]]:
    def numeric(cell: str) -> bool:
        return cells.is_number(cell) or cells.is_gap(cell, options)

    later = [row.cells for row in rows[len(rows) // 2 :][-12:] if len(row.cells) == width]
    shown = range(width) if width <= 300 else [*range(150), *range(width - 150, width)]
    number_columns = [
        k
        for k in shown
        if 2 * sum(numeric(row[k]) for row in later) > len(later)
        and any(cells.is_number(row[k]) if options.categories else row[k] for row in later)
    ]
    if not number_columns:  # all text, as metadata may be
        start = next(k for k, row in enumerate(rows) if len(row.cells) >= width - 1)
        return rows[start], rows[start + 1 :]

    n_used = sum(any(row[k] for row in later) for k in range(width))

    def is_data(position: int) -> bool:
        row = rows[position].cells
        if len(row) != width or row[0].endswith(":"):
            return False
        numbers = sum(cells.is_number(row[k]) for k in number_columns)
        texts = sum(not numeric(row[k]) for k in number_columns)
        # A row of nothing but gaps is data once a header has been seen, and a title before.
        named = position > 0 and is_names(rows[position - 1]) and not _is_units(rows[position])
        return numbers > texts or (numbers == texts and named)

    def is_names(row: Row) -> bool:
        """Whether a row is full enough to be a header, which may leave the row labels unnamed."""
        unnamed = not row.cells[0] or len(row.cells) == width - 1
        filled = sum(map(bool, row.cells)) + ((unnamed and width > 2) or not row.cells[0])
        return len(row.cells) >= width - 1 and filled >= max(0.7 * n_used, min(n_used, 2))

    start = next((k for k in range(len(rows)) if is_data(k)), len(rows))
    above = [row for row in rows[:start] if is_names(row) and not _is_units(row)]
    above = [row for row in above if not row.cells[0].endswith(":")]
    if not above:
        if start + 1 < len(rows) and _numbers_are_names(rows[start].cells, later, number_columns):
            return rows[start], rows[start + 1 :]
        return None, rows[start:]
    return _pick(above, options), rows[start:]


def _pick(candidates: list[Row], options: Options) -> Row:
    """Of several rows of text above the data, the one that names the columns."""
    asked = {name.casefold() for name in [*options.axes, options.value] if name}

    def merit(row: Row) -> tuple[int, int]:
        names = {cell.casefold() for cell in row.cells if cell}
        return len(asked & names), len(names)

    # A blank line parts a preamble from the table.
    while any(b.line > a.line + 1 for a, b in itertools.pairwise(candidates)):
        candidates = candidates[1:]
    best = [row for row in candidates if merit(row) == max(map(merit, candidates))]
    if len(best) > 1:
        raise InputError(
            f"Lines {best[0].line} and {best[1].line} both look like column names. Remove one, or "
            "give the last line before the data with --header."
        )
    return best[0]


def _numbers_are_names(first: list[str], later: list[list[str]], columns: list[int]) -> bool:
    """Whether a first row of numbers is a header, such as times or wavelengths."""

    def values(row: list[str]) -> np.ndarray:
        found = [cells.to_number(row[k].replace(",", "."), ".") for k in columns if k or row[k]]
        return np.array(found, dtype=float)

    def sorted_(row: np.ndarray) -> bool:
        return bool(len(row) > 2 and ((np.diff(row) > 0).all() or (np.diff(row) < 0).all()))

    def even(row: np.ndarray) -> bool:
        return sorted_(row) and bool(np.allclose(np.diff(row), row[1] - row[0], rtol=0.01))

    if not first[0] and all(row[0] for row in later):
        return True
    if any(
        first[k] and not cells.is_number(first[k]) and first[k].lower() not in cells.GAPS
        for k in columns
    ):
        return True
    own, others = values(first), [values(row) for row in later if row is not first]
    if even(own) and not any(map(even, others)):
        return 0 not in columns or len(own) > 4 or own[0] == 0
    if 0 in columns:
        return False
    if IDENTIFIER_NAME.fullmatch(first[0]) or first[0].lower() in ("variable", "feature", "time"):
        return True
    whole = not (own % 1).any() and all((row % 1).any() for row in others)
    rising = sorted_(own) and len(own) > 4 and sum(map(sorted_, others)) < len(others) / 2
    return rising or (whole and (len(set(own)) == len(own) or bool((np.diff(own) >= 0).all())))
