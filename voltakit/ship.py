"""The one way from a model to a file: lower it, read the held-out rows through it, fit, write and verify."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voltakit.calibration.agreement import Verification, check_agreement
from voltakit.calibration.fitting import Calibration, fit_calibration
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Inputs, Rows
from voltakit.data.splits import Role
from voltakit.evaluation.metrics import quality
from voltakit.evaluation.precision import MAX_DROP, PrecisionCost, precision_cost
from voltakit.run.plan import Plan
from voltakit.runtime.batches import stack_alike
from voltakit.runtime.metadata import Description, Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.storage.writing import staged
from voltakit.targets.target import Form, Lowered, Shippable, Target

VERIFIED_IMAGES, VERIFIED_ROWS = 32, 1024
AS_IT_IS = Form()


@dataclass(frozen=True)
class Shipped:
    metadata: Metadata
    calibration: Calibration
    verification: Verification
    cost: PrecisionCost | None  # against fp32, for a lower precision


def ship(
    classifier: Shippable,
    plan: Plan,
    target: Target,
    policy: Policy,
    out: Path,
    form: Form = AS_IT_IS,
    max_drop: float = MAX_DROP,
) -> Shipped:
    """Write `classifier` to `out`, calibrated on the plan's held-out rows. If a check fails, no file is left."""
    description = form.applied_to(classifier.description)

    def calibrated(form: Form, held: Plan) -> tuple[Lowered, Plan, Calibration]:
        lowered = target.lower(
            classifier, policy, form, lambda: description.framed(plan.inputs(plan.split.rows(Role.FIT)))
        )
        held = held.with_features(lowered.engine, description.framed)
        evidence = held.evidence([lowered.read, *classifier.fold_heads])
        return lowered, held, fit_calibration(evidence, policy, lowered.decide)

    lowered, held, calibration = calibrated(replace(form, precision="fp32"), plan.take(plan.split.held_out()))
    cost, reference, against = None, classifier.read, "the model"
    if form.is_lossy:
        exact = calibration.answer(calibration.evidence.readout)
        lowered, held, calibration = calibrated(form, held)
        cost = precision_cost(exact.probabilities, calibration.evidence.readout.logits.argmax(1), held.labels)
        cost.check(form.precision, max_drop)
        # It is meant to differ from the model, by that cost. The file can only be held to what was calibrated.
        reference, against = lowered.read_inputs, f"the {form.precision} graph that was calibrated"

    metadata, inputs = _describe(description, calibration), description.framed(held.inputs(np.arange(len(held.labels))))
    with staged(out) as draft:
        lowered.write(calibration.constants, metadata, draft)
        found = Outputs.join(list(map(target.open(draft), _samples(inputs))))
        verification = check_agreement(found, reference(_samples(inputs)), calibration, target.tolerance, against)
    return Shipped(metadata, calibration, verification, cost)


def _describe(description: Description, calibration: Calibration) -> Metadata:
    evidence, constants, rows = calibration.evidence, calibration.constants, calibration.evidence.calibrates
    return Metadata(
        **vars(description),
        temperature=constants.temperature.item(),
        thresholds={
            "unknown": constants.unknown_threshold.item(),
            "conformal": constants.conformal_threshold.tolist(),
            "accept": constants.accept_threshold.item(),
        },
        calibration=calibration.facts(),
        figures=asdict(
            quality(
                calibration.answer(evidence.readout.take(rows)),
                evidence.labels[rows],
                evidence.units[rows],
                calibration.policy.costs,
            )
        ),
    )


def _samples(inputs: Inputs) -> Iterator[NDArray[Any]]:
    """Inputs from all over the data, in batches of several sizes."""
    count = min(len(inputs), VERIFIED_ROWS if isinstance(inputs, Rows) else VERIFIED_IMAGES)
    for chosen in filter(len, np.split(np.linspace(0, len(inputs) - 1, count).astype(int), [2, 3, 10])):
        yield from [inputs.values[chosen]] if isinstance(inputs, Rows) else stack_alike(map(inputs.read, chosen))
