"""The updates behind the separators, step for step against peers and plain formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted_sources import (
    full_rank_cost,
    low_rank,
    normal,
    reverberant,
    scene,
    sdr,
    stacked,
    wiener,
)
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import NMF

import seqfactor as sf
from seqfactor.methods.separation.fastmnmf import Diagonalised
from seqfactor.methods.separation.mnmf import FullRank
from seqfactor.methods.separation.recording import Recording, excerpt_of
from seqfactor.methods.separation.solver import Demixer, Excerpt, lags_for
from seqfactor.methods.separation.starts import Laplace, variances_of
from seqfactor.numerics.permutations import aligning_orders, assigned, reordered


def excerpt(X):
    return Excerpt(*excerpt_of([Recording(X, None)], len(X), 0), np.full(X.shape[1], 1e-16))


def factors(data, sources, count=2):
    rng = np.random.default_rng(5)
    shapes = (len(data.planes), sources, count), (sources, count, len(data.mask))
    return tuple(rng.uniform(0.1, 1, shape) for shape in shapes)


def as_peers(pair, frames):
    return {"basis": pair[0].swapaxes(0, 1).copy(), "activation": pair[1][..., :frames].copy()}


def fast(X, gains, lags=(0,), update="ip"):
    data = excerpt(X)
    demixer = Demixer(data, update)
    demixer.reach_back(np.array(lags))
    return Diagonalised(demixer, variances_of(factors(data, X.shape[2]), gains, data.mask))


def ilrma_step(fit):
    fit.model.step(fit.demixer.powers)
    return fit.demixer.step(fit.model.weigh(fit.demixer.powers))


@pytest.mark.parametrize("update", ["ip", "iss"])
@pytest.mark.parametrize("channels", [2, 5])
@pytest.mark.parametrize("jointly", [False, True])
def test_fdica_and_auxiva_follow_ssspy(jointly, channels, update):
    family = pytest.importorskip("ssspy.bss." + ("iva" if jointly else "fdica"))
    if update == "iss" and not jointly:
        return  # the peer has none
    X, options = scene(0, channels, channels, bins=6)[0], {"spatial_algorithm": update.upper()}
    options |= {} if jointly else {"permutation_alignment": False}
    peer = family.AuxLaplaceIVA if jointly else family.AuxLaplaceFDICA
    expected = peer(scale_restoration=False, **options)(X.T.copy(), n_iter=30)
    model = Laplace(Demixer(excerpt(X), update), jointly)
    for _ in range(30):
        model.step()
    assert_allclose(
        model.demixer.filters @ X.transpose(1, 2, 0), expected.swapaxes(0, 1), atol=1e-6
    )


@pytest.mark.parametrize("source_model", ["laplace", "gauss"])
def test_auxiva_gives_the_signals_of_pyroomacoustics_filters(source_model):
    bss, X = pytest.importorskip("pyroomacoustics").bss, scene(1, 3, 3)[0]
    filters = bss.auxiva(X, n_iter=20, model=source_model, return_filters=True)[1]
    expected = np.einsum("fn,fnm,tfm->tfn", np.linalg.inv(filters)[:, 0], filters, X)
    model = sf.AuxIVA(source_model=source_model, align=False, max_iter=20, tol=0)
    loudest = np.argsort(-np.linalg.norm(expected, axis=(0, 1)))
    assert_allclose(model.fit_transform(X), expected[..., loudest], atol=1e-8)


def test_ilrma_follows_ssspy():
    peer = pytest.importorskip("ssspy.bss.ilrma").GaussILRMA(
        2, normalization=False, scale_restoration=False
    )
    fit = fast(X := scene(0, 3, 3)[0], None)
    peer(X.T.copy(), n_iter=20, **as_peers(factors(fit.demixer.data, 3), len(X)))
    for _ in range(20):
        ilrma_step(fit)
    assert_allclose(fit.demixer.filters, peer.demix_filter, atol=1e-6)


def test_fastmnmf_with_gains_for_each_bin_follows_ssspy():
    peer = pytest.importorskip("ssspy.bss.mnmf").FastGaussMNMF(2, normalization=False)
    X, gains = scene(0, 3, 3, bins=9)[0], np.random.default_rng(0).uniform(0.1, 1, (9, 3, 3))
    fit = fast(X, gains)
    start = as_peers(factors(fit.demixer.data, 3), len(X))
    peer(X.T.copy(), n_iter=5, spatial=gains.mT.copy(), **start)
    for _ in range(5):
        ilrma_step(fit)
        fit.model.step_gains(fit.demixer.powers)
    assert_allclose(fit.demixer.filters, peer.diagonalizer, atol=1e-8)
    assert_allclose(fit.model.gains, peer.spatial.mT, atol=1e-8)


@pytest.mark.parametrize(("sources", "channels"), [(2, 2), (2, 4)])
def test_mnmf_follows_ssspy(sources, channels):
    peer = pytest.importorskip("ssspy.bss.mnmf").GaussMNMF(2, sources)
    data = excerpt(X := scene(0, channels, channels, bins=9, frames=50)[0])
    peer(X.T.copy(), n_iter=5, **as_peers(factors(data, sources), len(X)))
    spatial = np.tile(np.eye(channels, dtype=complex) / channels, (9, sources, 1, 1))
    model = FullRank(data, *factors(data, sources), spatial)
    costs = [model.step() for _ in range(5)]
    assert_allclose(model.spatial, peer.spatial.swapaxes(0, 1), atol=1e-6)
    parts = model.bases, model.activations[..., :50], model.spatial
    assert costs[-1] == pytest.approx(full_rank_cost(X, np.einsum("fnk,nkt,fnij->tfij", *parts)))


def test_mnmf_of_one_channel_rests_where_itakura_saito_nmf_does():
    data = excerpt(X := scene(0, 1, 1, bins=8, frames=32)[0])
    model = FullRank(data, *factors(data, 1), np.ones((8, 1, 1, 1), complex))
    for _ in range(400):
        model.step()
    bases, activations, powers = model.bases[:, 0], model.activations[0], np.abs(X[..., 0].T) ** 2
    slope = 1 / (bases @ activations) - powers / (bases @ activations) ** 2
    assert np.abs(bases * (slope @ activations.T)).max() < 0.01
    assert np.abs(activations * (bases.T @ slope)).max() < 0.01


def test_mnmf_stays_near_the_truth_with_more_sources_than_channels(rng):
    bases, activations, variances = low_rank(rng, 3, frames=304)
    roots = normal(rng, 24, 3, 2, 2) * [1, 0.2]
    images = np.einsum("fnij,nft,tfnj->tfni", roots, np.sqrt(variances), normal(rng, 304, 24, 3, 2))
    X, spatial = images.sum(axis=2), roots @ roots.conj().mT
    best = sdr(images[..., 0], wiener(X, variances, spatial))
    model = FullRank(excerpt(X), bases.swapaxes(0, 1).copy(), activations + 1e-3, spatial)
    for _ in range(50):
        model.step()
    variances = model.bases.swapaxes(0, 1) @ model.activations
    assert sdr(images[..., 0], wiener(X, variances, model.spatial)) > best - 2


def test_the_variance_update_is_itakura_saito_nmf():
    X = scene(0, 1, 1, frames=100)[0]
    fit, louder = fast(X, None), np.r_[100.0, np.ones(23)]
    scaled, powers = fast(X * louder[:, None], None), np.abs(X[..., 0].T) ** 2
    scaled.model.bases *= louder[:, None, None] ** 2
    peer = NMF(2, init="custom", solver="mu", beta_loss="itakura-saito", tol=0, max_iter=20)
    start = {"W": fit.model.bases[:, 0].copy(), "H": fit.model.activations[0, :, :100].copy()}
    expected = peer.fit_transform(powers, **start) @ peer.components_
    for each in [fit, scaled] * 20:
        each.model.step(each.demixer.powers)
    found = fit.model.bases[:, 0] @ fit.model.activations[0, :, :100]
    assert_allclose(found, expected, rtol=1e-6)
    assert_allclose(scaled.model.activations, fit.model.activations, rtol=1e-6)
    assert fit.model.step(fit.demixer.powers, cost=True) == pytest.approx(
        np.sum(powers / found + np.log(found))
    )


@pytest.mark.parametrize("lags", [(0,), (0, 2, 3)])
def test_fastmnmf_with_its_gains_held_at_the_identity_is_ilrma(lags):
    X = reverberant(0)[0]
    plain, mixed = fast(X, None, lags), fast(X, np.eye(2)[None], lags)
    silent_echo = fast(X, np.eye(2, 4)[None], lags)
    for fit in [plain, mixed, silent_echo] * 10:
        ilrma_step(fit)
    assert_allclose(mixed.demixer.filters, plain.demixer.filters, atol=1e-8)
    assert_allclose(silent_echo.demixer.filters, mixed.demixer.filters, atol=1e-10)


@pytest.mark.parametrize("update", ["ip", "iss"])
@pytest.mark.parametrize(("lags", "echoes"), [((0,), 0), ((0, 2, 3), 0), ((0, 2), 2)])
def test_the_cost_is_the_full_rank_one_and_never_rises(lags, echoes, update, rng):
    X = reverberant(1)[0][:150]
    fit = fast(X, rng.uniform(0.1, 1, (1, 2, 2 + 2 * echoes)), lags, update)
    costs = [fit.step() for _ in range(25)]
    assert (np.diff(costs) < 0).all()
    filters, model = fit.demixer.filters, fit.model
    mixing = np.linalg.inv(filters[..., :2])
    dry = np.einsum("fmd,tfd->tfm", mixing @ filters, stacked(X, lags))
    sources = np.einsum("fnk,nkt->tfn", model.bases, model.activations)[:150]
    outputs = stacked(sources, range(echoes + 1)) @ model.gains[0].T
    covariances = np.einsum("fim,tfm,fjm->tfij", mixing, outputs, mixing.conj())
    assert costs[-1] == pytest.approx(full_rank_cost(dry, covariances), rel=1e-8)


@pytest.mark.parametrize("update", ["ip", "iss"])
@pytest.mark.parametrize("kind", ["fdica", "laplace", "gauss"])
def test_the_laplace_costs_never_rise(kind, update):
    model = Laplace(Demixer(excerpt(scene(2, 3, 3)[0]), update), kind != "fdica", kind == "gauss")
    assert (np.diff([model.step() for _ in range(15)]) < 0).all()


def test_shared_weights_make_the_prediction_that_of_wpe():
    wpe, X = pytest.importorskip("nara_wpe.wpe"), reverberant(0)[0]
    demixer, lags, dry = Demixer(data := excerpt(X)), lags_for(3, 2), X.transpose(1, 2, 0)
    demixer.reach_back(lags)
    for _ in range(3):
        weights = np.zeros_like(demixer.powers)
        weights[..., : len(X)] = 1 / np.mean(np.abs(dry) ** 2, axis=1, keepdims=True)
        demixer.step(lambda bins, weights=weights: (weights[bins], 0.0))
        filters = np.linalg.solve(demixer.filters[..., :2], demixer.filters)
        dry = filters @ stacked(X, lags).transpose(1, 2, 0)
    assert data.frames == len(X)
    assert_allclose(dry, wpe.wpe_v8(X.transpose(1, 2, 0), taps=3, delay=2, iterations=3), atol=1e-8)


def echoing(seed):
    """Each latent channel hears half of the other source's variance, one frame late."""
    rng = np.random.default_rng(seed)
    bases, activations, variances = low_rank(rng, frames=304)
    heard = variances + 0.5 * np.pad(variances[::-1, :, :-1], [(0, 0), (0, 0), (1, 0)])
    paths = normal(rng, 24, 2, 2)
    X = np.einsum("fmn,nft->tfm", paths, np.sqrt(heard) * normal(rng, *heard.shape))
    return X, paths, (bases.swapaxes(0, 1), activations + 1e-3)


