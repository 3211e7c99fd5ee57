"""What lowering the precision costs in accuracy."""

from dataclasses import dataclass

import numpy as np

from voltakit.arrays import Floats, Ints
from voltakit.errors import VoltakitError

MAX_DROP = 0.01
ROWS_TO_TELL = 2000  # with fewer, chance moves a difference of accuracies by about as much as MAX_DROP


@dataclass(frozen=True)
class PrecisionCost:
    rows: int
    fp32_accuracy: float
    accuracy: float
    agreement: float  # with the fp32 labels
    drop: float  # measured; or on few rows, what fp32's calibrated probabilities expect of the changed labels

    def check(self, precision: str, max_drop: float) -> None:
        if self.drop > max_drop:
            basis = "" if self.rows >= ROWS_TO_TELL else ", judged by its agreement with fp32"
            raise VoltakitError(
                f"{precision} loses {self.drop:.4f} of accuracy{basis}, more than --max-drop {max_drop:g} (accuracy "
                f"{self.accuracy:.4f} against {self.fp32_accuracy:.4f}, same label on {self.agreement:.1%} of "
                f"{self.rows:,} held-out rows). No file was written. Use a higher precision, or raise --max-drop."
            )


def precision_cost(fp32_probabilities: Floats, lowered_labels: Ints, labels: Ints) -> PrecisionCost:
    fp32_labels, rows = fp32_probabilities.argmax(1), len(labels)
    before, after = float((fp32_labels == labels).mean()), float((lowered_labels == labels).mean())
    expected = float((fp32_probabilities.max(1) - fp32_probabilities[np.arange(rows), lowered_labels]).mean())
    agreement = float((fp32_labels == lowered_labels).mean())
    return PrecisionCost(rows, before, after, agreement, before - after if rows >= ROWS_TO_TELL else expected)
