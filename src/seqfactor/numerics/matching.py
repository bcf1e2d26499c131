"""Matching two sets of waveforms up to order, sign, scale and shift."""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.optimize import linear_sum_assignment

from seqfactor.numerics.components import normalise
from seqfactor.numerics.correlation import correlate, padded_size, peaks
from seqfactor.numerics.products import Array

_FINENESS = 16


class Matching(NamedTuple):
    """For each waveform of the first set: its partner, their cosine, its delay and its sign."""

    partners: Array  # -1 if the second set has run out
    scores: Array
    lags: Array
    signs: Array


def match_waveforms(
    first: Array,
    second: Array,
    circular: bool = False,
    fractional: bool = True,
    agreement: Array | None = None,
) -> Matching:
    """Pair the rows of two arrays so that their peak normalised cross-correlations sum highest.

    A row of zeros scores 0. ``fractional`` looks between whole lags. ``agreement`` multiplies the
    score of every pair, to take in the cosines of other factors.
    """
    (_, [x]), (_, [y]) = (normalise([np.asarray(rows, float)]) for rows in (first, second))
    length, fine = max(x.shape[1], y.shape[1]), _FINENESS if fractional else 1
    size = length if circular else padded_size(length, length)
    left, right = fft.rfft(x, size) * fine, fft.rfft(y, size)
    if fractional and size % 2 == 0:
        left[:, -1] /= 2  # on the finer grid this bin is no longer the last, and counts twice
    reach = fine * (length // 2 if circular else length - 1)
    found = [peaks(correlate(row, right, fine * size), -reach, reach, True) for row in left]
    lags, values = np.array(found).swapaxes(0, 1)
    scores = np.abs(values if agreement is None else values * agreement).clip(max=1)
    pairs = linear_sum_assignment(scores, maximize=True)
    result = Matching(np.full(len(x), -1), *np.zeros((3, len(x))))
    for out, part in zip(result, (pairs[1], scores[pairs], lags[pairs] / fine, values[pairs])):
        out[pairs[0]] = part
    return result._replace(signs=np.where(result.signs < 0, -1.0, 1.0))
