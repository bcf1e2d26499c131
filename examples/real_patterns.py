"""Three ways in which a pattern can be the method's own, each beside the real thing."""

import matplotlib.pyplot as plt
import numpy as np

import seqfactor as sf

BLUE, ORANGE = "#2166ac", "#d6600f"
plt.rcParams |= {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
plt.rcParams |= {"axes.titlesize": 9, "axes.titlelocation": "left", "savefig.dpi": 100}


def panels(rows, columns, height):
    return plt.subplots(rows, columns, figsize=(9, height), layout="constrained", squeeze=False)


# Phantom waves: the components of random walks, without and with a planted rhythm.
walks = sf.datasets.random_walks(200, 50, random_state=0)
planted = sf.datasets.plant_rhythm(walks, share=0.15, cycles=7, random_state=0)[0]
figure, axes = panels(2, 4, 3.4)
verdicts = {}
for row, (name, X) in zip(axes, {"Random walks": walks, "With a rhythm": planted}.items()):
    model = sf.PCA(4).fit(X)
    verdicts[name] = sf.oscillation_test(X, model=model)["verdict"].tolist()
    for k, (ax, score, verdict) in enumerate(zip(row, model.transform(X).T, verdicts[name]), 1):
        ax.plot(
            score,
            color=BLUE if verdict == "oscillation" else ORANGE if verdict == "phantom" else "grey",
        )
        ax.set(title=f"Component {k}: {verdict}", yticks=[])
    row[0].set_ylabel(name)
figure.savefig("phantoms.png")

# An arch against a loop: the two ordinations are alike, and the distances are not.
figure, axes = panels(2, 3, 5)
shapes = []
for (plane, curve, unfolded), closed in zip(axes, (False, True)):
    rng = np.random.default_rng(0)
    places = rng.random(200)
    apart = places[:, None] - np.linspace(0, 1, 100, endpoint=False)
    counts = rng.poisson(10 * np.exp(-(((apart - closed * np.rint(apart)) / 0.1) ** 2)))
    found = sf.horseshoe(counts)
    shapes.append(found.shape)
    plane.scatter(*found.ordination.T, c=places, s=10)
    plane.set(
        title=f"PCA of a {'ring' if closed else 'chain'}: {found.shape}", xticks=[], yticks=[]
    )
    curve.scatter(places, np.linalg.norm(counts - counts[places.argmin()], axis=1), c=places, s=10)
    curve.set(title="Distance from the first sample", xlabel="true place", ylim=(0, None))
    unfolded.scatter(places, found.position, c=places, s=10)
    unfolded.set(title="The position that horseshoe finds", xlabel="true place")
figure.savefig("arches.png")

# The sinusoid effect: k-means on sliding windows, and the default that aligns them.
x = sf.datasets.cylinder_bell_funnel(30, 2)[0].ravel()
figure, axes = panels(3, 1, 4.6)
axes[0, 0].plot(x[:1200], color="grey", lw=0.7)
axes[0, 0].set_title("The start of a series of cylinders, bells and funnels")
for ax, method, colour in zip(axes[1:, 0], ("kmeans", "aligned"), (ORANGE, BLUE)):
    centres = sf.SubsequenceClustering(3, 128, method, random_state=0).fit(x).cluster_centers_
    for k, centre in enumerate(centres):
        ax.plot(np.arange(128) + 150 * k, centre, color=colour)
    ax.set(title=f'The three centres of method="{method}"', xticks=[])
figure.savefig("sinusoids.png")
