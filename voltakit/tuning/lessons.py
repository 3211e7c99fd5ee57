"""The batches of a tuning. Each follows from the seed and its step alone, so a resumed tuning sees the same ones."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from voltakit.arrays import Ints
from voltakit.storage.spool import Stored
from voltakit.tuning.augmentation import DRAWS, WINDOW_DRAWS
from voltakit.tuning.photos import Squares
from voltakit.tuning.recipe import Recipe

NUDGE = 0.3


@dataclass(frozen=True)
class Lessons:
    """One process's share of the photos: those with labels first, and then those without."""

    squares: Squares
    labels: Ints
    taught: Stored | None  # the teacher's features: of every photo's view 0, which is all of it, then of view 1...
    recipe: Recipe
    seed: tuple[int, ...]
    processes: int

    def batch(self, step: int, side: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor | None]:
        recipe, known, rng = self.recipe, len(self.labels), np.random.default_rng([*self.seed, step])
        labelled, passes = self._draw(known, recipe.batch_size, step)
        others, other_passes = self._draw(len(self.squares) - known, recipe.unlabelled_batch_size, step)
        rows = np.concatenate([labelled, known + others])
        pixels, draws = self.squares.batch(rows, device), torch.from_numpy(rng.random((len(rows), DRAWS), np.float32))
        labels = torch.from_numpy(self.labels[labelled]).long().to(device)
        if self.taught is None:
            return recipe.augmentation(pixels, draws, side), labels, None
        views = (np.concatenate([passes, other_passes]) + rows) % recipe.views
        # The student sees nearly what the teacher saw: its fixed view, moved a little so that it never repeats.
        near = self.squares.draws(rows, views).lerp(draws, NUDGE)
        near[:, WINDOW_DRAWS:] = draws[:, WINDOW_DRAWS:]
        draws = torch.where(torch.from_numpy(views > 0)[:, None], near, draws)
        taught = torch.from_numpy(self.taught[views * len(self.squares) + rows]).to(device)
        return recipe.augmentation(pixels, draws, side), labels, taught

    def _draw(self, photos: int, batch_size: int, step: int) -> tuple[Ints, Ints]:
        """This step's rows, in a new order for each pass over the photos, and the pass that each belongs to."""
        size = -(-batch_size // self.processes) if photos else 0
        passes, places = np.divmod(np.arange(step * size, (step + 1) * size), max(photos, 1))
        rows = [_order(self.seed, photos, int(each))[place] for each, place in zip(passes, places, strict=True)]
        return np.array(rows, np.int64), passes


@lru_cache(4)
def _order(seed: tuple[int, ...], photos: int, number: int) -> Ints:
    return np.random.default_rng([*seed, photos, number]).permutation(photos)
