"""What the time-frequency separators share: waveforms or spectra in, and sources out."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from math import exp
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from seqfactor.core.driver import Driver, Iteration, record
from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    POSITIVE_INT,
    Axis,
    NonNegative,
    OptionalPositiveInt,
    PositiveInt,
    or_auto,
)
from seqfactor.core.progress import Progress
from seqfactor.core.sequences import SequenceModel, Timeline, are_several, one_or_all
from seqfactor.methods.separation.channels import Channels, Survey
from seqfactor.methods.separation.recording import (
    Recording,
    excerpt_of,
    offsets_of,
    rate_of,
    window_for,
)
from seqfactor.methods.separation.solver import Excerpt, filtered
from seqfactor.numerics.products import Array
from seqfactor.numerics.stft import Frames, hann

_BLOCK = 2**21  # cells that are separated at a time

PARAMETERS = """window : int or "auto", default="auto"
    Samples in a frame of a waveform. "auto" is about 0.25 s (0.2 s with ``ar_taps``), at the rate
    of the labels or else at 16 kHz, and less if the recording is short.
step : int, optional
    The hop between frames; a quarter of the window by default.
reference_channel : int or label, default=0
    The sources come as this channel hears them, and add up to it.
max_frames : int or "auto", default="auto"
    The model is fitted to at most this many frames, evenly spread, and then separates them all.
    "auto" keeps them under 1 GB.
max_iter : int, default=500
tol : float
    Stop when an iteration lowers the cost by less than this, in nats per cell and per frame
    that the filters span. 0 runs all.
order : axis or None, default=0
    The axis of time. Rows are sorted by its labels; None takes them as they stand."""


def documented[Class: type](cls: Class) -> Class:
    """Put the shared parameters into a separator's docstring."""
    cls.__doc__ = (cls.__doc__ or "").replace("{shared}", PARAMETERS)
    return cls


