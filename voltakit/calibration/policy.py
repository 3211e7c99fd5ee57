"""What a calibration is asked for."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

from voltakit.errors import VoltakitError, check_choice

Calibrator = Literal["none", "scalar", "adaptive"]
SetScore = Literal["lac", "aps", "raps"]
# "top-probability" ignores the signals; "own" takes the one signal as it is; "joined" standardises them.
Score = Literal["top-probability", "own", "joined"]

MOST_ERROR = 0.5


@dataclass(frozen=True)
class Policy:
    """What to fit, and the promises that the thresholds are to keep."""

    keep: float = 0.95
    coverage: float = 0.9
    per_class: bool = True
    max_error: float = 0.05
    costs: tuple[float, ...] = ()  # of missing each class; none where all cost the same
    calibrator: Calibrator = "adaptive"
    set_score: SetScore = "lac"
    score: Score = "joined"
    signal_shares: tuple[float, ...] = (1.0,)
    example_weight: float = 0.0  # of the last signal, where that is the likeness to examples, beside the others' score
    # Rows that the temperature was fitted on look easier than new ones, by about this many ranks of the set's score.
    spare_ranks: int = 1

    def __post_init__(self) -> None:
        check_choice("calibrator", self.calibrator, get_args(Calibrator))
        check_choice("set score", self.set_score, get_args(SetScore))
        check_choice("score", self.score, get_args(Score))
        for name in ("keep", "coverage"):
            if not 0 < getattr(self, name) < 1:
                raise VoltakitError(f"--{name} is a share between 0 and 1, such as 0.95, not {getattr(self, name)}.")
        if not 0 < self.max_error <= MOST_ERROR:
            raise VoltakitError(
                f"--max-error is a share above 0 and up to {MOST_ERROR}, such as 0.02, not {self.max_error}."
            )

    def with_changes(self, **changes: Any) -> Self:
        return replace(self, **{name: value for name, value in changes.items() if value is not None})
