"""A small problem for every registered estimator, and the promises that one cannot keep."""

from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pytest
import xarray as xr
from naive import driven, planted, with_gaps
from sklearn.base import clone

import seqfactor as sf
from seqfactor.core.factor_model import FactorModel

ESTIMATORS = [entry.target for entry in sf.catalogue() if entry.is_estimator]
TABLE, TENSOR, LONG, VOICES = (30, 6), (12, 6, 5), (600, 6), (1200, 2)

# Why a model is excused from a promise.
COUPLED = {"batch": "neighbouring samples inform each other"}
SEQUENCE = COUPLED | {"shuffle": "the order of the samples is part of the model"}
NOT_UNIQUE = {"shuffle": "the factors are not unique", "canonical": "the factors are not unique"}
RANDOM = {"shuffle": "the random draws follow the rows"}
RAW_UNITS = {"units": "its ridge, prior or values are in the data's units"}
PROFILES = {
    "canonical": "the factors have unit length under the margins",
    "units": "the scores leave out each row's total",
}
ROWS = {"numbers": "any value is a category"}


@dataclass
class Case:
    """``close`` is how near two routes to the same scores come, as a share of the largest."""

    model: object
    shape: tuple = TABLE
    excused: dict = field(default_factory=dict)
    close: float = 1e-8
    error: float = 0.04
    kind: str = "plain"


