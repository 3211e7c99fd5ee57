"""How to tune, worked out from a sample of the rows that will be tuned on. docs/tuning.md gives the reasons."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from voltakit.arrays import Bools, Floats, Ints
from voltakit.training.probes import out_of_fold
from voltakit.tuning.augmentation import DRAWS, Augmentation
from voltakit.wording import counted

# From the boldest down, each with the share of a probe's right answers that must survive it. The last cuts nothing off.
CROPS = (
    (Augmentation((0.2, 1.0), degrees=15), 0.9),
    (Augmentation((0.65, 1.08), shift=0.1, degrees=10), 0.7),
    (Augmentation((1.0, 1.15)), 0.0),
)
LIGHT, LIGHT_SURVIVAL = 0.25, 0.85
ORIENTED_SHARE, ORIENTED_Z = 0.8, 2.3
LEAST_ERROR, FOREIGN_ERROR = 0.02, 0.3
FEWEST_VIEWS, USUAL_EPOCHS, MOST_EPOCHS = 24_000, 8, 40
PLENTY = 3000  # photos, from which even familiar ones can teach the middle stages
TEACHER_VIEWS, MOST_VIEWS = 2400, 4  # in all, and of one photo
SMALLEST_SIDE, ENLARGEMENT = 128, 3


@dataclass(frozen=True)
class Recipe:
    augmentation: Augmentation
    teacher_share: float  # from 0, labels alone, to 1
    foreignness: float  # from 0, for photos like those that the backbone knows, to 1
    photos: int  # with labels
    unlabelled: int
    epochs: int

    @property
    def batch_size(self) -> int:
        return min(self.photos, 64 if self.photos < 10_000 else 128)

    @property
    def unlabelled_batch_size(self) -> int:
        return math.ceil(self.batch_size * min(1, self.unlabelled / self.photos))

    @property
    def steps(self) -> int:
        return math.ceil(self.epochs * self.photos / self.batch_size)

    @property
    def matrix_rate(self) -> float:
        return float(4e-3 * 2**self.foreignness)

    @property
    def other_rate(self) -> float:
        return float(1e-4 * 10**self.foreignness)

    @property
    def middle_share(self) -> float:
        """Of those rates, for the middle stages. The OOD score leans on them, so they move only where it pays."""
        return max(0.5, self.foreignness) if self.foreignness >= 0.4 or self.photos >= PLENTY else 0.0

    @property
    def views(self) -> int:
        """Of each photo, that the teacher sees."""
        return min(MOST_VIEWS, self.epochs, max(1, TEACHER_VIEWS // (self.photos + self.unlabelled)))

    def describe(self) -> str:
        change = self.augmentation
        crop = "bold crops" if change.areas[0] < 0.5 else "mild crops" if change.areas[0] < 1 else "small shifts"
        flags = {
            "changes of light": change.light,
            "mirroring": change.mirror,
            "turning upside down": change.upside_down,
        }
        safe = ", ".join([crop, *(name for name, is_safe in flags.items() if is_safe)])
        photos = f"{self.photos:,} photos" + f" and {self.unlabelled:,} unlabelled ones" * bool(self.unlabelled)
        source = (
            f"the labels and, at weight {self.teacher_share:g}, the teacher"
            if self.teacher_share
            else "the labels alone"
        )
        return f"Tuning on {photos} for {counted(self.epochs, 'epoch')}, from {source}. Safe changes: {safe}."

    def side(self, usual: int, longest: int) -> int:
        """Enlarging small photos serves pretrained filters, and is wasted on filters that are learned again."""
        return (
            min(usual, max(SMALLEST_SIDE, 32 * math.ceil(ENLARGEMENT * longest / 32)))
            if self.foreignness > 0.5
            else usual
        )


def choose_recipe(
    read: Callable[[Augmentation, Tensor], Floats],
    taught: Floats | None,
    labels: Ints,
    folds: Ints,
    photos: int,
    unlabelled: int,
    epochs: int | None,
) -> Recipe:
    """`read` gives the frozen features of the sample, changed by those draws. `taught` are the teacher's."""
    still, draws = (
        torch.zeros(len(labels), DRAWS),
        torch.rand(len(labels), DRAWS, generator=torch.Generator().manual_seed(0)),
    )
    plain, trials = read(Augmentation(), still), [crop for crop, _ in CROPS[:-1]] + [Augmentation(light=LIGHT)]
    right, *right_if_changed = _is_right(plain, labels, folds, *(read(trial, draws) for trial in trials))
    *cropped, relit = ((each & right).sum() / max(1, right.sum()) for each in right_if_changed)
    augmentation = replace(
        next(crop for (crop, needed), survived in zip(CROPS, [*cropped, 0], strict=True) if survived >= needed),
        light=LIGHT if relit >= LIGHT_SURVIVAL else 0.0,
        mirror=not _is_oriented(plain - read(Augmentation(mirror=True), still), labels),
        upside_down=not _is_oriented(plain - read(Augmentation(upside_down=True), still), labels),
    )

    error = max(1 - float(right.mean()), LEAST_ERROR)
    spared = 0 if taught is None else 1 - (1 - _is_right(taught, labels, folds).mean()) / error
    teacher_share = round(float(np.clip(3 * spared, 0, 1)), 1)  # sparing a third of the errors earns full trust
    foreignness = round((1 - teacher_share) * min(1, error / FOREIGN_ERROR), 1)
    epochs = epochs or min(MOST_EPOCHS, max(USUAL_EPOCHS, math.ceil(FEWEST_VIEWS / photos)))
    usable = min(unlabelled, epochs * photos) if teacher_share else 0  # more would never be drawn
    return Recipe(augmentation, teacher_share, foreignness, photos, usable, epochs)


def _is_right(features: Floats, labels: Ints, folds: Ints, *others: Floats) -> Bools:
    is_right: Bools = out_of_fold(features, labels, folds, *others).argmax(2) == labels
    return is_right


def _is_oriented(differences: Floats, labels: Ints) -> bool:
    """Whether a photo can be told from its reflection, as a letter can, by how its classmates differ from theirs.

    If it can, a reflection is at best unlike the user's photos, and at worst of another class.
    """
    directions = differences / (differences.std(0) + 0.1 * differences.std(0).mean() + 1e-12)
    sums = np.zeros((labels.max() + 1, directions.shape[1]), np.float32)
    np.add.at(sums, labels, directions)
    agrees = np.einsum("nd,nd->n", directions, sums[labels] - directions) > 0
    hits, counts = (np.append(each, each.sum()) for each in (np.bincount(labels, agrees), np.bincount(labels)))
    return bool(((hits >= ORIENTED_SHARE * counts) & (2 * hits - counts > ORIENTED_Z * np.sqrt(2 * counts))).any())
