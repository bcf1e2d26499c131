"""One model and one file: what `fit` and `apply` read, and what they give."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from seqfactor.core.errors import InputError
from seqfactor.io.audio import AUDIO
from seqfactor.io.categorical import COUNT, read_categorical
from seqfactor.io.reading import read
from seqfactor.io.writing import check_outputs, write_to
from seqfactor.workflows.placing import Site
from seqfactor.workflows.separation.choice import is_separator
from seqfactor.workflows.separation.files import apply_separator


def _is_distribution(model: Any) -> bool:
    return hasattr(model, "handle_unknown")


def _rows(path: Path, reading: dict[str, Any]) -> pd.DataFrame | pd.Series:
    """Rows; or their tally, if a column is called count or is given as the value."""
    rows = read_categorical(path, "rows", **reading)
    if not isinstance(rows, pd.DataFrame | pd.Series):
        return rows.to_series().dropna()
    named = [name for name in rows if COUNT.fullmatch(str(name))] if rows.ndim == 2 else []
    keys = [name for name in rows if name not in named]
    if (
        len(named) == 1
        and len(keys) > 1
        and rows[named[0]].dtype == "Int64"
        and not rows.duplicated(keys).any()
    ):
        print(f"Each row counts {named[0]!r} times.", file=sys.stderr)
        return rows.set_index(keys)[named[0]].astype(float)
    return rows


def _numbers(model: Any, path: Path, reading: dict[str, Any], site: Site) -> Any:
    """A labelled array; or, for a model of symbols, a column of text beside any labels."""
    if getattr(model, "by_chunks", False) or site != Site():
        return site.sent(site.place(path, reading))
    try:
        return read(path, **reading)
    except InputError:
        if getattr(model, "emission", "gaussian") == "gaussian":
            raise
        rows = read_categorical(path, "rows", **reading)
        if rows.shape[1:] == (2,) and rows.iloc[:, 0].is_unique:
            rows = rows.set_index(rows.columns[0])
        if rows.shape[1:] != (1,):
            raise
        return rows


def fit_file(
    model: Any, path: Path, inputs: dict[str, Any], reading: dict[str, Any], site: Site
) -> str:
    """Fit the model, and describe the fit."""
    site.require(model)
    if not _is_distribution(model):
        model.fit(_numbers(model, path, reading, site), **inputs)
        if (
            rank := getattr(model, "ranks_", None) or getattr(model, "n_components_", None)
        ) is None:
            return type(model).__name__
        return f"Rank {rank}" + (
            f", relative error {model.error_:.4g}" if hasattr(model, "error_") else ""
        )
    data = (
        _rows(path, reading)
        if is_classifier(model)
        else read_categorical(path, model.input, **reading)
    )
    kind = "rows" if isinstance(data, pd.DataFrame | pd.Series) else "tensor"
    model.set_params(input=kind).fit(data, **inputs)
    if hasattr(model, "kl_divergence_"):
        return f"{model.n_parameters_:,} parameters, divergence {model.kl_divergence_:.4g}"
    return f"{model.n_parameters_:,} parameters, log likelihood {model.log_likelihood_:.7g}"


def scoring_method(model: Any) -> Any:
    """The method for new data, whose signature names any further inputs."""
    names = ("transform", "predict", "score_samples")
    if hasattr(model, "monitor"):
        return model.predict if is_regressor(model) else model.monitor
    if not any(hasattr(model, name) for name in names):
        command = "forecast" if hasattr(model, "forecast") else "cluster"
        raise InputError(f"{type(model).__name__} takes no new data. Use `seqfactor {command}`.")
    return next(getattr(model, name) for name in names if hasattr(model, name))


def apply_model(
    model: Any,
    path: Path,
    inputs: dict[str, Any],
    out: Path | None,
    force: bool,
    reading: dict[str, Any],
    site: Site,
) -> str:
    """Write what the model makes of a file, and say what that is."""
    site.require(model)
    if is_separator(model):
        return apply_separator(model, path, out, force, reading)
    if out is not None and out.suffix.lower() in AUDIO:
        raise InputError(f"{type(model).__name__} gives a table, not audio. Name a .csv file.")
    check_outputs(path, {"--out": out}, force)
    result, words = _applied(model, path, inputs, reading, site)
    write_to(out, result)
    return f"{words}: {out}"


def _applied(
    model: Any, path: Path, inputs: dict[str, Any], reading: dict[str, Any], site: Site
) -> tuple[Any, str]:
    """The model's result for each sample, or a tensor with its gaps filled; and words for it."""
    if not _is_distribution(model):
        scores = scoring_method(model)(data := _numbers(model, path, reading, site), **inputs)
        if hasattr(model, "shift_table"):
            shifts = model.shift_table(data).rename(columns=lambda name: f"{name}_shift")
            scores = pd.DataFrame(np.asarray(scores), shifts.index, model.get_feature_names_out())
            scores = pd.concat([scores, shifts], axis=1)
        return scores, f"Scores of {len(scores):,} samples"
    data = read_categorical(path, "rows" if model.input_ == "rows" else "auto", **reading)
    if isinstance(data, pd.DataFrame):
        # Beside all of the model's columns, others are identifiers or counts, and label the rows.
        known = list(map(str, model.labels_.names))
        further = [name for name in data if str(name) not in known]
        if further and set(known[: len(known) - is_classifier(model)]) <= set(map(str, data)):
            data = data.set_index(further, append=data.index.name != "row")
    if not isinstance(data, pd.DataFrame | pd.Series):
        return model.impute(data).rename(data.name), "The data, with their gaps filled"
    if is_classifier(model):
        table = model.conditional(data, label := model.labels_.names[-1])
        table = pd.concat([table.idxmax(axis=1).rename(label), table.add_prefix("p_")], axis=1)
    else:
        table = model.score_samples(data).to_frame()
        if getattr(model, "components", "auto") != "auto":
            table = pd.concat([table, model.memberships(data)], axis=1)
    return table, f"Scores of {len(table):,} samples"
