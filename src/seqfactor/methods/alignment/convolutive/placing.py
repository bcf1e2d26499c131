"""Where a motif lies in its window. Moving it one way, and its activations the other, is free."""

import numpy as np

from seqfactor.core.driver import State
from seqfactor.methods.alignment.convolutive.canvas import ACTIVATIONS, GAINS, MOTIFS
from seqfactor.numerics.products import Array

FAINT = 0.03  # of the strongest lag's energy: below this a lag counts as empty
_STRAY = 0.2  # and below this it may be a scrap of another motif


def _delayed(array: Array, by: int, axis: int) -> Array:
    delayed = np.roll(array, by, axis)
    delayed.swapaxes(0, axis)[slice(by) if by >= 0 else slice(by, None)] = 0.0
    return delayed


def moved(state: State, moves: Array) -> State:
    """Each motif moved by a row of ``moves``, along features and lags. What leaves is lost."""
    motifs, activations = state[MOTIFS].copy(), state[ACTIVATIONS].copy()
    for k, axis in np.argwhere(moves):
        motifs[..., k] = _delayed(motifs[..., k], moves[k, axis], axis)
        activations[..., k] = _delayed(activations[..., k], -moves[k, axis], axis)
    return [motifs, activations, state[GAINS]]


def _energies(state: State) -> tuple[Array, Array]:
    """Each component's energy at every shift, and at every lag."""
    motifs, activations, _ = state
    return (
        np.einsum("ptk,ptk->pk", activations, activations),
        np.einsum("flk,flk->lk", motifs, motifs),
    )


def _margins(energies: Array, faint: float) -> tuple[Array, Array]:
    full = energies >= faint * energies.max(axis=0)
    return full.argmax(axis=0), full[::-1].argmax(axis=0)


def _room(energies: Array, faint: float) -> Array:
    before, after = _margins(energies - energies.min(axis=0), faint)  # less any background
    return (before == 0) * ((after + 1) // 2) - (after == 0) * ((before + 1) // 2)


def centring(state: State) -> Array:
    """The moves that give room to a motif that is against one edge and clear of the other."""
    moves = []
    for energies, sign in zip(_energies(state), (-1, 1)):
        fine = _room(energies, FAINT)
        moves.append(sign * np.where(fine, fine, _room(energies, _STRAY)))
    return np.transpose(moves)


def aligned(state: State, error: float) -> State:
    """Motifs that begin at lag 0, and whose lowest shift in use is 0.

    ``error`` is the fit's relative squared error. Only what is lost in the noise is cut off.
    """
    shifts, lags = _energies(state)
    faint = min(max(error / 10, 1e-4), FAINT)
    onsets = [-_onset(energies, faint * energies.max()) for energies in lags.T]
    return moved(state, np.transpose([_margins(shifts, faint)[0], onsets]))


def _onset(energies: Array, most: float) -> int:
    """The foot of the first rise above the emptiest lags. None before it has ``most`` energy."""
    noise = max(np.sort(energies)[len(energies) // 10], most / 10)
    lag = int(np.argmax(energies >= min(10 * noise, most)))
    while lag > 0 and energies[lag - 1] > 2 * noise:
        lag -= 1
    return lag
