"""Which components really shift. Least squares finds delays in any noise."""

from dataclasses import replace

import numpy as np
from scipy import fft

from seqfactor.methods.alignment.shifted.descent import CUSHION, Parts, Sweep
from seqfactor.methods.alignment.shifted.search import Found, descend, jumped, moved, strong
from seqfactor.numerics.products import Array, row_squares
from seqfactor.numerics.svd import leading_rows


def _spent(sweep: Sweep) -> int:
    """About how many numbers the model is free to choose."""
    rank, count = sweep.limits.shape[1], sweep.values.shape[1]
    each = count + sum(sweep.sizes)
    return rank * each + (rank - sweep.flat) * (sweep.circle.length + count)


def has_room(sweep: Sweep) -> bool:
    """Whether enough data are left, beside a model with shifts, to tell them from noise."""
    return sweep.n_observed - _spent(sweep) >= sweep.values.shape[1] * np.count_nonzero(
        sweep.limits[0]
    )


def noise_levels(sweep: Sweep, parts: Parts, rest: Array) -> Array:
    """For each component and slice, the variance of the noise that could pass for a shift.

    That is the noise where and at the frequencies at which the waveform changes, so that counts,
    slow drifts and wild trials are not taken for white noise of one size.
    """
    circle, seen = sweep.circle, sweep.n_observed
    usual = (np.vdot(rest, rest) + 1e-12 * sweep.yardstick) / seen
    slopes = np.roll(parts.waveforms, -1, axis=1) - np.roll(parts.waveforms, 1, axis=1)
    weights = parts.mixing._replace(loads=1.0 * (parts.loads != 0), gains=parts.gains**2)
    shown = np.ones_like(rest) if sweep.mask is None else sweep.mask
    linear = replace(circle, fourier=False)
    local, cover = (np.sum(linear.gather(x, weights) * slopes**2, axis=1) for x in (rest**2, shown))
    uneven = np.maximum(local / (cover * usual + 1e-200), 1)

    power = np.abs(fft.rfft(np.tensordot(parts.gains, rest, 1))) ** 2
    wanted = np.abs(fft.rfft(slopes[:, circle.window])) ** 2
    wanted /= wanted.sum(axis=1, keepdims=True) + 1e-200
    levels = np.einsum("rkf,rf->rk", power, wanted) / (weights.gains @ shown.sum(axis=2) + 1e-200)
    levels += np.maximum(usual - levels.mean(axis=1, keepdims=True), 1e-6 * usual)
    return levels * uneven[:, None] * seen / max(seen - _spent(sweep), 0.02 * seen)


def chance(sweep: Sweep, parts: Parts, levels: Array) -> tuple[Array, Array]:
    """The mean and variance of what shifts would take off the objective if there were none.

    A slice that holds a component gains one variance of the noise from its shift. One that hardly
    does gains the largest of as many as there are shifts to try.
    """
    mean, variance = np.zeros((2, *sweep.limits.shape))
    waveforms = parts.waveforms[:, sweep.circle.window]
    typical = levels.mean(axis=1, keepdims=True)
    shapes = row_squares(waveforms - waveforms.mean(axis=1, keepdims=True))
    sides = [(parts.loads, parts.gains, levels), (parts.gains, parts.loads, typical)]
    for axis, (loads, across, noise) in enumerate(sides):
        clarity = loads**2 * (row_squares(across) * shapes)[:, None] / typical
        # A waveform owes this much of its shape to the noise.
        clarity *= np.maximum(1 - 2 * sweep.circle.length / (clarity.sum(axis=1) + 1e-200), 0)[
            :, None
        ]
        tries = np.log1p(2 * sweep.limits[axis])[:, None]
        gains = noise * (1 + 1.5 * tries / (1 + (clarity / 15) ** 2))
        beyond = np.ptp(parts.side(axis)[1], axis=1) * bool(
            sweep.circle.margin
        )  # steps of waveform
        scale = (sweep.limits[axis] > 0) / sweep.yardstick
        mean[axis] = scale * (gains.sum(axis=1) + beyond * typical[:, 0])
        variance[axis] = (
            2 * scale**2 * (np.sum(gains * noise, axis=1) + beyond * typical[:, 0] ** 2)
        )
    return mean, variance


def _bar(mean: Array | float, variance: Array | float) -> float:
    return float(2 * np.sum(mean) + 5 * np.sqrt(np.sum(variance))) + 1e-4 * CUSHION


def allowance(sweep: Sweep, parts: Parts, rows: Array) -> float:
    """How far the objective may rise by chance when these components lose their own shifts."""
    mean, variance = chance(sweep, parts, noise_levels(sweep, parts, sweep.residual(parts)))
    return _bar(mean[:, rows], variance[:, rows])


