"""From the user's channels to independent ones of unit power, and back."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing
from seqfactor.methods.separation.activity import leave_out_idle
from seqfactor.methods.separation.solver import Excerpt
from seqfactor.numerics.demixing import covariances
from seqfactor.numerics.products import Array

_OWN = 1e-7  # the least share of its power that a channel must not have in common with others
_THIN = 1e-5  # of the strongest direction, under which one holds no source
_NOISE = 1e-13  # of a bin's power


def noise_for(powers: Array) -> Array:
    """The trace of noise in bins of these powers. A silent bin has some too."""
    return _NOISE * (powers + _NOISE * powers.mean())


@dataclass
class Channels:
    """In each bin the working channels are ``reduction @ x``, and ``expansion`` gives x back."""

    data: Excerpt
    reduction: Array
    expansion: Array


class Survey:
    """Which frames count, and which channels are ``kept``. It scales the planes to peaks of 1."""

    def __init__(self, planes: Array, mask: Array, reference: int, spatial: bool) -> None:
        peaks = np.maximum(planes.max(axis=(0, 2)), -planes.min(axis=(0, 2)))
        peaks = peaks.reshape(-1, 2).max(axis=1)
        if not peaks.any():
            raise InputError(
                "Every channel is silent or constant, so there is nothing to separate."
            )
        self.silent, self.peaks = peaks == 0, np.where(peaks > 0, peaks, peaks.max())
        planes *= (1 / self.peaks).repeat(2)[:, None]
        self.planes, self.mask = planes, mask
        self.lapsing = leave_out_idle(planes, mask, spatial)
        self.moments = covariances(planes, mask) / mask.sum()
        self.gram, self.powers = self.moments.mean(axis=0), np.einsum("fmm->fm", self.moments).real
        self.silent |= self._only_hiss()
        self.kept: list[int] = []
        rest = self.gram.copy()
        for k in sorted(np.flatnonzero(~self.silent).tolist(), key=lambda k: k != reference):
            if rest[k, k].real > _OWN * self.gram[k, k].real:
                rest -= np.outer(rest[:, k], rest[k]) / rest[k, k]
                self.kept.append(k)
        self.reference = self.kept[0]
        self.kept.sort()

    def _only_hiss(self) -> Array:
        """Channels 40 dB under the loudest that follow no other, so are not just in other units."""
        sizes = np.sqrt(self.gram.diagonal().real) * self.peaks
        faint = sizes < 0.01 * sizes.max()
        if faint.any():
            own, others = self.powers[:, faint, None], self.powers[:, ~faint].sum(axis=0)
            shared = np.square(np.abs(self.moments[:, faint][:, :, ~faint])) / (own + 1e-300)
            faint[faint] = (shared.sum(axis=0) / others).max(axis=1) < 0.02 + 8 / self.mask.sum()
        return faint

    def is_thinner_than(self, sources: int) -> bool:
        """Whether the loudest bins each hold fewer sources than this, though they have room."""
        loudest = np.argsort(self.powers.sum(axis=1))[-64:]
        values = np.linalg.eigvalsh(self.moments[loudest]).sum(axis=0)
        return sources <= len(self.kept) and bool(values[-sources] < _THIN * values[-1])

    def steady_tone(self) -> int | None:
        """The loudest bin, if it holds a good share of the power at an unchanging level."""
        powers = self.powers[:, self.reference]
        f = int(powers.argmax())
        rows = self.planes[f, 2 * self.reference :][:2, self.mask > 0]
        low, high = np.quantile(np.square(rows).sum(axis=0), [0.15, 0.85])
        return f if powers[f] > 0.05 * powers.sum() and high < 2 * low else None

    def faults(self, names: pd.Index) -> str:
        """The channels that were left out, and why; or nothing."""
        repeats = ~self.silent & ~np.isin(np.arange(len(names)), self.kept)
        found = []
        for flags, one, several in (
            (self.silent, "is silent", "are silent"),
            (repeats, "only repeats what the others hold", "only repeat what the others hold"),
        ):
            if flags.any():
                start, end = ("Channel", one) if flags.sum() == 1 else ("Channels", several)
                found.append(f"{start} {listing(names[flags])} {end}.")
        return " ".join(found)

    def working(self, size: int, principal: bool) -> Channels:
        """The kept channels; or each bin's ``size`` leading ``principal`` components of them."""
        kept, planes, bins = self.kept, self.planes, len(self.planes)
        moments, every = self.moments[:, kept][:, :, kept], np.eye(len(self.peaks))
        back = np.linalg.solve(self.gram[kept][:, kept], self.gram[kept]).conj().T
        back[kept] = np.eye(len(kept))
        forth = every[kept]
        if len(kept) < len(every):
            planes = planes.take((2 * np.array(kept)[:, None] + [0, 1]).ravel(), axis=1)
        if principal:
            gains = (self.peaks[kept] / self.peaks[kept].max()).clip(1e-3)  # as they were recorded
            values, vectors = np.linalg.eigh(moments * np.outer(gains, gains))
            vectors = vectors[:, :, : -size - 1 : -1]
            turn, back = vectors.conj().mT * gains, back / gains @ vectors
            real = np.kron(turn.real, np.eye(2)) + np.kron(turn.imag, [[0, -1], [1, 0]])
            planes, forth, powers = real @ planes, turn @ forth, values.mean(axis=1)
        else:
            powers = self.powers[:, kept].mean(axis=1)
        reduction, expansion = forth / self.peaks, back * self.peaks[:, None]
        return Channels(
            Excerpt(planes, self.mask, noise_for(powers)),
            np.broadcast_to(reduction, (bins, *reduction.shape[-2:])),
            np.broadcast_to(expansion, (bins, *expansion.shape[-2:])),
        )
