"""NMF finds the strokes of handwritten digits, where PCA finds contrasts. Writes nmf_parts.png."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import seqfactor as sf

digits = load_digits().data

figure = Figure(figsize=(12, 2.4), layout="constrained")
for axes, model in zip(figure.subplots(2, 12), (sf.NMF(12, random_state=0), sf.PCA(12))):
    parts, name = model.fit(digits).components_, type(model).__name__
    print(f"{name}: {np.mean(np.abs(parts) < 0.01):.0%} of the pixels of a component are blank")
    for ax, part in zip(axes, parts):
        ax.imshow(part.reshape(8, 8), cmap="RdBu_r", vmin=-0.5, vmax=0.5)
        ax.set(xticks=[], yticks=[])
    axes[0].set_ylabel(name)
figure.savefig("nmf_parts.png")
