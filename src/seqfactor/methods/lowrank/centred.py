"""The base of table models that fit variables less their mean, and perhaps over their spread."""

from typing import ClassVar

import numpy as np

from seqfactor.core.errors import InputError, counted
from seqfactor.core.factor_model import FactorModel
from seqfactor.numerics.components import normalise, peak_signs
from seqfactor.numerics.masked import MaskedData, StoredData, zero_filled
from seqfactor.numerics.products import Array, Factors


class Centred(FactorModel):
    """``X = mean_ + scale_ * (scores @ components_)``, for a table whose rows are the samples."""

    mean_: Array
    scale_: Array

    tables_only: ClassVar[bool] = True

    def _measure(self, rows: StoredData, unit: float, scale: bool) -> None:
        """Set each variable's mean and, if asked, its standard deviation."""
        counts = rows.counts[1].clip(1) if isinstance(rows, MaskedData) else rows.shape[0]
        mean, squares = rows.sums()[1] / counts, np.zeros(rows.shape[1])
        masks = rows.mask.blocks(rows.shape[0]) if isinstance(rows, MaskedData) else None
        for _, block in zero_filled(rows).blocks(rows.shape[0]):
            squares += np.sum((block - (mean if masks is None else mean * next(masks)[1])) ** 2, 0)
        spread = np.sqrt(squares / counts)
        varies = spread > 1e-13 * np.abs(mean)
        if not varies.any():
            raise InputError(
                f"Every variable is constant over the {counted(rows.shape[0], 'sample')}, so there "
                "is no variation to decompose."
            )
        self.mean_ = mean * unit
        self.scale_ = np.where(varies, spread, spread.max()) * unit if scale else np.ones(len(mean))

    def _check_rank(self, rank: int, rows: StoredData, spare: int = 0) -> None:
        n, p = rows.shape
        if rank > min(n, p) - spare:
            raise InputError(
                f"n_components={rank} is more than {counted(n, 'sample')} with n_features={p} can "
                f"hold. Ask for at most {min(n, p) - spare}."
            )

    def _store_scores(self, scores: Array, loadings: Array, rows: StoredData, unit: float) -> Array:
        """Store scores in the user's units, and unit loadings. Returns their order."""
        signs, sizes = peak_signs(loadings), np.abs(scores).max() or 1.0
        weights, (scores,) = normalise([scores * signs / sizes])
        ranking = np.argsort(-weights, kind="stable")
        self.components_ = (loadings * signs)[ranking]
        factors = [scores[ranking], self.components_]
        self._store(factors[::-1] if self.sample_axis_ else factors, weights[ranking] * sizes, 0.0)
        terms = self._terms()[:: -1 if self.sample_axis_ else 1]
        self.error_ = float(np.sqrt(rows.residual([terms[0], terms[1] / unit]) / rows.sum_squares))
        return ranking

    def _terms(self, scores: Array | None = None) -> Factors:
        factors, variables = super()._terms(scores), 1 - self.sample_axis_
        factors[variables] = np.vstack([factors[variables] * self.scale_, self.mean_])
        samples = factors[self.sample_axis_]
        factors[self.sample_axis_] = np.vstack([samples, np.ones(samples.shape[1])])
        return factors
