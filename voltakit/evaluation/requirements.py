"""Limits on a measurement's figures, such as `ece<=0.02`, for gating a release."""

import operator
import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches

from voltakit.errors import VoltakitError
from voltakit.evaluation.results import COST_FIGURES, FIGURE_NAMES, WORST_OF, Check, Measurement

COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
SHARES = {"accuracy", "agreement", "aurc", "coverage", "ece", "ece_floor", "ece_floor_p95", "false_unknown", *WORST_OF}
_FORM = re.compile(
    r"\s*(?P<figure>[\w-]+)(:(?P<ood>.+?))?\s*(?P<sign>[<>]=?)\s*"
    r"(?P<bound>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)\s*(?P<percent>%?)\s*"
)


@dataclass(frozen=True)
class Requirement:
    text: str
    figure: str
    ood: str | None  # one unfamiliar set; without it an OOD figure is the worst set's
    sign: str
    bound: float

    def check(self, measurement: Measurement) -> Check:
        """A figure fails if it was not measured, or only on rows that the file was fitted on."""
        if self.ood is None:
            value = measurement.figures().get(self.figure)
        else:
            value = getattr(measurement.ood.get(self.ood), self.figure, None)
        flattered = measurement.flattered and self.figure not in COST_FIGURES
        passed = value is not None and not flattered and COMPARISONS[self.sign](value, self.bound)
        return Check(self.text, measurement.model, measurement.provider, value, passed, flattered)


def parse_requirement(text: str, ood_sets: Collection[str]) -> Requirement:
    form = _FORM.fullmatch(text)
    if form is None:
        raise VoltakitError(
            f"Cannot read the requirement {text!r}. Write a figure, one of {' '.join(COMPARISONS)} and a number, "
            "in quotes: 'ece<=0.02'."
        )
    figure, ood, bound = form["figure"].lower(), form["ood"], float(form["bound"])
    _check_name("figure", figure, FIGURE_NAMES if ood is None else WORST_OF, text)
    if ood is not None:
        _check_name("OOD set", ood, ood_sets, text)
    if form["percent"]:
        if figure not in SHARES:
            raise VoltakitError(f"In {text!r}, {figure} is not a share. Leave out the %.")
        bound = float(f"{bound / 100:.15g}")  # so that 57% is the very number 0.57
    if figure in SHARES and bound > 1:
        raise VoltakitError(f"In {text!r}, {figure} runs from 0 to 1. Write a share, such as 0.9 or 90%.")
    return Requirement(text.strip(), figure, ood, form["sign"], bound)


def _check_name(what: str, name: str, known: Collection[str], text: str) -> None:
    if name not in known:
        close = [other for other in known if other.startswith(name)] or get_close_matches(name, known)
        cure = f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(known)}."
        raise VoltakitError(f"The requirement {text!r} names no {what} that it can test: {name!r}. {cure}")
