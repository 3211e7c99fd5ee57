"""Which rows of some data a file was fitted on, as far as its fingerprints and its run can tell."""

from dataclasses import dataclass

import numpy as np

from voltakit.arrays import Bools, Digests
from voltakit.data.digests import scramble, short_keys
from voltakit.data.splits import Role
from voltakit.data.units import count_units
from voltakit.run.folder import Run
from voltakit.run.plan import Plan
from voltakit.runtime.fingerprints import Fingerprints, FittedOn
from voltakit.runtime.metadata import Metadata

LEARNED = (Role.FIT, Role.TUNE)  # the tuning rows choose the recipe, and so shape the weights too


@dataclass(frozen=True)
class Seen:
    by_weights: Bools
    by_constants: Bools
    unchecked: str | None  # why there may be more
    repeats_by_nature: bool = False


def fingerprints_of_run(run: Run) -> FittedOn:
    plan = run.plan
    if plan.columns:
        return FittedOn(Fingerprints.of_table(plan.digests[run.rows_from(0)]))
    learned, calibrated = (plan.digests[plan.split.rows(*roles)] for roles in (LEARNED, [Role.CALIBRATE]))
    return FittedOn(Fingerprints.of_photos(learned), Fingerprints.of_photos(calibrated))


def find_seen(metadata: Metadata, run: Run | None, digests: Digests) -> Seen:
    """For a table, `digests` are those of all its rows, since a file knows only whole tables."""
    fitted, unchecked = metadata.fitted_on, None

    def known(fingerprints: Fingerprints | None) -> Bools:
        return np.zeros(len(digests), bool) if fingerprints is None else fingerprints.recognise(digests)

    if run is not None and not _repeats_by_nature(run.plan):
        if metadata.columns and fitted.constants:
            unchecked = "it knows the table that it was calibrated again on only as a whole"
        refitted = [Role.TEST] * fitted.test_rows
        calibrated = has_role(run.plan, digests, Role.CALIBRATE, *refitted) | known(fitted.constants)
        return Seen(has_role(run.plan, digests, *LEARNED), calibrated, unchecked)
    if run is not None:
        unchecked = "its table repeats by nature, so an equal row may be a new one"
    elif metadata.method == "wrapped":
        unchecked = "it does not know what the wrapped model was trained on"
    elif fitted.weights is None:
        unchecked = "it comes from a release that kept no fingerprints, and its run was not found"
    elif metadata.columns:
        unchecked = "a table file knows its data only as a whole, and its run was not found"
    weights = fitted.weights if run is None else fingerprints_of_run(run).weights
    return Seen(known(weights), known(fitted.constants), unchecked, run is not None)


def has_role(plan: Plan, digests: Digests, *roles: Role) -> Bools:
    return np.isin(short_keys(digests), short_keys(plan.digests[plan.split.rows(*roles)]))


def _repeats_by_nature(plan: Plan) -> bool:
    """Only such a table has equal rows on two sides of a split."""
    used = plan.split.roles != Role.UNUSED
    keys, sides = short_keys(plan.digests[used]), plan.split.roles[used].astype(np.int64) * 16 + plan.split.folds[used]
    return plan.columns is not None and count_units(keys + scramble(sides)) > count_units(keys)
