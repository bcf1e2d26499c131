"""The converter for waveforms and their spectra: frames, rate, offsets and channel names."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, counted, listing, warn
from seqfactor.core.labels import Labels, positions_of
from seqfactor.core.parameters import (
    POSITIVE_INT,
    Axis,
    OptionalPositiveInt,
    or_auto,
)
from seqfactor.core.sequences import SequenceModel, Timeline
from seqfactor.methods.separation.recording import (
    Recording,
    means_of,
    offsets_of,
    rate_of,
    window_for,
)
from seqfactor.numerics.products import Array
from seqfactor.numerics.stft import Frames, hann


class _Framed(SequenceModel):
    lags_: Array
    n_channels_: int


@dataclass(eq=False, repr=False)
class WaveformModel(_Framed):
    """A model of real samples x channels, or of complex frames x bins x channels."""

    _: KW_ONLY
    window: Annotated[int | str, or_auto(POSITIVE_INT)] = "auto"
    step: OptionalPositiveInt = None
    reference_channel: Axis = 0

    takes_gaps: ClassVar[bool] = False
    takes_complex: ClassVar[bool] = True
    widens: ClassVar[bool] = False

    @property
    def _echoes(self) -> int:
        """The frames for which a source's variance lingers."""
        return 0

    def _fit_converted(self, X: Any, **extras: Any) -> list[Array]:
        sequences = super()._fit_converted(X)
        line = self.timelines_[0]  # the model keeps nothing for each sample
        self.labels_ = line.labels.along(line.axis, 0, None)
        self.timelines_ = [replace(line, labels=self.labels_, places=None)]
        return sequences

    def _usual_window(self, samples: int) -> int:
        return window_for(self.rate_, samples, self.n_channels_, len(self.lags_) - 1)

    def _choose_frames(self, sequences: list[Array]) -> None:
        first = sequences[0]
        self.window_ = self.step_ = self.rate_ = None
        self.offset_ = np.zeros(self.n_channels_)
        if first.ndim == 2 and not np.iscomplexobj(first):
            self.rate_, self.offset_ = rate_of(self.timelines_[0]), offsets_of(sequences)
            self.window_ = self._usual_window(sum(map(len, sequences)))
        if not isinstance(self.window, str):
            self.window_ = int(self.window)
        if self.window_:
            self.step_ = int(self.step or max(self.window_ // 4, 1))
            if 2 * self.step_ > self.window_:
                raise InputError(
                    f"step={self.step_} is more than half of window={self.window_}, so the frames "
                    "would not join up again. Lower the step, or give a longer window."
                )
        self.n_bins_ = self.window_ // 2 + 1 if self.window_ else first.shape[1]

    def _recording(self, values: Array) -> Recording:
        if values.ndim > 3 or np.iscomplexobj(values) != (values.ndim == 3):
            raise InputError(
                f"{type(self).__name__} takes a real waveform (samples x channels) or a complex "
                f"STFT (frames x bins x channels), and got {values.dtype} of shape {values.shape}."
            )
        if values.ndim == 3:
            if values.shape[1] != self.n_bins_:
                raise InputError(
                    f"The STFT has {values.shape[1]:,} bins, and the model's window gives "
                    f"{self.n_bins_:,}. Use the same window for both."
                )
            return Recording(values, None)
        if not self.window_ or not self.step_:
            raise InputError("The model was fitted to an STFT. Give it one, or fit with window=.")
        if self.offset_.any():  # each recording loses its own mean
            values = values - np.where(self.offset_, means_of([values]), 0.0)
        return Recording(values, Frames(hann(self.window_), self.step_))

    def _require_frames(self, frames: int, sequences: list[Array], excerpt: bool) -> None:
        taps, waves = len(self.lags_) - 1 + self._echoes, sequences[0].ndim == 2
        needed = 4 * self.n_channels_ * (1 + taps)
        if waves and self.window_ and self.step_:
            frames -= self.window_ // self.step_ - 1  # those that hang over the ends
        if frames < needed:
            needs = (
                f"{type(self).__name__} needs {needed:,} frames with sound for "
                f"{counted(self.n_channels_, 'channel')}{f' and {taps} taps' * bool(taps)}"
            )
            if excerpt:
                raise InputError(f"{needs}, and max_frames leaves {max(frames, 0)}. Raise it.")
            held = f" in its {counted(sum(map(len, sequences)), 'sample')}" * waves
            shorter = ", or a shorter window" * (self.window != "auto" or not waves)
            raise InputError(
                f"The recording is too short: {needs}, and it has {max(frames, 0):,}{held}. Time "
                f"is the first axis. Give more of it{shorter}{', or fewer taps' * bool(taps)}."
            )

    def _warn_of_short(self) -> None:
        span = self.window_ / self.rate_ if self.rate_ and self.window_ else 1.0
        if self.window == "auto" and span < 0.03:
            warn(
                f"The recording is so short that a frame spans only {span:.2g} s. Sources with "
                "longer delays or echoes, as in a room, will stay mixed."
            )

    def _channel_names(self) -> pd.Index:
        line = self.timelines_[0]
        others = [axis for axis in range(len(line.labels.shape)) if axis != line.axis]
        return line.labels.index(others[-1]) if others else pd.RangeIndex(1)

    def _reference(self, names: pd.Index) -> int:
        asked = self.reference_channel
        if (isinstance(asked, str) or names.dtype.kind in "iu") and asked in names:
            return int(np.argmax(names == asked))
        if isinstance(asked, str) or not -len(names) <= asked < len(names):
            raise InputError(
                f"reference_channel={asked!r} is not among the channels. Give one of "
                f"{listing(names)}, or a number from 0 to {len(names) - 1}."
            )
        return int(asked) % len(names)

    def _like(self, values: Array, labels: Labels, known: Timeline) -> tuple[Array, Labels]:
        if (values.ndim == 3) == (len(known.labels.shape) == 3):
            return super()._like(values, labels, known)
        if not hasattr(self, "labels_"):
            raise InputError("Give all recordings as waveforms, or all as STFTs.")
        # Spectra for a model of a waveform, or the reverse: only the channels can be matched.
        if (channels := values.shape[-1] if values.ndim > 1 else 1) != self.n_channels_:
            raise InputError(f"X has {channels} channels, and the model has {self.n_channels_}.")
        given, wanted = labels.indexes[-1], known.labels.indexes[-1]
        if channels > 1 and given is not None and wanted is not None:
            if ((places := positions_of(wanted, given, labels.names[-1])) < 0).any():
                raise InputError(f"X has the channels {listing(given)}; give {listing(wanted)}.")
            values = values.take(places, axis=-1)
        return values, labels

    def _check_rate(self, rate: float | None, what: str) -> None:
        if rate and self.rate_ and abs(rate / self.rate_ - 1) > 1e-3:
            raise InputError(
                f"{what} at {rate:,.0f} Hz, and the model is fitted at {self.rate_:,.0f} Hz. "
                "Resample it."
            )

    def _new_recordings(self, X: Any) -> tuple[list[Array], list[Timeline], str]:
        self._check_fitted()
        known = self.timelines_[0]
        sequences, lines, dtype = self._convert(X, replace(known, unit="steps"))
        for values, line in zip(sequences, lines):
            self._check_rate(rate_of(line) if values.ndim < 3 else None, "This recording is")
            frames = (values.ndim == 3) - (len(known.labels.shape) == 3)
            step = known.step * float(self.step_ or 1) ** frames
            if line.unit == known.unit != "steps" and abs(line.step / step - 1) > 0.01:
                raise InputError(
                    f"The rows of X lie {line.step:.4g} {line.unit} apart, and the model takes "
                    f"{step:.4g}. Resample it, or give the STFT the model's step."
                )
        return [x[:, None] if x.ndim == 1 else x for x in sequences], lines, dtype
