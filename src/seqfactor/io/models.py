"""`save` and `load`: a model is a zip of one JSON document and .npy files. Nothing is pickled."""

import datetime
import io
import json
import zipfile
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sparse

from seqfactor.core.catalogue import PARTS, find, find_estimator
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.estimator import Estimator
from seqfactor.core.labels import Labels, strip
from seqfactor.core.ordering import sample_times
from seqfactor.core.sequences import Timeline
from seqfactor.io.writing import check_free_file, staged

FORMAT_VERSION = 2
_DOCUMENT = "model.json"


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted model to a file, whole or not at all, replacing any file of that name."""
    if not isinstance(model, Estimator):
        raise InputError(
            f"save(model, path) takes a seqfactor model first, not {type(model).__name__}."
        )
    model._check_fitted()
    path, arrays = Path(path), list[Any]()
    check_free_file(path, force=True)
    document = {
        "format": "seqfactor",
        "format_version": FORMAT_VERSION,
        "written_by": import_module("seqfactor").__version__,
        "model": _encode(model, arrays),
    }
    with (
        staged(path.parent, [path.name]) as scratch,
        zipfile.ZipFile(scratch / path.name, "w") as archive,
    ):
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, indent=1))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | PathLike[str]) -> Any:
    """Read a model that `save` wrote. The file cannot run code."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            require_memory(2.0 * size, f"The model in {path}", "Open it on a larger machine.")
            document = json.loads(archive.read(_DOCUMENT))
            if document["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {document['format_version']}, and this seqfactor "
                    f"reads up to {FORMAT_VERSION}. Upgrade seqfactor."
                )
            model = _decode(document["model"], archive)
            model._check_fitted()
            if document["format_version"] == 1:  # its models had no penalties
                vars(model).update(penalties_={}, setting_=None, cv_table_=None)
            return model
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: No such file.") from None
    except Exception as error:  # damage shows up as an error of any type
        raise InputError(f"{path} is not a seqfactor model, or is damaged ({error!r}).") from error


def _encode(value: Any, arrays: list[Any]) -> Any:
    """``value`` as JSON. Anything but a plain value or a list becomes ``{kind: content}``."""

    def each(*items: Any) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    match value:
        case pd.Timestamp() | datetime.datetime():
            return {"timestamp": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case np.bool_() | np.integer() | np.floating():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return each(*value)
        case tuple() | range():
            return {"tuple": each(*value)}
        case dict():
            return {"dict": each(*value.items())}
        case sparse.sparray() | sparse.spmatrix():
            cells = value.tocoo()
            return {"sparse": each(cells.data, cells.row, cells.col, cells.shape)}
        case pd.Series():
            return {"series": each(value.to_numpy(), value.index)}
        case np.random.Generator() | np.random.RandomState():
            return None  # its state has moved on since the fit, so it would reproduce nothing
        case np.ndarray() if value.dtype.kind == "O":
            return {"objects": each(*value)}
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case pd.DataFrame():
            if value.dtypes.nunique() > 1 or value.to_numpy().dtype.kind == "O":
                columns = [column.to_numpy() for _, column in value.items()]
                return {"columns": each(columns, value.index, value.columns)}
            return {"frame": each(value.to_numpy(), value.index, value.columns)}
        case Labels():
            return {"labels": each(value.kind, value.shape, value.names, value.indexes)}
        case _ if hasattr(value, "dims"):
            return {"labelled": each(*strip(value))}
        case Timeline():
            return {"timeline": each(*vars(value).values())}
        case pd.MultiIndex():
            return {"multi_index": each(*map(value.get_level_values, range(value.nlevels)))}
        case pd.RangeIndex():
            return {"range_index": each(value.start, value.stop, value.step, value.name)}
        case pd.CategoricalIndex():
            return {"categories": each(value.codes, value.categories, value.ordered, value.name)}
        case pd.PeriodIndex():
            return {"periods": each(value.asi8, value.freqstr, value.name)}
        case pd.IntervalIndex():
            return {"intervals": each(value.left, value.right, value.closed, value.name)}
        case pd.DatetimeIndex() if value.tz is not None:
            return {"zoned": each(value.tz_convert(None), str(value.tz))}
        case pd.Index() if rate := _rate_of(value):
            return {"sample_times": each(len(value), rate, value.name)}
        case pd.Index():
            return {"index": each(value.to_numpy(), value.name)}
        case Estimator():
            parts = {"parameters": value.get_params(deep=False), "fitted": value._fitted_state()}
            encoded = {part: dict(zip(d, each(*d.values()))) for part, d in parts.items()}
            return {"estimator": {"name": type(value).__name__, **encoded}}
        case _ if type(value) is PARTS.get(type(value).__name__):
            return {"part": each(type(value).__name__, vars(value))}
    raise InputError(
        f"A {type(value).__name__} cannot be saved. Use numbers, text or dates as labels."
    )


def _rate_of(index: pd.Index) -> int:
    """The rate, if these are the times of a long recording, which would outweigh its model."""
    if index.dtype != float or len(index) < 10_000 or not 1e-9 < index[1] <= 1:
        return 0
    rate = round(1 / index[1])
    return rate * index.equals(sample_times(len(index), rate))


def _objects(*items: Any) -> Any:
    return np.fromiter(items, dtype=object, count=len(items))


_BUILDERS: dict[str, Any] = {
    "tuple": lambda *items: items,
    "objects": _objects,
    "dict": lambda *items: dict(items),
    "part": lambda name, fields: PARTS[find(name).name](**fields),
    "sparse": lambda data, rows, columns, shape: sparse.csr_array((data, (rows, columns)), shape),
    "series": pd.Series,
    "frame": pd.DataFrame,
    "columns": lambda columns, index, names: pd.DataFrame(dict(enumerate(columns)), index).set_axis(
        names, axis=1
    ),
    "labels": Labels,
    "labelled": lambda values, labels: labels.attach(values),
    "timeline": Timeline,
    "multi_index": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "range_index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "categories": lambda codes, categories, ordered, name: pd.CategoricalIndex(
        pd.Categorical.from_codes(codes, categories, ordered), name=name
    ),
    "periods": lambda ordinals, freq, name: pd.PeriodIndex.from_ordinals(
        ordinals, freq=freq, name=name
    ),
    "intervals": pd.IntervalIndex.from_arrays,
    "zoned": lambda index, zone: index.tz_localize("UTC").tz_convert(zone),
    "sample_times": lambda count, rate, name: sample_times(count, rate).rename(name),
    "index": lambda values, name: pd.Index(values, name=name, tupleize_cols=False),
}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    match kind:
        case "array":
            return np.load(io.BytesIO(archive.read(f"{content}.npy")), allow_pickle=False)
        case "timestamp":
            return pd.Timestamp(content)
        case "date":
            return datetime.date.fromisoformat(content)
        case "estimator":
            parameters, fitted = (
                {key: _decode(item, archive) for key, item in content[part].items()}
                for part in ("parameters", "fitted")
            )
            model = find_estimator(content["name"])(**parameters)
            vars(model).update({key: item for key, item in fitted.items() if key.endswith("_")})
            return model
    return _BUILDERS[kind](*_decode(content, archive))
