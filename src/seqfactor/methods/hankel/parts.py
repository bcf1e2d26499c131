"""The named parts of an SSA: its trend, its cycles and the rest."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seqfactor.core.errors import InputError, listing
from seqfactor.core.ordering import quantity
from seqfactor.methods.hankel.grouping import Part, find_parts, members
from seqfactor.methods.hankel.spectrum import Spectrum
from seqfactor.numerics.hankel import Hankel
from seqfactor.numerics.products import Array


class Oblique(NamedTuple):
    """A projection on the span of some vectors, along the other parts."""

    vectors: Array
    duals: Array


class Named(Spectrum):
    """Parts are found when they are asked for, so a fit does not pay for them."""

    explained_variance_ratio_: Array
    region_: Array | None

    def _parts(self, operator: Hankel, groups: list[Any]) -> list[Array]:
        found, bare, every = [], operator.weights == 0, None
        if bare.any() and self.region_ is None:  # the ends of series that are shorter than others
            every = Hankel(operator.values, operator.window)
        for group in groups:
            pair = group if isinstance(group, tuple) else (self.components_[group],)
            part = operator.smooth(*pair)
            if bare.any():
                part = np.where(bare, np.nan if every is None else every.smooth(*pair), part)
            found.append(part)
        return found

    def _found(self) -> tuple[Array, dict[str, Part]]:
        """The components that are signal, and its parts by name."""
        layout, line = self._layout(), self.timelines_[0]
        operator = Hankel(self.series_, layout.window, self.valid_)
        singular = np.sqrt(self.explained_variance_ratio_ * operator.sum_squares)
        seen = 1.0 if self.gaps_ is None else 1 - float(self.gaps_.mean(where=operator.weights > 0))
        signal, others, cycles = find_parts(
            operator, layout.edges, singular, self.components_, seen
        )
        parts = {name: others[name] for name in ["trend"] if name in others}
        for cycle in cycles:
            periods = self._described(np.array([cycle.root])).filter(like="period").iloc[0]
            words = [quantity(period, line.unit if len(periods) == 1 else "") for period in periods]
            name = f"cycle {' x '.join(words)}"
            parts[name + "'" * sum(other.startswith(name) for other in parts)] = cycle
        return signal, parts | others

    def _described(self, roots: Array) -> pd.DataFrame:
        """Periods and growth in the ordered axis's unit; along other axes they are in steps."""
        steps = np.r_[self.timelines_[0].step, np.ones(roots.shape[1] - 1)]
        angles = np.angle(roots) * (np.abs(np.angle(roots)) > 1e-9)
        first = np.take_along_axis(angles, (angles != 0).argmax(axis=1, keepdims=True), 1)
        angles = angles * np.where(first < 0, -1, 1) + 0.0
        with np.errstate(divide="ignore"):
            found = {"period": 2 * np.pi * steps / angles, "growth": np.log(np.abs(roots)) / steps}
        ends = [""] if len(steps) == 1 else [f"_{axis}" for axis in range(len(steps))]
        return pd.DataFrame({f"{k}{end}": v for k in found for end, v in zip(ends, found[k].T)})

    def _projectors(self, signal: Array, parts: dict[str, Part]) -> dict[str, Array]:
        """For each part, its projection among all components."""
        whole = {name: np.zeros((self.n_components_,) * 2) for name in ["trend", *parts, "rest"]}
        for name, part in parts.items():
            whole[name][np.ix_(signal, signal)] = part.projector
        whole["rest"] += np.eye(self.n_components_) - sum(whole.values())
        return whole

    def _oblique(self, projector: Array) -> Oblique:
        left, sizes, right = np.linalg.svd(projector)
        kept = sizes > 0.5  # a projection has none between 0 and 1
        return Oblique(
            left.T[kept] @ self.components_, (right * sizes[:, None])[kept] @ self.components_
        )

    def _group(self, group: Any) -> Any:
        names = list(group) if isinstance(group, list | tuple | set) else [group]
        if not any(isinstance(name, str) for name in names):
            return self._chosen(group)
        known = self._projectors(*self._found())
        if not all(name in known for name in names):
            raise InputError(f"{group!r} is not a part. The parts are {listing(known, 20)}.")
        return self._oblique(np.sum([known[name] for name in set(names)], axis=0))

    @property
    def groups_(self) -> dict[str, list[int]]:
        self._check_fitted()
        signal, parts = self._found()
        chosen = members(list(parts.values())) if parts else []
        groups = {"trend": [], **{name: signal[own].tolist() for name, own in zip(parts, chosen)}}
        groups.pop("rest", None)
        return groups | {
            "rest": sorted(set(range(self.n_components_)).difference(*groups.values()))
        }

    def _series(self, found: tuple[Array, dict[str, Part]]) -> dict[str, Array]:
        known = self._projectors(*found)
        del known["rest"]
        return dict(
            zip(known, self._parts(self._operator(), list(map(self._oblique, known.values()))))
        )

    @property
    def cycles_(self) -> pd.DataFrame:
        window, series = self._operator().window, self._series(found := self._found())
        cycles = {name: part.root for name, part in found[1].items() if part.root is not None}
        roots = np.reshape(list(cycles.values()), (-1, len(window)))
        table = self._described(roots).set_axis(pd.Index(list(cycles), name="cycle"))
        unit = self.scale_.max()
        squares = np.array(
            [np.nanmean((series[name] * (self.scale_ / unit)) ** 2) for name in cycles]
        )
        table["amplitude"] = unit * np.sqrt(squares * (1 + (np.abs(roots.imag) > 1e-9).any(axis=1)))
        table.attrs["unit"] = self.timelines_[0].unit
        return table

    def decompose(self) -> dict[str, Any]:
        """The trend, each cycle, and as the rest all that is left: they add up to the data.

        Cycles of equal size share their singular vectors. They are parted all the same, so a part
        can differ from the sum of its components in ``groups_``.
        """
        self._check_fitted()
        parts = self._series(self._found())
        parts["rest"] = self.series_ - sum(parts.values())
        return {name: self._like_training(part) for name, part in parts.items()}
