"""Separators that share each cell among the sources by their variances, which change with time."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from seqfactor.core.errors import require_memory
from seqfactor.core.parameters import OptionalPositiveInt, PositiveInt
from seqfactor.core.sequences import are_several, one_or_all
from seqfactor.methods.separation.base import Separator
from seqfactor.methods.separation.channels import Channels
from seqfactor.methods.separation.solver import as_complex, filtered
from seqfactor.numerics.products import Array
from seqfactor.numerics.strips import aligned_zeros, padded

STEPS = 60  # in which the activations of a recording are fitted


@dataclass(eq=False, repr=False)
class WienerSeparator(Separator):
    """A model that keeps its ``bases_``, and fits activations to each recording anew."""

    @abstractmethod
    def _activate(self, outputs: Array, activations: Array, mask: Array) -> None:
        """Fit the activations to these outputs, in place."""

    @abstractmethod
    def _filter(self, activations: Array, outputs: Array, mixing: Array) -> Array:
        """`_split`, given the activations. It is linear in the outputs."""

    def _keep_factors(
        self, channels: Channels, filters: Array, bases: Array, activations: Array
    ) -> Array:
        """Store the model, given all else that `_filter` needs. Returns the sources' powers."""
        data, sums = channels.data, bases.sum(axis=0)
        activations = activations * sums[..., None]
        self._keep(channels, filters)
        self.bases_, self.levels_ = bases / sums, activations @ data.mask / data.frames
        path, powers = self.mixing_[:, [self.reference_]], 0.0
        for start in range(0, len(data.mask), 256):
            part = slice(start, start + 256)
            outputs = filtered(filters, self.lags_, as_complex(data.planes[..., part]))
            sources = self._filter(
                activations[..., part].copy(), outputs, path / np.abs(path).max()
            )
            powers += np.square(np.abs(sources[:, :, 0])).sum(axis=0) @ data.mask[part]
        return np.asarray(powers)

    def _loudest_first(self, powers: Array) -> Array:
        """Sort the factors, and return the order."""
        order = np.argsort(-powers, kind="stable")
        self.bases_, self.levels_ = self.bases_.take(order, axis=1), self.levels_[order]
        return order

    def _activations(self, outputs: Array) -> Array:
        """They take a set number of steps, so that a frame gets the same in any company."""
        length = outputs.shape[2]
        activations = aligned_zeros(*self.levels_.shape, padded(length))
        activations[:] = self.levels_[..., None]
        self._activate(outputs, activations, 1.0 * (np.arange(padded(length)) < length))
        return activations

    def _variances(self, activations: Array) -> Array:
        return (self.bases_.swapaxes(0, 1) @ activations).swapaxes(0, 1)

    def _split(self, outputs: Array, mixing: Array) -> Array:
        return self._filter(self._activations(outputs), outputs, mixing)

    def _by_frames(self, X: Any, function: Any, numbers: int) -> Any:
        found = []
        for recording in map(self._recording, self._new_recordings(X)[0]):
            require_memory(32.0 * len(recording) * numbers, "The result", "Give a part at a time.")
            found.append(np.concatenate([part for _, part in self._blocks(recording, function)]))
        return one_or_all(found, are_several(X))

    def activations(self, X: Any) -> Any:
        """The strength of each basis in each frame of ``X``: frames x sources x bases."""
        self._check_fitted()
        return self._by_frames(
            X,
            lambda outputs: self._activations(outputs)[..., : outputs.shape[2]],
            self.levels_.size,
        )

    def filters(self, X: Any) -> Any:
        """The Wiener filters for ``X``: frames x bins x sources x channels.

        They take each cell of its STFT, stacked on any ``lags_`` before it, to the sources'.
        """

        def of(outputs: Array) -> Array:
            found, mixing = self._activations(outputs), self.mixing_[:, [self.reference_]]
            columns = np.moveaxis(self.demixing_, 2, 0)[..., None].repeat(outputs.shape[2], axis=3)
            return np.concatenate([self._filter(found, unit, mixing) for unit in columns], 2)

        self._check_fitted()
        return self._by_frames(X, of, self.demixing_[:, 0].size * self.n_sources_)


@dataclass(eq=False, repr=False)
class Multichannel(WienerSeparator):
    """Any number of sources, each with its own bases, heard by all of the channels."""

    n_sources: OptionalPositiveInt = None
    _: KW_ONLY
    n_basis: PositiveInt = 8

    def _sizes(self, channels: int) -> tuple[int, int]:
        self._refuse_mono(channels, self.n_sources)
        return self.n_sources or channels, channels


def powers_of(outputs: Array, floors: Array) -> Array:
    """Their squares and the trace of noise, in rows that the kernels take."""
    powers = aligned_zeros(*outputs.shape[:2], padded(outputs.shape[2]))
    powers[..., : outputs.shape[2]] = np.square(outputs.real) + np.square(outputs.imag)
    powers += floors[..., None]
    return powers
