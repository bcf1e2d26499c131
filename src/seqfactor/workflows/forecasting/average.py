"""From the backtest's errors: the weights of the average, and the variance of its forecast."""

import numpy as np
from scipy.optimize import nnls
from scipy.special import chdtri

from seqfactor.numerics.eigen import square_root
from seqfactor.numerics.products import Array
from seqfactor.workflows.forecasting.backtest import LEAST, Backtest, votes
from seqfactor.workflows.forecasting.candidates import NAIVE, SEASONAL

_OLDEST = 0.3  # the weight of the first origin, against the last one's
_PRIOR = 8.0  # the degrees of freedom that the models' own variances are worth


class Average:
    """The candidates that ran throughout, with ``weights[candidate, series]``.

    ``misses[origin, sequence, step, series]`` are the average's own, each with weights from the
    origins whose steps do not overlap its own.
    """

    def __init__(self, trial: Backtest) -> None:
        self.trial, misses = trial, trial.misses[trial.complete]
        self.names = [name for name, ran in zip(trial.names, trial.complete) if ran]
        # Far steps have the largest errors, and would otherwise decide alone.
        usual = LEAST + np.array([np.mean(list(r.variances.values()), 0) for r in trial.rounds])
        rows = np.nan_to_num(misses / (usual / usual.mean(axis=1, keepdims=True))[:, None] ** 0.25)
        rows = rows.transpose(1, 4, 0, 2, 3).reshape(
            len(usual), -1, len(misses), rows[0, 0, ..., 0].size
        )
        self.products = rows @ rows.swapaxes(2, 3) + LEAST * np.eye(len(misses))
        self.weights = self._weights(np.ones(len(usual), bool))
        held = []
        for k, end in enumerate(trial.ends):
            apart = np.abs(trial.ends - end) >= trial.steps
            apart = apart if apart.sum() > 1 else trial.ends != end
            weights = self._weights(apart) if apart.any() else self.weights
            held.append(np.einsum("cshj,cj->shj", misses[:, k], weights))
        self.misses = np.array(held)

    def _weights(self, used: Array) -> Array:
        """Half by each candidate's own errors, and half by how the errors cancel."""
        trial, products, ends = self.trial, self.products[used], self.trial.ends[used]
        recency = _OLDEST ** ((trial.ends.max() - ends) / max(int(np.ptp(trial.ends)), 1))
        losses, size = np.einsum("kjcc->ckj", products), products.shape[1]
        logs = 2 * np.log(recency @ np.sqrt(losses))
        # Origins whose steps overlap tell little more than one of them.
        stretches = min(len(ends), 1 + np.ptp(ends) / trial.steps) * trial.misses.shape[2]
        evidence = stretches * np.sqrt(trial.steps)
        shares = votes(np.exp(logs))
        fits = (logs + (logs @ shares)[:, None] * min(size, 16) ** 0.25) / 2
        weights = np.exp((2 + min(evidence, 150) / 4) * (fits.min(axis=0) - fits))
        weights /= weights.sum(axis=0)

        # Each series counts by its usual error, and partly each origin too, so no freak decides.
        usual = np.einsum("ckj,cj->kj", losses, weights)
        counts = recency[:, None] * shares / np.sqrt(usual * usual.mean(axis=0))
        gram = np.tensordot(counts, products, 2) / recency.sum()
        pull = np.sqrt(3 / (evidence * np.sqrt(size)))
        root, prior = square_root(gram).T, weights @ shares
        terms = np.vstack([root, pull * np.eye(len(prior)), np.full(len(prior), 100.0)])
        stacked = nnls(terms, np.r_[np.zeros(len(root)), pull * prior, 100.0], maxiter=1000)[0]
        own = np.tensordot(recency, products, 1)

        def loss(weights: Array) -> Array:
            return np.vecdot(weights.T, (own @ weights.T[:, :, None])[..., 0]).clip(LEAST)

        # What suits most series must not spoil one that is predicted far better on its own.
        stacked = np.tile(stacked[:, None] / stacked.sum(), size)
        weights += (stacked - weights) * np.minimum(loss(weights) / loss(stacked), 0.5)

        # A narrow win over the simplest forecast may be luck, so that one keeps a share.
        plain = self.names.index(SEASONAL if SEASONAL in self.names else NAIVE)
        ratios, mean = loss(weights) / own[:, plain, plain], weights @ shares
        ratios = np.minimum(max(mean @ gram @ mean, 0.0) / gram[plain, plain], 1.5 * ratios)
        hedge = np.interp(np.sqrt(ratios), [0.75, 0.95], [0, 0.5])
        weights *= 1 - hedge
        weights[plain] += hedge
        return weights

    def _variances(self) -> Array:
        """Those of the models that know theirs, by their weights."""
        found = self.trial.final.variances
        shares = self.weights[[self.names.index(name) for name in found]] + 1e-200
        return np.einsum("chj,cj->hj", list(found.values()), shares / shares.sum(axis=0)) + LEAST

    def paths(self) -> Array:
        final = self.trial.final.forecasts
        return np.einsum("cshj,cj->shj", [final[name] for name in self.names], self.weights)

    def spread(self) -> tuple[Array, Array, Array]:
        """The forecast's variance for each step and series; its degrees of freedom; and the share
        of it that the typical error accounts for, which is small where a few errors make it.

        The models' variances are scaled by how far the backtest's errors exceeded them. A series
        with little evidence takes that from the other series, and then leaves them as they are.
        """
        variances = self._variances()
        ratios = self.misses**2 / variances[: self.trial.steps]
        seen = ~np.isnan(ratios)
        middle = np.ma.median(np.ma.array(ratios, mask=~seen).reshape(-1, ratios.shape[3]), axis=0)
        ratios = np.nan_to_num(ratios)
        for _ in range(3):  # rare, wild errors say nothing of where the other values fall
            usual = ratios.sum(axis=(0, 1, 2)) / seen.sum(axis=(0, 1, 2)).clip(1)
            ratios = np.minimum(ratios, 10 * usual)
        steps = np.log(np.arange(self.trial.steps) + 2.0)
        anchors = np.linspace(steps[0], steps[-1], 12)
        kernel = np.exp(-0.5 * ((anchors[:, None] - steps) / 0.6) ** 2)
        sums, counts = kernel @ ratios.sum(axis=(0, 1)), kernel @ seen.sum(axis=(0, 1))
        # An error that has grown to k times the first step's variance lasts for about k steps.
        reach = np.rint(np.exp(anchors) - 1).astype(int)
        lasting = (variances[reach - 1] / variances[0]).clip(1, reach[:, None])
        span = (np.ptp(self.trial.ends) + reach[:, None]) * self.misses.shape[1]
        free, own = np.minimum(span / lasting, counts), sums / counts.clip(1e-300)
        logs = np.log(own.clip(0.05, 10))
        prior = np.exp(np.vecdot(free, logs) / (free.sum(axis=1) + _PRIOR))[:, None]
        # The prior gives way where the series' own errors rule it out.
        plenty = free.clip(1)
        prior = np.where(free > 1, np.minimum(prior, own * plenty / chdtri(plenty, 0.999)), prior)
        excess = (free * own + _PRIOR * prior) / (free + _PRIOR)

        wanted = np.log(np.arange(len(variances)) + 2.0)
        excess, free = (
            np.column_stack([np.interp(wanted, anchors, column) for column in table.T])
            for table in (excess, free + _PRIOR)
        )
        return variances * excess, free, (middle.filled(0.0) / 0.455 / (usual + LEAST)).clip(max=1)
