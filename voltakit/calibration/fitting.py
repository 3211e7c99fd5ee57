"""From evidence to the named constants of an exported file."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import cast

import numpy as np

from voltakit.arrays import Floats, NamedArrays
from voltakit.calibration.acceptance import NOTHING, accept_threshold, units_to_accept
from voltakit.calibration.evidence import Evidence, Readout
from voltakit.calibration.policy import Policy
from voltakit.calibration.temperature import fit_temperature
from voltakit.calibration.thresholds import (
    UNBOUNDED,
    class_groups,
    conformal_quantile,
    conformal_thresholds,
    outlier_threshold,
    units_by_class,
    units_needed,
)
from voltakit.data.units import count_units, unit_weights
from voltakit.errors import VoltakitError
from voltakit.runtime.metadata import CalibrationFacts
from voltakit.runtime.outputs import Outputs
from voltakit.wording import listing

logger = logging.getLogger(__name__)

SLACK = 1e-4  # rows that tie with a threshold stay under it, whatever a runtime's rounding
LEAST_LIKENESS_SPREAD = 0.05  # nearly all familiar rows have none, and on few rows all may
NORMAL_TAIL = 1.645
USUAL_ERRORS = (0.01, 0.02, 0.05)
RARE_SHARE = 0.6  # of an even share of the rows
OFFSET_ROUNDS, MOST_OFFSET = 12, 4.0  # the most is in deviations of the score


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
    score_offsets: Floats  # [K]
    class_costs: Floats  # [K]
    accept_threshold: Floats  # []

    @classmethod
    def neutral(cls, readout: Readout, policy: Policy) -> "Constants":
        """No temperature, the signals as they are, and no thresholds yet."""
        cues, shares = np.zeros(readout.cues.shape[1]), np.zeros(readout.signals.shape[1])
        shares[: len(policy.signal_shares)] = policy.signal_shares
        classes = np.zeros(readout.logits.shape[1])
        values = (1, cues, cues, 0 * shares, shares, 0, classes, classes, policy.costs or classes + 1, NOTHING)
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
            "costs": list(self.policy.costs),
            "rows": int(evidence.calibrates.sum()),
            "units": count_units(evidence.units[evidence.calibrates]),
            "guarantee": "approximate" if evidence.reuses_rows else "exact",
            "outputs_of": "fold heads" if evidence.by_fold_heads else "the file",
        }
        return cast(CalibrationFacts, facts)

    def automatic_shares(self) -> dict[float, float]:
        """For some usual error rates and the policy's own, the share of the calibration rows that it would accept."""
        evidence, shares = self.evidence, {}
        readout, weights = evidence.readout.take(evidence.calibrates), unit_weights(evidence.units[evidence.calibrates])
        outputs = self.answer(readout)
        for error in sorted({*USUAL_ERRORS, self.policy.max_error}):
            constants = self.constants.with_values(accept_threshold=_accept(outputs, evidence, error))
            accepted = self.decide(readout, constants)[0].is_accepted
            shares[error] = float(np.average(accepted, weights=weights))
        return shares

    def warn_of_few_rows(self, classes: Sequence[str]) -> None:
        """Say where the rows were too few for a promise, and what the file does instead."""
        policy, rows = self.policy, self.evidence.calibrates
        labels, units = self.evidence.labels[rows], self.evidence.units[rows]
        if (count := count_units(units)) < (needed := units_needed(policy.keep)):
            logger.warning(
                "--keep %g needs %d distinct held-out rows or groups and there are %d, so only gross outliers will be "
                "called unknown. Add data or lower --keep.",
                *(policy.keep, needed, count),
            )
        if count < (needed := units_needed(policy.coverage)):
            logger.warning(
                "--coverage %g needs %d distinct held-out rows or groups and there are %d, so every prediction set "
                "will hold every class. Add data or lower it.",
                *(policy.coverage, needed, count),
            )
        elif policy.per_class and len(rare := np.flatnonzero(units_by_class(labels, units, len(classes)) < needed)):
            logger.info(
                "Coverage is not promised for a class with under %d distinct held-out rows, so these are pooled: %s.",
                *(needed, listing([classes[number] for number in rare.tolist()])),
            )
        if self.constants.accept_threshold == NOTHING:
            needed = units_to_accept(policy.max_error)
            logger.warning(
                "No answer will be accepted. --max-error %g needs at least %d distinct held-out rows or groups that "
                "are answered without a mistake, and %s. Add data or raise --max-error.",
                *(policy.max_error, needed),
                f"there are {count}" if count < needed else f"the surest of the {count:,} here have too many",
            )


