"""Separators whose sources are fixed filters of the channels: FDICA, AuxIVA and ILRMA."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from seqfactor.core.errors import InputError, counted
from seqfactor.core.parameters import OptionalPositiveInt, one_of
from seqfactor.methods.separation.base import Separator
from seqfactor.methods.separation.channels import Channels
from seqfactor.methods.separation.solver import Demixer
from seqfactor.numerics.products import Array

Update = Annotated[str, one_of("ip", "iss")]


@dataclass(eq=False, repr=False)
class LinearSeparator(Separator):
    """Each output is a source, whose scale is restored by projecting it back to a channel."""

    n_sources: OptionalPositiveInt = None
    _: KW_ONLY
    update: Update = "ip"

    @abstractmethod
    def _demix(self, demixer: Demixer) -> None:
        """Fit the filters, which start as the identity."""

    def _heard(self) -> Array:
        """The power of each output's path to the reference channel, as a share of the strongest."""
        paths = np.abs(self.mixing_[:, self.reference_])
        return np.square(paths / paths.max())

    def _sort(self, order: Array) -> None:
        self.demixing_, self.mixing_ = self.demixing_[:, order], self.mixing_[:, :, order]

    def _sizes(self, channels: int) -> tuple[int, int]:
        self._refuse_mono(channels, self.n_sources)
        if (sources := self.n_sources or channels) > channels:
            raise InputError(
                f"{type(self).__name__} needs a channel for each source, and has "
                f"{counted(channels, 'channel')} for n_sources={sources}. Try FastMNMF."
            )
        return sources, sources

    def _separate(self, channels: Channels) -> Array:
        demixer = Demixer(channels.data, self.update)
        self._demix(demixer)
        self._keep(channels, demixer.filters)
        powers = np.sum(self._heard() * (demixer.powers @ channels.data.mask), axis=0)
        self._sort(order := np.argsort(-powers, kind="stable"))
        return powers[order]

    @property
    def filters_(self) -> Array:
        """The sources' spectra are ``filters_[bin] @ x``, with x stacked on any ``lags_``."""
        return self.mixing_[:, self.reference_, :, None] * self.demixing_

    def _split(self, outputs: Array, mixing: Array) -> Array:
        return mixing.mT[..., None] * outputs[:, :, None]
