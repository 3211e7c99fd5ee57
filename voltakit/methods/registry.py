"""Every method by name. A new one is a file beside this and a line here."""

from collections.abc import Callable
from dataclasses import dataclass

from voltakit.calibration.fitting import Calibrator, Policy, Score
from voltakit.errors import check_choice
from voltakit.methods.network import Network, Shape
from voltakit.methods.volta import Volta


@dataclass(frozen=True)
class Method:
    """A network, and what it ships with unless the user says otherwise."""

    build: Callable[[Shape], Network]
    score: Score = "top-probability"
    calibrator: Calibrator = "scalar"

    def policy(self, calibrator: str | None = None, score: str | None = None, set_score: str | None = None) -> Policy:
        if score == "own" and self.score != "own":  # a method with no score of its own has its top probability
            score = "top-probability"
        default = Policy(calibrator=self.calibrator, score=self.score)
        return default.with_changes(calibrator=calibrator, score=score, set_score=set_score)


METHODS = {
    "volta": Method(Volta, "joined", "adaptive"),
}


def find_method(name: str) -> Method:
    check_choice("method", name, METHODS)
    return METHODS[name]
