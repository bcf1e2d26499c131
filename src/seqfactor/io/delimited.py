"""From the text of a table to named, typed columns."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, listing
from seqfactor.core.ordering import IDENTIFIER_NAME
from seqfactor.io import cells
from seqfactor.io.header import Row, find_header
from seqfactor.io.options import Options

SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space"}
# Before version 3.1, pandas may miss the last bit of a float unless it is told not to.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_FLOATS = {"float_precision": "round_trip"} if _OLD_PANDAS else {}
_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average|合計):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Columns of floats or of tidy text, indexed by their line in the file.

    ``strays`` explains, for each text column that is mostly numbers, why it is not numbers.
    """

    frame: pd.DataFrame
    names: list[str]
    named: bool
    strays: dict[int, str]
    decimal: str

    def is_numeric(self, column: int) -> bool:
        return self.frame[column].dtype.kind == "f"

    def find(self, name: str) -> int | None:
        """The column of that name; letter case, spaces and underscores count only in a tie."""
        for key in (str, lambda text: re.sub(r"[\s_]+", "", cells.tidy(text)).casefold()):
            found = [k for k, own in enumerate(self.names) if key(own) == key(name)]
            if found:
                return found[0]
        return None

    def column(self, name: str, flag: str) -> int:
        if (found := self.find(name)) is None:
            raise InputError(
                f"{flag} names {name!r}, which is not a column. The columns are "
                f"{listing(self.names, 12)}."
            )
        return found


