"""Pictures of recordings: waveforms and spectrograms."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seqfactor.methods.embedding.stft import STFT
from seqfactor.numerics.products import Array
from seqfactor.report.evidence import WIDTH
from seqfactor.report.panels import BLUE, NotebookFigure, draw_curve, short, style
from seqfactor.report.result import Result

_COLUMNS = 800  # of a picture that is drawn from a reduced copy
_MOST_ROWS = 8
_RANGE = 70  # decibels


def draw_spectrogram(ax: Axes, like: xr.DataArray, power: Array, loudest: float) -> Any:
    """Power in decibels below the loudest, along the first two axes of ``like``."""
    times, frequencies = (like[name].values for name in like.dims[:2])
    levels = 10 * np.log10(np.maximum(power / (loudest or 1.0), 1e-30))
    look: Any = {"vmin": -_RANGE, "vmax": 0, "cmap": "magma", "rasterized": True}
    ax.set_ylabel(short(like.dims[1]))
    return ax.pcolormesh(times, frequencies, levels.T, **look)


def spectrogram_figure(result: Result) -> Figure:
    """The data's and the model's power, summed over the channels."""
    data = result.data
    both = (data.values, np.asarray(result.model.reconstruct()))
    powers = [np.nansum(np.square(a, dtype=float), tuple(range(2, a.ndim))) for a in both]
    figure = Figure(figsize=(WIDTH, 3), layout="constrained")
    for ax, title, power in zip(figure.subplots(1, 2), ("Data", "Model"), powers):
        image = draw_spectrogram(ax, data, power, powers[0].max())
        ax.set(title=title, xlabel=short(data.dims[0]))
    figure.colorbar(image, label="dB")
    return figure


def _draw_wave(ax: Axes, wave: xr.DataArray) -> None:
    """A long wave is drawn as its lowest and highest value in each column of the picture."""
    labels, values = wave.get_index(wave.dims[0]), wave.values
    if len(values) > 4 * _COLUMNS:
        firsts = np.linspace(0, len(values), _COLUMNS, endpoint=False, dtype=int)
        ends = [bound.reduceat(values, firsts) for bound in (np.fmin, np.fmax)]
        labels, values = labels[firsts.repeat(2)], np.column_stack(ends).ravel()
    draw_curve(ax, labels, values)
    ax.lines[-1].set(color=BLUE, lw=0.7)
    ax.margins(x=0)


def plot_separation(channels: xr.DataArray, sources: xr.DataArray, title: str) -> Figure:
    """The first few channels beside the first few sources. Audio also gets spectrograms."""
    sides = [side[:, :_MOST_ROWS] for side in (channels, sources)]
    rate, rows = channels.attrs.get("sample_rate"), max(side.shape[1] for side in sides)
    spectra = [_spectra(side, rate) for side in sides] if rate else []
    heights = [1, 1.7] if rate else [1]
    with style():
        size = (12, 0.7 + (2.3 if rate else 1.2) * rows)
        figure = NotebookFigure(figsize=size, layout="constrained")
        figure.suptitle(title)
        grid = figure.subplots(
            rows * len(heights), 2, sharex=True, squeeze=False, height_ratios=heights * rows
        )
        for column, (side, whole) in enumerate(zip(sides, (channels, sources))):
            axes, count = grid[:, column].reshape(rows, -1), side.shape[1]
            for k, (first, *rest) in enumerate(axes[:count]):
                _draw_wave(first, side[:, k])
                more = f" (of {whole.shape[1]})" * (whole.shape[1] > count)
                first.set_title(short(side.get_index(side.dims[1])[k]) + more)
                for ax in rest:
                    power = spectra[column].values[:, :, k]
                    image = draw_spectrogram(ax, spectra[column], power, float(spectra[0].max()))
                    first.sharey(grid[0, 0])
            axes[count - 1, -1].set_xlabel(short(side.dims[0]))
            axes[count - 1, -1].tick_params(labelbottom=True)
            for ax in axes[count:].flat:
                ax.remove()
        if rate:
            figure.colorbar(image, ax=figure.axes, label="dB", shrink=min(1, 1.5 / rows), pad=0.01)
    return figure


def _spectra(waves: xr.DataArray, rate: int) -> xr.DataArray:
    window = 2 ** int(np.clip(np.log2(rate / 30), 4, 10))
    average = -(-2 * len(waves) // (window * _COLUMNS))
    return STFT(window, step=window // 2, output="power", average=average).fit_transform(waves)
