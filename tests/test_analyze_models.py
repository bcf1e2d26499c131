"""`analyze` with counts, smoothing and places, and the factors' intervals."""

import numpy as np
import pandas as pd
import pytest
from naive import outer_sum, planted, relative_error
from scipy.special import kl_div
from test_spatial import patches

import seqfactor as sf


@pytest.mark.parametrize("model", [sf.CP(2), sf.CP(2, loss="kl"), sf.PCA(1)])
def test_intervals_cover_the_true_factors(model, rng):
    shape, rank = (60, 25) if model.tables_only else (40, 15, 12), model.n_components
    truth = planted(shape, rank, rng, nonnegative=True)[0]
    exact, covered = sf.CP(rank, nonnegative=True).fit(truth), []
    if model.tables_only:
        exact = sf.PCA(1).fit(truth)
    for seed in range(4):
        noise = 0.02 * rng.normal(size=shape)
        X = rng.poisson(100 * truth) if getattr(model, "loss", "") == "kl" else truth + noise
        intervals = sf.factor_intervals(
            model.set_params(random_state=seed).fit(X), X, random_state=seed
        )
        for ends, factor in zip(intervals.values(), exact.factors_):
            covered += list(
                ((ends["lower"] <= factor) & (factor <= ends["upper"])).to_numpy().ravel()
            )
    assert 0.82 < np.mean(covered) < 0.96


def test_counts_get_the_count_loss_and_their_rank(rng):
    factors = [rng.gamma(0.5, size=(n, 3)) for n in (30, 20, 12)]
    result = sf.analyze(rng.poisson(3 * outer_sum(factors)), None, bootstrap=0)
    assert (result.summary["loss"], result.rank, result.intervals) == ("kl", 3, None)
    assert sf.factor_match_score(result.model, factors) > 0.98
    assert sf.analyze(result.data, None, 2, log=True, bootstrap=0).loss == "frobenius"


@pytest.mark.parametrize("model", ["pca", "cp"])
def test_smoothing_follows_the_metadata_that_orders_the_samples(model, rng):
    ph = rng.uniform(4, 9, 80)
    truth = np.c_[np.sin(ph), np.cos(ph / 2)] @ rng.normal(size=(2, 10))
    names = [f"S{k}" for k in range(80)]
    X, metadata = (
        pd.DataFrame(truth + 0.7 * rng.normal(size=(80, 10)), names),
        pd.DataFrame({"ph": ph}, names),
    )

    def error(smooth):
        result = sf.analyze(X, "ph", 2, model=model, smooth=smooth, metadata=metadata, bootstrap=5)
        return relative_error(truth, result.model.reconstruct().to_pandas().loc[names])

    assert error(True) < 0.75 * error(None)


@pytest.mark.parametrize(
    "settings", [{"smooth": True}, {"model": "spatialnmf"}, {"model": "SpatialPCA"}]
)
def test_places_give_maps(settings, rng, tmp_path):
    _, points, maps = patches(rng, 14)
    rates = maps @ rng.gamma(0.3, size=(4, 60))
    X = pd.DataFrame(rng.poisson(rates), [f"spot{k}" for k in range(196)])
    X.assign(east=points[:, 0], north=points[:, 1]).to_csv(tmp_path / "spots.csv")
    result = sf.analyze(
        tmp_path / "spots.csv",
        None,
        4,
        coordinates="east,north",
        out=tmp_path / "o",
        bootstrap=5,
        **settings,
    )
    assert result.data.shape == (196, 60)
    assert sf.plot(result).axes[0].get_aspect() == 1
    if "smooth" in settings:
        fits = [
            result.model.reconstruct().to_pandas().loc[X.index],
            sf.NMF(4, loss="kl").fit(X).reconstruct(),
        ]
        smooth, plain = (kl_div(rates, fit.to_numpy() + 1e-3).sum() for fit in fits)
        assert smooth < 0.5 * plain
        table = pd.read_csv(tmp_path / "o" / "intervals.csv")
        assert len(table) == 4 * 256
        assert ((table.lower <= table.value) & (table.value <= table.upper)).all()
    assert sf.load(tmp_path / "o" / "model.sqf").transform(result.data).shape == (196, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "tucker"}, "seqfactor fit"),
        ({"model": "spatialpca"}, "--coordinates"),
        ({"model": "pca", "loss": "kl"}, "does not suit"),
        ({"loss": "huber"}, "loss='huber'"),
        ({"smooth": True, "order": None}, "needs an ordered axis"),
        ({"smooth": "much", "order": 0}, "smooth='much'"),
        ({"coordinates": "a,b"}, "not columns of numbers"),
        ({"bootstrap": 2}, "bootstrap=2"),
    ],
)
def test_bad_options_are_named(settings, message, rng):
    with pytest.raises(sf.InputError, match=message):
        sf.analyze(rng.random((20, 5)), rank=2, **settings)
