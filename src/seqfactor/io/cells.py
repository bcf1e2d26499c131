"""What the text of a cell means: a number, a date, a label or a gap."""

import calendar
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError
from seqfactor.core.ordering import as_dates, coordinates
from seqfactor.io.options import Options
from seqfactor.numerics.products import Array

GAPS = frozenset(
    [
        "",
        "na",
        "n/a",
        "n.a.",
        "nan",
        "-nan",
        "null",
        "nil",
        "missing",
        "nd",
        "n.d.",
        "<na>",
        "nat",
        "-",
        "--",
        "---",
        "–",
        "—",
        "?",
        ".",
        "#n/a",
        "#na",
        "#div/0!",
        "#value!",
        "#num!",
        "#ref!",
        "#name?",
        "#null!",
    ]
)
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{group} '’]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?|[-+]?(?i:inf|infinity|∞)"
    )
    for mark, group in [(".", ","), (",", ".")]
}
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_CALENDARS = [
    [name[:length].lower() for name in names]
    for names in (calendar.month_name[1:], calendar.day_name)
    for length in (3, None)
]


def tidy(text: str) -> str:
    """A label without stray spaces, in composed form, and without a spreadsheet's text guard."""
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()
    return text[1:] if re.match(r"'[-=+@]", text) else text


def _plain(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-")


def is_gap(text: str, options: Options) -> bool:
    return text.lower() in GAPS or text == "None" or text in options.missing


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(_plain(text)) for pattern in _NUMBER.values())


def to_number(text: str, decimal: str) -> float | None:
    text = _plain(text)
    if not _NUMBER[decimal].fullmatch(text):
        return None
    digits = re.sub(r"[ '’,]" if decimal == "." else r"[ '’.]", "", text)
    return float(digits.replace(",", ".").replace("∞", "inf"))


def decimal_mark(texts: Iterable[str], separator: str | None) -> str:
    """The decimal mark that the cells' spelling settles on. Asks, if it does not."""
    votes, unclear = {".": 0, ",": 0}, {}
    for text in map(_plain, texts):
        if "," in text or "." in text:
            fits = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
            if len(fits) == 1:
                votes[fits[0]] += 1
            elif fits:
                unclear["," if "," in text else "."] = text
    if any(votes.values()):
        return max(votes, key=lambda mark: votes[mark])
    doubt = unclear.get(",") or (unclear.get(".") if separator == ";" else None)
    if doubt:
        raise InputError(
            f"Numbers such as {doubt} can be read as decimals or as thousands. Name the decimal "
            "mark with --decimal . or --decimal ,"
        )
    return "."


def to_numbers(texts: Iterable[str], decimal: str, options: Options) -> tuple[Array, Array]:
    """The cells' values, NaN for gaps, and which cells are text."""
    values = [np.nan if is_gap(text, options) else to_number(text, decimal) for text in texts]
    return np.array(values, dtype=float), np.array([value is None for value in values], dtype=bool)


def to_labels(distinct: pd.Index, options: Options) -> pd.Index:
    """Labels as whole numbers, dates or times of day, if all of them are; else as they are."""
    serial = distinct.dtype.kind == "f" and distinct.min() > 10_000 and distinct.max() < 80_000
    if serial and str(distinct.name).lower() in ("date", "datetime"):  # a spreadsheet's day count
        return pd.to_datetime(distinct, unit="D", origin="1899-12-30").round("s")
    if distinct.dtype.kind == "f" and (np.abs(distinct) < 2**53).all() and not any(distinct % 1):
        distinct = distinct.astype(np.int64)
    dates = as_dates(distinct)
    if dates is None and distinct.inferred_type == "string":
        if distinct.str.fullmatch(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?").all():
            return pd.to_timedelta([t if t.count(":") == 2 else t + ":00" for t in distinct])
        dates = _spelled_dates(distinct, options)
    return distinct if dates is None else dates


def _spelled_dates(texts: pd.Index, options: Options) -> pd.DatetimeIndex | None:
    def every(pattern: str) -> bool:
        return all(re.fullmatch(pattern, text, re.IGNORECASE) for text in texts)

    def parse(spelled: Iterable[str]) -> pd.DatetimeIndex | None:
        dates = pd.to_datetime(list(spelled), format="mixed", errors="coerce", utc=True)
        return None if dates.hasnans else dates.tz_localize(None)

    if every(r"\d{4}[- ]?Q[1-4]"):
        return pd.PeriodIndex([t[:4] + t[-2:].upper() for t in texts], freq="Q").to_timestamp()
    if every(r"\d{4}[-/.年]\d\d?([-/.月]\d\d?日?([ T].*)?|月)?"):
        return parse(re.sub(r"^(\d+)\D(\d+)(?:\D(\d+)日?|月)?", _iso, text) for text in texts)
    if every(r"\d\d?/\d{4}") or every(rf"(?=.*\b({_MONTHS}))(?=.*\b\d{{4}}\b).*"):
        return parse(texts)
    if every(rf"(\d\d?[- ])?({_MONTHS})[- ]\d\d") and (every(r"\d.*") or every(r".*-\d\d")):
        parts = [re.split("[- ]", text if text[0].isdigit() else "1-" + text) for text in texts]
        return parse(f"{day} {month} {_year(year)}" for day, month, year in parts)
    pattern = r"([0-3]?\d)(?=-\d+-|/\d+/|\.\d+\.).([0-3]?\d).(\d{4}|\d\d)(,? .*)?"
    if not every(pattern):
        return None
    fields = [re.findall(pattern, text)[0] for text in texts]
    readings = {}
    for name, (month, day) in {"dmy": (1, 0), "mdy": (0, 1)}.items():
        possible = options.dates in (None, name) and all(int(f[month]) <= 12 for f in fields)
        spelled = (f"{_year(f[2])}-{f[month]}-{f[day]}{f[3].lstrip(',')}" for f in fields)
        if possible and (dates := parse(spelled)) is not None:
            readings[name] = dates
    if (
        len(readings) == 2
        and "." not in texts[0][:6]
        and not readings["dmy"].equals(readings["mdy"])
    ):
        raise InputError(
            f"Dates such as {texts[-1]} can be read day first or month first. Say which with "
            "--dates dmy or --dates mdy."
        )
    if not readings:
        raise InputError(
            f"Dates such as {texts[-1]} fit no one order of day and month. Check them."
        )
    return next(iter(readings.values()))


def _iso(match: re.Match[str]) -> str:
    return f"{match[1]}-{match[2]}-{match[3] or 1}"


def _year(digits: str) -> int:
    """A two-digit year is the latest one that is not in the future."""
    now = pd.Timestamp.now().year
    return int(digits) if len(digits) == 4 else now - (now - int(digits)) % 100


def value_order(labels: pd.Index) -> Array | None:
    """The permutation that sorts labels by what they stand for, if they stand for values."""
    if (found := coordinates(labels, None)) is not None:
        return np.argsort(found.values, kind="stable")
    lowered = [str(label).lower() for label in labels]
    for names in _CALENDARS:
        if set(lowered) <= set(names):
            return np.argsort([names.index(label) for label in lowered])
    return None


def natural_order(labels: pd.Index) -> Array:
    """The permutation that sorts text with its numbers by value: S2 before S10."""
    keys = [
        ([int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))], text)
        for text in map(str, labels)
    ]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))
