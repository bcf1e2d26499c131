"""Independent low-rank matrix analysis, with or without removing reverberation."""

from dataclasses import KW_ONLY
from typing import Annotated

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.parameters import Count, PositiveInt, Seed, generator, one_of
from seqfactor.methods.separation.base import documented
from seqfactor.methods.separation.linear import LinearSeparator
from seqfactor.methods.separation.solver import Demixer, lags_for
from seqfactor.methods.separation.starts import banded, drawn, open_with, variances_of
from seqfactor.numerics.products import Array


@documented
@estimator
class ILRMA(LinearSeparator):
    """Separate sources whose power spectrograms each have a low rank.

    In each bin ``y = Q x``, and each output is Gaussian with the variance ``bases @ activations``.
    All minimise ``sum(|y|^2 / variance + log variance) - 2 T sum log|det Q|`` [1]_. With
    ``ar_taps`` it is AR-ILRMA: x is first rid of what earlier frames predict, which is the late
    reverberation, and one update fits the prediction and Q together [2]_.

    Parameters
    ----------
    n_sources : int, optional
        One for each channel by default. For fewer, each bin is reduced by PCA first.
    n_basis : int, default=8
        The rank of each source's spectrogram. From the identity start, use 2.
    ar_taps, ar_delay : int, default=0, 2
        The number of earlier frames that predict the reverberation, and how far back the nearest
        is. Try 4 taps. Under half a window of delay removes direct sound too.
    init : {"fdica", "auxiva", "identity"}, default="fdica"
        Up to 20 iterations of that method, and bases that each stress one band. These starts are
        ours, and draw nothing at random. The paper's is the identity, with random factors.
    update : {"ip", "iss"}, default="ip"
        Iterative projection; or source steering, which is quicker beyond 12 channels.
    random_state : int, optional
        For ``init="identity"``.
    {shared}

    Attributes
    ----------
    filters_ : complex array of shape (n_bins, n_sources, (1 + ar_taps) * n_channels)
        They take a frame of the STFT, stacked on those ``lags_`` before it, to the sources'.
    prediction_ : complex array of shape (n_bins, ar_taps, n_channels, n_channels)
    bases_ : array of shape (n_bins, n_sources, n_basis)
        Power spectra of the sources as the reference channel hears them. Each sums to 1.
    mixing_, shares_ : arrays
        As in `FDICA`.

    References
    ----------
    .. [1] Kitamura, Ono, Sawada, Kameoka and Saruwatari (2016), IEEE/ACM TASLP 24.
    .. [2] Ikeshita, Ito, Nakatani and Sawada (2019), EUSIPCO.

    Examples
    --------
    >>> import seqfactor as sf
    >>> mixture, truth = sf.datasets.mixed_voices(random_state=0)
    >>> model = sf.ILRMA(window=256).fit(mixture)
    >>> model.filters_.shape, model.transform(mixture[:5000]).shape
    ((129, 2, 2), (5000, 2))
    """

    _: KW_ONLY
    n_basis: PositiveInt = 8
    ar_taps: Count = 0
    ar_delay: PositiveInt = 2
    init: Annotated[str, one_of("fdica", "auxiva", "identity")] = "fdica"
    random_state: Seed = None

    @property
    def _lags(self) -> Array:
        return lags_for(self.ar_taps, self.ar_delay)

    def _demix(self, demixer: Demixer) -> None:
        powers, mask = demixer.powers, demixer.data.mask
        if self.init == "identity":
            shape = self.n_sources_, self.n_basis
            factors = drawn(powers, mask, shape, generator(self.random_state))
        else:
            open_with(demixer, self.init, self.max_iter)
            factors = banded(powers, mask, self.n_basis)
        model = variances_of(factors, None, mask)
        demixer.reach_back(self.lags_)

        def step() -> float:
            model.step(powers)
            return demixer.step(model.weigh(powers))

        self._iterate(step, demixer.data, self.n_sources_)
        self.bases_ = model.bases

    def _sort(self, order: Array) -> None:
        bases = (self.bases_ * self._heard()[..., None])[:, order]
        self.bases_ = bases / bases.sum(axis=0).clip(np.finfo(float).tiny)
        super()._sort(order)
