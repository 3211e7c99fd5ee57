"""Which column made a table's row unknown."""

from collections.abc import Sequence

import numpy as np

from voltakit.arrays import Floats, Ints
from voltakit.runtime.metadata import ColumnLimits


def oddest_columns(limits: Sequence[ColumnLimits], values: Floats) -> Ints:
    """For each row, the value furthest outside its column's range, or the costliest of too many gaps; else −1."""
    low, high = np.array([[each["low"], each["high"]] for each in limits]).T
    costs, gaps = np.array([each["gap_costs"] for each in limits]), np.isnan(values)
    oddness = np.maximum(low - values, values - high) / (high - low)
    totals = gaps @ costs
    of_gaps = (totals.max(1, keepdims=True) > 1) * (1 + costs.T[totals.argmax(1)])
    oddness = np.where(gaps, of_gaps, oddness)
    return np.where(oddness.max(1) > 0, oddness.argmax(1), -1)
