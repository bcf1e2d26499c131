"""Measure seqfactor, and write the tables of docs/benchmarks.md.

    python benchmarks/run.py [--seed N] [SECTION ...]

A section that is not named keeps its last table. To add one, give a `report(seed)` that yields
Markdown lines a place in SECTIONS, and a pair of markers in the page.
"""

import argparse
import os
import platform
import re
from functools import partial
from importlib.metadata import version
from pathlib import Path

import convolutions
import densities
import distances
import dynamic_baselines
import dynamics
import family
import filters
import footprint
import forecasts
import hankel
import interactions
import markov
import mixtures
import motifs
import ordination
import outlooks
import public
import ranks
import rhythms
import rooms
import scale
import separators
import shifts
import spectra
import speed
import streams
import unmixing
import warps
from threadpoolctl import threadpool_info

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SECTIONS = {name: partial(speed.report, contest) for name, contest in speed.CONTESTS.items()}
SECTIONS |= {"footprint": footprint.report, "rhythms": rhythms.report, "ranks": ranks.report}
SECTIONS |= {"smoothness": family.smoothness, "sizes": family.sizes, "spots": family.many_spots}
SECTIONS |= {"ipfn": interactions.against_ipfn, "cells": interactions.large}
SECTIONS |= {"loglinear": interactions.others}
SECTIONS |= {"stepmix": mixtures.against_stepmix, "rows": mixtures.growth}
SECTIONS |= {
    "svds": hankel.against_svds,
    "ssalib": hankel.against_ssalib,
    "million": hankel.million,
}
SECTIONS |= {"coverage": hankel.forecast_intervals, "sst": hankel.against_changepoynt}
SECTIONS |= {"folds": hankel.tensors, "arima": forecasts.block_arima, "shapes": hankel.shapes}
SECTIONS |= {"kmeans": motifs.against_kmeans, "motifs": motifs.recovery}
SECTIONS |= {"skbio": ordination.against_skbio, "contingency": ordination.large}
SECTIONS |= {"var": dynamics.against_statsmodels, "tica": dynamics.against_deeptime}
SECTIONS |= {"dmd": dynamics.against_pydmd, "averages": dynamics.against_pandas}
SECTIONS |= {"plain": dynamic_baselines.report, "stft": spectra.report}
SECTIONS |= {"hmmlearn": markov.against_hmmlearn, "solvers": markov.solvers}
SECTIONS |= {"simulated": outlooks.coverage, "durations": outlooks.sizes}
SECTIONS |= {"dtw": distances.against_dtaidistance, "modules": distances.others}
SECTIONS["kshape"] = partial(distances.against_tslearn, public.FOLDER)
SECTIONS |= {"torchnmf": convolutions.against_torchnmf, "deconvolution": convolutions.recovery}
SECTIONS |= {"recordings": convolutions.growth}
SECTIONS |= {"affinewarp": warps.against_affinewarp, "warps": warps.growth}
SECTIONS |= {"cpwarp": shifts.against_tensortools, "shifted": shifts.against_numpy}
SECTIONS |= {"delays": shifts.recovery}
SECTIONS |= {"unmixing": unmixing.report, "pyroomacoustics": separators.against_pyroomacoustics}
SECTIONS |= {"ssspy": separators.against_ssspy, "notes": separators.against_sklearn}
SECTIONS |= {"minutes": separators.ten_minutes}
SECTIONS |= {"onlinepca": streams.against_sklearn, "onlinepls": streams.pls}
SECTIONS |= {"onlinetucker": streams.tucker, "stochasticcp": streams.cp}
SECTIONS |= {"filters": filters.report, "disk": scale.larger_than_memory}
SECTIONS |= {"sparsepca": scale.against_sklearn, "workers": scale.workers}
if public.FOLDER.is_dir():
    SECTIONS["rooms"] = partial(rooms.report, public.FOLDER)
    SECTIONS["sniffs"] = partial(warps.sniffs, public.FOLDER)
    SECTIONS |= {"impute": public.gaps, "layers": public.layers}
    SECTIONS["outlooks"] = partial(outlooks.public, public.FOLDER)
    SECTIONS["densities"] = partial(densities.report, public.FOLDER)


def machine():
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    packages = ("numpy", "numba", "scikit-learn", "tensorly", "pyttb", "ipfn", "stepmix")
    packages += ("scipy", "ssalib", "changepoynt", "scikit-bio", "stumpy")
    packages += ("statsmodels", "deeptime", "pydmd", "hmmlearn", "pandas")
    packages += ("dtaidistance", "tslearn", "affinewarp", "tensortools", "torchnmf", "torch")
    packages += ("pyroomacoustics", "ssspy", "pyriemann", "coroica")
    yield (
        f"{os.cpu_count()} {platform.machine()} cores; {blas['internal_api']} with "
        f"{blas.get('architecture')} kernels; Python {platform.python_version()}; "
        + ", ".join(f"{name} {version(name)}" for name in packages)
        + "."
    )


def write(name, lines):
    kept = []
    for line in lines:
        print(line, flush=True)
        kept.append(line)
    start, end = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
    body = start + "\n".join(kept) + "\n" + end
    page = re.sub(f"{start}.*?{end}", lambda _: body, PAGE.read_text("utf-8"), flags=re.DOTALL)
    PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    write("machine", machine())
    for section in arguments.sections or SECTIONS:
        write(section, SECTIONS[section](arguments.seed))
