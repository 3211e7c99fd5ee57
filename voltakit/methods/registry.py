"""Every method by name. A new one is a file beside this and a line here."""

from dataclasses import dataclass
from typing import Any

from voltakit.calibration.policy import Calibrator, Policy, Score, SetScore
from voltakit.errors import check_choice
from voltakit.methods.energy import Energy
from voltakit.methods.ensemble import Ensemble
from voltakit.methods.epinet import Epinet
from voltakit.methods.evidential import Evidential
from voltakit.methods.hyperbolic import Hyperbolic
from voltakit.methods.mahalanobis import Mahalanobis
from voltakit.methods.mc_dropout import McDropout
from voltakit.methods.softmax import Softmax
from voltakit.methods.swag import Swag
from voltakit.methods.taylor_sensus import TaylorSensus
from voltakit.methods.volta import Volta
from voltakit.model.head import signal_shares
from voltakit.model.network import Build


@dataclass(frozen=True)
class Method:
    """A network, and what it ships with unless the user says otherwise."""

    build: Build
    score: Score = "top-probability"
    calibrator: Calibrator = "scalar"
    set_score: SetScore = "lac"

    def policy(self, fitted_rows: int = 0, **changes: Any) -> Policy:
        """The method's own policy, with those changes that are not None."""
        if changes.get("score") == "own" and self.score != "own":  # with no score of its own, it has this one
            changes["score"] = "top-probability"
        policy = Policy(calibrator=self.calibrator, score=self.score, set_score=self.set_score).with_changes(**changes)
        return policy.with_changes(signal_shares=signal_shares(fitted_rows) if policy.score == "joined" else None)


METHODS = {
    "volta": Method(Volta, "joined", "adaptive"),
    "softmax": Method(Softmax, calibrator="none"),
    "temperature": Method(Softmax),
    "mc-dropout": Method(McDropout, "own"),
    "swag": Method(Swag, "own"),
    "ensemble": Method(Ensemble, "own"),
    "energy": Method(Energy, "own"),
    "mahalanobis": Method(Mahalanobis, "own"),
    "hyperbolic": Method(Hyperbolic),
    "epinet": Method(Epinet, "own"),
    "evidential": Method(Evidential, "own"),
    "taylor-sensus": Method(TaylorSensus),
    "conformal": Method(Softmax, set_score="aps"),
}


def find_method(name: str) -> Method:
    check_choice("method", name, METHODS)
    return METHODS[name]
