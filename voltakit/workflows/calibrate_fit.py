"""What wrapping and refitting share: fitting the constants, and checking and measuring the saved file."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from voltakit.arrays import Bools, Floats, Ints
from voltakit.calibration.agreement import Verification, check_agreement
from voltakit.calibration.description import describe_calibration
from voltakit.calibration.fitting import Constants, Decide, HeldOut, Policy, Readout, fit_constants, warn_of_few_rows
from voltakit.data.splits import Role, Split
from voltakit.errors import VoltakitError
from voltakit.evaluation.metrics import Quality, quality
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.storage.writing import staged
from voltakit.targets.registry import open_model
from voltakit.workflows.calibrate_rows import Answered


@dataclass(frozen=True)
class CalibrateResult:
    """`before` and `after` are measured on the same rows, none of which was fitted on."""

    path: Path
    size_bytes: int
    metadata: Metadata
    refitted: bool  # a voltakit file was given, and not a model to wrap
    before: Quality
    after: Quality
    rows: dict[str, int]  # for the distances, the temperature, the thresholds and the figures
    verification: Verification
    labels_checked: int  # rows on which the saved file gave the labels of the model that was given


@dataclass(frozen=True)
class Calibration:
    rows: Answered
    split: Split
    held_out: HeldOut
    policy: Policy
    constants: Constants
    wanted: tuple[Outputs, Floats]  # the decision on the test rows

    @classmethod
    def fit(
        cls, rows: Answered, split: Split, readout: Readout, policy: Policy, decide: Decide, classes: Sequence[str]
    ) -> "Calibration":
        """`readout` has a row for each of `rows`, from a head that was not fitted on it where it is held out."""
        held = split.held_out()
        roles = split.roles[held]
        held_out = HeldOut(readout.take(held), rows.labels[held], roles != Role.CALIBRATE, roles != Role.TUNE)
        constants = fit_constants(held_out, policy, decide)
        warn_of_few_rows(held_out, policy, classes)
        return cls(rows, split, held_out, policy, constants, decide(readout.take(split.rows(Role.TEST)), constants))

    def describe(self, notes: dict[str, Any]) -> dict[str, Any]:
        """The fields of the metadata that calibration decides. `notes` join its `calibration`."""
        fields = describe_calibration(self.held_out, self.policy, self.constants)
        figures = quality(self.wanted[0], self.rows.labels[self.split.rows(Role.TEST)])
        return fields | {"calibration": fields["calibration"] | notes, "figures": asdict(figures)}

    def save(
        self,
        path: Path,
        write: Callable[[Path], None],
        before: Outputs,
        check_labels: Callable[[Ints], int],
        refitted: bool,
    ) -> CalibrateResult:
        """Write the file, run it on the test rows, and keep it only if it answers as it should."""
        tested = self.split.rows(Role.TEST)
        with staged(path) as draft:
            write(draft)
            saved = open_model(draft, for_many=True)
            read, found = saved.answer_all(self.rows.inputs.take(tested), "Checking the file")
            if len(read) < len(tested):
                raise VoltakitError("The data changed while it was being read. Run the command again.")
            checked = check_labels(found.label)
            cure = "The model must give an input the same answer every time, alone or in a batch."
            verification = check_agreement(found, *self.wanted, self.constants, cure)
        labels = self.rows.labels[tested]
        counts = {
            "distance": len(self.split.rows(Role.FIT)) if self.policy.score == "joined" and not refitted else 0,
            "temperature": int(self.held_out.tunes.sum()),
            "thresholds": int(self.held_out.calibrates.sum()),
            "test": len(tested),
        }
        figures = quality(before, labels), quality(found, labels)
        return CalibrateResult(
            path, path.stat().st_size, saved.metadata, refitted, *figures, counts, verification, checked
        )


def at_face_value(outputs: Outputs, coverage: float) -> Outputs:
    """What a model with no thresholds offers: no unknown, and the fewest classes whose probabilities add up."""
    probabilities = outputs.probabilities
    order = np.argsort(-probabilities, axis=1, kind="stable")
    ordered, sets = np.take_along_axis(probabilities, order, 1), np.zeros_like(outputs.prediction_set)
    np.put_along_axis(sets, order, ordered.cumsum(1) - ordered < coverage, 1)
    return replace(outputs, is_unknown=np.zeros_like(outputs.is_unknown), prediction_set=sets)


def require_same_labels(same: Bools) -> int:
    if not same.all():
        raise VoltakitError(
            f"The new file changed the model's label on {(~same).sum()} of {len(same)} rows, so it was not written. "
            "Export the model in evaluation mode, and in fp32 with opset 18 if it still fails."
        )
    return len(same)
