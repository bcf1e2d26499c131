"""The result of a many-body analysis, as a report needs it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqfactor.core.errors import counted, listing, percent
from seqfactor.methods.manybody.interactions import title
from seqfactor.methods.manybody.manybody import ManyBody
from seqfactor.numerics.elimination import Scope
from seqfactor.numerics.products import Array
from seqfactor.report.findings import label_text, p_text


@dataclass(frozen=True, repr=False)
class InteractionResult:
    title: str
    command: str
    model: ManyBody
    interactions: pd.DataFrame  # see `interaction_table`
    order: Any
    missing: float
    completed: xr.DataArray | None
    choices: dict[str, str]

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(map(str, self.model.labels_.names), self.model.labels_.shape))

    @property
    def explained(self) -> float:
        """The share of the divergence from independence."""
        dependence, left = (self.interactions.attrs[key] for key in ("dependence", "left"))
        return float(np.clip(1 - left / dependence, 0, 1)) if dependence > 1e-13 else 0.0

    @cached_property
    def effects(self) -> dict[Scope, Array]:
        """In the order of the table."""
        effects, names = self.model._finite_effects(), self.model.labels_.names
        scopes = (tuple(map(names.index, axes)) for axes in self.interactions["axes"])
        return {scope: effects[scope] for scope in scopes}

    def _peak(self, scope: Scope) -> str:
        labels, effect = self.model.labels_, self.effects[scope]
        gains = np.asarray(self.model.marginal([labels.names[d] for d in scope])) * -np.expm1(
            -effect
        )
        at = np.unravel_index(gains.argmax(), effect.shape)
        place = ", ".join(
            f"{labels.names[d]} {label_text(labels.index(d)[k])}" for d, k in zip(scope, at)
        )
        if self.model.on_boundary_:
            return f"It adds most at {place}."
        return f"It adds most at {place}, multiplying by {np.exp(effect[at]):.3g}."

    @property
    def findings(self) -> list[str]:
        """What was found, in plain sentences."""
        model, table, labels = self.model, self.interactions, self.model.labels_
        chosen, axes = model.criterion_ is not None, range(len(labels.shape))
        if len(table):
            found = [
                f"With {counted(len(table), 'interaction')}, the model explains "
                f"{percent(self.explained)} of the data's departure from independence."
            ]
        else:
            found = [
                "The data support no interaction." if chosen else "The model has no interaction."
            ]
        for scope, (name, row) in zip(list(self.effects)[:5], table.iterrows()):
            found.append(
                f"{name} explains {percent(row.share)} that no other does"
                f"{f' ({p_text(row.p_value)})' if p_text(row.p_value) else ''}. {self._peak(scope)}"
            )
        linked = {axis for scope in self.effects for axis in scope}
        if chosen and linked and (alone := [labels.names[d] for d in axes if d not in linked]):
            found.append(f"No interaction was found for {listing(alone, 8)}.")
        apart = [title(p, labels) for p in combinations(sorted(linked), 2) if p not in self.effects]
        if chosen and 0 < len(apart) <= 4:
            found.append(f"Given the others, there is no sign of {' or '.join(apart)}.")
        if model.criterion_ == "heldout":
            found.append("In these data, an interaction of all the axes cannot be told from noise.")
        if model.on_boundary_:
            found.append("Some combinations never occur, so the sizes of the effects are rough.")
        if model.undetermined_ is not None and (count := int(model.undetermined_.sum())):
            found.append(
                f"The model does not determine {counted(count, 'gap')}; a simpler one fills in."
            )
        if not model.converged_:
            found.append("The fit had not converged, so treat these figures with care.")
        return found

    @property
    def summary(self) -> dict[str, Any]:
        """The result as plain values, as written to summary.json."""
        table = self.interactions.assign(
            axes=[list(map(str, a)) for a in self.interactions["axes"]]
        )
        return {
            "shape": self.sizes,
            "order": None if self.order is None else str(self.order),
            "missing": self.missing,
            "model": "ManyBody",
            "loss": "kl",
            "rank": None,
            "explained": self.explained,
            "components": [],
            "interactions": table.astype(object).where(table.notna(), None).to_dict("records"),
            "criterion": self.model.criterion_,
            "findings": self.findings,
            "choices": self.choices,
            "command": self.command,
        }

    def __repr__(self) -> str:
        return "\n".join(self.findings)
