"""Each image of a stack is a shape times a colour, in closed form. Writes shape_and_colour.png."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.ndimage import zoom
from sklearn.datasets import load_digits

import seqfactor as sf

rng = np.random.default_rng(0)
shapes = 0.05 + zoom(load_digits().images[:10], (1, 5, 5), order=1) / 17
colours = rng.dirichlet([1.0, 1.0, 1.0], 10)
colours /= colours.max(axis=1, keepdims=True)
photons = rng.poisson(30 * shapes[..., None] * colours[:, None, None])
images = xr.DataArray(photons / 30, dims=["image", "y", "x", "colour"])

model = sf.ManyBody([("image", "y", "x"), ("image", "colour")]).fit(images)
found = model.marginal(["image", "colour"]).values
found /= found.max(axis=1, keepdims=True)
print(f"The colours come back to within {np.abs(found - colours).max():.3f}")

rows = {
    "image": images.values,
    "shape": model.marginal(["image", "y", "x"]).values,
    "colour": found[:, None, None],
    "product": model.reconstruct().values,
}
figure = Figure(figsize=(10, 4.2), layout="constrained")
for axes, (name, pictures) in zip(figure.subplots(4, 10), rows.items()):
    for ax, picture in zip(axes, pictures):
        ax.imshow(picture.clip(0, 1), cmap="gray")
        ax.set(xticks=[], yticks=[])
    axes[0].set_ylabel(name)
figure.savefig("shape_and_colour.png")
