"""What models with penalties share: planning them, keeping them for new data, and forecasting."""

from dataclasses import KW_ONLY, dataclass
from math import sqrt
from typing import Any, ClassVar

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.core.factor_model import FactorModel
from seqfactor.core.labels import Labels
from seqfactor.core.ordering import following
from seqfactor.core.parameters import POSITIVE_INT
from seqfactor.methods.lowrank.penalties import Autoregressive, Learnt, Place
from seqfactor.methods.lowrank.planning import Plan, Smoothness, for_new_positions, plan, priors_of
from seqfactor.numerics.blocks import Free
from seqfactor.numerics.masked import StoredData
from seqfactor.numerics.penalties import Setting, extend
from seqfactor.numerics.products import Array, Factors
from seqfactor.numerics.regulariser import Regulariser


@dataclass(eq=False, repr=False)
class Penalised(FactorModel):
    """A factor model that takes ``smooth=`` and ``penalties=``."""

    _: KW_ONLY
    smooth: Smoothness = None
    penalties: Any = None

    keeps_storage: ClassVar[bool] = True

    def _plan(self, data: StoredData, labels: Labels, unit: float) -> tuple[list[Place], Plan]:
        self.spread_ = sqrt(data.sum_squares / data.n_observed) * unit
        places = self._places(data, labels, unit)
        chosen = plan(self.smooth, self.penalties, self.order_, places)
        self.penalties_ = chosen
        if any(isinstance(p, Autoregressive) for p in chosen.get(self.order_, [])):  # type: ignore[arg-type]
            self.sequence_ = places[self.order_ or 0].order
        return places, chosen

    def _places(self, data: StoredData, labels: Labels, unit: float) -> list[Place]:
        return [Place(data, labels, axis, self.spread_ / unit) for axis in range(len(data.shape))]

    def _bridged_axes(self) -> list[int]:
        return [d for d, ps in self.penalties_.items() if any(p.bridges for p in ps)]

    def _freeze(
        self, chosen: Plan, penalty: Regulariser | None, factors: Factors
    ) -> tuple[Plan, Setting | None]:
        """The penalties with what they learnt, and what the other axes make of the sample axis."""
        if penalty is None:
            return chosen, None
        frozen = {}
        for axis, penalties in chosen.items():
            found = iter(penalty.coefficients(factors, axis))
            frozen[axis] = [
                p.with_(coefficients=next(found)) if isinstance(p, Learnt) else p for p in penalties
            ]
        return frozen, penalty.setting(factors, self.sample_axis_)

    def _projector(
        self, chosen: Plan, places: list[Place], setting: Setting | None, rule: Free
    ) -> tuple[Free, Array | None]:
        """The rule for the sample axis alone, and what to add to its Gram matrices."""
        if setting is None:
            return rule, None
        axis = self.sample_axis_
        if chosen.get(axis) and (prior := priors_of({axis: chosen[axis]}, places)[axis]):
            rule = prior.rule(rule, setting, [r.coefficients for r in prior.recursions])
        return rule, setting.extra

    def _keep(self, chosen: Plan, setting: Setting | None, fitted: Factors, ranking: Array) -> None:
        """Restate the penalties for the stored factors, which are ``fitted`` in another order."""
        self.penalties_ = {
            axis: [
                p.with_(coefficients=p.coefficients[ranking]) if isinstance(p, Learnt) else p
                for p in penalties
            ]
            for axis, penalties in chosen.items()
        }
        self.setting_ = None
        if setting is not None:
            pairs = enumerate(zip(self.factors_, fitted))
            others = [
                np.vecdot(new.T, old[ranking]) for d, (new, old) in pairs if d != self.sample_axis_
            ]
            self.setting_ = list(setting.rescaled(ranking, np.prod(others, axis=0)))

    def _new_projector(
        self, data: StoredData, labels: Labels, unit: float, rule: Free
    ) -> tuple[Free, Array | None]:
        if self.setting_ is None:
            return rule, None
        chosen = for_new_positions(self.penalties_, self.labels_, labels, self.sample_axis_)
        return self._projector(
            chosen, self._places(data, labels, unit), Setting(*self.setting_), rule
        )


def forecast(model: Any, penalties: Plan, horizon: int) -> Any:
    """Run the ordered axis's factor on by its autoregression, and build the slices."""
    POSITIVE_INT.check("horizon", horizon)
    axis = model.order_
    found = [p for p in penalties.get(axis, []) if isinstance(p, Autoregressive)]
    if not found:
        raise InputError("A forecast needs penalties=Autoregressive(...) on the ordered axis.")
    factors, labels = model._terms(), model.labels_
    rank, past = model.n_components_, factors[axis][:, model.sequence_]
    future = np.ones((len(past), horizon))  # an offset, if there is one, goes on as it was
    future[:rank] = extend(past[:rank], found[0].lags, found[0].coefficients, horizon)
    factors[axis] = future
    return model._compose(
        factors, labels.along(axis, horizon, following(labels.indexes[axis], horizon))
    )
