"""Training the autoencoder against its discriminator, on new cells and replayed ones."""

from dataclasses import dataclass

import numpy as np

from seqfactor.core.errors import InputError
from seqfactor.core.progress import Progress
from seqfactor.methods.online.vae.cells import Cells
from seqfactor.methods.online.vae.layers import Weights, perceptron
from seqfactor.methods.online.vae.network import Network, Tensor
from seqfactor.numerics.products import Array

# The authors' weights, beside 1 for the reconstruction and for the divergence of the state.
LOSS_WEIGHTS = {"batch": 1000.0, "batch_state": 5.0, "alignment": 50.0, "adversary": 30.0}
_LEAST_WEIGHTS = {"batch": 10.0, "batch_state": 1.0, "alignment": 0.5, "adversary": 2.0}
_AUTHORS_FEATURES = 4000
_DISCRIMINATOR_STEPS = 3
_PATIENCE = _WARM_ROUNDS = 3
_MOST_HELD_OUT = 1024


def scaled_weights(n_features: float) -> dict[str, float]:
    """The reconstruction sums over features, so on narrow data the other terms shrink with it."""
    scale = min(n_features / _AUTHORS_FEATURES, 1.0)
    return {name: max(scale * LOSS_WEIGHTS[name], least) for name, least in _LEAST_WEIGHTS.items()}


class AdamW:
    """Adam with decoupled decay, on weights that it lays end to end in the network.

    A step is then a few calls, however many layers there are; and `torch.optim`, whose first use
    imports a compiler for seconds, is not needed.
    """

    def __init__(self, network: Network, names: list[str]) -> None:
        self.torch, old = network.torch, [network.weights[name] for name in names]
        self.flat = self.torch.cat([part.reshape(-1) for part in old])
        parts = self.flat.split([part.numel() for part in old])
        self.leaves = [new.view_as(own).detach().requires_grad_() for new, own in zip(parts, old)]
        network.weights.update(zip(names, self.leaves))
        self.slope, self.mean, self.squares = self.flat.new_zeros(3, len(self.flat))
        self.count = 0

    def step(self, loss: Tensor, rate: float) -> None:
        slopes = self.torch.autograd.grad(loss, self.leaves, materialize_grads=True)
        self.torch.cat([part.reshape(-1) for part in slopes], out=self.slope)
        self.count += 1
        self.mean.lerp_(self.slope, 0.1)
        self.squares.lerp_(self.slope.square_(), 0.001)
        size = self.torch.sqrt(self.squares, out=self.slope).add_(1e-8)
        stride = rate * (1 - 0.999**self.count) ** 0.5 / (1 - 0.9**self.count)
        self.flat.mul_(1 - 0.01 * rate).addcdiv_(self.mean, size, value=-stride)


@dataclass(frozen=True)
class Schedule:
    loss_weights: dict[str, float]
    learning_rate: float
    dropout: float
    batch_size: int
    n_steps: int
    max_iter: int
    tol: float


