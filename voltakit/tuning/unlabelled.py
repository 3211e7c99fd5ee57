"""Unlabelled photos for the teacher to teach on. People often pass a folder that holds their test photos too."""

import logging

import numpy as np

from voltakit.arrays import Ints
from voltakit.data.dataset import Images
from voltakit.features.engines import Engine
from voltakit.features.extraction import extract
from voltakit.run.plan import Plan
from voltakit.run.planning import photo_copies
from voltakit.wording import counted

logger = logging.getLogger(__name__)


def clear_of_held_out(unlabelled: Images, plan: Plan, tuned_on: Ints, engine: Engine | None) -> Images:
    """Those that can be read, less any that is a copy of a photo of the plan that must not be tuned on."""
    assert plan.places is not None
    found = [extract(inputs, engine) for inputs in (*(source.inputs for source in plan.sources), unlabelled)]
    unlabelled, known = unlabelled.take(found[-1].rows), sum(map(len, plan.sources))
    copies, _ = photo_copies([*(source.inputs for source in plan.sources), unlabelled], found)
    forbidden = np.isin(copies[known:], np.delete(copies[:known], plan.places[tuned_on]))
    if forbidden.any():
        logger.info(
            "Left out %s: each is a held-out photo or a copy of one.", counted(int(forbidden.sum()), "unlabelled photo")
        )
    return unlabelled.take(np.flatnonzero(~forbidden))
