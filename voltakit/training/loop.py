"""The one training loop, on features that stay on the device if they fit in memory."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from voltakit.model.encodings import Encoded, Encoding
from voltakit.model.network import Build, Network
from voltakit.model.specs import Shape
from voltakit.progress import progress_bar
from voltakit.storage.spool import Spool

NOISE_ROWS = 4096  # drawing fresh noise for every step would cost as much as the step
WARM_UP_SHARE = 0.15
PASS_ROWS = 4096
DROWNED_SHARE, NEGLIGIBLE_LOSS = 0.75, 0.01


@dataclass(frozen=True)
class Recipe:
    hidden: Sequence[int]
    epochs: int
    noise: float  # added to the encoded inputs; it does the work of dropout at less cost
    fewest_steps: int
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    in_reserve: bool = False  # tried only where the first recipe's noise drowns the signal

    def batch_size(self, rows: int) -> int:
        return min(rows, 128 if rows < 2000 else 256 if rows < 200_000 else 1024)

    def steps(self, rows: int) -> int:
        seen = min(self.epochs * rows, max(3 * rows, 2_000_000))  # large data needs fewer passes
        return max(self.fewest_steps, seen // self.batch_size(rows))


class Minibatch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    progress: float  # from 0 to 1 over the training


@dataclass
class Trainer:
    """One head's training rows and budget. Methods that share a Trainer can share a trained network."""

    features: Tensor | Spool  # of all rows: those of `rows` are trained on
    labels: Tensor
    rows: Tensor
    encoding: Encoding
    shape: Shape
    recipe: Recipe
    steps: int
    seed: int
    title: str = "Training"
    gap_rates: Tensor | None = None  # how often each column of a table is blanked
    networks: dict[Build, Network] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return self.labels.device

    def encoded(self, rows: Tensor, with_gaps: bool = False) -> Encoded:
        if isinstance(self.features, Spool):
            features = torch.from_numpy(self.features[rows.cpu().numpy()]).to(self.device)
        else:
            features = self.features.index_select(0, rows)
        if with_gaps and self.gap_rates is not None:
            features = features.masked_fill(torch.rand_like(features) < self.gap_rates, torch.nan)
        encoded: Encoded = self.encoding(features)
        return encoded

    def trained(self, build: Build) -> Network:
        """A copy of the network that `build` makes, trained once however many methods ask for it."""
        if build not in self.networks:
            # Its draws depend on the seed alone, and leave the caller's generators as they were.
            with torch.random.fork_rng([self.device] if self.labels.is_cuda else []):
                torch.manual_seed(self.seed)
                network = build(self.shape).to(self.device)
                network.fit(self)
            self.networks[build] = network.eval()
        return copy.deepcopy(self.networks[build])

    def is_drowned(self, build: Build) -> bool:
        """Whether the network fits its own rows hardly better without the noise than with it.

        The noise is then no longer curbing overfitting. It hides faint differences, and can shift every boundary.
        """
        network, rows = self.trained(build), self.rows[:: 1 + len(self.rows) // 2000]
        clean = self.encoded(rows).inputs
        noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(self.seed)).to(self.device)
        with torch.no_grad():
            without, noised = (
                nn.functional.cross_entropy(network(inputs).logits, self.labels[rows])
                for inputs in (clean, clean + self.recipe.noise * noise)
            )
        return bool(without > DROWNED_SHARE * noised + NEGLIGIBLE_LOSS)

    def batches(self, steps: int, members: int = 1) -> Iterator[Minibatch]:
        """Shuffled, encoded and noised batches, with a batch's worth of rows for each member."""
        device, size = self.device, members * self.recipe.batch_size(len(self.rows))
        noise = self.recipe.noise * torch.randn(NOISE_ROWS + size, self.shape.inputs, device=device)
        order = self.rows[:0]
        for step, start in enumerate(torch.randint(NOISE_ROWS, (steps,)).tolist()):
            while len(order) < size:
                order = torch.cat([order, self.rows[torch.randperm(len(self.rows), device=device)]])
            chosen, order = order[:size], order[size:]
            yield Minibatch(
                self.encoded(chosen, with_gaps=True).inputs + noise[start : start + size],
                self.labels[chosen],
                step / steps,
            )

    def in_order(self) -> Iterator[tuple[Encoded, Tensor]]:
        """Every training row once, without noise."""
        for chosen in self.rows.split(PASS_ROWS):
            yield self.encoded(chosen), self.labels[chosen]

    def optimise(
        self, module: nn.Module, loss: Callable[[Minibatch], Tensor], budget: float = 1.0, members: int = 1
    ) -> None:
        """AdamW over one cycle, for `budget` times the recipe's steps."""
        steps = max(20, round(budget * self.steps))
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [matrix for matrix in parameters if matrix.ndim > 1]},
            {"params": [other for other in parameters if other.ndim <= 1], "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, weight_decay=self.recipe.weight_decay, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, self.recipe.learning_rate, steps, pct_start=WARM_UP_SHARE, cycle_momentum=False
        )
        for _ in self.descend(module, loss, optimiser, steps, members):
            schedule.step()

    def descend(
        self,
        module: nn.Module,
        loss: Callable[[Minibatch], Tensor],
        optimiser: torch.optim.Optimizer,
        steps: int,
        members: int = 1,
    ) -> Iterator[int]:
        """Take so many steps, yielding after each."""
        module.train()
        with progress_bar(self.title, steps) as advance:
            for step, batch in enumerate(self.batches(steps, members)):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
                advance(1)
                yield step
        module.eval()
