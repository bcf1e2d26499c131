"""``-p KEY=VALUE``: numbers, words, lists, penalties, and the files that some models also take."""

import ast
import inspect
from pathlib import Path
from typing import Any

import seqfactor
from seqfactor.core.errors import InputError, listing

_WORDS = {"true": True, "false": False, "none": None}
_NOT_FILES = ("strength", "modes", "nodes", "tensors")


def _file(key: str, path: str) -> Any:
    if key == "init":
        return seqfactor.load(path)
    if key == "batch" and not Path(path).is_file():
        return path  # a column that describes the rows
    if key not in ("groups", "batch"):
        table = seqfactor.read(path)
        return table.to_pandas() if table.ndim < 3 else table
    from seqfactor.io.options import Options
    from seqfactor.io.reading import read_metadata

    table = read_metadata(path, Options())
    return table.iloc[:, 0] if table.shape[1] == 1 else table.set_index(table.columns[0]).iloc[:, 0]


def _labels(text: str) -> Any:
    """A column's name, or a file."""
    return seqfactor.read_rows(text).iloc[:, -1] if Path(text).is_file() else text


def _value(node: ast.expr) -> Any:
    """Nothing is evaluated but literals, bare words, and penalties and components."""
    match node:
        case ast.Name(word):
            return _WORDS.get(word.lower(), word)
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return {_value(k): _value(v) for k, v in zip(keys, values) if k is not None}
        case ast.Call(ast.Name(name), arguments, keywords):
            from seqfactor.core.catalogue import PARTS, find

            if (name := find(name).name) not in PARTS:
                raise InputError(
                    f"{name} is not a penalty or a component. `seqfactor methods` lists them."
                )
            named = {str(k.arg): _value(k.value) for k in keywords}
            named = {
                k: _file(k, v) if isinstance(v, str) and k not in _NOT_FILES else v
                for k, v in named.items()
            }
            try:
                return PARTS[name](*map(_value, arguments), **named)
            except TypeError as error:
                raise InputError(f"{error}. See `seqfactor methods {name}`.") from None
    return ast.literal_eval(node)


def literal(text: str) -> Any:
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except InputError:
        raise
    except ValueError, SyntaxError, TypeError:
        listed = text.strip("[]()").split(",")
        return text if listed == [text] else [literal(part.strip()) for part in listed]


def settings_for(
    model: Any, pairs: list[str], method: Any = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's parameters, and the further inputs of ``method`` (by default ``fit``)."""
    own = {} if method else model.get_params(deep=False)
    _, *takes = inspect.signature(method or model.fit).parameters.values()
    further = {p.name: p for p in takes if p.default is p.empty or p.kind is p.KEYWORD_ONLY}
    if not method and getattr(model, "needs_y", False):  # optional only for a stream of pairs
        further["y"] = takes[0].replace(default=takes[0].empty)
    settings, inputs = {}, {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"-p takes KEY=VALUE, such as n_components=3, not {pair!r}.")
        if key in further:
            column = key == "y" and hasattr(model, "predict_proba")  # a classifier's labels
            inputs[key] = _labels(text) if column else _file(key, text)
        elif key in own:
            settings[key] = (
                _file(key, text) if key == "init" and Path(text).is_file() else literal(text)
            )
        else:
            name = type(model).__name__
            raise InputError(
                f"{name} has no parameter {key!r}. It has {listing([*own, *further], 30)}."
            )
    for name, parameter in further.items():
        if parameter.default is parameter.empty and name not in inputs:
            raise InputError(f"{type(model).__name__} also needs -p {name}=FILE.")
    return settings, inputs