CASES = {
    "PCA": Case(sf.PCA(3)),
    "NMF": Case(sf.NMF(3)),
    "CP": Case(sf.CP(3), TENSOR),
    "nonnegative CP": Case(sf.CP(3, nonnegative=True), TENSOR),
    "count NMF": Case(sf.NMF(3, loss="kl"), close=1e-3, error=0.05),
    "power CP": Case(sf.CP(3, loss="is"), TENSOR, close=5e-3, error=0.15),
    "smooth CP": Case(sf.CP(3, smooth=1e-3), TENSOR, SEQUENCE),
    "smooth PCA": Case(sf.PCA(3, smooth=1e-3), excused=SEQUENCE),
    "sparse NMF": Case(sf.NMF(3, penalties={1: sf.Sparse(1e-3)})),
    "Tucker": Case(sf.Tucker(3), TENSOR, close=2e-3),
    "TensorTrain": Case(sf.TensorTrain(3), TENSOR, NOT_UNIQUE, close=0.02),
    "TensorRing": Case(sf.TensorRing([1, 3, 3]), TENSOR, NOT_UNIQUE, close=0.01),
    "RESCAL": Case(sf.RESCAL(3), (12, 6, 6), NOT_UNIQUE, close=0.01, kind="square"),
    "MultipleNMF": Case(sf.MultipleNMF(3), close=1e-3, error=0.05),
    "GroupNMF": Case(sf.GroupNMF(2, 1), excused=NOT_UNIQUE),
    "ProbabilisticPCA": Case(sf.ProbabilisticPCA(3)),
    "BayesianMF": Case(sf.BayesianMF(4), excused=RANDOM, error=0.1),
    "BooleanMF": Case(sf.BooleanMF(3), TABLE, NOT_UNIQUE | RAW_UNITS, error=0.5, kind="binary"),
    "DeepMF": Case(sf.DeepMF(3), excused=NOT_UNIQUE, close=0.02),
    "CorrespondenceAnalysis": Case(sf.CorrespondenceAnalysis(), excused=PROFILES),
    "detrended CorrespondenceAnalysis": Case(
        sf.CorrespondenceAnalysis(detrend=True, downweight=True), excused=PROFILES, error=0.1
    ),
    "ShiftedNMF": Case(sf.ShiftedNMF(3, order=1, max_shift=1), close=1e-6),
    "ShiftedICA": Case(sf.ShiftedICA(3, order=1, max_shift=1), excused=RANDOM, close=1e-6),
    "ShiftedCP": Case(sf.ShiftedCP(3, order=2, max_shift=1, n_init=1), TENSOR, close=1e-6),
    "TimeWarpedCP": Case(sf.TimeWarpedCP(3, order=2, n_init=1), TENSOR, close=1e-6),
    "TRMF": Case(sf.TRMF(3, strength=0.01, ridge=0.01), excused=SEQUENCE, error=0.06),
    "SmoothCPCompletion": Case(sf.SmoothCPCompletion(smooth=1e-3), TENSOR, SEQUENCE, 0.05, 0.06),
    "SpatialPCA": Case(sf.SpatialPCA(3, bandwidth=1e-3), excused=COUPLED, kind="spatial"),
    "SpatialNMF": Case(
        sf.SpatialNMF(3, length_scale=0.03), TABLE, COUPLED | RAW_UNITS, 0.05, 0.15, "counts"
    ),
    "ConvolutiveNMF": Case(sf.ConvolutiveNMF(3, 2), excused=SEQUENCE, close=0.02),
    "count ConvolutiveNMF": Case(sf.ConvolutiveNMF(3, 2, loss="kl"), TABLE, SEQUENCE, 0.02, 0.05),
    "tensor ConvolutiveNMF": Case(sf.ConvolutiveNMF(3, 2), TENSOR, SEQUENCE, 0.02),
    "TensorRegression": Case(sf.TensorRegression(2), TENSOR, RAW_UNITS, kind="response"),
    "MultiresolutionRegression": Case(
        sf.MultiresolutionRegression(2, spatial_axes=1), TENSOR, RAW_UNITS, kind="response"
    ),
    "TemporalSparseCCA": Case(sf.TemporalSparseCCA(2), kind="visits"),
    "DelayEmbedding": Case(sf.DelayEmbedding(3, flatten=True), kind="series"),
    "BHTARIMA": Case(sf.BHTARIMA(3, n_shocks=1), kind="series"),
    "SSA": Case(sf.SSA(3, 8), kind="series"),
    "SST": Case(sf.SST(6), kind="series"),
    "TensorSSA": Case(sf.TensorSSA(3, 8), kind="series"),
    "HankelTucker": Case(sf.HankelTucker(4, 3), kind="series"),
    "SubsequenceClustering": Case(sf.SubsequenceClustering(2, 4), (1500, 2), kind="motifs"),
    "ring SubsequenceClustering": Case(sf.SubsequenceClustering(2, 4, "kmeans"), (600, 2)),
    "padded DelayEmbedding": Case(sf.DelayEmbedding(3, edge="repeat", flatten=True)),
    "STFT": Case(sf.STFT(4), kind="series"),
    "MovingAverage": Case(sf.MovingAverage(4, center=True)),
    "ExponentialMovingAverage": Case(sf.ExponentialMovingAverage()),
    "VAR": Case(sf.VAR("bic"), LONG, kind="driven"),
    "reduced VAR": Case(sf.VAR(2, n_components=2, ridge=0.1), LONG, kind="driven"),
    "MultilinearVAR": Case(sf.MultilinearVAR([2, 2, 1], n_init=2), LONG, kind="driven"),
    "MOAR": Case(sf.MOAR(3), LONG, kind="driven"),
    "DiPCA": Case(sf.DiPCA(n_lags=2, n_static=1), LONG, kind="driven"),
    "DiCCA": Case(sf.DiCCA(n_lags=2), LONG, kind="driven"),
    "DiPLS": Case(sf.DiPLS(inner="arx"), LONG, kind="driven"),
    "DWPCA": Case(sf.DWPCA(), LONG, kind="driven"),
    "ARICA": Case(sf.ARICA(), LONG, kind="driven"),
    "VARMA ARICA": Case(sf.ARICA(n_shocks=1), LONG, kind="driven"),
    "TICA": Case(sf.TICA(lag=2), LONG, kind="driven"),
    "DMD": Case(sf.DMD(2, n_lags=1), LONG, kind="driven"),
    "MDPCA": Case(sf.MDPCA(window=21), LONG, kind="driven"),
    "GDPCA": Case(sf.GDPCA(2), LONG, kind="driven"),
    "TSPCA": Case(sf.TSPCA(2), LONG, kind="driven"),
    "SOBI": Case(sf.SOBI(n_lags=3), LONG, kind="driven"),
    "CoroICA": Case(sf.CoroICA(3), LONG, kind="driven"),
    "ConvolutiveICA": Case(sf.ConvolutiveICA(3, n_lags=1), LONG, kind="driven"),
    "CICAAR": Case(sf.CICAAR(3, n_lags=1, n_source_lags=1), LONG, kind="driven"),
    "DynamicNMF": Case(sf.DynamicNMF(3, 2), kind="tallies"),
    "ContinualVAE": Case(sf.ContinualVAE(2, hidden=4, n_steps=1, tol=0.5), kind="cells"),
    "HMM": Case(sf.HMM(2), kind="series"),
    "KShape": Case(sf.KShape(3, n_init=2), (40, 24), kind="pulses"),
    "MultiViewClustering": Case(sf.MultiViewClustering(3), TENSOR, kind="views"),
    "WormTensor": Case(sf.WormTensor(3), (5, 40, 12), kind="noisy"),
    "CCAAlignment": Case(sf.CCAAlignment(2), (30, 12), kind="batches"),
    "TimeWarping": Case(sf.TimeWarping(), (12, 40), kind="trials"),
    "piecewise TimeWarping": Case(sf.TimeWarping("piecewise"), (12, 40, 3), kind="trials"),
    "Poisson TimeWarping": Case(sf.TimeWarping("linear", loss="poisson"), (12, 40), kind="trials"),
    "FDICA": Case(sf.FDICA(window=32), VOICES, kind="voices"),
    "AuxIVA": Case(sf.AuxIVA(window=32), VOICES, kind="voices"),
    "ILRMA": Case(sf.ILRMA(window=32, ar_taps=1), VOICES, kind="voices"),
    "FastMNMF": Case(sf.FastMNMF(3, window=32, ar_taps=1, ma_taps=1), VOICES, kind="voices"),
    "MNMF": Case(sf.MNMF(window=32, n_basis=2), VOICES, kind="voices"),
    "NMFSeparator": Case(sf.NMFSeparator(2, window=32, n_init=2), VOICES, kind="voices"),
    "OnlinePCA": Case(sf.OnlinePCA(3)),
    "OnlinePLS": Case(sf.OnlinePLS(1), LONG, kind="driven"),
    "OnlineTucker": Case(sf.OnlineTucker(3)),
    "StochasticCP": Case(sf.StochasticCP(2, n_init=2), (70, 6, 5)),
    "ManyBody": Case(sf.ManyBody(), TENSOR),
    "TensorMixture": Case(sf.TensorMixture([2, sf.TrainComponent(2)], n_init=1, tol=1e-4), TENSOR),
    "BoltzmannMachine": Case(sf.BoltzmannMachine(), (200, 4), ROWS, kind="rows"),
    "TensorMixtureClassifier": Case(sf.TensorMixtureClassifier(2), (200, 4), ROWS, kind="rows"),
}


