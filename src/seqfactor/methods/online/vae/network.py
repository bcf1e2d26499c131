"""The autoencoder in PyTorch, as functions of its weights: experts, decoders and losses."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.methods.online.vae.layers import Weights
from seqfactor.numerics.products import Array

type Tensor = Any
type Expert = tuple[Tensor, Tensor]  # a Gaussian's precision times its mean, and its precision
_HIDDEN_LABELS = 0.25  # the share of cells trained without their batch, as new cells will come


def load_torch(device: str) -> Any:
    try:
        torch = import_module("torch")
    except ImportError as error:
        raise InputError(
            "ContinualVAE needs PyTorch. Install seqfactor with its `torch` extra: "
            "pip install 'seqfactor[torch]'."
        ) from error
    if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise InputError(f"device={device!r} is not available to PyTorch. Give device='cpu'.")
    return torch


@dataclass(frozen=True)
class Layout:
    """What the weights do not say."""

    columns: dict[str, Array]  # of each modality
    likelihoods: dict[str, str]
    centres: Array  # each feature's mean log1p, which is what an encoder sees of a gap
    n_components: int


@dataclass(frozen=True)
class View:
    """One modality of a minibatch, for the ``rows`` that have any of it."""

    rows: Tensor
    values: Tensor
    mask: Tensor
    inputs: Tensor


class Network:
    """Weights on a device. Its random numbers come from a generator of its own."""

    def __init__(self, weights: Weights, layout: Layout, device: str, seed: int = 0) -> None:
        self.torch, self.layout, self.device = load_torch(device), layout, device
        self.functions, self.dropout = self.torch.nn.functional, 0.0
        self.generator = self.torch.Generator(device).manual_seed(seed)
        self.weights = {name: self.tensor(array) for name, array in weights.items()}

    def tensor(self, array: Array) -> Tensor:
        array = np.require(array, "f" if array.dtype.kind == "f" else "q", ["C", "W"])
        return self.torch.as_tensor(array, device=self.device)

    def draw(self, kind: str, *shape: int) -> Tensor:
        function = getattr(self.torch, kind)
        return function(
            shape, generator=self.generator, device=self.device, dtype=self.torch.float32
        )

    def through(self, name: str, x: Tensor, dropout: bool = True) -> Tensor:
        """A network of `layers`: each hidden layer is normalised, bent by SiLU, and thinned."""
        weights, k = self.weights, 0
        while f"{name}/{k}/weight" in weights:
            layer, k = f"{name}/{k}/", k + 1
            x = weights[layer + "bias"].addmm(x, weights[layer + "weight"])
            if layer + "gain" in weights:
                scaling = weights[layer + "gain"], weights[layer + "shift"]
                x = self.functions.silu(self.functions.layer_norm(x, x.shape[1:], *scaling))
                if dropout and self.dropout:
                    x = x * self.draw("rand", *x.shape).ge_(self.dropout).div_(1 - self.dropout)
        return x

    def views(self, values: Array, mask: Array) -> dict[str, View]:
        """The modalities of some cells. What lies under the mask goes no further."""
        found = {}
        for name, columns in self.layout.columns.items():
            seen = mask.take(columns, axis=1)
            if len(rows := np.flatnonzero(seen.any(axis=1))):
                seen = seen[rows]
                own = np.where(seen, values[rows].take(columns, axis=1), np.float32(0))
                inputs = (np.log1p(own) - self.layout.centres[columns]) * seen
                found[name] = View(*map(self.tensor, (rows, own, seen.astype("f"), inputs)))
        return found

    def _expert(self, name: str, inputs: Tensor, dropout: bool = True) -> Expert:
        mean, log_precision = self.through(name, inputs, dropout).chunk(2, dim=1)
        precision = log_precision.clamp(-15, 15).exp()
        return precision * mean, precision

    def experts(self, views: dict[str, View]) -> list[Expert]:
        return [self._expert(f"encoder {name}", view.inputs) for name, view in views.items()]

    def prior(self, count: int) -> Expert:
        zeros = self.weights["decoder/0/weight"].new_zeros(
            count, len(self.weights["decoder/0/weight"])
        )
        return zeros, zeros + 1

    def labelled_prior(self, batches: Tensor, shown: Tensor) -> Expert:
        """The prior times the batch's expert, which speaks only of the batch's own latent."""
        weight = self.weights["batch encoder/0/weight"]
        each = self._expert("batch encoder", weight.new_ones(len(weight)).diag(), False)
        pull, precision = (
            self.functions.pad(part[batches] * shown, (self.layout.n_components, 0))
            for part in each
        )
        return pull, precision + 1

    def product(self, base: Expert, views: dict[str, View], experts: list[Expert]) -> Expert:
        """The mean and precision of the product of Gaussians."""
        pull, precision = base
        for view, own in zip(views.values(), experts):
            pull = pull.index_add(0, view.rows, own[0])
            precision = precision.index_add(0, view.rows, own[1])
        return pull / precision, precision

    def posterior(self, views: dict[str, View], count: int) -> Expert:
        return self.product(self.prior(count), views, self.experts(views))

    def log_likelihood(self, latent: Tensor, views: dict[str, View]) -> Tensor:
        """That of each cell's measured values, without the factorials of the counts."""
        hidden, total = self.through("decoder", latent), latent.new_zeros(len(latent))
        for name, view in views.items():
            natural = self.through(f"output {name}", hidden[view.rows])
            if self.layout.likelihoods[name] == "poisson":
                natural = natural.clamp(max=25)
                terms = view.values * natural - natural.exp()
            else:
                terms = view.values * natural - self.functions.softplus(natural)
            total = total.index_add(0, view.rows, (terms * view.mask).sum(dim=1))
        return total

    def expected(self, latent: Tensor) -> dict[str, Tensor]:
        hidden, found = self.through("decoder", latent), {}
        for name, kind in self.layout.likelihoods.items():
            natural = self.through(f"output {name}", hidden)
            found[name] = natural.clamp(max=25).exp() if kind == "poisson" else natural.sigmoid()
        return found

    def _barred(self, latent: Tensor) -> Tensor:
        rank = self.layout.n_components
        return self.torch.cat([latent[:, :rank], latent[:, rank:].detach()], dim=1)

    def losses(
        self, views: dict[str, View], batches: Tensor
    ) -> tuple[dict[str, Tensor], list[tuple[Tensor, Tensor]]]:
        """Each cell's terms of the loss; and rows with their states, joint and by modality."""
        count, rank = len(batches), self.layout.n_components
        base = self.labelled_prior(batches, self.draw("rand", count, 1).ge_(_HIDDEN_LABELS))
        experts = self.experts(views)
        mean, precision = self.product(base, views, experts)
        noise = self.draw("randn", *mean.shape)
        latent = mean + noise * precision.rsqrt()
        # The reconstruction may not teach the modalities what to put in the batch's latent, or
        # they would pass the biology through it, where no discriminator looks.
        barred = [(self._barred(pull), self._barred(own)) for pull, own in experts]
        centre, sharpness = self.product(base, views, barred)
        divergence = 0.5 * (mean * mean + precision.reciprocal() + precision.log() - 1)
        guess = self.through("batch output", self.through("batch decoder", latent[:, rank:], False))
        terms = {
            "reconstruction": -self.log_likelihood(centre + noise * sharpness.rsqrt(), views),
            "state": divergence[:, :rank].sum(dim=1),
            "batch_state": divergence[:, rank:].sum(dim=1),
            "batch": self.functions.cross_entropy(guess, batches, reduction="none"),
            "alignment": mean.new_zeros(count),
        }
        states = [(self.torch.arange(count, device=self.device), latent[:, :rank])]
        if len(views) > 1:
            sums, held, singles = mean.new_zeros(mean.shape), mean.new_zeros(count), []
            for view, (pull, own) in zip(views.values(), experts):
                own = base[1][view.rows] + own
                single = (base[0][view.rows] + pull) / own
                states.append((view.rows, (single + noise[view.rows] * own.rsqrt())[:, :rank]))
                sums, held[view.rows] = sums.index_add(0, view.rows, single), held[view.rows] + 1
                singles.append((view.rows, single))
            for rows, single in singles:
                spread = (single - sums[rows] / held[rows, None]).square().sum(dim=1)
                terms["alignment"] = terms["alignment"].index_add(0, rows, spread)
        return terms, states

    def bound(self, views: dict[str, View], count: int, draws: Array) -> Tensor:
        """Each cell's log likelihood, by importance sampling at the same normal ``draws``."""
        (mean, precision), logs = self.posterior(views, count), []
        for noise in self.tensor(draws):
            latent = mean + noise * precision.rsqrt()
            ratio = 0.5 * (noise * noise - latent * latent - precision.log()).sum(dim=1)
            logs.append(self.log_likelihood(latent, views) + ratio)
        return (
            self.torch.stack(logs).logsumexp(dim=0)
            - np.log(len(draws))
            - self.factorials(views, count)
        )

    def factorials(self, views: dict[str, View], count: int) -> Tensor:
        total = self.prior(count)[0][:, 0]
        for view in views.values():
            total = total.index_add(0, view.rows, (view.values + 1).lgamma().sum(dim=1))
        return total