def fit_calibration(evidence: Evidence, policy: Policy, decide: Decide) -> Calibration:
    if not all(np.isfinite(array).all() for array in (evidence.readout.logits, evidence.readout.signals)):
        raise VoltakitError("The model's outputs on held-out rows are not finite, so it cannot be calibrated.")
    constants, rows = _fit_scales(evidence, policy), evidence.calibrates
    if policy.example_weight:
        constants = _weigh_examples(evidence, policy, decide, constants)
    if policy.per_class:
        constants = _spare_rare_classes(evidence, policy, decide, constants)
    outputs, set_scores = decide(evidence.readout.take(rows), constants)
    labels, units = evidence.labels[rows], evidence.units[rows]
    unknown = conformal_quantile(outputs.ood_score, policy.keep, units)
    plain = outputs.ood_score[evidence.readout.excess[rows] == 0]
    if unknown == UNBOUNDED:
        unknown = outlier_threshold(plain, policy.keep)
    elif len(plain):  # a threshold among the scores of far or empty rows would let everything through
        unknown = min(unknown, float(plain.max()))
    margin = policy.spare_ranks / (count_units(units) + 1) if evidence.reuses_rows else 0
    conformal = conformal_thresholds(set_scores, labels, units, policy.coverage, policy.per_class, margin)
    constants = constants.with_values(unknown_threshold=_loosen(unknown), conformal_threshold=_loosen(conformal))
    accept = _accept(decide(evidence.readout.take(rows), constants)[0], evidence, policy.max_error)
    return Calibration(evidence, policy, decide, constants.with_values(accept_threshold=accept))


def _accept(outputs: Outputs, evidence: Evidence, max_error: float) -> float:
    """From the outputs for the calibration rows."""
    known, wrong = ~outputs.is_unknown, outputs.label != evidence.labels[evidence.calibrates]
    weights = unit_weights(evidence.units[evidence.calibrates])
    return accept_threshold(outputs.confidence[known], wrong[known], weights[known], max_error)


def _weigh_examples(evidence: Evidence, policy: Policy, decide: Decide, constants: Constants) -> Constants:
    readout = evidence.readout.take(evidence.tunes & (evidence.readout.excess == 0))
    weights = constants.score_weights.copy()
    scores = decide(readout, constants)[0].ood_score
    # What a likeness must outweigh is the tail, which in some scores is far longer than their deviation suggests.
    spread = max(scores.std(), (np.quantile(scores, 0.95) - np.median(scores)) / NORMAL_TAIL)
    weights[-1] = policy.example_weight * spread / max(readout.signals[:, -1].std(), LEAST_LIKENESS_SPREAD)
    return constants.with_values(score_weights=weights)


def _spare_rare_classes(evidence: Evidence, policy: Policy, decide: Decide, constants: Constants) -> Constants:
    """A rare class looks unusual for being rare. Lower the score where it is likely, until it fares like the rest."""
    rows = evidence.tunes & (evidence.readout.excess == 0)
    readout, labels, units = evidence.readout.take(rows), evidence.labels[rows], evidence.units[rows]
    offsets, needed = np.zeros(readout.logits.shape[1]), units_needed(policy.keep)
    is_rare = np.bincount(labels, minlength=len(offsets)) < RARE_SHARE * len(labels) / len(offsets)
    groups = [group[is_rare[group]] for group in class_groups(labels, units, len(offsets), needed)]
    members = [(group, own) for group in groups if count_units(units[own := np.isin(labels, group)]) >= needed]
    if not members:
        return constants
    most = MOST_OFFSET * decide(readout, constants)[0].ood_score.std()
    for _ in range(OFFSET_ROUNDS):
        scores = decide(readout, constants)[0].ood_score
        usual = np.quantile(scores, policy.keep)
        for group, own in members:
            offsets[group] = (offsets[group] + np.quantile(scores[own], policy.keep) - usual).clip(0, most)
        constants = constants.with_values(score_offsets=offsets)
    return constants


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
        signals, shares = readout.signals.astype(np.float64), constants.score_weights.astype(np.float64)
        weights = shares / shares.sum() / (signals.std(0) + 1e-3)
        constants = constants.with_values(score_centre=signals.mean(0), score_weights=weights)
    return constants


def _loosen(threshold: Floats | float) -> Floats:
    wide = np.array(threshold, np.float64)
    return np.array(np.minimum(wide + SLACK * np.abs(wide), np.finfo(np.float32).max))
