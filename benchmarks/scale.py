"""Data larger than memory, a large sparse matrix, and a Dask cluster."""

import json
import logging
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import scipy.sparse
from sklearn import decomposition
from speed import timed, verdict

import seqfactor as sf
from seqfactor.numerics.products import compose

_WATCHED = """
import json, threading, time, numpy as np, psutil, seqfactor as sf
peak = [0]
def watch():
    while True:
        info = psutil.Process().memory_info()
        peak[0] = max(peak[0], info.rss - info.shared)
        time.sleep(0.01)
threading.Thread(target=watch, daemon=True).start()
start, path = time.perf_counter(), {path!r}
X = np.load(path, mmap_mode="r")
model = {call}
found = [time.perf_counter() - start, peak[0]]
sf.save(model, path + ".sqf")
print(json.dumps(found))
"""


def _written(path, shape, rng):
    """A planted array of rank 5 with as much noise as signal, and a rhythm along its first axis."""
    factors = [rng.normal(size=(5, length)) for length in shape]
    factors[0][0] = 2**0.5 * np.sin(np.arange(shape[0]) * 2 * np.pi / 50)
    factors[0] *= np.linspace(1.4, 0.6, 5)[:, None]
    array = np.lib.format.open_memmap(path, "w+", np.float64, shape)
    height = max(1, 2**24 * shape[0] // array.size)
    for start in range(0, shape[0], height):
        block = compose([factors[0][:, start : start + height], *factors[1:]])
        array[start : start + height] = block + 2.2 * rng.standard_normal(block.shape, "float32")
    array.flush()
    return [factor.T for factor in factors]


def _match(model, truth):
    if isinstance(model, sf.CP):
        return sf.factor_match_score(model, truth)
    return np.linalg.svd(np.linalg.qr(truth[1])[0].T @ model.factors_[1])[1].min()


_TABLE, _CUBE, _LONG = (1_500_000, 1000), (1145, 1145, 1145), (200_000, 100, 75)
_FITS = {
    _TABLE: ["sf.PCA(5).fit(X)", "sf.PCA(5, solver='windowed').fit(X)"],
    _CUBE: ["sf.CP(5, random_state=0).fit(X)", "sf.Tucker(5).fit(X)"],
    _LONG: ["sf.CP(5, random_state=0).fit(X)"],
}


def larger_than_memory(seed):
    rng = np.random.default_rng(seed)
    yield "| Array | Call | Passes | Time (s) | Allocated (GB) | Match with the truth |"
    yield "|---|---|--:|--:|--:|--:|"
    for shape, calls in _FITS.items():
        with tempfile.TemporaryDirectory() as folder:
            truth = _written(path := str(Path(folder) / "X.npy"), shape, rng)
            for call in calls:
                code = _WATCHED.format(path=path, call=call)
                seconds, own = json.loads(subprocess.check_output([sys.executable, "-c", code]))
                model = sf.load(path + ".sqf")
                yield (
                    f"| {' x '.join(f'{n:,}' for n in shape)} | `{call.removeprefix('sf.')}` | {model.n_passes_} | "
                    f"{seconds:.0f} | {own / 1e9:.2f} | {_match(model, truth):.4f} |"
                )


def _counts(density, rng, rows=500_000, columns=2000, kinds=15):
    """Cells of some kinds, each of which draws its genes from its own rates."""
    rates = rng.gamma(0.7, size=columns) * rng.gamma(2.0, size=(kinds, columns))
    parts = []
    for rate in rates:
        genes = rng.choice(
            columns, (rows // kinds + 1, int(1.1 * density * columns)), p=rate / rate.sum()
        )
        bounds = np.arange(len(genes) + 1) * genes.shape[1]
        cells = np.ones(genes.size), genes.ravel().astype("int32"), bounds.astype("int32")
        parts.append(scipy.sparse.csr_array(cells, (len(genes), columns)))
        parts[-1].sum_duplicates()
    return scipy.sparse.vstack(parts, "csr")[:rows]


def against_sklearn(seed):
    yield "| Stored | Components | seqfactor (s) | scikit-learn's best | Its time (s) | Ratio | Variance, over its |"
    yield "|--:|--:|--:|---|--:|--:|--:|"
    ratios = []
    for density in 0.02, 0.1:
        X = _counts(density, np.random.default_rng(seed))
        sf.PCA(10).fit(X[:20_000]), sf.PCA(50).fit(X[:20_000])
        for rank in 10, 50:
            ours, model = timed(lambda: (m := sf.PCA(rank), m.fit_transform(X))[0])  # noqa: B023
            peers = {}
            for solver in ["arpack", "covariance_eigh"][: 2 if density < 0.05 else 1]:
                peer = decomposition.PCA(rank, svd_solver=solver, tol=1e-3, random_state=0)
                peers[timed(lambda: peer.fit_transform(X))[0]] = peer  # noqa: B023
            peer = peers[theirs := min(peers)]
            ratios.append(theirs / ours)
            yield (
                f"| {X.nnz / np.prod(X.shape):.0%} | {rank} | {ours:.1f} | {peer.svd_solver} | {theirs:.1f} | "
                f"{theirs / ours:.1f} | {model.explained_variance_.sum() / peer.explained_variance_.sum():.6f} |"
            )
    yield verdict(ratios, 2)


def _planted_blocks(shape, rank, seed):
    rng = np.random.default_rng(seed)
    factors = [rng.random((rank, length)) ** 3 for length in shape]

    def block(noise, block_info):
        start, stop = block_info[0]["array-location"][0]
        return compose([factors[0][:, start:stop], *factors[1:]]) + 0.1 * noise

    noise = da.random.default_rng(seed).random(shape, chunks=(shape[0] // 16, *shape[1:]))
    return noise.map_blocks(block, dtype=float)


def _fit_on_cluster(model, X):
    """The seconds in all and in passes over the data, the passes, and the bytes sent."""
    data, spent = sf.chunked(X), []

    @contextmanager
    def watch(total):
        start = time.perf_counter()
        yield
        spent.append(time.perf_counter() - start)

    ledger = data.values.ledger
    ledger.watch = watch
    return timed(lambda: model.fit(data))[0], sum(spent), len(spent), ledger.sent


def workers(seed):
    jobs = [
        (sf.PCA(30), (400_000, 1000)),
        (sf.PCA(10), (400_000, 1000)),
        (sf.NMF(20, random_state=0), (40_000, 10_000)),
        (sf.CP(10, random_state=0), (1600, 500, 500)),
    ]
    found = {}
    logging.disable(logging.INFO)  # which a peer turns on
    for count in 1, 2:
        options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
        with (
            distributed.LocalCluster(n_workers=count, silence_logs=50, **options) as cluster,
            distributed.Client(cluster),
            warnings.catch_warnings(action="ignore"),
        ):
            for k, (model, shape) in enumerate(jobs):
                distributed.wait(X := _planted_blocks(shape, model.n_components, seed).persist())
                model.fit(X[: len(X) // 8, :200])  # the workers import and compile
                found[k, count] = min(_fit_on_cluster(model, X) for _ in range(2))
                X = None  # so that the workers let go of it
    yield "| Model | Array of 3.2 GB | Passes | MB sent per pass | One worker (s) | Two (s) | Ratio | In the passes alone | Client's own time (s) |"
    yield "|---|---|--:|--:|--:|--:|--:|--:|--:|"
    ratios = []
    for k, (model, shape) in enumerate(jobs):
        (one, passing, passes, sent), (two, shared, *_) = found[k, 1], found[k, 2]
        ratios.append(one / two)
        yield (
            f"| `{type(model).__name__}({model.n_components})` | {' x '.join(f'{n:,}' for n in shape)} | {passes} | "
            f"{sent / passes / 1e6:.1f} | {one:.1f} | {two:.1f} | {one / two:.2f} | {passing / shared:.2f} | {two - shared:.1f} |"
        )
    yield verdict(ratios, 1.6)
