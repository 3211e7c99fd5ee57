"""Limits on a measurement's figures, such as `ece<=0.02`, for gating a release."""

import operator
import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches

from voltakit.errors import VoltakitError
from voltakit.evaluation.metrics import wilson_interval
from voltakit.evaluation.results import CLASS_FIGURES, COST_FIGURES, FIGURE_NAMES, WORST_OF, Check, Measurement

COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
NOISY = {"<~": "<=", ">~": ">="}  # met unless the figure is on the wrong side by more than sampling noise
RATES = {"accuracy", "accepted", "accepted_error", "caught", "coverage", "false_unknown", "precision", "recall"}
SHARES = {*RATES, *CLASS_FIGURES, *WORST_OF, "agreement", "aurc", "balanced_accuracy", "majority"}
SHARES |= {"ece", "ece_floor", "ece_floor_p95"}
OF_A_CLASS = (*CLASS_FIGURES, "coverage", "false_unknown")
_FORM = re.compile(
    r"\s*(?P<figure>[\w-]+)(:(?P<part>.+?))?\s*(?P<sign>[<>][=~]?)\s*"
    r"(?P<bound>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)\s*(?P<percent>%?)\s*"
)


@dataclass(frozen=True)
class Requirement:
    text: str
    figure: str
    part: str | None  # one unfamiliar set or one class; without it, such a figure is the worst one's
    sign: str
    bound: float

    def check(self, measurement: Measurement) -> Check:
        """A figure fails if it was not measured, or only on rows that the file was fitted on."""
        if self.part is None:
            value = measurement.figures().get(self.figure)
        else:
            parts = measurement.ood if self.figure in WORST_OF else measurement.classes
            value = getattr(parts.get(self.part), self.figure, None)
        if self.figure.startswith("accepted") and measurement.metadata.max_error is None:
            value = None
        flattered = measurement.flattered and self.figure not in COST_FIGURES
        passed = value is not None and not flattered and self._is_met(value, measurement)
        return Check(self.text, measurement.model, measurement.provider, value, passed, flattered)

    def check_class(self, classes: Collection[str]) -> None:
        if self.part is not None and self.figure not in WORST_OF:
            _check_name("class", self.part, classes, self.text)

    def _is_met(self, value: float, measurement: Measurement) -> bool:
        if self.sign in NOISY and (rows := self._independent_rows(measurement)):
            value = wilson_interval(value, rows)[self.sign == ">~"]
        return bool(COMPARISONS[NOISY.get(self.sign, self.sign)](value, self.bound))

    def _independent_rows(self, measurement: Measurement) -> float:
        """How many rows the rate rests on. A promised one also carries the luck of the rows that set its threshold."""
        quality, figure = measurement.quality, self.figure
        assert quality is not None
        if figure == "caught":
            sets = measurement.ood
            return (sets[self.part] if self.part else min(sets.values(), key=lambda each: each.caught)).rows
        share = quality.accepted if figure == "accepted_error" else 1.0
        if self.part is not None or figure in CLASS_FIGURES:
            classes = measurement.classes
            own = classes[self.part] if self.part else min(classes.values(), key=lambda each: vars(each)[figure])
            share = (own.answers if figure == "precision" else own.rows) / quality.rows
        if figure not in ("coverage", "false_unknown"):
            return share * quality.independent_rows
        facts = measurement.metadata.calibration
        return share / (1 / quality.independent_rows + 1 / facts.get("units", facts["rows"]))


def parse_requirement(text: str, ood_sets: Collection[str]) -> Requirement:
    form = _FORM.fullmatch(text)
    if form is None:
        raise VoltakitError(
            f"Cannot read the requirement {text!r}. Write a figure, one of {' '.join([*COMPARISONS, *NOISY])} and a "
            "number, in quotes: 'ece<=0.02'."
        )
    figure, part, bound = form["figure"].lower(), form["part"], float(form["bound"])
    _check_name("figure", figure, FIGURE_NAMES if part is None else [*WORST_OF, *OF_A_CLASS], text)
    if part is not None and figure in WORST_OF:
        _check_name("OOD set", part, ood_sets, text)
    if form["sign"] in NOISY and figure not in RATES:
        raise VoltakitError(f"In {text!r}, {form['sign']} allows for noise only in: {', '.join(sorted(RATES))}.")
    if form["percent"]:
        if figure not in SHARES:
            raise VoltakitError(f"In {text!r}, {figure} is not a share. Leave out the %.")
        bound = float(f"{bound / 100:.15g}")  # so that 57% is the very number 0.57
    if figure in SHARES and bound > 1:
        raise VoltakitError(f"In {text!r}, {figure} runs from 0 to 1. Write a share, such as 0.9 or 90%.")
    return Requirement(text.strip(), figure, part, form["sign"], bound)


def _check_name(what: str, name: str, known: Collection[str], text: str) -> None:
    if name not in known:
        close = [other for other in known if other.startswith(name)] or get_close_matches(name, known)
        cure = f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(known)}."
        raise VoltakitError(f"The requirement {text!r} names no {what} that it can test: {name!r}. {cure}")