def _rows(text: str, separator: str) -> Iterator[Row]:
    """The records that hold anything, each with the line that it starts on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    for fields in reader:
        if any(field.strip() for field in fields):
            yield Row(line, fields)
        line = reader.line_num + 1


def _prepared(text: str, separator: str) -> str:
    if separator != " ":
        return text
    return re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))


def _choose_separator(text: str, words: bool) -> str:
    """The separator that cuts the first lines evenly, and into the most numbers."""
    head = "".join(islice((line for line in io.StringIO(text) if line.strip()), 60))
    if declared := re.match(r'"?sep=(.)"?\n', head):
        return declared[1]

    def merit(separator: str) -> float:
        """The share of cells that are numbers; -1 if the lines are cut unevenly or not at all."""
        rows = [row.cells for row in _rows(_prepared(head, separator), separator)]
        rows = rows[len(rows) // 2 :] or [[]]
        width, count = Counter(map(len, rows)).most_common(1)[0]
        filled = [cell.strip() for row in rows[-8:] for cell in row[:200] if cell.strip()]
        share = sum(map(cells.is_number, filled)) / max(len(filled), 1)
        return share if width > 1 and 2 * count >= len(rows) else -1.0

    # Commas stand inside numbers, and spaces inside dates and labels: they must win clearly.
    handicaps = {",": 0.6, " ": 0.4}
    merits = {separator: merit(separator) for separator in SEPARATORS}
    title = head.partition("\n")[0].strip()
    parted = [mark for mark in "\t;,|" if merits[mark] >= 0]
    if any(words or (mark in title and " " not in title) for mark in parted):  # "stage 1" is a cell
        merits[" "] = -1.0
    best = max(SEPARATORS, key=lambda separator: merits[separator] * handicaps.get(separator, 1.0))
    return best if merits[best] >= 0 else ","


def parse_table(text: str, options: Options, separator: str | None = None) -> Table:
    """Read delimited text whose line ends are newlines."""
    if not text.strip():
        raise InputError("The file is empty.")
    if "\0" in text:
        raise InputError("The file holds NUL bytes, so it is not UTF-8 text. Check --encoding.")
    csv.field_size_limit(2**31 - 1)
    if separator is None:
        separator = options.separator or _choose_separator(text, options.categories)
        options.notes.append(f"{SEPARATORS.get(separator, repr(separator))}-separated")
    text = _prepared(text, separator)
    sample = [
        Row(row.line, [cells.tidy(cell) for cell in row.cells])
        for row in islice(_rows(text, separator), 100 + (options.header or 0))
    ]
    names, named, body = find_header(sample, options)

    verbatim = [k for k, name in enumerate(names[:50]) if named and _are_codes(name, k, body)]
    if options.categories:  # 01 and 1 may be two levels
        padded = {k for row in body for k, c in enumerate(row.cells) if re.fullmatch(r"0\d+", c)}
        verbatim = sorted({*verbatim, *padded} & {*range(len(names))})
    frame = _body(text, separator, body[0].line, len(names), dict.fromkeys(verbatim, str))
    spelled = [frame[k] for k, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]
    distinct = [str(cell).strip() for column in spelled for cell in column.dropna().unique()[:1000]]
    seen = [cell for row in body[:30] for cell in row.cells[:500]]
    decimal = options.decimal or cells.decimal_mark(distinct + seen, separator)
    if decimal == ",":
        options.notes.append("decimal commas")
        frame = _body(text, separator, body[0].line, len(names), str)
    lines = (frame := _without_summary(frame, options)).index
    frame, strays = _typed(frame, names, verbatim, decimal, options)
    if len(names) == 1 and frame.dtypes.iloc[0].kind == "f" and not options.categories:
        # In a single column an empty line is a gap, unless the whole file is double-spaced.
        every = np.arange(lines[0], lines[-1] + 1) if len(lines) else lines
        frame = frame.reindex(lines if len(lines) <= 0.55 * len(every) else every)

    # A column with neither a name nor a value is a stray separator.
    kept = [k for k, name in enumerate(names) if (name and named) or frame[k].notna().any()]
    whole = Table(frame, names, named, strays, decimal)
    ignored = {whole.column(name, "--ignore") for name in options.ignore}
    kept = [k for k in kept if k not in ignored]
    frame = frame[kept].set_axis(range(len(kept)), axis=1)
    strays = {new: strays[old] for new, old in enumerate(kept) if old in strays}
    return Table(frame, [names[k] for k in kept], named, strays, decimal)


def _are_codes(name: str, column: int, body: list[Row]) -> bool:
    """Whether identifiers such as 007 or 103.10 would lose their spelling as numbers."""
    if not IDENTIFIER_NAME.fullmatch(name):
        return False
    spelled = [row.cells[column] for row in body if len(row.cells) > column]
    return any(
        cells.is_number(c) and not re.fullmatch(r"(0|[1-9]\d{0,14})(\.0)?", c) for c in spelled
    )


def _body(text: str, separator: str, first: int, width: int, dtype: Any) -> pd.DataFrame:
    """The rows from line ``first`` on. A row of the wrong width is refused, never padded."""
    rest = text.split("\n", first - 1)[-1]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            frame = pd.read_csv(
                io.StringIO(rest),
                sep=separator,
                names=range(width),
                index_col=False,
                dtype=dtype,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                **_EXACT_FLOATS,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        _check_widths(rest, separator, first, width)
        raise InputError(
            f"The table is cut short, or has a quote that never closes: {error}"
        ) from error
    frame.index += first
    if frame[width - 1].hasnans:
        _check_widths(rest, separator, first, width)
    return frame.dropna(how="all")


def _check_widths(text: str, separator: str, first: int, width: int) -> None:
    for line, fields in _rows(text, separator):
        if len(fields) != width and not fields[0].startswith("```"):
            cause = "The file may be cut short" if len(fields) < width else "Check its quoting"
            raise InputError(
                f"Line {line + first - 1} has {counted(len(fields), 'field')} where the table has "
                f"{width}: {separator.join(fields)[:60]!r}. {cause}; mend or remove that line. "
                "Series of unequal length need empty fields after the short ones."
            )


def _without_summary(frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    while len(frame) > 1:
        first = str(frame.iloc[-1].dropna().iloc[0]).strip()
        again = (frame[frame.iloc[-1].first_valid_index()] == first).sum() > 1
        if again or not (_SUMMARY.fullmatch(first) or first.startswith("```")):
            break
        options.notes.append(f"the {first!r} row left out")
        frame = frame.iloc[:-1]
    return frame


def _typed(
    frame: pd.DataFrame, names: list[str], verbatim: list[int], decimal: str, options: Options
) -> tuple[pd.DataFrame, dict[int, str]]:
    columns, strays = {}, {}
    for k, column in frame.items():
        if column.dtype.kind in "biuf":
            columns[k] = column.to_numpy(float)
            continue
        codes, distinct = pd.factorize(column)
        texts = np.array([*(cells.tidy(str(cell)) for cell in distinct), ""], dtype=object)
        values, is_text = cells.to_numbers(texts, decimal, options)
        if not is_text.any() and k not in verbatim:
            columns[k] = values[codes]
            continue
        columns[k] = np.array([text or None for text in texts], dtype=object)[codes]
        bad = is_text[codes]
        measured = all(re.fullmatch(r"[-+<>$€£]?[\d.,]+ ?[^\d\s]{0,6}", t) for t in texts[is_text])
        if k not in verbatim and (measured or bad.sum() <= np.sum(~np.isnan(values[codes]))):
            row = int(np.argmax(bad))
            strays[k] = (
                f"Line {frame.index[row]}, column {names[k]!r}, holds {texts[codes[row]]!r}, which "
                "is not a number. Correct it, or declare it a gap with --missing."
            )
    return pd.DataFrame(columns, frame.index).dropna(how="all"), strays
