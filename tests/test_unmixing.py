"""The time-domain separators, against planted sources, naive versions and peers."""

import warnings
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from scipy.signal import correlate, find_peaks, lfilter
from sklearn.base import clone
from sklearn.decomposition import FastICA

import seqfactor as sf
from seqfactor.methods.separation.cicaar import Cost
from seqfactor.numerics.pairs import pair_sums

# Any warning that a test does not expect is a false alarm.
pytestmark = pytest.mark.filterwarnings("error::seqfactor.SeqfactorWarning")

PATHS = np.array([[[1, 0.5], [-0.4, 1]], [[0.3, -0.3], [0.3, 0.2]], [[-0.15, 0.2], [0.1, 0.2]]])
MODELS = [sf.SOBI(), sf.CoroICA(), sf.ConvolutiveICA(n_lags=3), sf.CICAAR(n_lags=1)]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def amari(product):
    sizes, count = np.abs(product), len(product)
    both = sum(np.sum(sizes.sum(axis) / sizes.max(axis) - 1) for axis in (0, 1))
    return both / (2 * count * (count - 1))


def fastica(X):
    with warnings.catch_warnings(action="ignore"):
        return FastICA(random_state=0).fit(X)


def coloured(shocks, memories):
    sources = np.transpose([lfilter([1], np.r_[1, -a], e) for a, e in zip(memories, shocks.T)])
    return sources / sources.std(axis=0)


def rhythms(shocks, rng):
    turns = rng.permutation(np.linspace(0.1, 2.8, shocks.shape[1]))
    return coloured(shocks, np.c_[1.9 * np.cos(turns), np.full(len(turns), -(0.95**2))])