def test_early_reflections_get_their_gains():
    X, paths, truth = echoing(0)
    fit = fast(X, None)
    fit.demixer.restart(np.linalg.inv(paths))
    fit.model = variances_of(truth, np.eye(2, 6)[None] + 0.01, fit.demixer.data.mask)
    for _ in range(100):
        fit.step()
    shares = fit.model.gains.reshape(2, 3, 2).sum(axis=0)
    shares /= shares.sum(axis=0)
    assert_allclose(shares[1], 0.33, atol=0.08)
    assert shares[2].max() < 0.02
    plain, echoed = (
        sf.FastMNMF(n_basis=2, ma_taps=taps, tol=2e-5, max_iter=2000).fit(X) for taps in (0, 2)
    )
    assert echoed.history_[-1] < plain.history_[-1] - 0.05


@pytest.mark.parametrize("size", [2, 4, 6])
def test_assignment_is_the_best(size, rng):
    scores = rng.random((30, size, size))
    expected = [linear_sum_assignment(one, maximize=True)[1] for one in scores]
    assert_allclose(assigned(scores), expected)


@pytest.mark.parametrize("size", [2, 5])
def test_shuffled_bins_are_lined_up_though_envelopes_drift_with_frequency(size, rng):
    knots, places = rng.gamma(0.3, size=(4, size, 200)) + 0.01, np.linspace(0, 3, 800)[:, None]
    powers = np.tensordot(np.maximum(1.5 - np.abs(places - np.arange(4)), 0), knots, 1)
    shuffles = np.argsort(rng.random((800, size)))
    found = aligning_orders(reordered(powers * rng.exponential(size=powers.shape), shuffles), True)
    assert len(np.unique(reordered(shuffles, found), axis=0)) == 1
