"""Training the head that ships, with the fold heads that stand in for it where data is small."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from voltakit.arrays import Ints
from voltakit.calibration.fitting import HeldOut, Readout
from voltakit.calibration.temperature import fit_temperature
from voltakit.data.dataset import Column
from voltakit.data.splits import Role, Split
from voltakit.model.distance import ClassDistance
from voltakit.model.encodings import WIDE, EmbeddingEncoding, Encoding, TableEncoding
from voltakit.model.head import Head
from voltakit.model.network import Build, Shape
from voltakit.storage.spool import Spool, Stored, take_rows
from voltakit.training.loop import Recipe, Trainer

EMBEDDING_RECIPES = [
    Recipe(hidden=(1024,), epochs=10, noise=0.55, fewest_steps=150),
    Recipe(hidden=(1024,), epochs=10, noise=0.15, fewest_steps=150, in_reserve=True),
]
# Tables range from noisy to nearly deterministic, so validation rows choose.
TABLE_RECIPES = [
    Recipe(hidden=(256, 256), epochs=6, noise=0.35, fewest_steps=80),
    Recipe(hidden=(256, 256), epochs=25, noise=0.15, fewest_steps=300),
]


@dataclass(frozen=True)
class Problem:
    """Features and labels of all rows, and how they are split."""

    features: Stored
    labels: Ints
    classes: int
    columns: tuple[Column, ...] | None
    split: Split

    def recipes(self) -> list[Recipe]:
        narrow = self.columns is not None and len(self.columns) < WIDE
        return TABLE_RECIPES if narrow else EMBEDDING_RECIPES

    def trainers(self, recipe: Recipe, seed: int, device: torch.device) -> list[Trainer]:
        """One for all the fitting rows, then one for each fold. They start alike and take as many steps."""
        fitting = self.split.rows(Role.FIT)
        features = self.features if isinstance(self.features, Spool) else torch.from_numpy(self.features).to(device)
        labels, example = torch.from_numpy(self.labels).to(device), torch.from_numpy(self.features[:1]).to(device)
        trainers = []
        for fold in [None, *range(self.split.fold_count)]:
            rows = fitting if fold is None else fitting[self.split.folds[fitting] != fold]
            encoding: Encoding = (
                EmbeddingEncoding.fit(self.features, rows)
                if self.columns is None
                else TableEncoding.fit(self.features, rows, self.columns)
            ).to(device)
            shape = Shape(encoding(example).inputs.shape[1], self.classes, recipe.hidden)
            title = "Training" if fold is None else f"Cross-fitting {fold + 1} of {self.split.fold_count}"
            indices, steps = torch.from_numpy(rows).to(device), recipe.steps(len(fitting))
            trainers.append(Trainer(features, labels, indices, encoding, shape, recipe, steps, seed, title))
        return trainers


@dataclass(frozen=True)
class Heads:
    """The head that ships, then those that each left one fold out."""

    heads: list[Head]
    shapes: list[Shape]

    @property
    def shipped(self) -> Head:
        return self.heads[0]

    @classmethod
    def train(cls, build: Build, trainers: list[Trainer], joined: bool) -> Self:
        heads = []
        for trainer in trainers:
            network = trainer.trained(build)
            points = ((encoded.geometry, labels) for encoded, labels in trainer.in_order())
            distance = ClassDistance.fit(points, trainer.shape.classes, len(trainers[0].rows)) if joined else None
            heads.append(Head(copy.deepcopy(trainer.encoding), network, distance).cpu().requires_grad_(False))
        return cls(heads, [trainer.shape for trainer in trainers])

    def held_out(self, features: Stored, labels: Ints, split: Split) -> HeldOut:
        """Read held-out rows, each with a head that never saw it. `split` describes just these rows."""
        order = np.argsort(split.folds, kind="stable")
        parts = [
            self.heads[fold + 1].read(take_rows(features, np.flatnonzero(split.folds == fold)))
            for fold in np.unique(split.folds)
        ]
        readout = Readout.join(parts).take(np.argsort(order))
        return HeldOut(readout, labels, split.roles != Role.CALIBRATE, split.roles != Role.TUNE)

    def validate(self, problem: Problem) -> HeldOut:
        rows = problem.split.held_out()
        return self.held_out(take_rows(problem.features, rows), problem.labels[rows], problem.split.take(rows))

    def state(self) -> dict[str, Tensor]:
        return {name: tensor.contiguous() for name, tensor in torch.nn.ModuleList(self.heads).state_dict().items()}

    @classmethod
    def restore(cls, build: Build, shapes: list[Shape], table: bool, state: dict[str, Tensor]) -> Self:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

        heads = []
        for index, shape in enumerate(shapes):
            network = build(shape)
            network.load_state_dict(under(f"{index}.network."))
            encoding = (TableEncoding if table else EmbeddingEncoding)(**under(f"{index}.encoding."))
            distance = under(f"{index}.distance.")
            heads.append(Head(encoding, network, ClassDistance(**distance) if distance else None).requires_grad_(False))
        return cls(heads, shapes)


def choose_trainers(problem: Problem, build: Build, seed: int, device: torch.device) -> list[Trainer]:
    """The trainers of the recipe with which this network has the lowest scaled NLL on the tuning rows."""

    def scaled_nll(trainers: list[Trainer]) -> float:
        held_out = Heads.train(build, trainers, joined=False).validate(problem)
        logits, labels = held_out.readout.logits[held_out.tunes], held_out.labels[held_out.tunes]
        scaled = torch.from_numpy(logits / fit_temperature(logits, labels).temperature)
        return float(torch.nn.functional.cross_entropy(scaled, torch.from_numpy(labels)))

    candidates: list[list[Trainer]] = []
    for recipe in problem.recipes():
        if not recipe.in_reserve or candidates[0][0].is_drowned(build):
            candidates.append(problem.trainers(recipe, seed, device))
    return candidates[0] if len(candidates) == 1 else min(candidates, key=scaled_nll)