def swelling(length, count, block, rng):
    sizes = np.sqrt(rng.uniform(0.1, 3, (length // block, count))).repeat(block, axis=0)
    return sizes * rng.normal(size=sizes.shape)


def heard(paths, sources):
    """The images, as (sample, source, channel)."""
    pairs = zip(paths.T, sources.T)
    return np.array([[lfilter(p, [1], s) for p in own] for own, s in pairs]).transpose(2, 0, 1)


def peak_correlation(found, sources, reach=12):
    """The worst source's, under the best pairing and shifts."""
    a, b = ((x - x.mean(axis=0)) / x.std(axis=0) for x in (found, sources))
    near = slice(len(a) - 1 - reach, len(a) + reach)
    peaks = np.array([[np.abs(correlate(u, v)[near]).max() for u in a.T] for v in b.T]) / len(a)
    return peaks[linear_sum_assignment(-peaks)].min()


def sdr(found, images):
    """The worst source's, in dB."""
    images = images - images.mean(axis=0)
    misses = np.sum((images[:, :, None] - found[:, None]) ** 2, axis=(0, 3))
    ratios = 10 * np.log10(np.sum(images**2, axis=(0, 2))[:, None] / misses)
    return ratios[linear_sum_assignment(-ratios)].min()


@pytest.fixture
def images(rng):
    """Sources that differ in colour, swell and have heavy tails, so that every model suits."""
    sources = coloured(
        swelling(6000, 3, 200, rng) * rng.exponential(size=(6000, 3)), [0.8, 0, -0.6]
    )
    return sources[:, :, None] * (np.diag([3, 2, 1]) + rng.uniform(-0.8, 0.8, (3, 3)))


def naive_lagged(sequences, lags):
    rows = np.vstack(sequences)
    white = np.linalg.inv(scipy.linalg.sqrtm(np.cov(rows.T, bias=True)))
    parts, found = [(x - rows.mean(axis=0)) @ white for x in sequences], []
    for lag in lags:
        later, earlier = (np.vstack([z[at] for z in parts]) for at in (np.s_[lag:], np.s_[:-lag]))
        found.append((later.T @ earlier + earlier.T @ later) / (2 * len(later)))
    return white, np.array(found)


def assert_same_rows(found, expected, atol):
    product = np.abs(found @ np.linalg.inv(expected))
    assert_allclose(product[linear_sum_assignment(-product.T)[1]], np.eye(len(found)), atol=atol)


def test_sobi_separates_gaussian_sources_where_ica_cannot(rng):
    mixing = rng.normal(size=(4, 4))
    X = coloured(rng.normal(size=(20_000, 4)), [0.9, 0.5, -0.2, -0.7]) @ mixing.T
    model = sf.SOBI().fit(X)
    assert amari(model.components_ @ mixing) < 0.03
    assert amari(fastica(X).components_ @ mixing) > 0.1
    assert_allclose(model.autocorrelations_[:, 0], [0.9, -0.7, 0.5, -0.2], atol=0.03)
    assert (np.diff(model.history_) < 1e-12).all()


def test_sobi_at_one_lag_is_amuse_within_each_stretch(images):
    X = images.sum(axis=1)
    stretches = [X[:2500], X[2501:2504], X[2505:4000], X[4000:]]
    white, (lagged,) = naive_lagged(stretches, [5])
    X[[2500, 2504], 1] = np.nan
    with warnings.catch_warnings(action="ignore"):
        model = sf.SOBI(lags=[5]).fit([X[:4000], X[4000:]])
    assert_same_rows(model.components_, np.linalg.eigh(lagged)[1].T @ white, 1e-8)


@pytest.mark.parametrize(("width", "lags"), [(3, [0, 1, 7]), (10, [0, 3, 500]), (10, range(13))])
def test_each_route_to_lagged_products_is_the_plain_one(width, lags, rng):
    pieces = [rng.normal(size=(length, width)) + 5 for length in (700, 4, 9000, 1)]
    maps, lags = rng.normal(size=(width, width - 1)), np.array(lags)
    mean, spans = np.full(width, 5.0), pairwise([0, 300, 5000, 9705])
    found = sum(pair_sums(pieces, mean, maps, lags, span) for span in spans)
    for total, lag in zip(found, lags):
        parts = [(x - 5) @ maps for x in pieces if len(x) > lag]
        plain = sum(z[lag:].T @ z[: len(z) - lag] for z in parts)
        assert_allclose(total, (plain + plain.T) / 2, atol=1e-8)


def test_sobi_matches_pyriemann(rng):
    rjd = pytest.importorskip("pyriemann.geometry.ajd").rjd
    X = rhythms(rng.normal(size=(3000, 6)), rng) @ rng.normal(size=(6, 6)) + 100
    white, lagged = naive_lagged([X], range(1, 13))
    assert_same_rows(sf.SOBI().fit(X).components_, rjd(lagged)[0].T @ white, 1e-6)


def test_sobi_parts_the_heartbeats_of_mother_and_fetus(public_data):
    X = np.loadtxt(public_data / "oscillation" / "foetal_ecg.dat")[:, 1:]
    with pytest.warns(sf.SeqfactorWarning, match="cannot tell"):  # two of the eight are alike
        model, regular = sf.SOBI().fit(X), set()
    for source in model.transform(X).T:
        beats = find_peaks(source * np.sign(np.mean(source**3)), height=2.5, distance=40)[0]
        if len(beats) > 5 and np.diff(beats).std() < 0.08 * np.diff(beats).mean():
            regular.add(len(beats))
    assert regular == {14, 22}


@pytest.mark.parametrize("twins", [2, 12])
@pytest.mark.parametrize("memory", [0, 0.9])
def test_sobi_names_sources_of_one_spectrum(twins, memory, rng):
    sources = coloured(rng.laplace(size=(8000, twins + 1)), [-0.7] + [memory] * twins)
    X = sources @ rng.normal(size=(twins + 1,) * 2)
    with pytest.warns(sf.SeqfactorWarning, match="cannot tell sources [12], "):
        model = sf.SOBI().fit(X)
    assert peak_correlation(model.transform(X)[:, model.resolved_], sources[:, :1]) > 0.98
    assert model.resolved_.sum() == 1


def confounded(rng, groups, length, block, count):
    mixing, sources = rng.normal(size=(count, count)), swelling(groups * length, count, block, rng)
    hums = [rng.normal(size=(length, count)) @ rng.normal(size=mixing.shape) for _ in range(groups)]
    X = (sources + np.vstack([hum * sources.std() / hum.std() for hum in hums])) @ mixing.T
    return X, np.arange(groups).repeat(length), mixing * sources.std(axis=0)


def test_coroica_sees_through_confounding(rng):
    X, groups, mixing = confounded(rng, 10, 10_000, 1000, 5)
    model = sf.CoroICA().fit(X, groups=groups)
    with pytest.warns(sf.SeqfactorWarning, match="cannot tell"):
        rivals = min(amari(other.components_ @ mixing) for other in (sf.SOBI().fit(X), fastica(X)))
    assert amari(model.components_ @ mixing) < min(0.05, rivals / 2)
    assert model.resolved_.all()
    assert_allclose(model.transform(X).std(axis=0), 1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("complement", "complement"), ("all", "allpairs"), ("neighbours", "neighbouring")],
)
def test_coroica_matches_its_authors(ours, theirs, rng):
    coroica = pytest.importorskip("coroica")
    X, groups, _ = confounded(rng, 3, 6000, 1000, 3)
    peer = coroica.CoroICA(partitionsize=900, pairing=theirs).fit(X, group_index=groups)
    model = sf.CoroICA(window=900, pairing=ours).fit(X, groups=groups)
    assert amari(model.components_ @ np.linalg.inv(peer.V_)) < 1e-6


@pytest.mark.parametrize("pairing", ["all", "neighbours"])
def test_coroica_meets_its_equations_at_several_lags_and_windows(pairing, rng):
    X = confounded(rng, 2, 6000, 1000, 3)[0]
    model = sf.CoroICA(window=[1000, 2000], lags=[0, 2], pairing=pairing).fit(np.split(X, 2))
    pulls = np.zeros((3, 3))
    for group in np.split(model.transform(X), 2):
        for count, lag in [(6, 0), (6, 2), (3, 0), (3, 2)]:
            windows = [z - z.mean(axis=0) for z in np.split(group, count)]
            each = [z[lag:].T @ z[: len(z) - lag] / (len(z) - lag - 1) for z in windows]
            for a, b in combinations(each, 2) if pairing == "all" else pairwise(each):
                pulls += (a - b + (a - b).T) * np.diag(a - b)
    assert_allclose(pulls / pulls.diagonal(), np.eye(3), atol=1e-6)


def test_coroica_takes_groups_by_row_label_or_sequence(rng):
    X, groups, _ = confounded(rng, 3, 6000, 500, 3)
    expected = sf.CoroICA().fit(np.split(X, 3)).components_
    table = pd.DataFrame(X).rename_axis("time").sample(frac=1, random_state=0)
    for data, given in [(X, groups), (table, pd.Series(groups)), (np.split(X, 6), list("aabbcc"))]:
        assert_allclose(sf.CoroICA().fit(data, groups=given).components_, expected, atol=1e-6)
    for given, message in [(groups[1:], "18,000 rows"), (np.where(groups, 1, np.nan), "missing")]:
        with pytest.raises(sf.InputError, match=message):
            sf.CoroICA().fit(X, groups=given)
    with pytest.raises(sf.InputError, match="two windows"):
        sf.CoroICA(window=4000).fit(X, groups=groups)
    with pytest.warns(sf.SeqfactorWarning, match="unused: '7'"):
        sf.CoroICA().fit(X, groups=np.r_[7, groups[1:]])


@pytest.mark.parametrize("window", [None, 3000])
@pytest.mark.parametrize("in_step", [False, True])
def test_coroica_names_sources_without_changes_of_their_own(in_step, window, rng):
    sources = rng.normal(size=(9000, 3)) * (rng.uniform(0.3, 2, (9, 1)) ** in_step).repeat(1000, 0)
    with pytest.warns(sf.SeqfactorWarning, match="cannot pin down sources 1, 2, 3"):
        model = sf.CoroICA(window=window).fit(sources @ rng.normal(size=(3, 3)))
    assert not model.resolved_.any()


@pytest.mark.parametrize("model", [sf.SOBI(), sf.CoroICA()], ids=["SOBI", "CoroICA"])
def test_many_coloured_channels(model, rng):
    sources = rhythms(swelling(30_000, 32, 1000, rng), rng)
    mixing = rng.normal(size=(32, 32)) * 10.0 ** rng.integers(-6, 6, (32, 1))
    model = clone(model).fit(sources @ mixing.T + 1e4 * mixing[:, 0])
    assert amari(model.components_ @ mixing) < 0.02


def test_convolutive_ica_undoes_echoes_where_ica_cannot(rng):
    sources = rng.laplace(size=(8000, 2))
    X = heard(PATHS, sources).sum(axis=1)
    found = sf.ConvolutiveICA(n_lags=10, whiten_sources=True).fit_transform(X)
    assert peak_correlation(found, sources) > 0.99
    assert peak_correlation(fastica(X).transform(X), sources) < 0.95
    assert_allclose(found.std(axis=0), 1, atol=0.01)


@pytest.mark.parametrize("paths", [PATHS, PATHS[::-1]], ids=["minimum phase", "maximum phase"])
def test_convolutive_ica_keeps_each_source_as_its_channel_hears_it(paths, rng):
    images = heard(paths, rhythms(rng.laplace(size=(20_000, 2)), rng))
    model = sf.ConvolutiveICA().fit(X := images.sum(axis=1))
    found, sources = model.images(X), model.transform(X)
    assert sdr(found, images) > 18
    assert_allclose(sources, found[:, [0, 1], model.channels_], atol=1e-10)
    padded = np.pad(X[:99] - model.mean_, [(0, 512), (0, 0)])
    terms = (np.roll(padded, lag, axis=0) @ w.T for lag, w in zip(model.lags_, model.filters_))
    assert_allclose(sum(terms)[:99], model.transform(X[:99]), atol=1e-10)


@pytest.mark.parametrize(
    "model", [sf.ConvolutiveICA(n_lags=0), sf.CICAAR(n_lags=0, n_source_lags=0)]
)
def test_without_lags_it_is_infomax(model, rng):
    picard = pytest.importorskip("picard").picard
    X = rng.laplace(size=(3000, 3)) @ rng.normal(size=(3, 3))
    white, turn, _ = picard(X.T, ortho=False, extended=False, random_state=0)
    assert amari(turn @ white @ clone(model).fit(X).mixing_[0]) < 1e-3


@pytest.mark.parametrize("own", [0, 2])
def test_the_cicaar_cost_and_gradient(own, rng):
    X, parts = rng.laplace(size=(200, 2)), [PATHS, 0.2 * rng.normal(size=(own, 2))]

    def naive(paths, memory):
        s = np.zeros((202, 2))
        for t, x in enumerate(X, 2):
            s[t] = np.linalg.solve(paths[0], x - paths[1] @ s[t - 1] - paths[2] @ s[t - 2])
        e = s[2:] - sum(h * s[2 - lag : -lag] for lag, h in enumerate(memory, 1))
        return np.log(np.cosh(e)).sum() / 200 + np.log(abs(np.linalg.det(paths[0])))

    live = np.pad(np.ones(200, bool), 2)
    value, *gradients = Cost(np.pad(X, [(2, 2), (0, 0)]), live, live)(*parts)
    assert value == pytest.approx(naive(*parts), abs=1e-12)
    for k, gradient in enumerate(gradients):
        for at in np.ndindex(gradient.shape):
            up, down = ([part.copy() for part in parts] for _ in range(2))
            up[k][at] += 1e-6
            down[k][at] -= 1e-6
            assert gradient[at] == pytest.approx((naive(*up) - naive(*down)) / 2e-6, abs=1e-6)


@pytest.mark.parametrize("own", [0, 4])
def test_cicaar_finds_the_sources_and_the_number_of_lags(own, rng):
    sources = rng.laplace(size=(3000, 2))
    X = heard(PATHS, sources).sum(axis=1)
    model = sf.CICAAR(n_source_lags=own).fit(X)
    assert model.n_lags_ == model.criteria_.idxmin() == 2
    assert peak_correlation(model.transform(X), sources, 0) > 0.995
    assert peak_correlation(fastica(X).transform(X), sources) < 0.95
    with pytest.warns(sf.SeqfactorWarning) as told:
        sf.CICAAR(max_lags=1, n_source_lags=own).fit(X)
    assert "max_lags=1" in str(told[0].message)


def test_colour_costs_cicaar_no_lags_and_its_filters_give_its_sources(rng):
    images = heard(PATHS, rhythms(rng.laplace(size=(5000, 2)), rng))
    model = sf.CICAAR().fit(images.sum(axis=1))
    assert model.n_lags_ == 2
    assert sdr(model.images(images.sum(axis=1)), images) > 20
    X, s = rng.normal(size=(50, 2)), np.zeros((54, 2))
    for t, x in enumerate(X - model.mean_, 4):
        s[t] = model.components_ @ x - np.matvec(model.feedback_, s[[t - 1, t - 2]]).sum(axis=0)
    shocks = s[4:] - sum(h * s[4 - lag : -lag] for lag, h in enumerate(model.memory_, 1))
    assert_allclose(model.transform(X), shocks, atol=1e-10)
    assert_allclose(model.images(X), heard(model.mixing_, s[4:]), atol=1e-10)


def test_cicaar_says_when_no_stable_inverse_separates(rng):
    X = heard(PATHS[::-1], rng.laplace(size=(8000, 2))).sum(axis=1)
    with pytest.warns(sf.SeqfactorWarning, match="dependent on each other.*Use ConvolutiveICA"):
        assert not sf.CICAAR().fit(X).resolved_.any()
    X = heard(PATHS, lfilter([1, 2, 1], [1], rng.laplace(size=(2000, 2)), axis=0)).sum(axis=1)
    with pytest.warns(sf.SeqfactorWarning) as told:
        model = sf.CICAAR(n_lags=6, n_source_lags=0).fit(X - X.mean(axis=0))
    assert "nearly unstable" in str(told[0].message)
    assert model.spectral_radius_ < 1


def test_convolutive_ica_reports_drift_and_delayed_copies(rng):
    sources = rng.laplace(size=(6000, 2))
    with pytest.warns(sf.SeqfactorWarning, match="drifts or rings"):
        sf.ConvolutiveICA(n_lags=4).fit(heard(PATHS, sources.cumsum(axis=0)).sum(axis=1))
    with pytest.warns(sf.SeqfactorWarning) as told:
        sf.ConvolutiveICA(n_lags=4).fit(np.c_[sources[1:], sources[:-1, 0]])
    assert "delayed or filtered copies" in str(told[-1].message)


@pytest.mark.parametrize("model", MODELS[2:], ids=["ConvolutiveICA", "CICAAR"])
@pytest.mark.parametrize("draw", ["normal", "uniform"])
def test_light_tails_are_reported(model, draw, rng):
    with pytest.warns(sf.SeqfactorWarning, match="needs sources with heavy tails"):
        clone(model).fit(heard(PATHS[:2], getattr(rng, draw)(size=(3000, 2))).sum(axis=1))


@each_model
def test_images_add_up_and_apply_to_new_recordings(model, images):
    X = images.sum(axis=1) + 50
    model = clone(model).fit(X[:4000])
    found = model.images(X[4000:])
    assert found.shape == (2000, model.n_components_, 3)
    assert_allclose(found.sum(axis=1), X[4000:] - model.mean_, atol=1e-9)
    assert sdr(found - found.mean(axis=0), images[4000:]) > 12
    fewer = clone(model).set_params(n_components=2).fit(X := images[:, :2].sum(axis=1))
    assert sdr(fewer.images(X), images[:, :2]) > 12
    assert len(sf.plot(model, 2, X=X).axes) == 6


@each_model
def test_no_lag_crosses_a_gap_or_a_sequence(model, images):
    X = images.sum(axis=1)
    parts, X[2000, 0] = [X[:2000].copy(), X[2001:].copy()], np.nan
    extra = {"groups": [0, 0]} if isinstance(model, sf.CoroICA) else {}
    whole, apart = clone(model).fit(X), clone(model).fit(parts, **extra)
    for method in ("transform", "images"):
        found, expected = getattr(whole, method)(X), getattr(apart, method)(parts)
        assert np.isnan(found[2000]).all()
        assert_allclose(np.delete(found, 2000, axis=0), np.concatenate(expected), atol=1e-9)
    assert np.isnan(whole.transform(X[2000:2001])).all()


@each_model
def test_units_offsets_labels_and_precision_change_nothing(model, images):
    X, units = images.sum(axis=1), np.array([1e-7, 1, 1e9])
    expected = clone(model).fit(X).images(X)
    table = pd.DataFrame((X + 1e6) * units, columns=list("abc"))
    fitted = clone(model).fit(table)
    assert_allclose(fitted.images(table[list("cab")]) / units, expected, atol=0.01)
    assert_array_equal(fitted.transform(table).columns, fitted.get_feature_names_out())
    single = (X + 1000).astype("float32")
    found = clone(model).fit(single).images(single)
    assert found.dtype == "float32"
    assert_allclose(found, expected, atol=0.02)


@each_model
def test_useless_channels_are_named_and_do_no_harm(model, images):
    table = pd.DataFrame(images.sum(axis=1), columns=list("abc"))
    table = table.assign(copy=-2 * table["b"], dead=0.0, stuck=0.1)
    with pytest.warns(sf.SeqfactorWarning) as told:
        found = clone(model).fit(table).images(table)
    silent, copies = (str(each.message) for each in told)
    assert "left out: 'dead', 'stuck'." in silent
    assert "each other: 'b', 'copy'." in copies
    assert sdr(found[..., :3], images) > 12
    assert_allclose(found.sum(axis=1), table - table.mean(), atol=1e-9)


@each_model
def test_too_little_is_refused_or_reported(model, images):
    X = images.sum(axis=1)
    bad = [(X[:, 0], "has one"), (X[:3], "n_samples = 3|3 samples"), (X * 0 + 2, "constant")]
    for data, message in [*bad, (X[:100].T, "n_samples = 3|samples x channels")]:
        with pytest.raises(sf.InputError, match=message):
            clone(model).fit(data)
    with pytest.warns(sf.SeqfactorWarning, match="more samples"):
        assert not clone(model).fit(X[:60]).resolved_.all()


@pytest.mark.parametrize("model", [sf.ConvolutiveICA(n_lags=8), sf.CICAAR(n_lags=2)], ids=repr)
def test_leading_silence_does_not_spoil_the_start(model, rng):
    sources = np.pad(rng.laplace(size=(6000, 2)) * [2, 1], [(8000, 0), (0, 0)])
    X = sources + 0.4 * np.roll(sources[:, ::-1], 2, axis=0)
    images = model.fit(X).images(X)
    assert np.abs(np.corrcoef(images[:, :, 0].T, sources[:, 0])[2, :2]).max() > 0.97
