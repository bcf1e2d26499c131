"""Start-up time, memory, and a whole run on a large file."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import problems
import xarray as xr

import seqfactor as sf

FIRST_FIT = "import numpy, seqfactor; seqfactor.CP(2).fit(numpy.random.rand(9, 8, 7))"
EVERY_KERNEL = (
    FIRST_FIT + "; X = numpy.random.rand(9, 8); seqfactor.NMF(2).fit(X); X[0, 0] = numpy.nan;"
    "seqfactor.NMF(2).fit(X); seqfactor.PCA(2).fit(X)"
)


def seconds(*arguments, repeat=5, **environment):
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        times.append(time.perf_counter() - start)
    return min(times)


def peak_memory(model, problem, seed):
    """The data plus the most that a fit allocates, over the data."""
    X = problem.make(np.random.default_rng(seed))
    model.fit(X)
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1 + peak / X.nbytes


def report(seed):
    base = seconds("-c", "import sklearn.decomposition")
    yield f"Importing `sklearn.decomposition` in a new process takes {base:.2f} s.\n"
    yield "| What | Measured | Target |"
    yield "|---|--:|--:|"
    for what, arguments, target in [
        ("`seqfactor --help`", ("-m", "seqfactor", "--help"), 0.5),
        ("A first small fit in a new process", ("-c", FIRST_FIT), 2),
    ]:
        taken = seconds(*arguments)
        yield f"| {what} | {taken:.2f} s, {taken / base:.2f}x that import | under {target}x |"
    with tempfile.TemporaryDirectory() as folder:
        taken = seconds("-c", EVERY_KERNEL, repeat=1, NUMBA_CACHE_DIR=folder)
        yield f"| The very first run, compiling every kernel | {taken:.1f} s | under 15 s |"
        for missing in (0, 0.1):
            X = sf.datasets.planted_tensor((50, 25, 10, 10, 8), 4, 0.3, 0.5, False, missing, seed)[
                0
            ]
            names, file = ["time", "gene", "dose", "cell", "donor"], Path(folder, "long.csv")
            xr.DataArray(X, dims=names, name="value").to_series().to_csv(file)
            words = ("-m", "seqfactor", "analyze", file, "--out", Path(folder, "out"), "--force")
            what = f"`analyze`, a million rows and five axes, {missing:.0%} missing"
            yield f"| {what} | {seconds(*words, repeat=1):.1f} s | under 30 s |"
    for name, model, shape in [
        ("CP", sf.CP(10), (250, 200, 200)),
        ("non-negative CP", sf.CP(10, nonnegative=True), (70, 60, 50, 45)),
        ("NMF", sf.NMF(10), (10000, 1000)),
        ("PCA", sf.PCA(10), (10000, 1000)),
    ]:
        ratio = peak_memory(model, problems.planted(shape, 10, nonnegative=True), seed)
        yield f"| Peak memory of {name}, data included | {ratio:.2f}x the data | under 2.5x |"
