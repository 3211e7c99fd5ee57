"""Split conformal prediction: the set is {y: s(x, y) ≤ q}, with q from calibration/thresholds.py.

    LAC  (Sadinle et al. 2019)        s = 1 − p_y
    APS  (Romano et al. 2020)         s = the mass of the classes ranked above y, plus u · p_y
    RAPS (Angelopoulos et al. 2021)   s = APS + λ · max(0, rank of y − k)

The papers draw u at random. A file must give the same answer twice, so here u = ½; the coverage still holds.
"""

import torch
from torch import Tensor

RAPS_PENALTY, RAPS_FREE_RANKS = 0.01, 2


def conformal_scores(probabilities: Tensor, kind: str) -> Tensor:
    if kind == "lac":
        return 1 - probabilities
    ordered, order = probabilities.sort(dim=1, descending=True)
    scores = ordered.cumsum(1) - ordered / 2
    if kind == "raps":
        scores = scores + RAPS_PENALTY * (torch.ones_like(ordered).cumsum(1) - RAPS_FREE_RANKS).clamp_min(0)
    return torch.zeros_like(scores).scatter(1, order, scores)
