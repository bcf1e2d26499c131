"""One sweep over the parts of a shifted model."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import fft

from seqfactor.core.driver import Descent, State
from seqfactor.methods.alignment.shifted.slices import Sketch, Slices, Stack
from seqfactor.numerics import blocks
from seqfactor.numerics.data import Equations
from seqfactor.numerics.delays import Circle, Mixing, solve_bins
from seqfactor.numerics.products import Array, contract_others, khatri_rao, row_squares
from seqfactor.numerics.svd import leading_rows

# Added to the relative squared error, so that a nearly exact fit ends once its gains do not show.
CUSHION = 1e-5
FLOOR = CUSHION + 1e-12


class Parts(NamedTuple):
    """A shifted model, with one component in each row of every array."""

    waveforms: Array
    loads: Array
    shifts: Array
    offsets: Array  # the shifts of the fibres
    others: tuple[Array, ...]  # the factors of the remaining axes, which make up the fibres

    @classmethod
    def of(cls, state: State) -> Parts:
        return cls(state[0], state[1], state[2], state[3], tuple(state[4:]))

    @property
    def state(self) -> State:
        return [*self[:4], *self.others]

    @property
    def gains(self) -> Array:
        ones = np.ones((len(self.loads), 1))
        return np.ascontiguousarray(khatri_rao(self.others)) if self.others else ones

    @property
    def mixing(self) -> Mixing:
        return Mixing(self.loads, self.shifts, self.gains, self.offsets)

    def side(self, axis: int) -> tuple[Array, Array]:
        """The loadings and shifts of the slices (0), or of the fibres (1)."""
        return (self.gains, self.offsets) if axis else (self.loads, self.shifts)

    def copy(self) -> Parts:
        return Parts.of([np.array(part, order="C") for part in self.state])

    def take(self, rows: Array | list[int]) -> Parts:
        return Parts.of([part[rows] for part in self.state])

    def beside(self, other: Parts) -> Parts:
        return Parts.of([np.vstack(pair) for pair in zip(self.state, other.state)])


@dataclass(frozen=True)
class Signs:
    """Which parts cannot be negative."""

    waveforms: bool
    loads: bool
    others: tuple[bool, ...]


@dataclass(frozen=True)
class Sweep(Descent):
    """Improves the loadings and shifts, the waveforms, and the other factors, in turn.

    The objective is the relative squared error times ``1 + penalty``, so the penalty acts in
    proportion to the noise and exact data are fitted exactly. It charges roughness beyond the
    window, which few slices see, and size if there are gaps.
    """

    values: Array  # (fibres, slices, time), with zeros in the gaps
    mask: Array | None
    sizes: tuple[int, ...]  # of the axes that make up the fibres
    circle: Circle
    signs: Signs
    limits: Array  # (2, components): of the slices' shifts, and of the fibres'
    restraint: float = 0.0
    flat: int = 0  # 1 if the last waveform is held at a constant, to carry each slice's level
    basis: Array | None = None  # of a sketch, for a quick search
    share: float = 1.0  # of the total, against which errors count: a high baseline is left out
    cache: dict[str, Array] = field(default_factory=dict)

    @property
    def total(self) -> float:
        if "total" not in self.cache:
            self.cache["total"] = np.array(np.vdot(self.values, self.values) + 1e-200)
        return float(self.cache["total"])

    @property
    def yardstick(self) -> float:
        return self.share * self.total

    @property
    def n_observed(self) -> float:
        return self.values.size if self.mask is None else float(self.mask.sum())

    def varying(self, values: Array) -> float:
        """The sum of squares of values like the data, about each record's own level."""
        lengths = values.shape[2] if self.mask is None else self.mask.sum(axis=2).clip(1)
        return float(np.vdot(values, values) - np.sum(values.sum(axis=2) ** 2 / lengths))

    @property
    def sketch(self) -> Sketch | None:
        if self.basis is None:
            return None
        if "sketch" not in self.cache:
            self.cache["sketch"] = self.basis @ self.values.reshape(len(self.values), -1)
        return Sketch(self.basis, self.cache["sketch"])

    def sketched(self) -> Sweep:
        """The same problem for the data's leading mixtures of fibres, if that saves work.

        Only the slices shift, so the components span no more mixtures than there are of them.
        """
        width, fibres = self.limits.shape[1] + 4, len(self.values)
        if self.mask is not None or self.limits[1].any() or fibres < 2 * width:
            return self
        flat = self.values.reshape(fibres, -1)
        if flat.shape[1] < 2 * fibres or fibres > 2000:
            return self
        return replace(self, basis=leading_rows(flat, width), cache={})

    def stack(self, parts: Parts) -> Stack:
        return Stack(self.values, self.mask, parts.gains, parts.offsets)

    def residual(self, parts: Parts) -> Array:
        return self.stack(parts).residual(self.circle, parts.waveforms, parts.loads, parts.shifts)

    def within(self, limits: Array) -> Sweep:
        return replace(self, limits=limits)

    def only(self, chosen: Array) -> Sweep:
        """The problem of some of the slices."""
        mask = None if self.mask is None else self.mask.compress(chosen, axis=1)
        return replace(self, values=self.values.compress(chosen, axis=1), mask=mask, cache={})

    def slices(self, parts: Parts, strength: float = 0.0, stack: Stack | None = None) -> Slices:
        """The problem of the slices' loadings and shifts."""
        stack = stack or self.stack(parts).compressed(self.sketch)
        ridge = strength * row_squares(parts.gains) * self._charges(parts.waveforms)
        return Slices(stack, self.circle, parts.waveforms, self.limits[0], self.signs.loads, ridge)

    def fibres(self, parts: Parts, strength: float = 0.0) -> Slices:
        """The same for the fibres, where those shift too."""
        for name, array in (("values", self.values), ("mask", self.mask)):
            if name not in self.cache and array is not None:
                self.cache[name] = np.ascontiguousarray(array.swapaxes(0, 1))
        stack = Stack(self.cache["values"], self.cache.get("mask"), parts.loads, parts.shifts)
        ridge = strength * row_squares(parts.loads) * self._charges(parts.waveforms)
        nonnegative = self.signs.others[0]
        return Slices(
            stack.compressed(), self.circle, parts.waveforms, self.limits[1], nonnegative, ridge
        )

    def _pull(self, waveforms: Array) -> Array:
        """Half the gradient of each waveform's penalty, for loadings of unit length."""
        pull, circle = self.restraint * waveforms, self.circle
        if circle.size > circle.length:
            # A prior under which a step of a waveform is about as large as its values.
            weight = 3 * circle.length / (self.values.size * self.yardstick)
            beyond = np.arange(circle.margin + circle.length - circle.size, circle.margin + 1)
            steps = weight * (waveforms[:, beyond] - waveforms[:, beyond - 1])
            pull[:, beyond] += steps
            pull[:, beyond - 1] -= steps
        return pull

    def _charges(self, waveforms: Array) -> Array:
        charges = np.einsum("rt,rt->r", waveforms, self._pull(waveforms))
        charges[len(charges) - self.flat :] = 0
        return charges

    def _penalty(self, parts: Parts) -> float:
        energies = row_squares(parts.loads) * row_squares(parts.gains)
        return float(energies @ self._charges(parts.waveforms))

    def objective(self, parts: Parts, error: float | None = None) -> float:
        if error is None:
            small = self.stack(parts).compressed(self.sketch)
            rest = small.residual(self.circle, *parts[:3])
            error = float(np.vdot(rest, rest))
            if len(rest) < len(self.values):
                error += self.total - float(np.vdot(small.values, small.values))
        return max(error, 0.0) / self.yardstick * (1 + self._penalty(parts)) + CUSHION

    def strength(self, parts: Parts, objective: float) -> float:
        """The penalty's weight beside the squared error, at which a step lowers their product."""
        return (objective - CUSHION) * self.yardstick / (1 + self._penalty(parts)) ** 2

    def constrain(self, state: State, origin: State) -> State:
        signs = self.signs
        for k, bound in enumerate([signs.waveforms, signs.loads, False, False, *signs.others]):
            if bound:
                np.maximum(state[k], 0, out=state[k])
        for shifts, limits in zip(state[2:4], self.limits[:, :, None]):
            np.clip(shifts, -limits, limits, out=shifts)
        return state

    def step(self, state: State, objective: float) -> tuple[State, float]:
        parts = Parts.of(state)
        strength = self.strength(parts, objective if objective < np.inf else self.objective(parts))
        stack = self.stack(parts)
        if refill := self.mask is not None and bool(self.sizes) and not self.limits[1].any():
            # With the model in the gaps the fibres can be compressed, which is far quicker.
            filled = self._product(parts.gains, self._courses(parts))
            filled -= filled * self.mask
            stack = replace(stack, values=np.add(filled, self.values, out=filled), mask=None)
        small = stack.compressed(self.sketch)
        placed = self.slices(parts, strength, small).refine(parts.loads, parts.shifts, 1)
        parts = parts._replace(loads=placed.loads, shifts=placed.shifts)
        parts, error = self.reshaped(parts, small, strength)
        if self.limits[1].any():
            fibres = self.fibres(parts, strength)
            placed = fibres.refine(parts.others[0], parts.offsets, 1)
            parts = parts._replace(others=(placed.loads,), offsets=placed.shifts)
            error = self.total - placed.falls.sum() - fibres.ridge @ row_squares(placed.loads)
        elif self.sizes:
            parts, error = self._regained(parts, stack.values, strength)
        if refill:
            rest = self._product(parts.gains, self._courses(parts))
            rest *= self.mask
            rest -= self.values
            error = float(np.vdot(rest, rest))
        return parts.state, self.objective(parts, error)

    def _courses(self, parts: Parts) -> Array:
        """What each component puts in a fibre with a gain of 1, as (components, slices x time)."""
        courses = self.circle.delayed(parts.waveforms, parts.shifts)
        courses *= parts.loads[..., None]
        return courses.reshape(len(courses), -1)

    def _product(self, gains: Array, courses: Array) -> Array:
        return (gains.T @ courses).reshape(self.values.shape)

    def _regained(self, parts: Parts, values: Array, strength: float) -> tuple[Parts, float]:
        """Least squares for each factor of the fibres, and the squared error after it."""
        courses, others = self._courses(parts), list(parts.others)
        gram = courses @ courses.T
        if sketch := self.sketch:
            products = courses @ sketch.values.T @ sketch.basis
        else:
            products = courses @ values.reshape(len(values), -1).T
        ridge = np.diag(strength * row_squares(parts.loads) * self._charges(parts.waveforms))
        for axis, bound in enumerate(self.signs.others):
            system = (gram + ridge) * prod(f @ f.T for d, f in enumerate(others) if d != axis)
            rhs = contract_others(products.reshape(-1, *self.sizes), others, axis)
            rule = blocks.NonNegative() if bound else blocks.Free()
            others[axis] = rule.solve(Equations(system, np.ascontiguousarray(rhs)), others[axis])
        gains = (parts := parts._replace(others=tuple(others))).gains
        return parts, self.total - 2 * np.vdot(gains, products) + np.vdot(gram, gains @ gains.T)

    def reshaped(self, parts: Parts, stack: Stack, strength: float) -> tuple[Parts, float]:
        """Better waveforms, and the squared error of the stack.

        The first move solves every frequency's equations, which is exact for complete, circular
        data. Then each waveform is scaled by how much of the data sees each of its steps, which
        suits edges, gaps and bounds. Each move is taken as far as it pays.
        """
        circle, waveforms = self.circle, parts.waveforms.copy()
        count = len(waveforms) - self.flat
        mixing = Mixing(*(part[:count] for part in stack.mixing(parts.loads, parts.shifts)))
        rest = stack.residual(circle, waveforms, parts.loads, parts.shifts)
        energies = (row_squares(mixing.loads) * row_squares(mixing.gains))[:, None]

        def advance(rows: slice, some: Mixing, scales: Array | None) -> None:
            now, weights = waveforms[rows], strength * energies[rows]
            slope = circle.gather(rest, some) - weights * self._pull(now)
            if scales is None:
                spectra = fft.rfft(slope)
                solve_bins(some.loads, some.shifts, some.gains @ some.gains.T, circle.size, spectra)
                move = fft.irfft(spectra, circle.size)
            else:
                move = slope / scales
            if self.signs.waveforms:
                move = np.maximum(move, -now)
            if (promise := np.vdot(move, slope)) > 0:
                change = stack.shown(circle.mix(move, some))
                cost = np.vdot(change, change) + np.vdot(move, weights * self._pull(move))
                length = promise / max(cost, promise if self.signs.waveforms else 0.25 * promise)
                now += length * move
                np.subtract(rest, np.multiply(change, length, out=change), out=rest)

        if jointly := count > 1 and not mixing.offsets.any():
            advance(slice(count), mixing, None)
        exact = circle.size == circle.length and circle.fourier and stack.mask is None
        if not (jointly and exact) or self.signs.waveforms:
            scales = self._coverage(stack, mixing) + 0.03 * energies + 1e-200
            for r in range(count):
                advance(slice(r, r + 1), mixing.of(r), scales[r])
        return parts._replace(waveforms=waveforms), float(np.vdot(rest, rest))

    def _coverage(self, stack: Stack, mixing: Mixing) -> Array:
        """The sum of the squared loadings of the cells that see each step of each waveform."""
        squared = mixing._replace(loads=mixing.loads**2, gains=mixing.gains**2)
        mask = stack.mask
        if mask is None and not mixing.offsets.any():
            gains = squared.gains.sum(axis=1, keepdims=True)
            squared = squared._replace(gains=gains, offsets=np.zeros_like(gains))
        if mask is None:
            mask = np.ones((squared.gains.shape[1], *stack.values.shape[1:]))
        return replace(self.circle, fourier=False).gather(mask, squared)
