"""Gaps in simulated road traffic are filled best by interactions between axes that are related.

Writes traffic_completion.png.
"""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import seqfactor as sf

rng = np.random.default_rng(0)
day, hour, minute, lane = np.ix_(range(28), range(24), range(0, 60, 5), range(4))
time = hour + minute / 60


def peak(centre, width):
    return np.exp(-0.5 * ((time - centre) / width) ** 2)


# Weekdays have two rush hours and weekends one outing; the fast lanes fill only when it is busy.
course = np.where(day % 7 < 5, peak(8, 1.2) + peak(17.5, 1.7), 0.7 * peak(13, 3))
load = (0.08 + 0.2 * peak(13, 5) + course) * rng.lognormal(0, 0.1, day.shape)
cars = rng.poisson(150 * load * (0.3 + 0.7 * peak(13, 6)) ** lane)
truth = xr.DataArray(1.0 * cars, dims=["day", "hour", "minute", "lane"])
gaps = np.broadcast_to(rng.random((28, 24, 1, 4)) < 0.15, truth.shape).copy()  # hours of one lane
gaps &= ~gaps.all(axis=3, keepdims=True)

choices = {
    "unrelated": ["day:minute", "minute:lane", "day:lane", "hour"],
    "related": ["day:hour", "hour:minute", "hour:lane"],
    "chosen by the data": "auto",
}
figure, fits = Figure(figsize=(10, 3), layout="constrained"), {}
ax, shown = figure.subplots(), (slice(4, 7), slice(None), slice(None), 1)
ax.plot(truth.values[shown].ravel(), color="#bbbbbb", lw=1, label="truth")
for (name, interactions), look in zip(choices.items(), ["C3-", "C0-", "k:"]):
    model = sf.ManyBody(interactions)
    filled = model.fit_transform(truth.where(~gaps)).values
    fits[name] = 1 - np.linalg.norm((filled - cars)[gaps]) / np.linalg.norm(cars[gaps])
    print(f"{name}: fit {fits[name]:.2f} with {model.interactions_}")
    label = f"{name}: fit {fits[name]:.2f}"
    ax.plot(np.where(gaps, filled, np.nan)[shown].ravel(), look, lw=2, label=label)
ax.set_xticks([144, 432, 720], ["Friday", "Saturday", "Sunday"])
ax.set_ylabel("cars in five minutes")
ax.legend(ncols=2, frameon=False)
figure.savefig("traffic_completion.png")
