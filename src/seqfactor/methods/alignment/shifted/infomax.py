"""Independent sources by maximum likelihood, from as many signals, mixed with or without delays."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, signal
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from seqfactor.core.driver import State
from seqfactor.core.gradient import minimise
from seqfactor.numerics.correlation import correlate, peaks
from seqfactor.numerics.products import Array

_MEMORY = 6  # past steps from which a source is predicted


def _surprise(values: Array, flat: Array) -> tuple[float, Array]:
    """Minus the mean log density of the rows, summed, and its slope at each value.

    The density is ``1 / (pi cosh)``, or for a ``flat`` row two Gaussians at -1 and 1.
    """
    sizes = np.abs(values)
    logcosh = np.mean(sizes + np.log1p(np.exp(-2 * sizes)), axis=1) - np.log(2)
    twin = 0.5 * (np.mean(values**2, axis=1) + np.log(2 * np.pi) + 1) - logcosh
    slopes = np.tanh(values)
    slopes[flat] = values[flat] - slopes[flat]
    return float(np.where(flat, twin, logcosh + np.log(np.pi)).sum()), slopes


def _standard(rows: Array) -> Array:
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / (rows.std(axis=1, keepdims=True) + 1e-200)


def _are_flat(rows: Array) -> Array:
    return np.mean(_standard(rows) ** 4, axis=1) < 2.7


def are_gaussian(rows: Array) -> Array:
    """Which rows Jarque and Bera's test cannot tell from Gaussian noise."""
    skew, kurtosis = (np.mean(_standard(rows) ** power, axis=1) for power in (3, 4))
    return rows.shape[1] / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4) < 10


def are_distinct(rows: Array) -> bool:
    """Whether no row is constant or a mixture of the others."""
    standard = _standard(rows)
    return bool(np.linalg.eigvalsh(standard @ standard.T)[0] > 1e-10 * rows.shape[1])


