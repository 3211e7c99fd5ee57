"""`--unknown`: examples of what must be rejected. They shape the OOD score, and are no class."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch

from voltakit.arguments import as_list
from voltakit.arrays import Bools, Floats, Ints, Keys, NamedArrays
from voltakit.calibration.fitting import fit_calibration
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Dataset, Inputs, Rows, check_kind
from voltakit.data.digests import short_keys
from voltakit.data.load import Source, load_dataset
from voltakit.data.photos.images import ImageArray
from voltakit.data.reading import Reading
from voltakit.data.splits import deal_folds
from voltakit.data.units import count_units, unit_weights
from voltakit.errors import VoltakitError
from voltakit.features.engines import Engine
from voltakit.features.extraction import extract
from voltakit.model.backbones import Backbone
from voltakit.model.decision import Decision
from voltakit.model.head import TrainedHead
from voltakit.model.likeness import ExampleLikeness
from voltakit.run.plan import Plan
from voltakit.run.planning import photo_copies
from voltakit.training.extraction import fastest_engine
from voltakit.training.probes import Probe
from voltakit.wording import counted

logger = logging.getLogger(__name__)

MOST_ROWS = 4000  # of the familiar ones, and of each set of examples
PENALTY = 100.0
ORDINARY = 1.5  # deviations of familiar input, within which a lean towards the examples counts for nothing
WEIGHTS, HEAVY_WEIGHTS = (0.03, 0.06, 0.12, 0.25, 0.5), (1.0, 2.0)
NEARLY_AS_GOOD = 0.03
GRAINS, GROSS_IMAGES = (1, 8, 32, 200), 9
FOLDS = 5


@dataclass(frozen=True)
class Catch:
    examples: int  # distinct ones
    caught: float | None  # by scores that were fitted without them; None for a single one
    caught_before: float  # by the score that knows of no examples


@dataclass(frozen=True)
class Examples(NamedArrays):
    features: Floats
    sets: Ints
    units: Keys

    @classmethod
    def of_inputs(cls, given: Sequence[Inputs], plan: Plan, engine: Engine | None) -> Self:
        parts = []
        for number, whole in enumerate(given):
            inputs = whole.take(np.sort(np.random.default_rng(0).permutation(len(whole))[:MOST_ROWS]))
            inputs = inputs.take((found := extract(inputs, engine)).rows)
            units = inputs.keys() if isinstance(inputs, Rows) else photo_copies([inputs], [found])[0]
            is_labelled = np.isin(short_keys(inputs.digests()), short_keys(plan.digests))
            if is_labelled.all():
                raise VoltakitError(
                    f"The examples for --unknown, such as {inputs.name(0)}, are in the labelled data too. Move them."
                )
            if is_labelled.any():
                logger.warning(
                    "Left out %s that the labelled data holds too.",
                    counted(int(is_labelled.sum()), "--unknown example"),
                )
            parts.append(cls(found.features[:], np.full(len(inputs), number), units).take(~is_labelled))
        return cls.join(parts)


def gross_outliers(backbone: Backbone, device: torch.device) -> Examples:
    """Made-up noise and blank frames, as sets of their own. A few photos cannot show how far off these lie."""
    rng, sets, engine = np.random.default_rng(0), [], fastest_engine(backbone, device)
    assert engine is not None
    for side in GRAINS:
        pixels = rng.integers(0, 256, (GROSS_IMAGES, side, side, 3), np.uint8)
        pixels[::3] = pixels[::3, :, :, :1]  # some are grey
        if side == 1:
            pixels[0], pixels[1] = 0, 255
        sets.append(extract(ImageArray(pixels, "noise"), replace(engine, cached=False)).features[:])
    numbers = np.arange(len(GRAINS) * GROSS_IMAGES)
    return Examples(np.concatenate(sets), -1 - numbers // GROSS_IMAGES, numbers.astype(np.uint64))


def teach_likeness(heads: Sequence[TrainedHead], plan: Plan, examples: Sequence[Examples]) -> None:
    assert plan.features is not None
    for head, rows in zip(heads, plan.split.fitting_rows(), strict=True):
        head.likeness = _fit_likeness(head, plan.features[rows[:: 1 + len(rows) // MOST_ROWS]], Examples.join(examples))


def open_examples(unknown: Source | Sequence[Source] | None, training: Dataset, reading: Reading) -> list[Inputs]:
    columns = training.columns
    load = partial(load_dataset, label=training.label_column, columns=columns, labelled=False, reading=reading)
    opened = [load(each).inputs for each in as_list(() if unknown is None else unknown)]
    for inputs in opened:
        check_kind(inputs, columns)
    return opened


def learn_examples(
    heads: Sequence[TrainedHead], plan: Plan, policy: Policy, examples: Examples, besides: Sequence[Examples] = ()
) -> tuple[Policy, Catch]:
    """Give each head its likeness to the examples, at the least weight that catches about as many as any.

    Whatever share of the false unknowns goes to this signal is taken from the signals that catch all other kinds.
    """
    decide, count = Decision(policy).decide, count_units(examples.units)

    def caught(policies: Sequence[Policy], held: Bools) -> list[Bools]:
        evidence, readout = plan.evidence([head.read for head in heads]), heads[0].read(examples.features[held])
        return [fit_calibration(evidence, each, decide).answer(readout).is_unknown for each in policies]

    votes = unit_weights(examples.units) / count
    before = float(caught([policy], np.ones(len(votes), bool))[0] @ votes)
    weights = WEIGHTS + HEAVY_WEIGHTS * (policy.score == "top-probability")  # which has little else to catch
    candidates = [replace(policy, example_weight=max(weight, policy.example_weight)) for weight in weights]
    shares, folds = np.zeros(len(weights)), deal_folds(examples.sets, examples.units, FOLDS, seed=0)
    for fold in np.unique(folds) if count > 1 else ():
        teach_likeness(heads, plan, [examples.take(folds != fold), *besides])
        shares += np.array(caught(candidates, folds == fold)) @ votes[folds == fold]
    best = int(np.argmax(shares >= shares.max() - NEARLY_AS_GOOD)) if count > 1 else len(WEIGHTS) // 2
    teach_likeness(heads, plan, [examples, *besides])
    return candidates[best], Catch(count, float(shares[best]) if count > 1 else None, before)


def _fit_likeness(head: TrainedHead, familiar: Floats, examples: Examples) -> ExampleLikeness:
    """For each set, a logistic regression against the familiar rows, in deviations of those from their mean."""
    known, strange = (head.encoding(torch.from_numpy(each)).inputs for each in (familiar, examples.features))
    columns = []
    for own in (strange[examples.sets == number] for number in np.unique(examples.sets)):
        probe = Probe(
            torch.cat([known, own]).numpy(), np.repeat([0, 1], [len(known), len(own)]), 2, PENALTY, balanced=True
        )
        columns.append(probe.encoding.scale * probe.weight.detach().diff(dim=1)[:, 0])
    weights = torch.stack(columns, 1)
    weights /= (known @ weights).std(0) + 1e-9
    return ExampleLikeness(weights=weights, offsets=-(known @ weights).mean(0) - ORDINARY)