class Trainer:
    """One stage of training. The last ``n_new`` cells are new, and the others are replayed."""

    def __init__(
        self, network: Network, cells: Cells, n_new: int, plan: Schedule, rng: np.random.Generator
    ) -> None:
        self.network, self.cells, self.plan, self.rng = network, cells, plan, rng
        self.names, self.importance = list(network.weights), cells.weights()
        n_old = len(cells) - n_new
        new = n_old + rng.permutation(n_new)
        n_held = min(n_new // 10, _MOST_HELD_OUT) if plan.tol and n_new >= 100 else 0
        self.held_out = new[: n_held or _MOST_HELD_OUT]
        self.groups = [rows for rows in (np.arange(n_old), new[n_held:]) if len(rows)]
        self.importance[new] *= n_new / (n_new - n_held)
        present, self.classes = np.unique(cells.batches[cells.source], return_inverse=True)
        self.optimiser, self.rival = AdamW(network, self.names), None
        if len(present) > 1 and plan.loss_weights["adversary"]:
            sizes = [network.layout.n_components, 64, 32, len(present)]
            fresh = perceptron("discriminator", sizes, rng)
            network.weights |= {name: network.tensor(array) for name, array in fresh.items()}
            self.rival = AdamW(network, list(fresh))

    def minibatch(self) -> tuple[Array, Array]:
        """As many replayed cells as new ones, with weights that restore each source's share."""
        size, rows, weights = max(self.plan.batch_size // len(self.groups), 1), [], []
        for group in self.groups:
            rows.append(self.rng.choice(group, min(size, len(group)), replace=False))
            weights.append(self.importance[rows[-1]] * len(group) / len(rows[-1]))
        shares = np.concatenate(weights)
        return np.concatenate(rows), shares / shares.sum()

    def _loss(
        self, rows: Array, warmth: float = 1.0, whole: bool = False
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        network, weights = self.network, {"reconstruction": 1.0, "state": warmth}
        weights |= self.plan.loss_weights
        weights["alignment"] *= warmth
        views = network.views(*self.cells.dense(rows))
        batches = network.tensor(self.cells.batches[self.cells.source[rows]])
        terms, states = network.losses(views, batches)
        start = network.factorials(views, len(rows)) if whole else 0
        return sum((weights[name] * term for name, term in terms.items()), start), states

    def step(self, rate: float) -> None:
        # At full strength from the start, what restrains the state would leave it empty.
        warmth = min(self.optimiser.count / (_WARM_ROUNDS * self.plan.n_steps), 1.0)
        network, (rows, shares) = self.network, self.minibatch()
        losses, states = self._loss(rows, warmth)
        loss = losses @ (weights := network.tensor(shares))
        if self.rival is not None:
            places, points = map(network.torch.cat, zip(*states))
            classes, weights = network.tensor(self.classes[rows])[places], weights[places]
            weights = weights / weights.sum()

            def log_guesses(points: Tensor) -> Tensor:
                return network.through("discriminator", points, dropout=False).log_softmax(dim=1)

            for _ in range(_DISCRIMINATOR_STEPS):
                logs = log_guesses(points.detach()).gather(1, classes[:, None])
                self.rival.step(-(weights @ logs)[0], 3 * rate)
            # The encoders gain by guesses at chance. If they gained by wrong ones, the batches
            # would swap places for ever and never mix.
            logs = weights @ log_guesses(points)
            chance = logs.new_zeros(len(logs)).index_add(0, classes, weights)
            loss = loss - warmth * self.plan.loss_weights["adversary"] * (logs @ chance)
        self.optimiser.step(loss, rate)

    def validation(self) -> float:
        """The loss of the held-out cells, without the adversary, and at the same random draws."""
        network, state = self.network, self.network.generator.get_state()
        network.dropout = 0.0
        network.generator.manual_seed(0)
        with network.torch.no_grad():
            parts = np.array_split(self.held_out, -(-len(self.held_out) // self.plan.batch_size))
            total = sum(float(self._loss(rows, whole=True)[0].double().sum()) for rows in parts)
        network.generator.set_state(state)
        if not np.isfinite(total):
            raise InputError(
                f"The training diverged at learning_rate={self.plan.learning_rate}. Lower it."
            )
        return total / len(self.held_out)

    def run(self) -> tuple[Weights, list[float], bool]:
        """Rounds of steps. At the loss's first plateau the rate falls, and the second ends it."""
        plan, history, plateaus, idle, best = self.plan, list[float](), 0, 0, np.inf
        with Progress("Training") as progress, self.network.torch.enable_grad():
            while len(history) < plan.max_iter and plateaus < 2:
                self.network.dropout = plan.dropout
                for _ in range(plan.n_steps):
                    self.step(plan.learning_rate * 0.25**plateaus)
                    progress.advance()
                history.append(loss := self.validation())
                best, idle = (loss, 0) if loss < best * (1 - plan.tol) else (best, idle + 1)
                if plan.tol and idle == _PATIENCE:
                    plateaus, idle = plateaus + 1, 0
        arrays = (self.network.weights[name].detach().cpu().numpy().copy() for name in self.names)
        return dict(zip(self.names, arrays)), history, plateaus == 2
