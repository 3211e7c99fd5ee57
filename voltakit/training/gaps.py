"""Which gaps in a row a table model can answer through, and which must make the row unknown.

A model fills a gap with the column's usual value, and then answers as surely as if it had been told so. That is
harmless where the column matters little. It is also fine in a column that has gaps in training, where the
model is shown enough of them to learn how unsure to be.
"""

import numpy as np
import torch

from voltakit.arrays import Floats, Ints
from voltakit.model.head import TrainedHead
from voltakit.storage.spool import Stored

# On average over rows: the probability that gaps may move between classes, and may add to that of the answer.
MOST_MOVED, MOST_OVERCONFIDENCE = 0.06, 0.015
PRACTICE_SHARE, MOST_PRACTICE = 0.08, 0.5  # of the rows lack a column that has gaps; and of such gaps in a row
USUAL_SHARE = 0.995  # of the training rows have gaps that must stay answerable
PATTERNS, TRIAL_ROWS, SURVEYED_CELLS = 48, 20_000, 5_000_000


def practice_rates(values: Stored, rows: Ints) -> Floats:
    """How often training blanks each column on purpose. A handful of real gaps would teach the model nothing."""
    shares = np.isnan(_surveyed(values, rows)).mean(0)
    wanted = min(PRACTICE_SHARE, MOST_PRACTICE / max(1, int(np.count_nonzero(shares))))
    return np.asarray((shares > 0) * np.maximum(0, wanted - shares), np.float32)


def _surveyed(values: Stored, rows: Ints) -> Floats:
    return values[np.sort(np.random.default_rng(0).permutation(rows)[: SURVEYED_CELLS // values.shape[1]])]


def fit_gap_costs(head: TrainedHead, values: Stored, rows: Ints) -> torch.Tensor:
    """Two costs for each column's gap, scaled so that a row is too empty once either kind adds up to more than 1.

    The first counts only gaps that training never saw. The second counts all, against how empty training rows get.
    """
    rng, columns = np.random.default_rng(0), values.shape[1]
    surveyed = _surveyed(values, rows)
    sample, gaps = rng.permutation(surveyed)[: np.clip(TRIAL_ROWS // columns, 16, 256)], np.isnan(surveyed)

    @torch.no_grad()
    def probabilities(blanked: Ints) -> Floats:
        blank = np.where(np.isin(np.arange(columns), blanked), np.float32("nan"), sample)
        return np.asarray(head.network(head.encoding(torch.from_numpy(blank)).inputs).logits.softmax(1))

    def harm(blanked: Ints) -> float:
        """Above 1 where it is too much. The whole row's probabilities stand in for its label."""
        shares = probabilities(blanked)
        added = np.take_along_axis(shares - whole, shares.argmax(1)[:, None], 1).mean()
        return float(max(np.abs(shares - whole).sum(1).mean() / 2 / MOST_MOVED, abs(added) / MOST_OVERCONFIDENCE))

    whole = probabilities(np.zeros(0, int))
    costs = np.array([harm(np.array([column])) for column in range(columns)]) + 1 / (4 * columns)
    # Columns that stand in for one another each cost little alone, so sets of them are tried too.
    sizes = np.geomspace(2, max(2, columns), PATTERNS).round().astype(int)
    patterns = [rng.permutation(columns)[:size] for size in sizes]
    limit = min([1, *(0.99 * costs[each].sum() for each in patterns if costs[each].sum() <= 1 < harm(each))])
    usual = max(limit, 1.01 * np.quantile(gaps @ costs, USUAL_SHARE, method="higher"))
    return torch.tensor(np.column_stack([costs * ~gaps.any(0) / limit, costs / usual]), dtype=torch.float32)
