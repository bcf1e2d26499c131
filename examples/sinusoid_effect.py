"""k-means on sliding windows returns sinusoids (Ide 2006). Writes sinusoid_effect.png."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import zscore

import seqfactor as sf

events, classes = sf.datasets.cylinder_bell_funnel(30, random_state=2)
experiments = {
    "Cylinders, bells and funnels": (events, 3, 128),
    "Cyclic control charts": (sf.datasets.control_charts(100, cyclic=True, random_state=0), 2, 60),
    "Normal control charts": (sf.datasets.control_charts(100, random_state=1), 2, 6000),
}
figure = Figure(figsize=(17, 9), layout="constrained")
grid, effects, centres = figure.subplots(3, 5), [], []
for axes, (name, (rows, count, window)) in zip(grid, experiments.items()):
    x = zscore(rows, axis=1).ravel()
    effect = sf.sinusoid_effect(x, window, count)
    model = sf.SubsequenceClustering(count, window, "kmeans", random_state=0).fit(x)
    effects.append(effect)
    centres.append(model.cluster_centers_)
    print(f"{name}: {effect}")

    shown = min(window, 200)
    part = "" if shown == window else f", first {shown} rows"
    power = effect.power[: 16 if shown == window else None]
    axes[0].plot(x[: 5 * rows.shape[1]], color="0.3", linewidth=0.7)
    axes[0].set(title=f"The first 5 of {len(rows)}, joined", xlabel="row")
    axes[0].set_ylabel(f"{name}\n{count} clusters, window {window}", fontweight="bold")
    axes[1].vlines(power.index, 0, power, color="0.3", linewidth=5 if shown == window else 0.5)
    axes[1].plot(effect.wave_numbers[0], power[effect.wave_numbers[0]], "o", color="C3")
    axes[1].set(title=f"Power: strongest at {effect.wave_numbers[0]}", xlabel="wave number")
    axes[1].set(ylabel="share of variance", ylim=0)
    for ax, title, curves in [
        (axes[2], "Eigenvectors", effect.eigenvectors),
        (axes[3], "k-means centres", model.cluster_centers_),
    ]:
        ax.plot(curves[:, :shown].T)
        ax.set(title=title + part, xlabel="row in the window")

events = zscore(events, axis=1)
aligned = sf.SubsequenceClustering(3, 128, random_state=0).fit(events.ravel())
for k, name in enumerate(["cylinder", "bell", "funnel"]):
    cluster = np.bincount(aligned.labels_[55::128][classes == k] + 1).argmax() - 1
    grid[0, 4].plot(aligned.cluster_centers_[cluster], color=f"C{k}")
    grid[1, 4].plot(events[classes == k].mean(axis=0), color=f"C{k}", label=name)
grid[0, 4].set(title="Aligned centres (default)", xlabel="row in the window")
grid[1, 4].set(title="Class means, to compare", xlabel="row in the event")
grid[1, 4].legend(frameon=False)
for ax in grid[:2, 4]:
    ax.set_facecolor("0.95")
grid[2, 4].remove()
figure.savefig("sinusoid_effect.png")