def pruned(sweep: Sweep, found: Found, plain: Parts) -> tuple[Sweep, Parts]:
    """Hold at zero the shifts that explain no more than they would of noise."""
    levels = noise_levels(sweep, found.parts, sweep.residual(found.parts))
    # Shifts take up much of a slow noise, which the fit without them leaves in view.
    wary = levels ** (2 / 3) * noise_levels(sweep, found.parts, sweep.residual(plain)) ** (1 / 3)
    if sweep.objective(plain) - found.objective <= _bar(*chance(sweep, found.parts, wary)):
        return sweep.within(0 * sweep.limits), plain
    mean, variance = chance(sweep, found.parts, levels)
    for axis, r in np.argwhere(sweep.limits):
        loads, shifts = (part[r] for part in found.parts.side(axis))
        limits, bar = sweep.limits.copy(), _bar(mean[axis, r], variance[axis, r])
        limits[axis, r] = 0
        middle = shifts @ loads**2 / (loads @ loads + 1e-200)
        held = sweep.within(limits)
        tried = descend(held, moved(held, found.parts, axis, r, middle), 2)
        for steps in (4, 8, 16, 32, 64):
            excess = tried.objective - found.objective - bar
            if excess <= 0:
                break
            tried, before = descend(held, tried.parts, steps, 1e-5), tried
            if before.objective - tried.objective < 0.15 * excess:
                break
        if tried.objective <= found.objective + bar:
            sweep, found = held, tried
    return sweep, found.parts


def needs_baseline(sweep: Sweep, without: Found, tried: Found) -> bool:
    """Whether a baseline gains more than chance would, and enough to change the picture.

    Enough is a hundredth of the error, or of the variation in time that the model explains.
    """
    gain, error = without.objective - tried.objective, tried.objective - CUSHION
    counts = tried.parts.loads.shape[1] + sum(sweep.sizes)
    noise = error / max(sweep.n_observed - _spent(sweep), 1)
    if gain <= max(_bar(counts * noise, 2 * counts * noise**2), CUSHION):
        return False
    rest = sweep.residual(tried.parts)
    lengths = rest.shape[2] if sweep.mask is None else sweep.mask.sum(axis=2).clip(1)
    # Slow noise gives every record a level, and the next pattern in those shows how large.
    levels = rest.sum(axis=2) / np.sqrt(lengths)
    drift = np.sum((leading_rows(levels, 1) @ levels) ** 2) if levels.any() else 0.0
    varying = sweep.varying(np.subtract(sweep.values, rest, out=rest))
    return bool(
        gain > max(3 * drift / sweep.yardstick, 0.01 * min(error, varying / sweep.yardstick))
    )


def pinned(sweep: Sweep, parts: Parts) -> float:
    """The largest share of a component's clear shifts, less one, that sit at their limit."""
    shares = [0.0]
    for axis, r in np.argwhere(sweep.limits):
        loads, shifts = (part[r] for part in parts.side(axis))
        stopped = np.abs(shifts[strong(loads)]) > 0.999 * sweep.limits[axis, r]
        shares.append((stopped.sum() - 1) / max(len(stopped), 1))
    return max(shares)


def centred(sweep: Sweep, parts: Parts, refit: bool) -> Parts:
    """Give each component's shifts a mean of zero, or as nearly as costs no fit.

    A sharp waveform may fit only at its own fraction of a step, and the limit may be in the way.
    """
    objective = sweep.objective(parts)
    noise = (objective - CUSHION) / sweep.n_observed
    for axis, r in np.argwhere(sweep.limits):
        loads, shifts = parts.side(axis)
        if not len(shifts := shifts[r, loads[r] != 0]):
            continue
        limit, mean = sweep.limits[axis, r], shifts.mean()
        room = np.clip(round(mean), np.ceil(shifts.max() - limit), np.floor(shifts.min() + limit))
        for step in dict.fromkeys([mean, round(mean), room]):
            # A slice that is pushed to the limit may lose what chance had given it.
            pushed = np.sum(np.abs(shifts - step) > limit)
            slack = noise * (4 + 10 * pushed if refit else 0.1) + 1e-6 * CUSHION
            tried = moved(sweep, parts, axis, r, step) if step else parts
            found = Found(sweep.objective(tried) if step else objective, tried)
            if refit and found.objective > objective + slack:
                found = descend(sweep, jumped(sweep, tried, False) if pushed else tried, 3)
            if found.objective <= objective + slack:
                objective, parts = found
                break
    return parts