def each(promise=None, factors=True, gaps=False):
    """Parametrise by the cases that make a promise, and by whether they have gaps."""
    pairs = [
        (name, share)
        for name, found in CASES.items()
        if promise not in found.excused and (isinstance(found.model, FactorModel) or not factors)
        for share in ([0.0, 0.15] if gaps and getattr(found.model, "takes_gaps", False) else [0.0])
    ]
    if gaps == "only":
        return pytest.mark.parametrize("name", [name for name, share in pairs if share])
    if gaps:
        return pytest.mark.parametrize(("name", "gaps"), pairs)
    return pytest.mark.parametrize("name", [name for name, _ in pairs])


def case(name, gaps=0.0):
    """A seeded model, its data, and the second argument of its ``fit``."""
    found, rng = CASES[name], np.random.default_rng(1)
    X, factors = planted(found.shape, 3, rng, noise=0.03, nonnegative=True)
    y = None
    match found.kind:
        case "square":
            X = np.abs(
                factors[1] @ rng.random((12, 3, 3)) @ factors[1].T + 0.01 * rng.normal(size=X.shape)
            )
        case "binary":
            X = 1.0 * ((factors[0] > 0.4) @ (factors[1] > 0.3).T)
        case "spatial" | "counts":
            X, y = np.round(300 * X) if found.kind == "counts" else X, rng.random((len(X), 2))
        case "tallies" | "cells":
            X = np.round(300 * X)
            if found.kind == "cells":
                pytest.importorskip("torch")
        case "rows":
            X, y = 1.0 * (np.median(X, axis=0) < X), rng.integers(2, size=len(X))
        case "motifs":
            shapes = 4 * rng.random((2, 4, 2))
            X += sf.datasets.planted_motifs(shapes, 75, 0, random_state=rng)[0]
        case "driven":
            X = driven(np.diag([0.9, 0.7, 0.5, 0.3, 0, -0.4]), rng.laplace(size=X.shape))
            X = X @ (np.eye(6) + 0.3 * rng.random((6, 6)))
            X, y = X - X.min(), np.roll(X[:, 0], 1) + X[:, 1]
            gaps /= 5
        case "voices":
            X = sf.datasets.mixed_voices(2, len(X), echo=2, random_state=rng)[0]
            X -= X.min()
        case "pulses":
            X += np.exp(-((np.arange(24) - 4 - 16 * rng.random((40, 1))) ** 2) / 8)
        case "views":
            X = X @ X.swapaxes(1, 2)
        case "noisy":
            X += rng.random(X.shape)
        case "batches":
            y = np.arange(len(X)) % 2
        case "trials":
            times = np.arange(X.shape[1]) - rng.uniform(15, 25, (len(X), 1))
            X = (X.T / X.max() + 9 * np.exp(-(times.T**2) / 20)).T
        case "response":
            y = 10 * X[:, 0].sum(axis=1)
        case "visits":
            y = X[:, None, :4] + 0.1 * rng.normal(size=(len(X), 3, 4))
    model = clone(found.model)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model, with_gaps(X, gaps, rng), y


