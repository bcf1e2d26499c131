"""Itakura-Saito NMF of one channel's spectrogram, with a Wiener filter for each part."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.errors import InputError, counted
from seqfactor.core.parameters import NonNegative, PositiveInt, Rule, Seed, generator
from seqfactor.methods.separation.base import documented
from seqfactor.methods.separation.channels import Channels
from seqfactor.methods.separation.solver import Variances
from seqfactor.methods.separation.starts import opening_steps, variances_of
from seqfactor.methods.separation.wiener import STEPS, WienerSeparator, powers_of
from seqfactor.numerics.products import Array

_LIST = Rule(
    "a list, or None",
    lambda v: v is None or (isinstance(v, list | tuple | np.ndarray) and len(v) > 0),
)


def _array(given: Any) -> Array:
    try:
        return np.asarray(given)
    except ValueError:  # ragged lists, which the caller refuses in its own words
        return np.empty(0)


def _drawn(powers: Array, mask: Array, count: int, rng: np.random.Generator) -> Array:
    """Bases between the mean spectrum and those of random frames."""
    mean = powers @ mask[:, None] / mask.sum()
    frames = powers[:, rng.choice(len(mask), count, p=mask / mask.sum())]
    return np.sqrt(frames / mean + 0.1 * np.mean(frames / mean, axis=0)) * mean


@documented
@estimator
class NMFSeparator(WienerSeparator):
    """Split one channel into parts that each have a fixed spectrum.

    The power spectrogram is fitted by ``bases @ activations`` under the Itakura-Saito divergence,
    and each part is the STFT times its share of that model [1]_. A component is a note or a vowel
    rather than a source. For sources, put components in ``groups``, or give ``dictionaries`` that
    were learnt from clean examples. Of several channels, it fits the reference.

    Parameters
    ----------
    n_components : int, default=8
    groups : list of lists of int, optional
        The components of each source, numbered from 0 and loudest first. Each is in one group.
    dictionaries : list, optional
        For each source, an `NMFSeparator` fitted to it alone, or an array of power spectra (bins x
        any number). Only activations are then fitted, and the sources keep this order.
    n_init : int, default=5
        Random starts. Each runs for up to 20 iterations, and the best goes on.
    random_state : int, optional
    {shared}

    Attributes
    ----------
    components_ : array of shape (n_components, n_bins)
        Power spectra that each sum to 1.
    groups_ : array of shape (n_components,)
        Each component's source.
    shares_ : array of shape (n_sources,)
        Each source's share of the power.

    References
    ----------
    .. [1] Févotte, Bertin and Durrieu (2009), Neural Computation 21.

    Examples
    --------
    >>> import seqfactor as sf
    >>> mixture, truth = sf.datasets.mixed_voices(random_state=0)
    >>> known = [sf.NMFSeparator(2, window=128, random_state=0).fit(voice) for voice in truth.T]
    >>> sf.NMFSeparator(dictionaries=known).fit_transform(mixture[:, 0]).shape
    (16000, 2)
    """

    n_components: PositiveInt = 8
    _: KW_ONLY
    groups: Annotated[Any, _LIST] = None
    dictionaries: Annotated[Any, _LIST] = None
    n_init: PositiveInt = 5
    tol: NonNegative = 1e-4
    random_state: Seed = None

    _is_spatial: ClassVar[bool] = False

    def _usual_window(self, samples: int) -> int:
        """That of the dictionaries; or a quarter of the usual, as it need span no echoes."""
        if self.dictionaries is None:
            return max(super()._usual_window(4 * samples) // 4, 16)
        return getattr(self.dictionaries[0], "window_", None) or 2 * len(self._spectra()[0]) - 2

    def _spectra(self) -> list[Array]:
        """The dictionaries as arrays."""
        found = []
        for given in self.dictionaries:
            if isinstance(given, NMFSeparator):
                given._check_fitted()
                self._check_rate(given.rate_, "A dictionary was learnt")
                given = given.components_.T
            spectra = _array(given)
            usable = spectra.ndim == 2 and spectra.size and spectra.dtype.kind in "iuf"
            if not (
                usable and np.isfinite(spectra).all() and spectra.min() >= 0 < spectra.sum(0).min()
            ):
                raise InputError(
                    "Each of the dictionaries must be a fitted NMFSeparator, or an array of power "
                    "spectra (bins x any number) that are neither negative nor all zero."
                )
            found.append(spectra / spectra.sum(axis=0, dtype=float))
        return found

    def _groups(self) -> Array:
        if self.dictionaries is not None:
            if self.groups is not None:
                raise InputError("Give groups or dictionaries, not both.")
            bins, counts = np.transpose([spectra.shape for spectra in self._spectra()])
            if (bins != self.n_bins_).any():
                raise InputError(
                    f"The dictionaries have {bins.tolist()} bins, and the STFT {self.n_bins_}. Use "
                    "one window for all."
                )
            return np.arange(len(counts)).repeat(counts)
        every = list(range(self.n_components))
        groups = [
            _array(group).ravel().tolist()
            for group in (every if self.groups is None else self.groups)
        ]
        members = [member for group in groups for member in group]
        if not all(groups) or len(members) != len(every) or set(members) != set(every):
            raise InputError(
                f"groups={self.groups!r} must hold each of the {counted(len(every), 'component')} "
                "once, numbered from 0, as in [[0, 2], [1]]."
            )
        return np.arange(len(groups)).repeat(list(map(len, groups)))[np.argsort(members)]

    def _sizes(self, channels: int) -> tuple[int, int]:
        self.groups_ = self._groups()
        return int(self.groups_.max()) + 1, channels

    def _separate(self, channels: Channels) -> Array:
        data, count, held = channels.data, len(self.groups_), self.dictionaries is not None
        self.output_ = int(np.abs(channels.expansion[0, self.reference_]).argmax())
        rows = data.planes[:, 2 * self.output_ : 2 * self.output_ + 2]
        powers = (np.einsum("frt,frt->ft", rows, rows) + data.noise[:, None])[:, None].copy()

        def start(bases: Array) -> Variances:
            levels = np.mean(powers[:, 0] / bases.sum(axis=1, keepdims=True), axis=0)
            return variances_of((bases[:, None], np.tile(levels, (1, count, 1))), None, data.mask)

        if held:
            spectra = np.hstack(self._spectra())
            model = start(np.maximum(spectra, 1e-12 * spectra.mean()) * powers.mean())
        else:
            rng, tried = generator(self.random_state), []
            for _ in range(self.n_init):
                model = start(_drawn(powers[:, 0], data.mask, count, rng))
                steps = range(opening_steps(self.max_iter) * (self.n_init > 1))
                tried.append(([model.step(powers, cost=True) for _ in steps][-1:], model))
            model = min(tried, key=lambda pair: pair[0])[1]

        self._iterate(lambda: model.step(powers, bases=not held, cost=True), data, 1)
        groups, self.groups_, self.noise_ = self.groups_, np.arange(count), data.noise
        powers = self._keep_factors(channels, data.identity(), model.bases, model.activations)
        order = np.arange(count) if held else np.argsort(-powers, kind="stable")
        self.bases_, self.levels_ = self.bases_.take(order, axis=2), self.levels_[:, order]
        self.groups_ = groups
        return np.bincount(groups, powers[order])

    @property
    def components_(self) -> Array:
        return self.bases_[:, 0].T

    def _activate(self, outputs: Array, activations: Array, mask: Array) -> None:
        model = Variances(self.bases_, activations, None, mask)
        powers = powers_of(outputs[:, [self.output_]], self.noise_[:, None])
        for _ in range(STEPS):
            model.step(powers, bases=False)

    def _filter(self, activations: Array, outputs: Array, mixing: Array) -> Array:
        members = self.groups_ == np.arange(self.groups_.max() + 1)[:, None]
        parts = (members[:, None] * self.bases_[:, 0]) @ activations[0, :, : outputs.shape[2]]
        parts /= parts.sum(axis=0)
        return parts.swapaxes(0, 1)[:, :, None] * (mixing @ outputs)[:, None]
