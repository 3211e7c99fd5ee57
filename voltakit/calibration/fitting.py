"""From evidence to the named constants of an exported file."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import cast

import numpy as np

from voltakit.arrays import Floats, NamedArrays
from voltakit.calibration.evidence import Evidence, Readout
from voltakit.calibration.policy import Policy
from voltakit.calibration.temperature import fit_temperature
from voltakit.calibration.thresholds import UNBOUNDED, conformal_quantile, conformal_thresholds, units_needed
from voltakit.data.units import count_units, unit_weights
from voltakit.errors import VoltakitError
from voltakit.runtime.metadata import CalibrationFacts
from voltakit.runtime.outputs import Outputs
from voltakit.wording import listing

logger = logging.getLogger(__name__)

SLACK = 1e-4  # rows that tie with a threshold stay under it, whatever a runtime's rounding


@dataclass(frozen=True)
class Constants(NamedArrays):
    """All that calibration decides, as float32."""

    temperature: Floats  # []
    temperature_centre: Floats  # [C]
    temperature_slopes: Floats  # [C]
    score_centre: Floats  # [S]
    score_weights: Floats  # [S]
    unknown_threshold: Floats  # []
    conformal_threshold: Floats  # [K]

    @classmethod
    def neutral(cls, readout: Readout, policy: Policy) -> "Constants":
        """No temperature, the signals as they are, and no thresholds yet."""
        cues, shares = np.zeros(readout.cues.shape[1]), np.array(policy.signal_shares)
        values = (1, cues, cues, 0 * shares, shares, 0, np.zeros(readout.logits.shape[1]))
        return cls(*(np.array(value, np.float32) for value in values))

    def with_values(self, **values: Floats | float) -> "Constants":
        return replace(self, **{name: np.array(value, np.float32) for name, value in values.items()})


# Runs the shipped decision itself, and gives its outputs and each class's conformal score.
Decide = Callable[[Readout, Constants], tuple[Outputs, Floats]]


@dataclass(frozen=True)
class Calibration:
    evidence: Evidence
    policy: Policy
    decide: Decide
    constants: Constants

    def answer(self, readout: Readout) -> Outputs:
        return self.decide(readout, self.constants)[0]

    def facts(self) -> CalibrationFacts:
        evidence = self.evidence
        facts = asdict(self.policy) | {
            "signal_shares": list(self.policy.signal_shares),
            "rows": int(evidence.calibrates.sum()),
            "units": count_units(evidence.units[evidence.calibrates]),
            "guarantee": "approximate" if evidence.reuses_rows else "exact",
            "outputs_of": "fold heads" if evidence.by_fold_heads else "the file",
        }
        return cast(CalibrationFacts, facts)

    def warn_of_few_rows(self, classes: Sequence[str]) -> None:
        """Say where the rows were too few for a threshold, which then lets everything through."""
        policy, rows = self.policy, self.evidence.calibrates
        labels, units = self.evidence.labels[rows], self.evidence.units[rows]
        if (count := count_units(units)) < (needed := units_needed(policy.keep)):
            logger.warning(
                "--keep %g needs %d distinct held-out rows or groups and there are %d, so nothing will be called "
                "unknown. Add data or lower --keep.",
                *(policy.keep, needed, count),
            )
        needed = units_needed(policy.coverage)
        counts = (count_units(units[labels == k]) if policy.per_class else count for k in range(len(classes)))
        if short := [name for name, count in zip(classes, counts, strict=True) if count < needed]:
            logger.warning(
                "--coverage %g needs %d distinct held-out rows or groups, so every prediction set will hold: %s. "
                "Add data or lower it.",
                *(policy.coverage, needed, listing(short)),
            )


def fit_calibration(evidence: Evidence, policy: Policy, decide: Decide) -> Calibration:
    if not all(np.isfinite(array).all() for array in (evidence.readout.logits, evidence.readout.signals)):
        raise VoltakitError("The model's outputs on held-out rows are not finite, so it cannot be calibrated.")
    constants, rows = _fit_scales(evidence, policy), evidence.calibrates
    outputs, set_scores = decide(evidence.readout.take(rows), constants)
    labels, units = evidence.labels[rows], evidence.units[rows]
    unknown = conformal_quantile(outputs.ood_score, policy.keep, units)
    if unknown < UNBOUNDED and (is_plain := evidence.readout.excess[rows] == 0).any():
        # A threshold among the scores of far or empty rows would let everything through.
        unknown = min(unknown, float(outputs.ood_score[is_plain].max()))
    margin = policy.spare_ranks / (count_units(units) + 1) if evidence.reuses_rows else 0
    conformal = conformal_thresholds(set_scores, labels, units, policy.coverage, policy.per_class, margin)
    constants = constants.with_values(unknown_threshold=_loosen(unknown), conformal_threshold=_loosen(conformal))
    return Calibration(evidence, policy, decide, constants)


def _fit_scales(evidence: Evidence, policy: Policy) -> Constants:
    readout, labels = evidence.readout.take(evidence.tunes), evidence.labels[evidence.tunes]
    constants, is_adaptive = Constants.neutral(readout, policy), policy.calibrator == "adaptive"
    if policy.calibrator != "none":
        weights = unit_weights(evidence.units[evidence.tunes])
        fitted = fit_temperature(readout.logits, labels, readout.cues if is_adaptive else None, weights)
        constants = constants.with_values(temperature=fitted.temperature)
        if is_adaptive:
            constants = constants.with_values(temperature_centre=fitted.centre, temperature_slopes=fitted.slopes)
    if policy.score == "joined":
        signals, shares = readout.signals.astype(np.float64), np.array(policy.signal_shares)
        weights = shares / shares.sum() / (signals.std(0) + 1e-3)
        constants = constants.with_values(score_centre=signals.mean(0), score_weights=weights)
    return constants


def _loosen(threshold: Floats | float) -> Floats:
    wide = np.array(threshold, np.float64)
    return np.array(np.minimum(wide + SLACK * np.abs(wide), np.finfo(np.float32).max))
