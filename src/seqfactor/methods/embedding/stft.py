"""The short-time Fourier transform: a sequence as the spectra of its tapered windows."""

from dataclasses import KW_ONLY, replace
from math import prod
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError, require_memory
from seqfactor.core.labels import Labels, match
from seqfactor.core.ordering import as_dates, coordinates, sampling_rate
from seqfactor.core.parameters import (
    POSITIVE_INT,
    Flag,
    OptionalPositiveInt,
    PositiveInt,
    Rule,
    is_integer,
    one_of,
    one_or_many,
)
from seqfactor.core.sequences import SequenceModel, Timeline, are_several, one_or_all
from seqfactor.core.tensors import numeric
from seqfactor.numerics.products import Array
from seqfactor.numerics.stft import Frames, hann

WINDOW = Rule("a whole number of at least 2", lambda v: is_integer(v) and v >= 2)


@estimator
class STFT(TransformerMixin, SequenceModel):
    """Turn channels into a tensor of time x frequency x channel, and back.

    ``out[k, f, c] = sum_j taper[j] X[start(k) + j, c] exp(-2 pi i f j / window)``, where frames
    start at multiples of ``step``, and zeros stand beyond both ends. The inverse is the
    least-squares overlap-add [1]_. Labelled data give a DataArray, in which a frame is labelled by
    its centre, and the second axis is named for its unit: ``frequency_Hz``, ``frequency_per_day``.
    A frame that touches a gap is NaN in that channel.

    Parameters
    ----------
    window : int, default=1024
        Samples in a frame. There are ``window // 2 + 1`` frequencies.
    step : int, optional
        The hop between frames; by default a quarter of the window.
    taper : str, tuple or array, default="hann"
        What `scipy.signal.get_window` takes, in its periodic form; or the weights themselves.
    output : {"complex", "magnitude", "power"}, default="complex"
        Only complex spectra can be inverted.
    average : int, default=1
        For magnitudes and powers: average the power of this many frames at a time. It shortens
        the tensor of a long recording, and every sample still counts.
    detrend : bool, default=False
        Subtract each frame's mean under the taper, so that offsets do not swamp the spectra.
    edge : {"pad", "drop"}, default="pad"
        "drop" leaves out the frames that overhang an end, where the jump to zero looks like a
        click. Neither this nor ``detrend`` can be inverted.
    order : axis or None, default=0
        The ordered axis, which comes first in the result. Its labels give the units.

    Attributes
    ----------
    frequencies_ : array of shape (window // 2 + 1,)
    frequency_unit_ : str
        "Hz" if the labels are seconds or milliseconds, else such as "cycles per day".
    taper_, step_
        The weights and the hop that are used.

    References
    ----------
    .. [1] Griffin and Lim (1984), IEEE Trans. Acoust. Speech Signal Process. 32, 236.

    Examples
    --------
    >>> import numpy as np, seqfactor as sf
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> model = sf.STFT(64)
    >>> (spectra := model.fit_transform(X)).shape
    (66, 33, 2)
    >>> np.allclose(model.inverse_transform(spectra), X)
    True
    """

    window: Annotated[int, WINDOW] = 1024
    _: KW_ONLY
    step: OptionalPositiveInt = None
    taper: Any = "hann"
    output: Annotated[str, one_of("complex", "magnitude", "power")] = "complex"
    average: PositiveInt = 1
    detrend: Flag = False
    edge: Annotated[str, one_of("pad", "drop")] = "pad"

    widens: ClassVar[bool] = False

    def _fit(self, sequences: list[Array]) -> None:
        if self.average > 1 and self.output == "complex":
            raise InputError(f"average={self.average} needs output='magnitude' or 'power'.")
        if self.edge == "drop":
            self._require(sequences, self.window, f"window={self.window}")
        require_memory(64 * self.window, f"window={self.window}", "Use a shorter one.")
        self.taper_, self.step_ = self._weights(), self.step or max(self.window // 4, 1)
        cover = self._frames.cover if self.step_ <= self.window else np.zeros(1)
        if cover.min() <= 1e-8 * cover.max():
            raise InputError(
                f"With step={self.step_} and window={self.window}, this taper gives some samples "
                "no weight in any frame. Use a smaller step."
            )
        rate, self.frequency_unit_ = sampling_rate(self.timelines_[0].step, self.timelines_[0].unit)
        self.frequencies_ = np.arange(self.window // 2 + 1) * rate / self.window
        self.shape_ = sequences[0].shape[1:]

    def _weights(self) -> Array:
        if isinstance(self.taper, str) and self.taper == "hann":
            return hann(self.window)
        from scipy.signal import get_window  # slow to import

        try:
            named = isinstance(self.taper, str) or isinstance(self.taper[0], str)
            spelt = tuple(self.taper) if isinstance(self.taper, list) else self.taper
            weights = get_window(spelt, self.window) if named else np.array(self.taper, float)
        except ValueError, TypeError, LookupError:
            weights = np.empty(0)
        if weights.shape != (self.window,) or not np.isfinite(weights).all():
            raise InputError(
                "taper is not valid: give a window of scipy.signal.get_window, such as 'hamming' "
                f"or ('kaiser', 8), or {self.window:,} weights."
            )
        return weights

    @property
    def _frames(self) -> Frames:
        return Frames(self.taper_, self.step_, self.detrend)

    def _kept(self, samples: int) -> range:
        """The numbers of the frames that the result holds."""
        frames = self._frames
        if self.edge == "pad":
            return range(frames.count(samples))
        return range(
            frames.lead // frames.step, (frames.lead + samples - self.window) // frames.step + 1
        )

    def _labels(self, line: Timeline) -> Labels:
        """The labels of the result."""
        kept, labels, known = self._kept(line.length), line.labels, self.timelines_[0].labels
        if known.kind != "array" and len(known.shape) == len(labels.shape):
            labels = replace(labels, names=known.names)  # a table's axes may be unnamed
        firsts = np.arange(kept.start, kept.stop, self.average)
        middles = (firsts + np.minimum(firsts + self.average, kept.stop) - 1) / 2
        times = _times(line, middles * self.step_ - self._frames.lead + self.window // 2)
        others = [d for d in range(len(self.shape_) + 1) if d != line.axis][: len(self.shape_)]
        frequency = "_".join(["frequency", *self.frequency_unit_.removeprefix("cycles").split()])
        frequency += "_" * (frequency in labels.names)
        return Labels(
            "array" if labels.kind == "array" else "xarray",
            (len(times), len(self.frequencies_), *self.shape_),
            (labels.names[line.axis], frequency, *(labels.names[d] for d in others)),
            (times, pd.Index(self.frequencies_), *(labels.indexes[d] for d in others)),
        )

    def fit_transform(self, X: Any, y: object = None) -> Any:
        """Fit, and return the spectra."""
        return self._transformed(self._fit_converted(X), self.timelines_, self.dtype_, X)

    def transform(self, X: Any) -> Any:
        """The spectra, as frames x frequencies x channels. A single series has no third axis."""
        return self._transformed(*self._new_sequences(X), X)

    def _transformed(
        self, sequences: list[Array], lines: list[Timeline], dtype: str, X: Any
    ) -> Any:
        found, kind = [], np.result_type(dtype, 1j if self.output == "complex" else 1.0)
        for values, line in zip(sequences, lines):
            if not (kept := self._kept(len(values))):
                self._require([values], self.window, f"window={self.window}")
            cells = -(-len(kept) // self.average) * len(self.frequencies_) * prod(self.shape_)
            remedy = "Use a longer step, or output='power' with average."
            require_memory(cells * kind.itemsize, "The spectra", remedy)
            wave, labels = values.reshape(len(values), -1), self._labels(line)
            if self.output == "complex":
                spectra = self._frames.forward(wave, kept.start, kept.stop, kind)
            else:
                spectra = self._frames.sizes(wave, kept, self.average, self.output == "power", kind)
            found.append(labels.attach(spectra.reshape(labels.shape)))
        return one_or_all(found, are_several(X))

    def inverse_transform(self, spectra: Any, length: Any = None) -> Any:
        """The waveform whose spectra are nearest to these, and so the original if they are its own.

        The spectra of the training data, masked or not, get its length and labels back. For another
        recording give its ``length`` in samples (a list for several); that gives an array.
        """
        self._check_fitted()
        if self.output != "complex":
            raise InputError(
                f"output={self.output!r} has no phases, so it cannot be inverted. Multiply the "
                "spectra of output='complex' by a mask, such as component / total, and invert that."
            )
        if self.edge == "drop" or self.detrend:
            raise InputError("What edge='drop' or detrend removes is lost. To invert, use neither.")
        given = spectra if (several := are_several(spectra)) else [spectra]
        if length is not None:
            one_or_many(POSITIVE_INT).check("length", length)
        lengths = length if np.ndim(length) else [length] * len(given)
        if len(lengths) != len(given):
            raise InputError(f"length={length!r} is not valid: give one for each recording.")
        lines = self.timelines_ if len(given) == len(self.timelines_) else self.timelines_[:1]
        return one_or_all(list(map(self._wave, given, lines * len(given), lengths)), several)

    def _wave(self, given: Any, line: Timeline, length: int | None) -> Any:
        values, labels = numeric(given, allow_complex=True)
        known = self._labels(line)
        if values.dtype.kind != "c":
            raise InputError(
                "These spectra are real, and magnitudes cannot be inverted. Multiply the complex "
                "spectra by a mask, such as component / total, and invert that."
            )
        if labels.kind == known.kind == "xarray":
            values, labels = match(values, labels, known, 0)
        if values.shape[1:] != known.shape[1:]:
            raise InputError(
                f"These spectra have the shape {values.shape}; give them as transform does, in the "
                f"shape {known.shape}."
            )
        samples = line.length if length is None else length
        if len(values) != self._frames.count(samples):
            raise InputError(
                f"{samples:,} samples make {self._frames.count(samples):,} frames, and these are "
                f"{len(values):,}. Give the recording's number of samples as length=."
            )
        wave = self._frames.inverse(values.reshape(*values.shape[:2], -1), samples)
        wave = wave.astype(values.real.dtype, copy=False).reshape(samples, *self.shape_)
        times = labels.indexes[0]
        own = length is None and (times is None or times.equals(known.indexes[0]))
        return line.attach(wave) if own else wave


def _times(line: Timeline, places: Array) -> pd.Index:
    """The labels of these places on the grid, which may lie between steps or beyond the ends."""
    index = line.labels.index(line.axis)
    if line.unit == "steps" or (found := coordinates(index, None)) is None:
        return pd.Index(places)
    moves = places * line.step
    if (dates := as_dates(index)) is not None or index.dtype.kind == "m":
        first = (index if dates is None else dates).min()
        return first + pd.to_timedelta(np.rint(moves * 86400e6), "us")
    first = found.values.min()
    return pd.Index(first * 10**moves if line.unit.startswith("log10") else first + moves)