@cache
def _fitted(name, gaps, whole, named):
    model, X, y = case(name, gaps)
    X = np.ceil(X / X.max() * 250) if whole and X.max() != 1 else X
    X.flags.writeable = False
    return model.fit(labelled(X) if named else X, y), X, y


def fitted(name, gaps=0.0, whole=False, named=False):
    """`case` with its model fitted, which is done once. ``whole`` data are 0 to 250."""
    return deepcopy(_fitted(name, gaps, whole, named))


def labelled(X):
    names = ["sample", "gene", "cell"][: X.ndim]
    stems = ["sample", "gene", "gene" if X.shape[-1] == X.shape[1] else "cell"]
    coords = {
        name: [f"{stem}{k}" for k in range(n)] for name, stem, n in zip(names, stems, X.shape)
    }
    array = xr.DataArray(X, coords, names)
    return array.to_pandas() if X.ndim == 2 else array


def output(model, X):
    """What a fitted model makes of new data."""
    if hasattr(model, "marginal"):
        return (
            model.score_samples(X)
            if type(model) is sf.BoltzmannMachine
            else model.marginal([0, 1, 2])
        )
    if isinstance(model, sf.MultiViewClustering | sf.WormTensor):
        model._check_fitted()
        return model.embedding_
    if isinstance(model, sf.CCAAlignment):
        return model.transform(X, np.arange(X.shape[0]) % 2)
    if not hasattr(model, "transform") and not hasattr(model, "predict"):
        return model.forecast(3)
    return model.transform(X) if hasattr(model, "transform") else model.predict(X)
