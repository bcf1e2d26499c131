"""False alarms and power of oscillation_test, beside the two tests that are usually run."""

import warnings

import numpy as np
from hard_nulls import HARD_KINDS
from joblib import Parallel, delayed
from scipy.signal import periodogram

import seqfactor as sf

KINDS = sf.datasets.NULL_KINDS | HARD_KINDS
ALPHA, N_COMPONENTS = 0.05, 6
DRAWS, SINGLE_DRAWS = 200, 200


def fisher(score):
    """Fisher's g: the largest periodogram ordinate against white noise. Gives (p, period)."""
    frequencies, power = (part[1:-1] for part in periodogram(score))
    peak = np.argmax(power)
    return len(power) * (1 - power[peak] / power.sum()) ** (len(power) - 1), 1 / frequencies[peak]


def red_noise(score):
    """The largest ordinate against an AR(1) spectrum fitted to the same score."""
    frequencies, power = (part[1:-1] for part in periodogram(score))
    memory = np.clip(np.corrcoef(score[1:], score[:-1])[0, 1], 0, 0.999)
    null = 1 / (1 + memory**2 - 2 * memory * np.cos(2 * np.pi * frequencies))
    ratio = power / null * null.mean() / power.mean()
    peak = np.argmax(ratio)
    return len(ratio) * np.exp(-ratio[peak]), 1 / frequencies[peak]


def periods(X):
    """The periods that each test calls real: ours, Fisher's and the red-noise test's."""
    table = sf.oscillation_test(X)
    centred = np.nan_to_num(X - np.nanmean(X, axis=0))
    scores = np.linalg.svd(centred, full_matrices=False)[0].T[:N_COMPONENTS]
    usual = [
        [period for p, period in map(test, scores) if p <= ALPHA / len(scores)]
        for test in (fisher, red_noise)
    ]
    return [table.period[table.verdict == "oscillation"].tolist(), *usual]


def trial(name, single, seed):
    """Whether each test raises a false alarm, and whether it finds a planted rhythm."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([*seed, list(KINDS).index(name), single])
    n_variables = 1 if single else round(np.exp(rng.uniform(0, np.log(300))))
    X = np.zeros(1)
    while np.nanstd(X, axis=0).max() < 1e-9:
        X = KINDS[name](int(rng.integers(100, 401)), n_variables, rng)
    alarms = [len(found) > 0 for found in periods(X)]
    if name in HARD_KINDS:
        return [*alarms, np.nan]
    planted, period = sf.datasets.plant_rhythm(X, random_state=rng)
    return [*alarms, any(abs(found / period - 1) < 0.1 for found in periods(planted)[0])]


def _row(name, rates):
    return f"| {name} | " + " | ".join("" if np.isnan(r) else f"{r:.1%}" for r in rates) + " |"


def report(seed):
    yield (
        f"Each row is {DRAWS} data sets of 100 to 400 rows and 1 to 300 variables (evenly spread "
        f"in the logarithm), and {SINGLE_DRAWS} single series. A planted rhythm holds 10% of the "
        "variance and makes 4 to 20 cycles; it counts as found with its period within 10%. "
        "Fisher's test and the red-noise (AR(1)) test run on the first six principal scores, with "
        "a Bonferroni correction. Alpha is 5%, and sampling error at that rate is 1.5 points.\n"
    )
    yield (
        "| Kind of data | False alarms | Fisher's | Red noise | Rhythms found "
        "| One series: false alarms | One series: found |"
    )
    yield "|---|--:|--:|--:|--:|--:|--:|"
    groups = {"generators": sf.datasets.NULL_KINDS, "further kinds": HARD_KINDS}
    with Parallel(n_jobs=-1) as parallel:
        for group, kinds in groups.items():
            rows = []
            for name in kinds:
                mixed, single = (
                    np.mean(parallel(delayed(trial)(name, one, (seed, k)) for k in range(n)), 0)
                    for one, n in ((False, DRAWS), (True, SINGLE_DRAWS))
                )
                rows.append([*mixed, single[0], single[3]])
                yield _row(name.replace("_", " ").capitalize(), rows[-1])
            yield _row(f"**All {group}**", np.mean(rows, axis=0))