def unmixing(signals: Array, rng: np.random.Generator) -> Array:
    """The Infomax unmixing matrix of distinct rows, begun from that of FastICA."""
    signals = signals - signals.mean(axis=1, keepdims=True)
    ica = FastICA(random_state=int(rng.integers(2**31)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = ica.fit(signals.T).components_
    sources = start @ signals
    flat, count = _are_flat(sources), sources.shape[1]

    def loss(state: State) -> tuple[float, State]:
        value, slopes = _surprise(state[0] @ sources, flat)
        gradient = slopes @ sources.T / count - np.linalg.pinv(state[0]).T
        return value - np.linalg.slogdet(state[0])[1], [gradient]

    return minimise(loss, [1.5 * np.eye(len(start))], 500, 1e-11, window=3).state[0] @ start


class Mixture(NamedTuple):
    """Gains and delays as (signals, sources), and minus their log likelihood per step."""

    loss: float
    gains: Array
    delays: Array


@dataclass(frozen=True)
class _Likelihood:
    """That of ``X_f = (gains * exp(-i w_f delays)) S_f``, where each source is autoregressive.

    Were the sources taken as white, delays would be spent on whitening them.
    """

    spectra: Array  # (bins, signals)
    length: int
    filters: Array  # (bins, sources)
    flat: Array

    @classmethod
    def of(cls, signals: Array) -> _Likelihood:
        count, length = signals.shape
        spectra = fft.rfft(signals).T
        spectra[-1] *= length % 2  # a real signal has no fractional delay at the Nyquist frequency
        return cls(spectra, length, np.ones_like(spectra), np.zeros(count, bool))

    @cached_property
    def _frequencies(self) -> Array:
        return 2 * np.pi * fft.rfftfreq(self.length)

    @cached_property
    def _shares(self) -> Array:
        return np.where(2 * np.arange(len(self.spectra)) % self.length, 2, 1) / self.length

    def _unmixed(self, gains: Array, delays: Array) -> tuple[Array, Array, Array, Array]:
        phases = np.exp(-1j * self._frequencies[:, None, None] * delays)
        mixing = gains * phases + 1e-9 * np.eye(len(gains))
        inverse = np.linalg.inv(mixing)
        return phases, mixing, inverse, np.einsum("frn,fn->fr", inverse, self.spectra)

    def _pulls(self, gains: Array, delays: Array) -> tuple[float, Array, Array]:
        """The loss, its derivative by each entry of each bin's mixing matrix, and their phases."""
        phases, mixing, inverse, sources = self._unmixed(gains, delays)
        value, slopes = _surprise(fft.irfft((sources * self.filters).T, self.length), self.flat)
        back = np.einsum("fr,frn->fn", fft.rfft(slopes).T.conj() * self.filters, inverse)
        pulls = inverse.swapaxes(1, 2) - back[:, :, None] * (sources[:, None] / self.length)
        return value + self._shares @ np.linalg.slogdet(mixing)[1], pulls, phases

    def fitted(self, gains: Array, delays: Array, steps: int, moving: bool = True) -> Mixture:
        def loss(state: State) -> tuple[float, State]:
            value, pulls, phases = self._pulls(*state)
            pulls *= phases
            slopes = np.tensordot(self._shares * self._frequencies, pulls.imag, 1) * state[0]
            # The constant keeps the loss positive, as the stopping rule needs.
            return value + 20 * len(gains), [
                np.tensordot(self._shares, pulls.real, 1),
                slopes * moving,
            ]

        run = minimise(loss, [gains, delays], steps, 1e-7, window=3)
        return Mixture(run.history[-1], *run.state)

    def adapted(self, mixture: Mixture) -> tuple[_Likelihood, Array]:
        """With each source's own filter and density, and the gains scaled to suit them."""
        sources = self._unmixed(*mixture[1:])[3]
        lagged = fft.irfft(np.abs(sources.T) ** 2, self.length)[
            :, : min(_MEMORY, self.length // 8) + 1
        ]
        lagged[:, 0] *= 1.01  # a floor, lest bands that hold only noise decide
        taps = [np.r_[1, -linalg.solve(linalg.toeplitz(c[:-1]), c[1:])] for c in lagged]
        filters = fft.rfft(taps, self.length).T
        shocks = fft.irfft((sources * filters).T, self.length)
        fresh = replace(self, filters=filters, flat=_are_flat(shocks))
        return fresh, mixture.gains * shocks.std(axis=1) / 1.5

    def polished(self, mixture: Mixture, moving: bool) -> tuple[_Likelihood, Mixture]:
        model = self
        for _ in range(2):
            model, gains = model.adapted(mixture)
            mixture = model.fitted(gains, mixture.delays, 60, moving)
        return model, mixture

    def lags(self, mixture: Mixture, n: int, r: int, reach: float) -> Array:
        """The delays at which source r, taken out of signal n, is most missed there."""
        gains = mixture.gains.copy()
        gains[n, r] = 0
        others = mixture.delays[gains[:, r] != 0, r]
        wanted = np.abs(
            fft.irfft(self._pulls(gains, mixture.delays)[1][:, n, r].conj(), self.length)
        )
        lags = np.arange(np.ceil(others.max() - 2 * reach), others.min() + 2 * reach + 1e-9)
        heights = wanted[lags.astype(int) % self.length]
        tops = signal.find_peaks(np.r_[0, heights, 0])[0] - 1
        return lags[tops[np.argsort(-heights[tops])]]


def _loss(mixture: Mixture) -> float:
    return mixture.loss


def _lined_up(signals: Array, reach: float) -> tuple[Array, Array]:
    """The signals, each moved to where its changes are most like the first's, and its lag."""
    length, spectra = signals.shape[1], fft.rfft(signals - np.roll(signals, 1, axis=1))
    most = min(int(2 * reach), length // 2)
    lags = peaks(correlate(spectra, spectra[0], length), -most, most, True)[0]
    return np.array([np.roll(row, -lag) for row, lag in zip(signals, lags)]), lags


def _rerouted(
    model: _Likelihood, mixture: Mixture, reach: float, rng: np.random.Generator, first: int
) -> Mixture:
    """Try each path from a source to a signal at other delays, and keep what is likelier.

    The first path to be laid takes its ``first`` best delay, which decides what source is which.
    """
    count = len(mixture.gains)
    for entry in rng.permutation(count * count):
        n, r = divmod(int(entry), count)
        if not np.delete(mixture.gains[:, r], n).any() or (n == r and mixture.loss == np.inf):
            continue
        lags = model.lags(mixture, n, r, reach)
        for lag in lags[first : first + 1] if mixture.loss == np.inf else lags[:1]:
            if mixture.gains[n, r] and abs(lag - mixture.delays[n, r]) < 1:
                continue
            gains, delays = mixture.gains.copy(), mixture.delays.copy()
            gains[n, r], delays[n, r] = 0, lag
            found = model.fitted(gains, delays, 12)
            mixture = min(mixture, found, key=_loss)
    return mixture


def delayed_mixing(
    signals: Array, reach: float, periodic: bool, n_init: int, prune: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The gains and delays, as (signals, sources), under which distinct rows are likeliest.

    With ``prune`` the delays are zero unless they raise the likelihood by more than chance would.
    """
    count, length = signals.shape
    scales, signals = signals.std(axis=1, keepdims=True), _standard(signals)
    still = Mixture(np.inf, np.linalg.inv(unmixing(signals, rng)), np.zeros((count, count)))
    if not reach or count == 1:
        return still.gains * scales, still.delays
    taper = np.ones(length) if periodic else signal.get_window(("tukey", 0.05), length)
    blank = _Likelihood.of(signals * taper)
    best = plain = blank.polished(still, False)[1]
    lined, lags = _lined_up(signals, reach)
    if are_distinct(lined):  # all sources may come by the same ways
        joint = still._replace(gains=np.linalg.inv(unmixing(lined, rng)))
        found = _Likelihood.of(lined * taper).polished(joint, False)[1]
        best = min(best, found._replace(delays=found.delays + lags[:, None]), key=_loss)
    for start in range(1 + max(n_init, count)):
        mixture = Mixture(np.inf, np.eye(count), still.delays) if start else plain
        for _ in range(6):
            model, gains = blank.adapted(mixture)
            mixture = mixture._replace(gains=gains)
            if mixture.loss < np.inf:  # a start with no paths yet has nothing to fit
                mixture = model.fitted(gains, mixture.delays, 12)
            before = mixture
            mixture = _rerouted(model, mixture, reach, rng, (start - 1) % count)
            if mixture.loss > before.loss - 1e-3:
                break
        best = min(best, blank.polished(mixture, True)[1], key=_loss)
    if (
        prune
        and plain.loss - best.loss < count * (count - 1) * np.log(length * (1 + 4 * reach)) / length
    ):
        best = plain
    return best.gains * scales, best.delays
