"""The joined score's weights, chosen by leaving classes out: each then stands for a near neighbour of the others."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from voltakit.arrays import Floats
from voltakit.calibration.evidence import read_rows
from voltakit.data.splits import deal_folds
from voltakit.model.head import signal_shares
from voltakit.model.network import Build
from voltakit.run.plan import Plan
from voltakit.training.heads import train_heads
from voltakit.training.loop import Trainer

BOLD_SHARES = (0.5, 1.0, 0.6, 0.0)
# Bold weights catch less unrelated input unless that lies far off, so it must, and they must clearly pay.
LEAST_GAIN, LEAST_MARGIN = 0.12, 5.0  # in the share caught, and in deviations of the familiar scores
FEWEST_ROWS, MOST_ROWS = 150, 4000  # past that, the usual weights are as bold
TRIALS, FOLDS = 5, 4
KEPT_SHARES = np.linspace(0.9, 0.98, 9)


def choose_shares(
    build: Build, trainer: Trainer, plan: Plan, can_forget: bool, outliers: Callable[[], Floats]
) -> tuple[float, ...]:
    """For photos, from the trainer's rows. A tuned backbone has learned every class, so it cannot forget one.

    `outliers` gives the features of made-up images, which show how far off unrelated input lies.
    """
    rows = trainer.rows.cpu().numpy()
    usual, labels = signal_shares(len(rows), directions=True), plan.labels[rows]
    classes = np.unique(labels)
    if not can_forget or len(classes) < 3 or not FEWEST_ROWS <= len(rows) < MOST_ROWS:
        return usual
    assert plan.features is not None
    folds, gains = deal_folds(labels, plan.units[rows], FOLDS, trainer.seed), []
    for trial, left_out in enumerate(np.array_split(classes, min(TRIALS, len(classes)))):
        is_strange, is_held = np.isin(labels, left_out), folds == trial % FOLDS
        fitting, held = rows[~is_strange & ~is_held], rows[~is_strange & is_held]
        if min(len(fitting), len(held)) < FEWEST_ROWS / 10:
            continue
        without = replace(
            trainer, rows=torch.from_numpy(fitting).to(trainer.device), title="Leaving a class out", networks={}
        )
        (head,) = train_heads(build, [without], joined=True)
        familiar, strange = (read_rows(head.read, plan.features, each).signals for each in (held, rows[is_strange]))
        gains.append(_caught(familiar, strange, BOLD_SHARES) - _caught(familiar, strange, usual))
    if not gains or np.mean(gains) < LEAST_GAIN:
        return usual
    weights = BOLD_SHARES / (familiar.std(0) + 1e-6)
    margin = np.median(head.read(outliers()).signals @ weights) - (familiar @ weights).mean()
    return BOLD_SHARES if margin >= LEAST_MARGIN * (familiar @ weights).std() else usual


def _caught(familiar: Floats, strange: Floats, shares: tuple[float, ...]) -> float:
    """Over several thresholds, since one would rest on a few rows."""
    weights = shares / (familiar.std(0) + 1e-6)
    return float((strange @ weights > np.quantile(familiar @ weights, KEPT_SHARES)[:, None]).mean())
