"""What the time-frequency separators share: the steps of a fit, and sources block by block."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from math import exp, prod
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from seqfactor.core.driver import Driver, Iteration, record
from seqfactor.core.errors import InputError, counted, listing, require_memory, warn
from seqfactor.core.labels import Labels
from seqfactor.core.parameters import (
    POSITIVE_INT,
    NonNegative,
    PositiveInt,
    or_auto,
)
from seqfactor.core.progress import Progress
from seqfactor.core.sequences import are_several, one_or_all
from seqfactor.methods.separation.channels import Channels, Survey
from seqfactor.methods.separation.recording import (
    Recording,
    excerpt_of,
)
from seqfactor.methods.separation.solver import Excerpt, by_bins, filtered
from seqfactor.methods.separation.waveforms import WaveformModel
from seqfactor.numerics.products import Array
from seqfactor.numerics.threads import own_threads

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
class Separator(TransformerMixin, WaveformModel):
    """A model whose ``demixing_`` gives outputs in each bin, which ``_split`` shares among sources.

    ``demixing_[bin]`` acts on a frame stacked on those ``lags_`` before it, and ``mixing_[bin]``
    takes outputs back to the channels.
    """

    _: KW_ONLY
    max_frames: Annotated[int | str, or_auto(POSITIVE_INT)] = "auto"
    max_iter: PositiveInt = 500
    tol: NonNegative = 1e-3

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

    @own_threads()
    def _fit(self, sequences: list[Array]) -> None:
        sequences = [x[:, None] if x.ndim == 1 else x for x in sequences]
        self.lags_, self.n_channels_ = self._lags, sequences[0].shape[-1]
        self._choose_frames(sequences)
        recordings = list(map(self._recording, sequences))
        planes, mask = excerpt_of(recordings, self.max_frames, self.lags_[-1] + self._echoes)
        self._require_frames(
            int(mask.sum()), sequences, sum(map(len, recordings)) > int(mask.sum())
        )
        names = self._channel_names()
        survey = Survey(planes, mask, self._reference(names), self._is_spatial)
        del planes
        self._require_frames(int(mask.sum()), sequences, False)
        self._warn_of_short()
        size = self._choose_channels(survey, names)
        thin = self._is_spatial and survey.is_thinner_than(self.n_sources_)
        channels = survey.working(size, self._is_spatial and self.n_sources_ < len(survey.kept))
        del survey
        powers = self._separate(channels)
        self.shares_ = powers / powers.sum()
        if thin and self.shares_[-1] < 0.02:
            warn(
                "The channels are so alike that they seem to hold fewer sources than "
                f"{self.n_sources_}. Lower n_sources."
            )

    def _choose_channels(self, survey: Survey, names: pd.Index) -> int:
        """Say what is amiss with them, and return the number of outputs."""
        faults, self.reference_ = survey.faults(names), survey.reference
        try:
            self.n_sources_, size = self._sizes(len(survey.kept))
        except InputError as error:
            raise InputError(f"{faults} {error}".strip()) from None
        if faults:
            moved = self._reference(names) != self.reference_
            other = f", with {str(names[self.reference_])!r} as the reference" * moved
            warn(f"{faults} The fit uses the other {counted(len(survey.kept), 'channel')}{other}.")
        if survey.lapsing.any():
            warn(
                f"There are stretches of zeros in {listing(names[survey.lapsing])} while other "
                "channels sound. The fit leaves them out, and the sources stay mixed there."
            )
        if self._is_spatial and (tone := survey.steady_tone()) is not None:
            width = (self.rate_ or 0) / (self.window_ or 1)
            place = f"{tone * width:,.0f} Hz" if width else f"bin {tone}"
            warn(
                f"There is a loud, steady tone at {place}, such as mains hum, which may be split "
                "among the sources. Filter it out first, or try SOBI."
            )
        return size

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
        outputs = np.empty((self.n_bins_, self.demixing_.shape[1], stop - start), complex)

        def fill(bins: slice) -> None:
            x = np.ascontiguousarray(spectra[bins], complex)
            outputs[bins] = filtered(self.demixing_[bins], self.lags_, x)[..., before:]

        by_bins(fill, self.n_bins_, 16 * spectra[0].size)
        return outputs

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

    @own_threads()
    def _images(self, values: Array, dtype: str, rows: Any) -> Array:
        """The sources at some channels: (samples or frames x bins, sources, channels)."""
        recording, mixing = self._recording(values), self.mixing_[:, rows]
        shape = (*values.shape[:-1], self.n_sources_, mixing.shape[1])
        kind = np.dtype(dtype) if recording.frames else np.result_type(dtype, 1j)
        require_memory(prod(shape) * kind.itemsize, "The sources", "Separate a part at a time.")
        found = np.zeros(shape, kind)
        for start, part in self._blocks(recording, lambda outputs: self._split(outputs, mixing)):
            if recording.frames:
                flat = part.reshape(*part.shape[:2], -1)
                recording.frames.add_back(flat, found.reshape(len(found), -1), start)
            else:
                found[start : start + len(part)] = part
        return found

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
