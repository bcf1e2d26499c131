"""Symbols: telling them from measurements, and coding them as whole numbers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing, warn
from seqfactor.core.rows import encode, is_measured
from seqfactor.core.sequences import are_several
from seqfactor.numerics.markov_counts import whole_codes
from seqfactor.numerics.products import Array

_MOST_UNASKED = 30  # distinct whole numbers that may be taken for symbols
_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")


class Coded(NamedTuple):
    """Each step's place among the symbols, and each place's count. The last place is a gap's."""

    codes: Array
    tallies: Array
    symbols: list[Any]


def _dtype(x: Any) -> Any:
    return x.dtypes.iloc[0] if isinstance(x, pd.DataFrame) and x.size else getattr(x, "dtype", None)


def are_integers(X: Any) -> bool:
    first = X[0] if are_several(X) else X
    dtype = np.asarray(first).dtype if isinstance(first, list | tuple) else _dtype(first)
    return getattr(dtype, "kind", "f") in "iub"


def _is_named(x: Any) -> bool:
    """Whether this is one series of text or categories."""
    if getattr(dtype := _dtype(x), "kind", "f") not in "OUST" or not x.ndim or not x.size:
        return False
    if x.size != max(x.shape):
        return False
    flat = np.asarray(x).ravel()
    return isinstance(dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(flat) not in _NUMBERS


def _arrays(X: Any, symbolic: bool) -> Any:
    """Plain lists of symbols as arrays. Nested ones are sequences, as no row has two symbols."""
    if not isinstance(X, list | tuple) or not X or are_several(X):
        return X
    nested = all(isinstance(x, list | tuple) for x in X)
    text = any(isinstance(cell, str) for x in (X if nested else [X]) for cell in x)
    kind = object if text else None
    if nested and (text or symbolic) and max(map(len, X)) > 1:
        return [np.array(x, kind) for x in X]
    return np.array(X, object) if text else X


def _holding(x: Any, values: Array) -> Any:
    values = values.reshape(x.shape)
    if isinstance(x, pd.Series):
        return pd.Series(values, x.index, name=x.name)
    if isinstance(x, pd.DataFrame):
        return pd.DataFrame(values, x.index, x.columns)
    return x.copy(data=values) if hasattr(x, "dims") else values


def numbered(X: Any, symbolic: bool) -> tuple[Any, list[Any] | None]:
    """``X`` with numbers for its text or categories, and what they stand for; else None."""
    X = _arrays(X, symbolic)
    given = X if (several := are_several(X)) else [X]
    if not any(map(_is_named, given[:20])) or any(x.size != max(x.shape) for x in given):
        return X, None
    column = pd.Series(np.concatenate([np.asarray(x, object).ravel() for x in given]), dtype=object)
    if isinstance(dtype := _dtype(given[0]), pd.CategoricalDtype) and all(
        _dtype(x) == dtype for x in given
    ):
        column = column.astype(dtype)
    rows, labels = encode(column.to_frame("symbol"))
    values = np.where(rows.codes[0] < 0, np.nan, rows.codes[0])
    parts = np.split(values, np.cumsum([x.size for x in given[:-1]], dtype=int))
    found = [_holding(x, part) for x, part in zip(given, parts)]
    return found if several else found[0], labels.index(0).tolist()


def code(values: Array, names: list[Any] | None) -> Coded:
    """Code numbers that are symbols themselves, or else places among ``names``."""
    low, high = (
        (0.0, len(names) - 1.0) if names else (np.fmin.reduce(values), np.fmax.reduce(values))
    )
    if max(high, -low) >= 2**53:
        raise InputError("Numbers beyond 2**53 cannot be told apart as symbols. Pass them as text.")
    if high - low < len(values) + len(names or ()) and low.is_integer():
        codes, tallies = np.empty(len(values), np.int32), np.zeros(int(high - low) + 2, np.int64)
        if whole_codes(np.require(values, requirements=["C", "W"]), low, codes, tallies):
            found = Coded(codes, tallies, names or list(range(int(low), int(high) + 1)))
            used = [found.symbols[k] for k in np.flatnonzero(tallies[:-1])]
            return found if names else recoded(found, used)
    levels, places = np.unique(values, return_inverse=True)  # NaN comes last
    symbols = [int(v) if v.is_integer() else v for v in levels[levels == levels].tolist()]
    return Coded(places.astype(np.int32), np.bincount(places, minlength=len(symbols) + 1), symbols)


def recoded(coded: Coded, symbols: list[Any]) -> Coded:
    """The same steps as places among other symbols. One that these lack becomes a gap."""
    if coded.symbols == symbols:
        return coded
    known, gap = {symbol: k for k, symbol in enumerate(symbols)}, len(symbols)
    places = np.array([*(known.get(symbol, gap) for symbol in coded.symbols), gap], np.int32)
    tallies = np.bincount(places, coded.tallies, gap + 1).astype(np.int64)
    if strangers := [s for s, n in zip(coded.symbols, coded.tallies) if n and s not in known]:
        words = f"The model does not know {listing(strangers)}. Its symbols are {listing(symbols)}"
        if not tallies[:-1].any():
            raise InputError(f"{words}. Spell the data as those are.")
        warn(f"{words}, and the others were taken as missing.")
    return Coded(places[coded.codes], tallies, symbols)


def refuse_measured(coded: Coded, values: Array) -> None:
    if any(isinstance(s, float) for s in coded.symbols) and is_measured(pd.Series(values)):
        raise InputError(
            "The data are measurements, not symbols. Give emission='gaussian', or cut them into "
            "bins, as with pandas.qcut."
        )


def look_like_symbols(values: Array, integers: bool) -> bool:
    """Whether one series has few whole numbers, which repeat. Says so where its type disagrees."""
    seen = values[values == values]
    if (seen != np.rint(seen)).any():
        return False
    count = len(pd.unique(seen))
    few = count <= min(max(len(seen) / 2, 2), _MOST_UNASKED)
    if few != integers:
        warn(
            f"The data are {count:,} distinct whole numbers, and were taken as "
            f"{'symbols' if few else 'measurements'}. To settle it, give emission='categorical' "
            "or emission='gaussian'."
        )
    return few
