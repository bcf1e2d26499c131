"""Compress a photograph by its leading singular vectors. Writes image_compression.png."""

from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image

import seqfactor as sf

image = load_sample_image("china.jpg").mean(axis=2)  # by danielbuechele, CC BY 2.0

figure = Figure(figsize=(12, 2.5), layout="constrained")
for ax, rank in zip(figure.subplots(1, 4), (5, 20, 80, None)):
    shown, title = image, "The original"
    if rank:
        model = sf.PCA(rank, center=False).fit(image)
        shown = model.reconstruct()
        title = f"Rank {rank}: {model.storage_ratio_:.0%} of the size, error {model.error_:.0%}"
        print(title)
    ax.imshow(shown, cmap="gray", vmin=0, vmax=255)
    ax.set_title(title, fontsize=10)
    ax.set_axis_off()
figure.savefig("image_compression.png")
