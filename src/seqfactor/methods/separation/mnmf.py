"""Multichannel NMF with a full spatial covariance for each source and bin."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from typing import Annotated, Any

import numpy as np

from seqfactor.core.catalogue import estimator
from seqfactor.core.parameters import Seed, generator, one_of
from seqfactor.methods.separation.base import documented
from seqfactor.methods.separation.channels import Channels
from seqfactor.methods.separation.fastmnmf import started
from seqfactor.methods.separation.recording import write_planes
from seqfactor.methods.separation.solver import Demixer, Excerpt, as_complex, by_bins
from seqfactor.methods.separation.starts import drawn, opening_steps
from seqfactor.methods.separation.wiener import STEPS, Multichannel
from seqfactor.numerics import fullrank
from seqfactor.numerics.fullrank import packed, unpacked
from seqfactor.numerics.products import Array
from seqfactor.numerics.variances import ACTIVATIONS, BASES, COST, GAINS, step_activations

_LEAST = 1e-9  # of the largest eigenvalue
_NOISIER = 1e5  # than the other models, because R is inverted in every cell


def _rebuilt(values: Array, vectors: Array) -> Array:
    return (vectors * values[..., None, :]) @ vectors.conj().mT


def _next_spatial(spatial: Array, outer: Array, inverse: Array) -> Array:
    """The G that solves ``G inverse G = spatial outer spatial``."""
    ridge = _LEAST**1.5 * _traces(inverse) * np.eye(inverse.shape[-1])
    factor = np.linalg.cholesky(inverse + ridge)
    moved = spatial @ factor
    values, vectors = np.linalg.eigh(moved.conj().mT @ outer @ moved)
    roots = np.sqrt(np.maximum(values, np.maximum(_LEAST**2 * values[..., -1:], 1e-100)))
    return _rebuilt(roots, np.linalg.solve(factor.conj().mT, vectors))


def _traces(matrices: Array) -> Array:
    return np.einsum("...ii->...", matrices).real[..., None, None]


@dataclass
class FullRank:
    """``spatial`` is (bins, sources, channels, channels), and the factors as in `Variances`."""

    data: Excerpt
    bases: Array
    activations: Array
    spatial: Array

    def _visit(self, *purposes: int, then: Any = None, solutions: Array | None = None) -> Any:
        data, (count, rows, length) = self.data, self.data.planes.shape
        numbers, wanted = packed(self.spatial), np.array(purposes)

        def work(bins: slice) -> tuple[Array, float]:
            planes, factors = data.planes[bins], (self.bases[bins], self.activations, numbers[bins])
            sums = np.empty((len(planes), rows**2 // 2, len(self.activations)))
            room = np.empty((1, rows, length)) if solutions is None else solutions[bins]
            found = fullrank.visit(
                wanted, planes, data.noise[bins], data.mask, *factors, sums, room
            )
            if then:
                then(bins, sums)
            return found

        sums, costs = zip(*by_bins(work, count, (rows + 2) ** 3 * length))
        return reduce(np.add, sums), sum(costs)

    def step_factors(self, bases: bool = True) -> None:
        step_activations(self.activations, self._visit(*[BASES] * bases, ACTIVATIONS)[0])

    def _step_spatial(self, bins: slice, sums: Array) -> None:
        outer, inverse = unpacked(sums[:, ::2].mT), unpacked(sums[:, 1::2].mT)
        self.spatial[bins] = _next_spatial(self.spatial[bins], outer, inverse)
        self.normalise(bins)

    def normalise(self, bins: slice = slice(None)) -> None:
        traces = _traces(self.spatial[bins])
        self.spatial[bins] /= traces
        self.bases[bins] = np.maximum(self.bases[bins] * traces[..., 0], 1e-60)

    def step(self) -> float:
        self.step_factors()
        self._visit(GAINS, then=self._step_spatial)
        return self.cost()

    def cost(self, solutions: Array | None = None) -> float:
        return float(self._visit(COST, solutions=solutions)[1])


@documented
@estimator
class MNMF(Multichannel):
    """Separate sources that each have a low-rank spectrogram, and any spatial covariance.

    A cell of the STFT is Gaussian with the covariance ``R = sum_n variance[n] G[n]``, where each
    source's variance is ``bases @ activations`` and G is any positive definite matrix for each
    bin. All minimise ``sum(x^H inv(R) x + log det R)`` [1]_, and a Wiener filter gives the sources.
    `FastMNMF` is several times quicker, and usually as good.

    Parameters
    ----------
    n_sources : int, optional
        One for each channel by default. It may be fewer or more, though more seldom part cleanly.
    n_basis : int, default=8
        The rank of each source's spectrogram.
    init : {"fastmnmf", "identity"}, default="fastmnmf"
        Up to 20 iterations of `FastMNMF`, which is our choice; or ``G = I`` and random factors.
        The result hangs on the start.
    random_state : int, optional
        For ``init="identity"``, or more sources than channels.
    {shared}

    Attributes
    ----------
    covariances_ : complex array of shape (n_bins, n_sources, n_channels, n_channels)
        Each G, with a trace of 1.
    bases_ : array of shape (n_bins, n_sources, n_basis)
    shares_ : array of shape (n_sources,)
        Each source's share of the power.

    References
    ----------
    .. [1] Sawada, Kameoka, Araki and Ueda (2013), IEEE TASLP 21.

    Examples
    --------
    >>> import seqfactor as sf
    >>> mixture, truth = sf.datasets.mixed_voices(random_state=0)
    >>> sf.MNMF(window=128).fit(mixture).covariances_.shape
    (65, 2, 2, 2)
    """

    _: KW_ONLY
    init: Annotated[str, one_of("fastmnmf", "identity")] = "fastmnmf"
    random_state: Seed = None

    def _start(self, data: Excerpt) -> FullRank:
        demixer, rng = Demixer(data), generator(self.random_state)
        shape, identity = (self.n_sources_, self.n_basis), demixer.filters[:, None]
        if self.init == "identity":
            factors = drawn(demixer.powers, data.mask, shape, rng)
            return FullRank(data, *factors, identity.repeat(self.n_sources_, axis=1))
        fit = started(demixer, shape, "fdica", self.max_iter, rng)
        for _ in range(opening_steps(self.max_iter)):
            fit.step()
        spatial = _rebuilt(fit.model.gains.mT, np.linalg.inv(demixer.filters)[:, None])
        return FullRank(data, fit.model.bases, fit.model.activations, spatial)

    def _separate(self, channels: Channels) -> Array:
        model = self._start(channels.data)
        model.data = data = replace(channels.data, noise=_NOISIER * channels.data.noise)
        model.normalise()
        self._iterate(model.step, data, model.spatial.shape[2])
        self.spatial_, self.noise_ = model.spatial, data.noise
        powers = self._keep_factors(channels, data.identity(), model.bases, model.activations)
        self.spatial_ = self.spatial_.take(order := self._loudest_first(powers), axis=1)
        return powers[order]

    @property
    def covariances_(self) -> Array:
        mixing = self.mixing_[:, None] / np.abs(self.mixing_).max()
        found = mixing @ self.spatial_ @ mixing.conj().mT
        return found / _traces(found)

    def _model(self, outputs: Array, activations: Array, mask: Array) -> FullRank:
        planes = np.zeros((len(outputs), 2 * outputs.shape[1], len(mask)))
        write_planes(outputs.transpose(2, 0, 1), planes)
        return FullRank(Excerpt(planes, mask, self.noise_), self.bases_, activations, self.spatial_)

    def _activate(self, outputs: Array, activations: Array, mask: Array) -> None:
        # Each frame is brought to the level of the fit, to which the trace of noise belongs.
        levels = np.square(np.abs(outputs)).sum(axis=(0, 1)) / self.levels_.sum() + 1e-100
        model = self._model(outputs / np.sqrt(levels), activations, mask)
        for _ in range(STEPS):
            model.step_factors(bases=False)
        activations[..., : len(levels)] *= levels

    def _filter(self, activations: Array, outputs: Array, mixing: Array) -> Array:
        activations = activations * (self.levels_.sum() / activations.sum(axis=(0, 1)))
        model = self._model(outputs, activations, np.ones(activations.shape[2]))
        length = outputs.shape[2]
        model.cost(planes := np.empty_like(model.data.planes))
        solved = as_complex(planes[..., :length])[:, None]
        found = mixing[:, None] @ self.spatial_ @ solved
        found *= self._variances(activations)[:, :, None, :length]
        rest = mixing @ outputs - found.sum(axis=1)  # the trace of noise
        return found + rest[:, None] / self.n_sources_
