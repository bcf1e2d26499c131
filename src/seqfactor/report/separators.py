"""The picture of a time-frequency separator: its cost, and where and how each source sounds."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from seqfactor.numerics.products import Array
from seqfactor.report.panels import BLUE, NotebookFigure, short, style


def _covariances(model: Any) -> Array:
    """(bins, sources, channels, channels), each up to a factor."""
    if hasattr(model, "spatial_"):
        return np.asarray(model.covariances_)
    mixing = model.mixing_ / np.abs(model.mixing_).max()
    gains = model.gains_[:, :, 0] if hasattr(model, "gains_") else np.eye(model.n_sources_)[None]
    return np.asarray((mixing[:, None] * gains.mT[:, :, None]) @ mixing[:, None].conj().mT)


def _decibels(power: Array, unit: Any) -> Array:
    return 10 * np.log10(np.maximum(power, 1e-300) / np.maximum(unit, 1e-300))


def _curves(model: Any) -> dict[str, Array]:
    """For each panel, a column for each source."""
    if hasattr(model, "groups_"):
        members = model.groups_[:, None] == np.arange(model.n_sources_)
        spectra = model.components_.T * model.levels_[0] @ members
        return {"Spectrum (dB)": _decibels(spectra, spectra.max())}
    covariances, first = _covariances(model), model.reference_
    heard = np.einsum("fnmm->m", covariances).real > 0
    second = next((k for k in np.flatnonzero(heard) if k != first), first)
    pair = " against ".join(short(model._channel_names()[k]) for k in (second, first))
    levels = (covariances[:, :, k, k].real for k in (second, first))
    return {
        f"Level of {pair} (dB)": _decibels(*levels),
        f"Phase of {pair} (radians)": np.angle(covariances[:, :, second, first]),
    }


def plot_separator(model: Any, count: int) -> Figure:
    model._check_fitted()
    curves, unit = _curves(model), "Frequency (Hz)" if model.rate_ else "Bin"
    frequencies = np.arange(model.n_bins_) * (model.rate_ / model.window_ if model.rate_ else 1)
    marks: Any = {"marker": ".", "ls": "", "ms": np.clip(60 / model.n_bins_**0.5, 1.5, 6)}
    with style():
        figure = NotebookFigure(figsize=(12, 3.4), layout="constrained")
        cost, *axes = figure.subplots(1, 1 + len(curves), width_ratios=[1] + [2] * len(curves))
        cost.plot(np.arange(model.n_iter_) + 1, model.history_, color=BLUE)
        cost.set(title="Cost per cell", xlabel="Iteration")
        for ax, (title, values) in zip(axes, curves.items()):
            for k, column in enumerate(values.T[:count]):
                label = f"Source {k + 1} ({model.shares_[k]:.0%})"
                ax.plot(frequencies, column, label=label, **marks if len(curves) > 1 else {})
            ax.set(title=title, xlabel=unit)
        figure.legend(*ax.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure
