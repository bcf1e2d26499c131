"""The frames that say nothing of the sources: digital silence, pauses and dropouts."""

import numpy as np
from scipy.ndimage import binary_opening

from seqfactor.numerics.demixing import covariances
from seqfactor.numerics.products import Array

_FAINT = 1e-6  # of the power of loud frames
_PAUSE = 8  # frames


def _pauses(levels: Array, mask: Array) -> Array:
    """Which frames are very faint, or lie in long stretches at the recording's floor.

    The models ignore a frame's loudness, so these would count as much as speech, and mislead them.
    """
    ranked = np.sort(levels[levels > 0])
    loud, floor = ranked[-min(max(12, len(ranked) // 50), len(ranked))], ranked[len(ranked) // 20]
    counted = levels[mask > 0]
    faint = np.zeros(len(levels), bool)
    faint[mask > 0] = binary_opening(counted < min(3 * floor, 0.03 * loud), np.ones(_PAUSE))
    return np.asarray(faint | (mask > 0) & (levels < _FAINT * loud))


def _hold_a_source(planes: Array, frames: Array, live: Array) -> bool:
    """Whether pauses hold a steady noise from one place. They are then the best view of it."""
    if frames.sum() < _PAUSE or live.sum() < 2:
        return False
    some = planes[:: 1 + len(planes) // 8, :, frames][:, live.repeat(2)]
    if np.median(np.abs(some)) < 1e-7:  # they hold only a constant
        return False
    moments = covariances(planes, 1.0 * frames)[:, live][:, :, live]
    powers = np.einsum("fmm->fm", moments).real + 1e-300
    alike = np.square(np.abs(moments / np.sqrt(powers)[..., None])) / powers[:, None]
    return bool(np.median(alike.min(axis=2)) > 0.8)


def leave_out_idle(planes: Array, mask: Array, spatial: bool) -> Array:
    """Take them out of the mask, given planes with peaks of 1. Returns which channels drop out.

    Only a ``spatial`` model is misled by more than digital silence.
    """
    rows = np.einsum("frt,frt->rt", planes, planes) * mask
    levels = rows[::2] + rows[1::2]
    mask *= levels.any(axis=0)
    if spatial:
        live = levels.any(axis=1)
        pauses = [_pauses(row, mask) for row in levels[live]]
        if pauses := [row for row in pauses if row.any()]:  # a channel of hiss has none
            frames = np.all(pauses, axis=0)
            if not _hold_a_source(planes, frames, live):
                mask *= ~frames
        lapses = (levels == 0) & (mask > 0) & live[:, None]
        if 2 * lapses.any(axis=0).sum() < mask.sum():
            mask *= ~lapses.any(axis=0)
            return np.asarray(lapses.any(axis=1))
    return np.zeros(len(levels), bool)
