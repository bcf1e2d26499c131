"""Without a ridge, NMF's held-out error peaks and then falls again. Writes double_descent.png.

The peak is near the rank at which the parameters are as many as the observed cells (Kawakami and
Sugiyama 2021). So a choice of rank must not stop at the first rise, unless the fit is restrained.
"""

import numpy as np
from matplotlib.figure import Figure

import seqfactor as sf

rng = np.random.default_rng(0)
truth = np.abs(rng.random((40, 3)) @ rng.random((3, 40)) + 0.2 * rng.normal(size=(40, 40)))
seen = rng.random(truth.shape) < 0.4
X = np.where(seen, truth, np.nan)


def errors(rank):
    """The root mean square error on the observed cells, and on the others."""
    scale = 2 * np.sqrt(np.nanmean(X) / rank)
    start = [scale * rng.random((40, rank)) for _ in range(2)]
    model = sf.NMF(rank, solver="mu", init=start, max_iter=3000, tol=0).fit(X)
    squares = (model.reconstruct() - truth) ** 2
    return np.sqrt([squares[seen].mean(), squares[~seen].mean()])


found = {rank: errors(rank) for rank in (1, 2, 3, 5, 7, 10, 15, 25, 50, 150)}
for rank, (training, heldout) in found.items():
    print(f"rank {rank}: training {training:.3f}, held out {heldout:.3f}")

figure = Figure(figsize=(6, 3.5), layout="constrained")
ax = figure.subplots()
ax.semilogx(list(found), list(found.values()), "o-", label=["observed cells", "held-out cells"])
ax.set(xlabel="rank", ylabel="root mean square error")
ax.legend()
figure.savefig("double_descent.png")
