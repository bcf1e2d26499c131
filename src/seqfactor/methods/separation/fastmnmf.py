"""Multichannel NMF whose spatial covariances share one diagonaliser."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.parameters import (
    Count,
    Flag,
    PositiveInt,
    Seed,
    generator,
    one_of,
)
from seqfactor.methods.separation.base import documented
from seqfactor.methods.separation.channels import Channels
from seqfactor.methods.separation.linear import Update
from seqfactor.methods.separation.solver import Demixer, Excerpt, Variances, lags_for
from seqfactor.methods.separation.starts import (
    banded,
    drawn,
    open_with,
    variances_of,
)
from seqfactor.methods.separation.wiener import STEPS, Multichannel, powers_of
from seqfactor.numerics.products import Array

_STRAY = 0.05  # a source's first gain in the outputs that are not its own
_ECHO = 0.1  # smaller first gains of echoes die away before they are of use


@dataclass
class Diagonalised:
    """The outputs' variances are mixtures of the sources'."""

    demixer: Demixer
    model: Variances

    def step(self) -> float:
        powers = self.demixer.powers
        self.model.step(powers)
        self.model.step_gains(powers)
        return self.demixer.step(self.model.weigh(powers))


def started(
    demixer: Demixer, shape: tuple[int, int], init: str, max_iter: int, rng: np.random.Generator
) -> Diagonalised:
    """A start for ``shape = (sources, bases)``. With fewer sources, the channels are components."""
    data, powers, sources = demixer.data, demixer.powers, shape[0]
    size, mask = powers.shape[1], data.mask
    homes = np.arange(size)[:, None] % sources == np.arange(sources) % size
    if init == "identity":
        factors = drawn(powers, mask, shape, rng)
    elif sources >= size:
        open_with(demixer, init, max_iter)
        bases, activations = banded(powers, mask, shape[1])
        outputs = np.arange(sources) % size
        factors = bases[:, outputs], activations[outputs]
        if sources > size:  # those that share an output must differ
            spread = [rng.uniform(0.2, 1.8, part.shape) for part in factors]
            factors = factors[0] * spread[0], factors[1] * spread[1]
    else:
        planes = np.ascontiguousarray(data.planes[:, : 2 * sources])
        leading = Demixer(Excerpt(planes, mask, data.noise), demixer.update)
        open_with(leading, init, max_iter)
        factors, filters = banded(leading.powers, mask, shape[1]), demixer.filters.copy()
        filters[:, :sources, :sources] = leading.filters
        demixer.restart(filters)
        levels = powers @ mask  # the other outputs start as faint as stray sound
        wanted = _STRAY * levels[:, :sources].sum(axis=1, keepdims=True)
        filters[:, sources:] *= np.sqrt(wanted / levels[:, sources:])[..., None]
        demixer.restart(filters)
        homes = np.eye(size, sources, dtype=bool)
    return Diagonalised(demixer, variances_of(factors, np.where(homes, 1.0, _STRAY)[None], mask))


@documented
@estimator
class FastMNMF(Multichannel):
    """Separate any number of sources, each with a low-rank spectrogram and a diffuse image.

    In each bin, one Q makes the spatial covariances of all sources diagonal. So output m of
    ``y = Q x`` has the variance ``sum_n gains[n, m] variance[n]``, where each source's is ``bases @
    activations`` [1]_. A Wiener filter gives the sources. With ``ar_taps`` it is AR-FastMNMF, in
    which x is first rid of the late reverberation that earlier frames predict. With ``ma_taps``
    too it is ARMA-FastMNMF, whose outputs also hear each source's earlier variances [2]_.

    Parameters
    ----------
    n_sources : int, optional
        One for each channel by default. It may be fewer or more, though more seldom part cleanly.
    n_basis : int, default=8
        The rank of each source's spectrogram.
    share_gains : bool, default=True
        All bins have the same gains (FastMNMF2), or each its own (FastMNMF1).
    ar_taps, ar_delay : int, default=0, 2
        The number of earlier frames that predict the reverberation, and how far back the nearest
        is. Try 4 taps. Under half a window of delay removes direct sound too.
    ma_taps : int, default=0
        The frames of early reflections. Try 2.
    keep_early : bool, default=False
        Leave the early reflections in the sources. Only then do they add up to the channel.
    init : {"fdica", "auxiva", "identity"}, default="fdica"
        As in `ILRMA`.
    update : {"ip", "iss"}, default="ip"
        Iterative projection; or source steering, which is quicker beyond 12 channels.
    random_state : int, optional
        For ``init="identity"``, or more sources than channels.
    {shared}

    Attributes
    ----------
    demixing_ : complex array of shape (n_bins, n_outputs, (1 + ar_taps) * n_channels)
        It takes a frame of the STFT, stacked on those ``lags_`` before it, to y.
    mixing_ : complex array of shape (n_bins, n_channels, n_outputs)
        The inverse of Q.
    prediction_ : complex array of shape (n_bins, ar_taps, n_channels, n_channels)
    gains_ : array of shape (1 or n_bins, n_outputs, 1 + ma_taps, n_sources)
        Each source's sum to 1.
    bases_ : array of shape (n_bins, n_sources, n_basis)
    shares_ : array of shape (n_sources,)
        Each source's share of the power.

    References
    ----------
    .. [1] Sekiguchi, Bando, Nugraha, Yoshii and Kawahara (2020), IEEE/ACM TASLP 28.
    .. [2] Sekiguchi, Bando, Nugraha, Fontaine, Yoshii and Kawahara (2022), IEEE/ACM TASLP 30.

    Examples
    --------
    >>> import seqfactor as sf
    >>> mixture, truth = sf.datasets.mixed_voices(2, n_channels=3, random_state=0)
    >>> sf.FastMNMF(2, window=256).fit(mixture).images(mixture).shape
    (16000, 2, 3)
    """

    _: KW_ONLY
    share_gains: Flag = True
    ar_taps: Count = 0
    ar_delay: PositiveInt = 2
    ma_taps: Count = 0
    keep_early: Flag = False
    init: Annotated[str, one_of("fdica", "auxiva", "identity")] = "fdica"
    update: Update = "ip"
    random_state: Seed = None

    @property
    def _lags(self) -> Array:
        return lags_for(self.ar_taps, self.ar_delay)

    @property
    def _echoes(self) -> int:
        return self.ma_taps

    def _separate(self, channels: Channels) -> Array:
        data, sources = channels.data, self.n_sources_
        demixer, rng = Demixer(data, self.update), generator(self.random_state)
        fit = started(demixer, (sources, self.n_basis), self.init, self.max_iter, rng)
        model, size = fit.model, demixer.powers.shape[1]
        demixer.reach_back(self.lags_)
        echoes = np.full((1, size, sources * self.ma_taps), _ECHO)
        model.gains = np.concatenate([model.gains, echoes], axis=2)
        if not self.share_gains:
            model.gains = model.gains.repeat(self.n_bins_, axis=0)
        self._iterate(fit.step, data, size)

        gains = model.gains.reshape(len(model.gains), size, -1, sources)
        totals = gains.sum(axis=(1, 2))
        self.gains_, bases = gains / totals[:, None, None], model.bases * totals[..., None]
        self.noise_ = data.noise[:, None] * np.square(np.abs(demixer.filters)).sum(axis=2)
        powers = self._keep_factors(channels, demixer.filters, bases, model.activations)
        self.gains_ = self.gains_.take(order := self._loudest_first(powers), axis=3)
        return powers[order]

    def _activate(self, outputs: Array, activations: Array, mask: Array) -> None:
        gains = self.gains_.reshape(*self.gains_.shape[:2], -1)
        model, powers = (
            Variances(self.bases_, activations, gains, mask),
            powers_of(outputs, self.noise_),
        )
        for _ in range(STEPS):
            model.step(powers, bases=False)

    def _filter(self, activations: Array, outputs: Array, mixing: Array) -> Array:
        gains, length = np.moveaxis(self.gains_, 2, 0), outputs.shape[2]
        variances = self._variances(activations[..., :length])
        totals = gains[0] @ variances
        for lag, own in enumerate(gains[1:length], 1):
            totals[..., lag:] += own @ variances[..., :-lag]
        ratios = (outputs / totals)[:, None]
        found = np.zeros((*variances.shape[:2], mixing.shape[1], length), complex)
        for lag, own in enumerate(gains[: length if self.keep_early else 1]):
            paths = own.mT[:, :, None] * mixing[:, None]
            found[..., lag:] += paths @ ratios[..., lag:] * variances[:, :, None, : length - lag]
        return found
