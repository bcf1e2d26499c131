"""Detect faults in the Tennessee Eastman process by PCA, Dynamic PCA and DiPCA.

    python examples/process_monitoring.py FOLDER

FOLDER holds the simulated runs of Chiang, Russell and Braatz (2001): d00.dat for training, and
d00_te.dat, d01_te.dat and so on for testing. Every fault starts after row 160. The models and their
limits come from d00.dat alone. Writes process_monitoring.png.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.preprocessing import FunctionTransformer

import seqfactor as sf

if len(sys.argv) != 2:
    sys.exit(__doc__)
folder, START = Path(sys.argv[1]), 160
names = [f"XMEAS{k}" for k in range(1, 42)] + [f"XMV{k}" for k in range(1, 12)]
normal = pd.DataFrame(np.loadtxt(folder / "d00.dat").T, columns=names)
runs = {
    int(path.name[1:3]): pd.DataFrame(np.loadtxt(path), columns=names)
    for path in sorted(folder.glob("d??_te.dat"))
}


def pca_monitor(window):
    """Enough components of the lagged rows for 90% of their variance."""
    lags = sf.DelayEmbedding(window, edge="nan", flatten=True)
    model = sf.DWPCA(None, n_lags=0, weighting=False)
    shares = model.fit(lags.fit_transform(normal)).explained_variance_.cumsum()
    return lags, model.set_params(n_components=1 + int(np.argmax(shares > 0.9 * shares[-1])))


dipca = sf.DiPCA(scale=True)
monitors = {
    "PCA": pca_monitor(1),
    "Dynamic PCA": pca_monitor(3),
    "DiPCA": (FunctionTransformer(), dipca),
}
rates, figure = {}, Figure(figsize=(11, 5.5), layout="constrained")
for (name, (lags, model)), axes in zip(
    monitors.items(), figure.subplots(3, 3, sharex=True, sharey=True)
):
    model.fit(lags.fit_transform(normal))
    found = {fault: model.monitor(lags.transform(run)) for fault, run in runs.items()}
    rates[name] = {"false alarms": found[0]["alarm"].mean()}
    rates[name] |= {f"fault {k}": found[k]["alarm"][START:].mean() for k in found if k}
    for ax, fault in zip(axes, (0, 1, 4)):
        shares = found[fault][model.limits_.index] / model.alarm_limits_
        ax.semilogy(shares, lw=0.6, label=list(shares))
        ax.axhline(1, color="black", lw=0.8)
        ax.set_title(f"{name}: {f'fault {fault}' if fault else 'normal run'}", loc="left")
    axes[0].set(ylabel="statistic / alarm limit", ylim=(0.05, 100))
    axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
figure.supxlabel("row (3 minutes each)", size="medium")
figure.savefig("process_monitoring.png")

rates = pd.DataFrame(rates).T
print(rates.to_string(float_format="{:.1%}".format))
blame = dipca.contributions(runs[4])[START:].mean().nlargest(3)
print(f"\nFault 4, a step in the reactor's cooling water, shows most in {', '.join(blame.index)}.")
