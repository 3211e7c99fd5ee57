"""Training the head that ships, with the fold heads that stand in for it where data is small."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from voltakit.calibration.fitting import Calibration, fit_calibration
from voltakit.calibration.policy import Policy
from voltakit.calibration.temperature import scaled_nll
from voltakit.model.decision import Decision
from voltakit.model.distance import ClassDistance
from voltakit.model.encodings import WIDE, EmbeddingEncoding, Encoding, TableEncoding
from voltakit.model.head import Head, TrainedHead
from voltakit.model.likeness import ClassDirections
from voltakit.model.network import Build
from voltakit.model.specs import Shape
from voltakit.run.plan import Plan
from voltakit.storage.spool import Spool
from voltakit.training.gaps import fit_gap_costs, practice_rates
from voltakit.training.loop import Recipe, Trainer

EMBEDDING_RECIPES = [
    Recipe(hidden=(1024,), epochs=10, noise=0.55, fewest_steps=150),
    Recipe(hidden=(1024,), epochs=10, noise=0.15, fewest_steps=150, in_reserve=True),
]
# A tuned backbone gives its own rows cleaner features than any new photo gets, which louder noise can make up for.
AFTER_TUNING = Recipe(hidden=(1024,), epochs=10, noise=2.5, fewest_steps=150)
# Tables range from noisy to nearly deterministic, so validation rows choose.
TABLE_RECIPES = [
    Recipe(hidden=(256, 256), epochs=6, noise=0.35, fewest_steps=80),
    Recipe(hidden=(256, 256), epochs=25, noise=0.15, fewest_steps=300),
]


def make_trainers(plan: Plan, recipe: Recipe, seed: int, device: torch.device) -> list[Trainer]:
    """One for all the fitting rows, then one for each fold. They start alike and take as many steps."""
    stored, fitting_rows, trainers = plan.features, plan.split.fitting_rows(), []
    assert stored is not None
    features = stored if isinstance(stored, Spool) else torch.from_numpy(stored).to(device)
    labels, example = torch.from_numpy(plan.labels).to(device), torch.from_numpy(stored[:1]).to(device)
    rates = practice_rates(stored, fitting_rows[0]) if plan.columns else np.zeros(0)
    gap_rates = torch.from_numpy(rates).to(device) if rates.any() else None
    for fold, rows in enumerate(fitting_rows):
        encoding: Encoding = (
            TableEncoding.fit(stored, rows, plan.columns) if plan.columns else EmbeddingEncoding.fit(stored, rows)
        ).to(device)
        shape = Shape(encoding(example).inputs.shape[1], len(plan.classes), recipe.hidden)
        title = f"Cross-fitting {fold} of {plan.split.fold_count}" if fold else "Training"
        indices, steps = torch.from_numpy(rows).to(device), recipe.steps(len(fitting_rows[0]))
        trainers.append(Trainer(features, labels, indices, encoding, shape, recipe, steps, seed, title, gap_rates))
    return trainers


def train_heads(build: Build, trainers: list[Trainer], joined: bool, guarded: bool = True) -> list[TrainedHead]:
    """`joined` fits the distances, and `guarded` what a table's gaps cost. Neither changes the logits."""
    heads = []
    for trainer in trainers:
        network = trainer.trained(build)
        points = ((encoded.geometry, labels) for encoded, labels in trainer.in_order())
        distance = ClassDistance.fit(points, trainer.shape.classes, len(trainers[0].rows)) if joined else None
        directions = _directions(trainer) if joined and isinstance(trainer.encoding, EmbeddingEncoding) else None
        heads.append(
            TrainedHead(copy.deepcopy(trainer.encoding), network, distance, directions).cpu().requires_grad_(False)
        )
    if isinstance(heads[0].encoding, TableEncoding) and guarded:
        stored, rows = trainers[0].features, trainers[0].rows.cpu().numpy()
        costs = fit_gap_costs(heads[0], stored if isinstance(stored, Spool) else stored.cpu().numpy(), rows)
        for head in heads:
            head.encoding.gap_costs = costs.clone()
    return heads


def _directions(trainer: Trainer) -> ClassDirections:
    classes = trainer.shape.classes
    sums = [encoded.geometry.T @ functional.one_hot(labels, classes).float() for encoded, labels in trainer.in_order()]
    return ClassDirections(directions=functional.normalize(torch.stack(sums).sum(0), dim=0))


def calibrate_heads(heads: Sequence[Head], plan: Plan, policy: Policy) -> Calibration:
    """On the training's own features, to measure a model that is not a file yet."""
    return fit_calibration(plan.evidence([head.read for head in heads]), policy, Decision(policy).decide)


def choose_trainers(plan: Plan, build: Build, seed: int, device: torch.device, tuned: bool = False) -> list[Trainer]:
    """The trainers of the recipe with which this network has the lowest scaled NLL on the tuning rows."""

    def nll(trainers: list[Trainer]) -> float:
        evidence = plan.evidence([head.read for head in train_heads(build, trainers, joined=False, guarded=False)])
        return scaled_nll(evidence.readout.logits[evidence.tunes], evidence.labels[evidence.tunes])

    candidates: list[list[Trainer]] = []
    recipes = TABLE_RECIPES if plan.columns and len(plan.columns) < WIDE else EMBEDDING_RECIPES
    for recipe in recipes + [AFTER_TUNING] * tuned:
        if not recipe.in_reserve or candidates[0][0].is_drowned(build):
            candidates.append(make_trainers(plan, recipe, seed, device))
    return candidates[0] if len(candidates) == 1 else min(candidates, key=nll)
