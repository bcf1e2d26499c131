"""One model and one file: what `fit` and `apply` read, and what they give."""

from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import is_classifier

from seqfactor.io.categorical import read_categorical
from seqfactor.io.reading import read


def _is_distribution(model: Any) -> bool:
    return hasattr(model, "handle_unknown")


def fit_file(model: Any, path: Path, inputs: dict[str, Any], reading: dict[str, Any]) -> str:
    """Fit the model, and describe the fit."""
    if not _is_distribution(model):
        model.fit(read(path, **reading), **inputs)
        error = f", relative error {model.error_:.4g}" if hasattr(model, "error_") else ""
        return f"Rank {getattr(model, 'ranks_', model.n_components_)}{error}"
    data = read_categorical(path, "rows" if is_classifier(model) else model.input, **reading)
    kind = "rows" if isinstance(data, pd.DataFrame | pd.Series) else "tensor"
    model.set_params(input=kind).fit(data, **inputs)
    if hasattr(model, "kl_divergence_"):
        return f"{model.n_parameters_:,} parameters, divergence {model.kl_divergence_:.4g}"
    return f"{model.n_parameters_:,} parameters, log likelihood {model.log_likelihood_:.7g}"


def apply_file(
    model: Any, path: Path, inputs: dict[str, Any], reading: dict[str, Any]
) -> tuple[Any, str]:
    """The model's result for each sample, or a tensor with its gaps filled; and words for it."""
    if not _is_distribution(model):
        method = model.transform if hasattr(model, "transform") else model.predict
        scores = method(read(path, **reading), **inputs)
        return scores, f"Scores of {len(scores):,} samples"
    data = read_categorical(path, "rows" if model.input_ == "rows" else "auto", **reading)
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
