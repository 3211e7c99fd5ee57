"""From a head's held-out outputs to the named constants of an exported file."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, get_args

import numpy as np

from voltakit.arrays import Bools, Floats, Ints
from voltakit.calibration.temperature import fit_temperature
from voltakit.calibration.thresholds import conformal_quantile, conformal_thresholds, rows_needed
from voltakit.errors import VoltakitError, check_choice
from voltakit.runtime.outputs import Outputs
from voltakit.wording import listing

logger = logging.getLogger(__name__)

Calibrator = Literal["none", "scalar", "adaptive"]
SetScore = Literal["lac", "aps", "raps"]
# "top-probability" ignores the signals; "own" takes the one signal as it is; "joined" standardises them.
Score = Literal["top-probability", "own", "joined"]
SLACK = 1e-4  # rows that tie with a threshold stay under it, whatever a runtime's rounding


@dataclass(frozen=True)
class Readout:
    """What a head says before calibration. Each is a named tensor in an ONNX file."""

    logits: Floats  # [N, K]
    cues: Floats  # [N, C], which the temperature may vary with
    signals: Floats  # [N, S], which the OOD score is a weighted sum of
    excess: Floats  # [N], added to the score of input far outside the training range

    def arrays(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in READOUT_NAMES}

    def take(self, rows: Ints | Bools) -> Self:
        return type(self)(*(array[rows] for array in self.arrays().values()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in READOUT_NAMES))


@dataclass(frozen=True)
class Constants:
    """All that calibration decides. Each is a named float32 constant in an ONNX file."""

    temperature: Floats  # []
    temperature_centre: Floats  # [C]
    temperature_slopes: Floats  # [C]
    score_centre: Floats  # [S]
    score_weights: Floats  # [S]
    unknown_threshold: Floats  # []
    conformal_threshold: Floats  # [K]

    def arrays(self) -> dict[str, Floats]:
        return {name: np.array(getattr(self, name), np.float32) for name in CONSTANT_NAMES}


READOUT_NAMES = [field.name for field in fields(Readout)]
CONSTANT_NAMES = [field.name for field in fields(Constants)]

# Runs the shipped decision itself, and gives its outputs and each class's conformal score.
Decide = Callable[[Readout, Constants], tuple[Outputs, Floats]]


@dataclass(frozen=True)
class Policy:
    """What to fit, and the promises that the thresholds are to keep."""

    keep: float = 0.95
    coverage: float = 0.9
    per_class: bool = False
    calibrator: Calibrator = "adaptive"
    set_score: SetScore = "lac"
    score: Score = "joined"
    signal_shares: Sequence[float] = (1.0,)

    def __post_init__(self) -> None:
        check_choice("calibrator", self.calibrator, get_args(Calibrator))
        check_choice("set score", self.set_score, get_args(SetScore))
        check_choice("score", self.score, get_args(Score))
        for name in ("keep", "coverage"):
            if not 0 < getattr(self, name) < 1:
                raise VoltakitError(f"--{name} is a share between 0 and 1, such as 0.95, not {getattr(self, name)}.")

    def with_changes(self, **changes: Any) -> Self:
        return replace(self, **{name: value for name, value in changes.items() if value is not None})


@dataclass(frozen=True)
class HeldOut:
    """A head's outputs on labelled rows that it was not trained on."""

    readout: Readout
    labels: Ints
    tunes: Bools  # the rows for the temperature and the score's weights
    calibrates: Bools  # the rows for the thresholds; the same rows only where cross-fitted


def fit_constants(held_out: HeldOut, policy: Policy, decide: Decide) -> Constants:
    if not all(np.isfinite(array).all() for array in (held_out.readout.logits, held_out.readout.signals)):
        raise VoltakitError("The model's outputs on held-out rows are not finite, so it cannot be calibrated.")
    constants = _fit_scales(held_out.readout.take(held_out.tunes), held_out.labels[held_out.tunes], policy)
    outputs, set_scores = decide(held_out.readout.take(held_out.calibrates), constants)
    labels = held_out.labels[held_out.calibrates]
    return replace(
        constants,
        unknown_threshold=_loosen(np.array(conformal_quantile(outputs.ood_score, policy.keep))),
        conformal_threshold=_loosen(conformal_thresholds(set_scores, labels, policy.coverage, policy.per_class)),
    )


def warn_of_few_rows(held_out: HeldOut, policy: Policy, classes: Sequence[str]) -> None:
    """Say where the rows were too few for a threshold, which then lets everything through."""
    counts = np.bincount(held_out.labels[held_out.calibrates], minlength=len(classes))
    if counts.sum() < (needed := rows_needed(policy.keep)):
        logger.warning(
            "--keep %g needs %d held-out rows and there are %d, so nothing will be called unknown. "
            "Add data or lower --keep.",
            *(policy.keep, needed, counts.sum()),
        )
    needed = rows_needed(policy.coverage)
    backing = counts if policy.per_class else np.full_like(counts, counts.sum())
    if short := [name for name, count in zip(classes, backing, strict=True) if count < needed]:
        logger.warning(
            "--coverage %g needs %d held-out rows, so every prediction set will hold: %s. Add data or lower it.",
            *(policy.coverage, needed, listing(short)),
        )


def _fit_scales(readout: Readout, labels: Ints, policy: Policy) -> Constants:
    zeros: Floats = np.zeros(readout.cues.shape[1])
    temperature, centre, slopes = 1.0, zeros, zeros
    if policy.calibrator == "scalar":
        temperature = fit_temperature(readout.logits, labels).temperature
    elif policy.calibrator == "adaptive":
        fitted = fit_temperature(readout.logits, labels, readout.cues)
        temperature, centre, slopes = fitted.temperature, fitted.centre, fitted.slopes

    shares = np.array(policy.signal_shares)
    score_centre, score_weights = np.zeros_like(shares), shares
    if policy.score == "joined":
        signals = readout.signals.astype(np.float64)
        score_centre, score_weights = signals.mean(0), shares / shares.sum() / (signals.std(0) + 1e-3)
    unset = np.zeros(readout.logits.shape[1])
    return Constants(np.array(temperature), centre, slopes, score_centre, score_weights, np.array(0.0), unset)


def _loosen(threshold: Floats) -> Floats:
    wide = threshold.astype(np.float64)
    return np.array(np.minimum(wide + SLACK * np.abs(wide), np.finfo(np.float32).max), np.float32)
