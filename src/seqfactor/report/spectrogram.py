"""The analysis of a spectrogram, in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from seqfactor.core.errors import counted, percent
from seqfactor.core.ordering import quantity
from seqfactor.numerics.products import Array
from seqfactor.report.findings import fit_cautions, label_text
from seqfactor.report.result import Result


def peak_frequencies(model: Any) -> Array:
    """Where each spectrum peaks: the top of a parabola through the logarithms of three bins.

    It is NaN for a peak in the lowest two, which is drift.
    """
    spectra = model.factors_[1]
    top = spectra.argmax(axis=0)
    logs = np.log(np.pad(spectra, [(1, 1), (0, 0)], "reflect") + 1e-9)
    before, at, after = (logs[top + k, np.arange(len(top))] for k in range(3))
    shifts = 0.5 * (after - before) / (2 * at - before - after).clip(1e-9)
    return np.where(top > 1, top + shifts, np.nan) * model.labels_.index(1)[1]


def _steady(model: Any) -> Array:
    courses = model.factors_[0][model.factors_[0].any(axis=1)]
    low, high = np.quantile(courses, [0.1, 0.9], axis=0)
    return low > 0.35 * high


def _broad(model: Any) -> Array:
    """Whether each spectrum has next to none of its power in narrow peaks."""
    spectra = model.factors_[1]
    floors = median_filter(spectra, (min(15, len(spectra)), 1), mode="mirror")
    return np.sum((spectra - floors).clip(0) ** 2, axis=0) < 0.1


def backgrounds(model: Any) -> Array:
    """Which components are steady and have no narrow peak, as noise is."""
    return _steady(model) & _broad(model)


@dataclass(frozen=True, repr=False)
class SpectrogramResult(Result):
    """``data`` is the tensor of magnitudes, and the model's ``stft_`` makes it from a recording."""

    @property
    def findings(self) -> list[str]:
        subject = counted(self.rank, "component explains", "components explain")
        stft = self.model.stft_
        return [
            f"{subject} {percent(self.explained)} of the spectrogram's sum of squares.",
            *self._descriptions(),
            *fit_cautions(self),
            *[
                f"Each point in time averages {stft.step_ * stft.average:,} samples, so what "
                "comes and goes faster looks steady. Analyse an excerpt to see it."
            ]
            * (stft.average > 4),
            f"Frequencies under {self._frequency(2 * stft.frequencies_[1])} apart blur together, "
            "and slower ones are partly lost. Nothing was tested for rhythm: frames overlap, and "
            "noise too has a highest peak.",
        ]

    @property
    def summary(self) -> dict[str, Any]:
        stft = self.model.stft_
        made = {"window": stft.window, "step": stft.step_, "average": stft.average}
        return super().summary | {"spectrogram": made, "frequency_unit": stft.frequency_unit_}

    def _frequency(self, value: float) -> str:
        return f"{quantity(value, '')} {self.model.stft_.frequency_unit_}"

    def _descriptions(self) -> Iterator[str]:
        model, table = self.model, self.components
        times, frequencies = model.labels_.index(0), model.labels_.index(1)
        traits = zip(table["share"], table["frequency"], _steady(model), _broad(model))
        for k, (share, peak, steady, broad) in enumerate(traits):
            course, spectrum, *gains = (factor[:, k] for factor in model.factors_)
            if not model.weights_[k]:
                continue
            low, high = frequencies[_most_of(spectrum)]
            what = f"peaks at {self._frequency(peak)}"
            if broad:
                what = f"spreads from {quantity(low, '')} to {self._frequency(high)}"
            elif np.isnan(peak):
                what = "drifts too slowly for this window to give it a frequency"
            elif peak < 4 * frequencies[1]:
                what += ", as mere drift can under this window"
            first, last = (_time_text(times, place) for place in _most_of(course))
            when = f"lies mostly from {times.name} {first} to {last}"
            if steady:
                when = "lasts throughout" + ", as background noise does" * int(broad)
            leaders = [
                _named(model.labels_.index(axis), gain.argmax())
                for axis, gain in enumerate(gains, 2)
                if len(gain) > 1
            ]
            where = f" It is strongest in {' and '.join(leaders)}." * bool(leaders)
            yield f"Component {k + 1} ({percent(share)}) {what}, and {when}.{where}"


def _named(labels: pd.Index, place: int) -> str:
    label = labels[place]
    return label if isinstance(label, str) else f"{labels.name} {label_text(label)}"


def _most_of(factor: Array) -> Array:
    """The positions between which a unit factor has 90% of its power."""
    return np.searchsorted(np.cumsum(factor**2), [0.05, 0.95]).clip(max=len(factor) - 1)


def _time_text(times: Any, place: int) -> str:
    """A frame's time, with no more digits than tell it from the next."""
    step = times[1] - times[0]
    if times.dtype.kind == "f":
        return f"{times[place]:,.{max(0, int(np.ceil(-np.log10(step))))}f}"
    units = [unit for unit in ("D", "min", "s", "ms") if step >= pd.Timedelta(1, unit)]
    return label_text(times[place].round([*units, "us"][0]))
