"""From a frozen backbone to one that has learned the user's photos, if validation rows show it to be better."""

import hashlib
import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch

from voltakit.arrays import Ints
from voltakit.calibration.temperature import scaled_nll
from voltakit.data.dataset import Images
from voltakit.data.load import Source, load_dataset
from voltakit.data.photos.images import JoinedImages
from voltakit.data.splits import Role, deal_folds, withhold
from voltakit.errors import VoltakitError
from voltakit.features.engines import Engine
from voltakit.features.extraction import extract
from voltakit.model.backbones import Backbone, at_side, load_backbone
from voltakit.model.preprocessing import EXAMPLE_PHOTOS
from voltakit.run.plan import Plan
from voltakit.storage.cache import cache_folder
from voltakit.storage.spool import join_rows
from voltakit.training.extraction import fastest_engine
from voltakit.training.probes import Probe
from voltakit.training.ranks import as_rank_zero_has_it, leave_rank_zero_alone, my_rank, rank_count
from voltakit.tuning.augmentation import Augmentation
from voltakit.tuning.lessons import Lessons
from voltakit.tuning.loop import teach
from voltakit.tuning.photos import Squares, Views, longest_side
from voltakit.tuning.recipe import Recipe, choose_recipe
from voltakit.tuning.student import Embedder, Student, split_by_depth
from voltakit.tuning.unlabelled import clear_of_held_out

logger = logging.getLogger(__name__)

STUDIED_ROWS, STUDIED_PER_CLASS, FOLDS = 600, 8, 4
PROBE_ROWS = 4000
DEFAULT_TEACHER, MOST_EPOCHS = "balanced", 10_000


@dataclass(frozen=True)
class Tuning:
    """What was tried, and what came of it. The accuracies are those of a linear probe on the validation rows."""

    recipe: Recipe
    teacher: str | None  # None if it was not leaned on
    validation_rows: int
    frozen_accuracy: float
    tuned_accuracy: float
    kept: bool


@dataclass(frozen=True)
class Tuned:
    backbone: Backbone
    plan: Plan  # with that backbone's features
    report: Tuning
    checkpoint: Path  # to delete once the result is safe


def check_options(tune: bool, teacher: str | None, epochs: int | None, has_unlabelled: bool) -> None:
    if not tune and (teacher is not None or epochs is not None or has_unlabelled):
        raise VoltakitError("--teacher, --epochs and --unlabelled say how to tune the backbone. Add --tune.")
    if epochs is not None and not 1 <= epochs <= MOST_EPOCHS:
        raise VoltakitError(f"--epochs must be from 1 to {MOST_EPOCHS:,}, not {epochs}.")
    if has_unlabelled and _is_none(teacher):
        raise VoltakitError("Only a teacher can teach on --unlabelled photos. Leave out --teacher none.")


def _is_none(teacher: str | None) -> bool:
    return teacher is not None and teacher.lower() == "none"