@dataclass(eq=False, repr=False)
class Separator(TransformerMixin, SequenceModel):
    """A model whose ``demixing_`` gives outputs in each bin, which ``_split`` shares among sources.

    ``demixing_[bin]`` acts on a frame stacked on those ``lags_`` before it, and ``mixing_[bin]``
    takes outputs back to the channels.
    """

    _: KW_ONLY
    window: Annotated[int | str, or_auto(POSITIVE_INT)] = "auto"
    step: OptionalPositiveInt = None
    reference_channel: Axis = 0
    max_frames: Annotated[int | str, or_auto(POSITIVE_INT)] = "auto"
    max_iter: PositiveInt = 500
    tol: NonNegative = 1e-3

    takes_gaps: ClassVar[bool] = False
    takes_complex: ClassVar[bool] = True
    widens: ClassVar[bool] = False
    _is_spatial: ClassVar[bool] = True

    @abstractmethod
    def _sizes(self, channels: int) -> tuple[int, int]:
        """The numbers of sources and of outputs, given that of independent channels."""

    @abstractmethod
    def _separate(self, channels: Channels) -> Array:
        """Fit the model, with its loudest source first. Returns each one's power."""

    @abstractmethod
    def _split(self, outputs: Array, mixing: Array) -> Array:
        """From (bins, outputs, frames) to (bins, sources, rows of ``mixing``, frames)."""

    @property
    def _lags(self) -> Array:
        return np.zeros(1, int)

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

    def _fit(self, sequences: list[Array]) -> None:
        first = sequences[0] = sequences[0].reshape(len(sequences[0]), -1, *sequences[0].shape[2:])
        sequences[:] = [x.reshape(len(x), *first.shape[1:]) for x in sequences]
        self.lags_, self.n_channels_ = self._lags, first.shape[-1]
        self._choose_frames(sequences)
        recordings = list(map(self._recording, sequences))
        planes, mask = excerpt_of(recordings, self.max_frames, self.lags_[-1] + self._echoes)
        self._require_frames(int(mask.sum()), sequences)
        names = self._channel_names()
        survey = Survey(planes, mask, asked := self._reference(names))
        del planes
        faults, self.reference_ = survey.faults(names), survey.reference
        try:
            self.n_sources_, size = self._sizes(len(survey.kept))
        except InputError as error:
            raise InputError(f"{faults} {error}".strip()) from None
        if faults:
            moved = f", with {str(names[self.reference_])!r} as the reference" * (
                asked != self.reference_
            )
            warn(f"{faults} The fit uses the other {counted(len(survey.kept), 'channel')}{moved}.")
        if self._is_spatial and survey.is_thinner_than(self.n_sources_):
            warn(
                f"The channels are so alike that they seem to hold fewer sources than "
                f"{self.n_sources_}. Lower n_sources."
            )
        channels = survey.working(size, self._is_spatial and self.n_sources_ < len(survey.kept))
        del survey
        powers = self._separate(channels)
        self.shares_ = powers / powers.sum()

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
        values = values - self.offset_ if self.offset_.any() else values
        return Recording(values, Frames(hann(self.window_), self.step_))

    def _require_frames(self, frames: int, sequences: list[Array]) -> None:
        needed, waves = 4 * self.n_channels_ * len(self.lags_), sequences[0].ndim == 2
        if waves and self.window_ and self.step_:
            frames -= self.window_ // self.step_ - 1  # those that hang over the ends
        if frames < needed:
            held = f"{counted(sum(map(len, sequences)), 'sample')}, or " * waves
            shorter = ", or a shorter window" * (self.window != "auto" or not waves)
            raise InputError(
                f"The recording is too short: it has {held}{counted(max(frames, 0), 'frame')} with "
                f"sound, and {type(self).__name__} needs {needed} frames for "
                f"{counted(self.n_channels_, 'channel')}. Time is the first axis. Give more "
                f"of it{shorter}."
            )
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
        if isinstance(asked, str) and asked in names:
            return int(np.argmax(names == asked))
        if isinstance(asked, str) or not -len(names) <= asked < len(names):
            raise InputError(
                f"reference_channel={asked!r} is not among the channels. Give one of "
                f"{listing(names)}, or a number from 0 to {len(names) - 1}."
            )
        return int(asked) % len(names)

    def _refuse_mono(self, channels: int, sources: int | None) -> None:
        if channels == 1 and sources != 1:
            raise InputError(
                f"{type(self).__name__} tells sources apart by how they differ between channels, "
                "and there is only one channel to use. Give more, or split it with NMFSeparator."
            )

    def _iterate(self, step: Callable[[], float], data: Excerpt, outputs: int) -> None:
        """Repeat a step that changes its model in place, and returns the cost."""
        cells = len(data.planes) * data.frames * outputs
        # The driver judges relative falls, so it gets the likelihood as a geometric mean.
        method = Iteration(lambda state: (state, exp(step() / cells)))
        # Each tap keeps lowering the cost a little by fitting noise, which is of no use.
        run = Driver(self.max_iter, self.tol * len(self.lags_), accelerate=False).run(method, [])
        record(self, np.log(run.history), run.converged, "Raise max_iter.")

    def _keep(self, channels: Channels, filters: Array) -> None:
        """Store filters of the working channels as those of the user's."""
        bins, size, _ = filters.shape
        blocks = filters.reshape(bins, -1, size) @ channels.reduction
        self.demixing_ = blocks.reshape(bins, size, -1)
        self.mixing_ = channels.expansion @ np.linalg.inv(filters[:, :, :size])

    @property
    def prediction_(self) -> Array:
        """The late reverberation is the sum of ``prediction_[bin, k] @ x[t - lags_[k + 1]]``."""
        late = -self.mixing_ @ self.demixing_[:, :, self.n_channels_ :]
        shape = (self.n_bins_, self.n_channels_, len(self.lags_) - 1, self.n_channels_)
        return late.reshape(shape).swapaxes(1, 2)

    def _outputs(self, recording: Recording, start: int, stop: int) -> Array:
        before = min(self.lags_[-1], start)
        spectra = recording.spectra(start - before, stop).transpose(1, 2, 0)
        return filtered(self.demixing_, self.lags_, np.ascontiguousarray(spectra, complex))[
            ..., before:
        ]

    def _blocks(
        self, recording: Recording, function: Callable[[Array], Array]
    ) -> Iterator[tuple[int, Array]]:
        """A function of the outputs, some frames at a time, with the frames as its first axis."""
        margin, length = 8 * self._echoes, len(recording)
        size = max(_BLOCK // (self.n_bins_ * self.n_channels_), 128) + 8 * margin
        with Progress("Separating", -(-length // size)) as progress:
            for start in range(0, length, size):
                first, last = max(start - margin, 0), min(start + size + margin, length)
                found = np.moveaxis(function(self._outputs(recording, first, last)), -1, 0)
                yield start, found[start - first :][:size]
                progress.advance()

    def _images(self, values: Array, dtype: str, rows: Any) -> Array:
        """The sources at some channels: (samples or frames x bins, sources, channels)."""
        recording, mixing = self._recording(values), self.mixing_[:, rows]
        shape = (*values.shape[:-1], self.n_sources_, mixing.shape[1])
        kind = np.dtype(dtype) if recording.frames else np.result_type(dtype, 1j)
        require_memory(np.prod(shape) * kind.itemsize, "The sources", "Separate a part at a time.")
        found = np.zeros(shape, kind)
        for start, part in self._blocks(recording, lambda outputs: self._split(outputs, mixing)):
            if recording.frames:
                flat = part.reshape(*part.shape[:2], -1)
                recording.frames.add_back(flat, found.reshape(len(found), -1), start)
            else:
                found[start : start + len(part)] = part
        return found

    def _like(self, values: Array, labels: Labels, known: Timeline) -> tuple[Array, Labels]:
        if (values.ndim == 3) == (len(known.labels.shape) == 3):
            return super()._like(values, labels, known)
        if (channels := values.shape[-1] if values.ndim > 1 else 1) != self.n_channels_:
            raise InputError(f"X has {channels} channels, and the model has {self.n_channels_}.")
        return values, labels  # spectra for a model of a waveform, or the reverse

    def _new_recordings(self, X: Any) -> tuple[list[Array], list[Timeline], str]:
        sequences, lines, dtype = self._new_sequences(X)
        for values, rate in zip(sequences, map(rate_of, lines)):
            if rate and self.rate_ and values.ndim < 3 and abs(rate / self.rate_ - 1) > 1e-3:
                raise InputError(
                    f"The model was fitted at {self.rate_:,.0f} Hz, and this recording is at "
                    f"{rate:,.0f} Hz. Resample it."
                )
        return [x[:, None] if x.ndim == 1 else x for x in sequences], lines, dtype

    def transform(self, X: Any) -> Any:
        """The sources, loudest first, as the reference channel hears them.

        A waveform gives samples x sources, and a complex STFT frames x bins x sources.
        """
        sequences, lines, dtype = self._new_recordings(X)
        names, found = pd.Index(self.get_feature_names_out(), name="source"), []
        for values, line in zip(sequences, lines):
            sources = self._images(values, dtype, [self.reference_])[..., 0]
            if values.ndim == 2 or line.labels.kind == "array":
                found.append(line.table(sources, names))
                continue
            bins = line.labels.index(1 if line.axis == 0 else 0)
            indexes = line.labels.index(line.axis), bins, names
            labels = Labels("xarray", (), tuple(index.name for index in indexes), indexes)
            found.append(labels.attach(line.rows(sources)))
        return one_or_all(found, are_several(X))

    def images(self, X: Any) -> Any:
        """Each source as every channel hears it: an array with the last axes sources x channels."""
        sequences, lines, dtype = self._new_recordings(X)
        found = [
            line.rows(self._images(x, dtype, slice(None))) for x, line in zip(sequences, lines)
        ]
        return one_or_all(found, are_several(X))

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that ``transform`` gives."""
        self._check_fitted()
        return np.array([f"source_{k + 1}" for k in range(self.n_sources_)], object)
