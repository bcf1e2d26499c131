"""Quick checks. `benchmarks/rhythms.py` measures the error rates on thousands of data sets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal, stats

import seqfactor as sf
from seqfactor.datasets import NULL_KINDS, plant_rhythm, random_walks

T = np.arange(300)


def rhythms(X, **options):
    table = sf.oscillation_test(X, **options)
    return table.loc[table.verdict == "oscillation", "period"].to_numpy()


def finds(X, period, within=0.1, **options):
    return bool((np.abs(rhythms(X, **options) / period - 1) < within).any())


def draw(kind, rng):
    return kind(int(rng.integers(100, 401)), int(rng.integers(1, 301)), rng)


def boxcar(n, p, rng):
    return ndimage.uniform_filter1d(rng.normal(size=(n, p)), n // 10, axis=0)


def delayed_copies(n, p, rng):
    return random_walks(2 * n, 1, rng)[np.arange(n)[:, None] + rng.integers(0, n // 4, p), 0]


def one_swing(n, p, rng):
    x = (np.arange(n)[:, None] - rng.normal(n / 2, n / 20, p)) / (n / 25)
    return x * np.exp(-(x**2) / 2) + 0.02 * rng.normal(size=(n, p))


def weekdays(n, p, rng):
    return np.where(np.arange(n)[:, None] % 7 < 5, rng.normal(size=(n, p)), np.nan)


@pytest.mark.parametrize(
    "kind", [*NULL_KINDS.values(), boxcar, delayed_copies, one_swing, weekdays]
)
def test_false_alarms_are_rare(kind, rng):
    assert sum(len(rhythms(draw(kind, rng))) > 0 for _ in range(20)) <= 2


def test_false_alarms_in_single_series_are_within_alpha(rng):
    alarms = sum(len(rhythms(kind(200, 1, rng))) for kind in NULL_KINDS.values() for _ in range(30))
    assert alarms <= stats.binom.ppf(0.9, 300, 0.05)


@pytest.mark.parametrize("kind", NULL_KINDS.values())
def test_planted_rhythms_are_found(kind, rng):
    assert sum(finds(*plant_rhythm(draw(kind, rng), random_state=rng)) for _ in range(12)) >= 10


def test_a_rhythm_under_six_larger_phantoms_is_listed_or_announced(rng):
    X, period = plant_rhythm(sf.datasets.smoothed_noise(300, 200, rng, 10), 0.1, 15, rng)
    table = sf.oscillation_test(X)
    assert table.verdict.tolist()[4:] == ["oscillation"] * 2
    assert table.index[4] != "component_5"
    assert table.period.iloc[5] == pytest.approx(period, 0.01)
    with pytest.warns(sf.SeqfactorWarning, match="No component listed carries .* 20 steps"):
        sf.oscillation_test(X, model=sf.PCA(3).fit(X))


def test_walks_give_a_trend_and_phantoms():
    table = sf.oscillation_test(random_walks(200, 300, 0))
    assert table.verdict.tolist() == ["aperiodic"] + ["phantom"] * 5
    assert table.period.isna().all()
    assert table.share.iloc[0] == pytest.approx(6 / np.pi**2, abs=0.08)


def test_a_sine_and_its_cosine_are_one_rhythm_and_a_harmonic_belongs_to_it(rng):
    phases = 2 * np.pi * (T[:, None] / 37 + rng.random(20))
    X = np.sin(phases) + 0.6 * np.sin(2 * phases) + 0.2 * rng.normal(size=(300, 20))
    table = sf.oscillation_test(X)
    assert table.verdict.tolist() == ["oscillation"] * 4 + ["aperiodic"] * 2
    assert table.period.nunique() == 1
    assert table.period_low.iloc[0] < 37 < table.period_high.iloc[0]
    assert "harmonic 2" in table.reason.iloc[2]


def test_two_rhythms_keep_their_periods(rng):
    waves = np.sin(2 * np.pi * T[:, None] / [41, 13]) * [2, 1]
    X = waves @ np.linalg.qr(rng.normal(size=(15, 2)))[0].T + 0.1 * rng.normal(size=(300, 15))
    assert rhythms(X) == pytest.approx([41, 13], rel=0.01)


@pytest.mark.parametrize(
    ("series", "period"),
    [
        (np.sin(T / 3), 6 * np.pi),
        (np.sign(np.sin(T / 8)), 16 * np.pi),
        (T % 37, 37),
        (T % 20 == 0, 20),
        (np.sin(T * 2.7), 2 * np.pi / 2.7),
        (np.sin(T / 3) + T**2 / 1000, 6 * np.pi),
    ],
)
def test_waveforms(series, period):
    assert finds(series, period, 0.02)


def test_every_component_of_spike_trains_repeats(rng):
    X = (T[:, None] + rng.integers(0, 30, 8)) % 30 == 0
    assert rhythms(X + 0.02 * rng.normal(size=X.shape)) == pytest.approx([30] * 6, rel=0.02)


def test_a_drifting_rhythm(rng):
    X = signal.lfilter([1], [1, -1.9 * np.cos(0.6), 0.9025], rng.normal(size=(400, 10)), axis=0)
    assert finds(X, 2 * np.pi / 0.6)


def test_one_rhythmic_variable_among_hundreds(rng):
    X = rng.normal(size=(300, 300))
    X[:, 0] += 5 * np.sin(T / 4)
    assert finds(X, 8 * np.pi)


def test_alternation_few_cycles_and_few_points(rng):
    noise = 0.2 * rng.normal(size=300)
    row = sf.oscillation_test((-1.0) ** T + noise).iloc[0]
    assert row.verdict == "aperiodic" and "batch effect" in row.reason
    row = sf.oscillation_test(np.sin(T / 30) + noise).iloc[0]
    assert (row.verdict, row.period) == ("undetermined", pytest.approx(60 * np.pi, rel=0.1))
    assert set(sf.oscillation_test(rng.normal(size=(8, 5))).verdict) == {"undetermined"}


def test_uneven_shuffled_repeated_times_with_gaps(rng):
    hours = np.tile(rng.uniform(0, 200, 150), 2)
    X = np.sin(2 * np.pi * hours[:, None] / 24 + rng.random(6)) + rng.normal(size=(300, 6))
    X[rng.random(X.shape) < 0.2] = np.nan
    frame = pd.DataFrame(X, pd.Index(hours, name="time_h"))
    assert finds(frame, 24, 0.03)
    assert "h (" in sf.oscillation_test(frame).reason.iloc[0]


@pytest.mark.filterwarnings("ignore:Long holes")
@pytest.mark.parametrize("late", [[95], [110], [720], [1e5], 720 + np.arange(0, 60, 2)])
def test_long_holes_neither_make_a_rhythm_nor_bend_one(late, rng):
    hours = np.r_[np.arange(0, 72, 2), late]
    tables = [pd.DataFrame(rng.normal(size=(len(hours), 100)), hours) for _ in range(20)]
    assert sum(len(rhythms(table)) > 0 for table in tables) <= 2
    assert finds(tables[0] + np.sin(2 * np.pi * (hours[:, None] / 24 + rng.random(100))), 24)


@pytest.mark.parametrize("n", [12, 24])
def test_false_alarms_in_short_series(n, rng):
    assert sum(len(rhythms(rng.normal(size=n))) for _ in range(300)) <= stats.binom.ppf(
        0.9, 300, 0.05
    )


def test_one_whole_cycle_is_undetermined(rng):
    hours = np.arange(0, 24, 2)
    X = np.cos(2 * np.pi * (hours[:, None] / 24 + rng.random(100))) + 0.3 * rng.normal(
        size=(12, 100)
    )
    table = sf.oscillation_test(pd.DataFrame(X, hours))[:2]
    assert set(table.verdict) == {"undetermined"}
    assert table.period.tolist() == pytest.approx([24, 24], 0.1)


def test_the_models_ordered_axis_is_the_default(rng):
    X = np.sin(T / 4 + rng.random((20, 1))) + rng.normal(size=(20, 300))
    assert finds(X, 8 * np.pi, model=sf.PCA(2, order=1, sample_axis=1).fit(X))


def test_sorted_samples_keep_their_order_despite_numeric_names(rng):
    frame = pd.DataFrame(
        plant_rhythm(random_walks(200, 20, rng), 0.3, 10, rng)[0], rng.permutation(200)
    )
    with pytest.warns(sf.SeqfactorWarning, match="taken as names"):
        assert finds(frame, 20)


@given(st.sampled_from([1e-150, 1e-6, 1e9, 1e150]), st.integers(0, 100))
def test_units_offsets_and_the_order_of_variables_do_not_matter(unit, seed):
    X = plant_rhythm(random_walks(100, 8, seed), random_state=seed)[0]
    first, second = sf.oscillation_test(X), sf.oscillation_test((X[:, ::-1] + 50) * unit)
    assert first.verdict.equals(second.verdict)
    np.testing.assert_allclose(first.period, second.period, rtol=1e-4)


def test_components_of_a_tensor_model(rng):
    courses = np.column_stack([np.sin(T / 5), T / 100])
    X = np.einsum("ir,tr,jr->itj", rng.normal(size=(8, 2)), courses, rng.normal(size=(6, 2)))
    X += 0.3 * rng.normal(size=X.shape)
    model = sf.CP(2, random_state=0).fit(X)
    table = sf.oscillation_test(X, order=1, model=model)
    wavy = np.argmax(np.abs(courses[:, 0] @ model.factors_[1]))
    assert (table.verdict.iloc[wavy], table.verdict.iloc[1 - wavy]) == ("oscillation", "aperiodic")
    with pytest.raises(sf.InputError, match="not fitted to these positions"):
        sf.oscillation_test(X[:, :99], order=1, model=model)


@pytest.mark.parametrize(
    ("X", "message"), [(np.ones((50, 3)), "constant"), ([np.inf] * 20, "infinite"), ([], "empty")]
)
def test_refusals(X, message):
    with pytest.raises(sf.InputError, match=message):
        sf.oscillation_test(X)


def test_co2_has_a_year():
    assert finds(sf.datasets.load_co2(), 365.25, 0.005)


def test_real_rhythms(public_data):
    liver = sf.read(public_data / "oscillation/mouse_liver_circadian_rna.csv")
    assert finds(liver, 24, 1 / 24, order="time")
    assert finds(sf.read(public_data / "oscillation/sunspots.csv"), 11, 1 / 11)
    yeast = sf.oscillation_test(sf.read(public_data / "oscillation/spellman_cdc15.csv"))
    assert "phantom" not in set(yeast.verdict)
    assert yeast.period.between(95, 120).sum() >= 2
    assert "batch effect" in yeast.reason.iloc[0]


def test_real_gradients_are_not_rhythms(public_data):
    def table(name, **options):
        return pd.read_csv(public_data / "horseshoe" / name, index_col=0, **options)

    ph = table("soils88_metadata.tsv", sep="\t").ph.drop("103.BB1").sort_values()
    soils = table("soils88_counts.csv.gz").loc[ph.index]
    moisture = table("dune_env.csv").Moisture.sort_values(kind="stable")
    for X in (soils, soils.div(soils.sum(axis=1), axis=0), table("dune.csv").loc[moisture.index]):
        assert len(rhythms(X.to_numpy())) == 0
    kinetic = sf.read(
        public_data / "tensors/Kinetic.npy", mask=public_data / "tensors/Kinetic_missing.npy"
    )
    model = sf.CP(3, nonnegative=True, random_state=0).fit(kinetic)
    assert len(rhythms(kinetic, order=3, model=model)) == 0