@dataclass(frozen=True)
class Tuner:
    teacher: Backbone | None
    unlabelled: Images | None
    epochs: int | None
    keeps_side: bool
    seed: int
    device: torch.device

    @classmethod
    def of(
        cls,
        backbone: Backbone,
        teacher: str | None,
        unlabelled: Source | None,
        epochs: int | None,
        keeps_side: bool,
        seed: int,
        device: torch.device,
    ) -> Self:
        """Opens all that tuning needs, so that what is wrong is refused before any long work."""
        split_by_depth(backbone)
        extra = None if unlabelled is None else load_dataset(unlabelled, labelled=False).inputs
        if extra is not None and not isinstance(extra, Images):
            raise VoltakitError("--unlabelled takes photos, and was given a table.")
        crop = backbone.spec.crop if backbone.spec else "none"
        try:
            loaded = None if _is_none(teacher) else load_backbone(teacher or DEFAULT_TEACHER, crop=crop)
        except VoltakitError as error:
            cause = str(error).partition(" Check the network")[0]
            raise VoltakitError(f"The teacher cannot be used. {cause} `--teacher none` tunes without one.") from error
        return cls(loaded, extra, epochs, keeps_side, seed, device)

    def tune(self, frozen: Backbone, plan: Plan) -> Tuned:
        """`plan` has the frozen backbone's features. Under `torchrun` only rank 0 returns."""
        held = replace(plan, split=withhold(plan.split, plan.labels, plan.units, self.seed))
        rows = np.setdiff1d(held.split.rows(Role.FIT), held.split.held_out())
        rows = np.random.default_rng(self.seed).permutation(rows)  # so that any first rows are a fair sample
        # Copies would vouch for each other in a probe's folds.
        distinct = rows[np.sort(np.unique(plan.units[rows], return_index=True)[1])]
        is_another = self.teacher is not None and self.teacher.digest != frozen.digest
        teacher = fastest_engine(self.teacher if is_another else None, self.device)
        extra = self._usable_extra(frozen, held, rows) if teacher else None

        studied = plan.take(distinct[: max(STUDIED_ROWS, STUDIED_PER_CLASS * len(plan.classes))])
        longest = longest_side(_photos(studied))
        recipe = as_rank_zero_has_it(
            lambda: self._study(frozen, teacher, studied, longest, len(rows), len(extra or ()))
        )
        if self.unlabelled is not None and not recipe.teacher_share:
            logger.warning("The unlabelled photos are not used: the teacher is no better than the backbone here.")
        logger.info("%s", recipe.describe())
        start = frozen if self.keeps_side else at_side(frozen, recipe.side(frozen.preprocessing.spec.height, longest))
        teacher = teacher if recipe.teacher_share else None
        extra = extra.take(np.arange(recipe.unlabelled)) if extra and recipe.unlabelled else None

        facts = (start.digest, teacher and teacher.key, recipe, self.seed, self.device.type, rank_count())
        content = [plan.digests[rows], plan.labels[rows], *([extra.digests()] if extra else [])]
        key = hashlib.sha256(repr(facts).encode() + b"".join(each.tobytes() for each in content)).hexdigest()[:24]
        checkpoint = cache_folder("tuning") / f"{key}.checkpoint"
        lessons = self._lessons(start, replace(plan, features=None).take(rows), extra, teacher, recipe, longest)
        tuned = self._taught(start, lessons, len(plan.classes), checkpoint)
        leave_rank_zero_alone()

        validation = held.split.held_out() if held.split.fold_count else held.split.rows(Role.TUNE)
        (before, old_nll), (after, new_nll) = _validate(plan, rows[:PROBE_ROWS], validation), (0.0, math.inf)
        if tuned(EXAMPLE_PHOTOS).isfinite().all():
            held = held.with_features(fastest_engine(tuned, self.device))
            after, new_nll = _validate(held, rows[:PROBE_ROWS], validation)
        name = self.teacher.spec.title if teacher and self.teacher and self.teacher.spec else None
        report = Tuning(recipe, name, len(validation), before, after, kept=new_nll < old_nll)
        return Tuned(tuned, held, report, checkpoint) if report.kept else Tuned(frozen, plan, report, checkpoint)

    def _usable_extra(self, frozen: Backbone, plan: Plan, tuned_on: Ints) -> Images | None:
        if self.unlabelled is None:
            return None
        usable = clear_of_held_out(self.unlabelled, plan, tuned_on, fastest_engine(frozen, self.device))
        return usable.take(np.random.default_rng(self.seed).permutation(len(usable)))

    def _study(
        self, frozen: Backbone, teacher: Engine | None, sample: Plan, longest: int, photos: int, unlabelled: int
    ) -> Recipe:
        squares, embedder = (
            Squares.decode(_photos(sample), frozen.preprocessing.spec, longest),
            Embedder(frozen, self.device),
        )
        return choose_recipe(
            lambda change, draws: embedder.read(squares, np.arange(len(squares)), change, draws),
            extract(_photos(sample), teacher).features[:] if teacher else None,
            sample.labels,
            deal_folds(sample.labels, sample.units, FOLDS, self.seed),
            *(photos, unlabelled, self.epochs),
        )

    def _lessons(
        self, start: Backbone, plan: Plan, extra: Images | None, teacher: Engine | None, recipe: Recipe, longest: int
    ) -> Lessons:
        """Of this rank's share of the photos."""

        def share(count: int) -> Ints:
            return np.arange(my_rank() % count, count, rank_count())

        mine = share(len(plan.labels))
        images = JoinedImages([_photos(plan).take(mine), *([extra.take(share(len(extra)))] if extra else [])])
        squares, taught = Squares.decode(images, start.preprocessing.spec, longest), None
        if teacher is not None:
            views, rows = np.divmod(np.arange(len(squares), recipe.views * len(squares)), len(squares))
            cropped = Views(squares, recipe.augmentation.window_only(), rows, views)
            taught = join_rows([extract(each, teacher).features for each in (images, cropped) if len(each)])
        return Lessons(squares, plan.labels[mine], taught, recipe, (self.seed, my_rank()), rank_count())

    def _taught(self, start: Backbone, lessons: Lessons, classes: int, checkpoint: Path) -> Backbone:
        embedder, some = Embedder(start, self.device), np.arange(min(len(lessons.labels), PROBE_ROWS))
        features = embedder.read(lessons.squares, some, Augmentation())
        taught = None if lessons.taught is None else lessons.taught[some]
        teach(Student(embedder, features, lessons.labels[some], classes, taught), lessons, checkpoint)
        assert start.spec is not None
        network = embedder.backbone.network.to("cpu", memory_format=torch.contiguous_format)
        return Backbone(replace(start.spec, tuned=True), network)


def _photos(plan: Plan) -> Images:
    images = plan.inputs(np.arange(len(plan.labels)))
    assert isinstance(images, Images)
    return images


def _validate(plan: Plan, fitting: Ints, validation: Ints) -> tuple[float, float]:
    """A probe's accuracy and NLL."""
    assert plan.features is not None
    probe = Probe(plan.features[fitting], plan.labels[fitting], len(plan.classes))
    logits, labels = probe.logits(plan.features[validation]), plan.labels[validation]
    return float((logits.argmax(1) == labels).mean()), scaled_nll(logits, labels)
