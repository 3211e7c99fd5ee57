"""A calibration, as a file's metadata states it."""

from dataclasses import asdict
from typing import Any

from voltakit.calibration.fitting import Constants, HeldOut, Policy


def describe_calibration(held_out: HeldOut, policy: Policy, constants: Constants) -> dict[str, Any]:
    """The `temperature`, `thresholds` and `calibration` fields of the metadata."""
    arrays = constants.arrays()
    shared_rows = bool((held_out.tunes & held_out.calibrates).any())
    return {
        "temperature": arrays["temperature"].item(),
        "thresholds": {
            "unknown": arrays["unknown_threshold"].item(),
            "conformal": arrays["conformal_threshold"].tolist(),
        },
        "calibration": asdict(policy)
        | {"rows": int(held_out.calibrates.sum()), "guarantee": "approximate" if shared_rows else "exact"},
    }
