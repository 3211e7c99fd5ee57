"""Finding out how a model's images were prepared, by trying the usual ways on labelled photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import final

import numpy as np
import torch

from voltakit.arrays import Bools, Floats, Ints
from voltakit.calibration.temperature import fit_temperature
from voltakit.data.dataset import Images
from voltakit.foreign.classes import near_chance
from voltakit.foreign.options import CAFFE, Choices, Preparation
from voltakit.model.preprocessing import Preprocessing, Resize
from voltakit.progress import progress_bar

STEP = 16  # photos at a time
ROUNDS = ((32, 4), (96, 2), (256, 1))  # the photos seen by the end of each, and the challengers that go on
CLEAR = 2.5  # standard errors
LEAST_GAIN, LEAST_SHARE = 0.05, 0.1  # of the NLL: on many rows even a trifle is beyond noise


@dataclass(frozen=True)
class Score:
    answers: Ints
    right: Bools
    losses: Floats  # each row's NLL at the best temperature, so that the scale of the logits does not count

    def beats(self, other: "Score") -> bool:
        wins, defeats = (self.right & ~other.right).sum(), (other.right & ~self.right).sum()
        gains = other.losses - self.losses
        needed = max(CLEAR * gains.std() / np.sqrt(len(gains)), LEAST_GAIN, LEAST_SHARE * other.losses.mean())
        return bool(wins - defeats > CLEAR * np.sqrt(wins + defeats) or (wins > defeats and gains.mean() > needed))


@final
class Search:
    def __init__(self, logits: Callable[[Floats], Floats], choices: Choices, images: Images, labels: Ints) -> None:
        """`logits` runs the model on prepared pixels."""
        sample = np.random.default_rng(0).permutation(len(images))[: ROUNDS[-1][0]]
        self.logits, self.choices, self.images, self.labels = logits, choices, images.take(sample), labels[sample]
        self._resized: dict[tuple[float | None, int], torch.Tensor] = {}
        self._logits: dict[tuple[Preparation, int], Floats] = {}

    @torch.no_grad()
    def best(self) -> Preparation:
        """The default, unless another way is clearly better. Each departure from the default has to earn its place."""
        choices, default = self.choices, self.choices.default
        with progress_bar("Trying ways to prepare the photos"):
            crops = [crop for crop in choices.crops if crop == default.crop or self._shows_more_or_less(crop)]
            # A slightly tighter crop never hides which pixel range is right, so it is tried only with the winner.
            frames = [crop for crop in crops if crop in (default.crop, None)]
            best = self._race(default, [Preparation(*each) for each in product(choices.ranges, choices.orders, frames)])
            if best != default and self._is_class_order_at_fault(best):
                return default
            if best != default:
                best = self._plainer(best, replace(best, crop=default.crop))
                best = self._plainer(best, replace(best, pixel_range=default.pixel_range))
                best = self._plainer(best, replace(best, bgr=default.bgr or best.pixel_range == CAFFE))
            return self._race(best, [replace(best, crop=crop) for crop in crops])

    def score(self, way: Preparation, rows: int = ROUNDS[-1][0]) -> Score:
        labels = self.labels[:rows]
        logits = np.concatenate([self._step(way, start) for start in range(0, len(labels), STEP)])
        scaled = torch.from_numpy(logits).double() / fit_temperature(logits, labels).temperature
        losses = -scaled.log_softmax(1).numpy()[np.arange(len(labels)), labels]
        return Score(logits.argmax(1), logits.argmax(1) == labels, losses)

    def _race(self, holder: Preparation, ways: Sequence[Preparation]) -> Preparation:
        challengers = [way for way in ways if way != holder]
        for rows, kept in ROUNDS:
            if not challengers:
                return holder
            held, scores = self.score(holder, rows), {way: self.score(way, rows) for way in challengers}
            # The NLL alone would favour a way that is always wrong as much as one that is right by chance.
            merit = {way: score.right.mean() - score.losses.mean() for way, score in scores.items()}
            hopeful = [way for way in challengers if not held.beats(scores[way])]
            challengers = sorted(hopeful, key=lambda way: -round(merit[way], 4))[:kept]
        return next((way for way in challengers if scores[way].beats(held)), holder)

    def _plainer(self, best: Preparation, plain: Preparation) -> Preparation:
        if plain.bgr not in self.choices.orders or self.score(best).beats(self.score(plain)):
            return best
        return plain if self.score(plain).beats(self.score(self.choices.default)) else best

    def _is_class_order_at_fault(self, best: Preparation) -> bool:
        """Whether the default tells the classes apart under other names, so that `best` is right by accident."""
        answers = self.score(self.choices.default).answers
        peers = (answers[:, None] == answers) & ~np.eye(len(answers), dtype=bool)
        renamed = np.array([np.bincount(self.labels[others], minlength=1).argmax() for others in peers])
        is_better = (renamed == self.labels).mean() > self.score(best).right.mean()
        return bool(is_better and near_chance(answers, self.labels))

    def _shows_more_or_less(self, crop: float | None) -> bool:
        return not torch.equal(self._frames(crop, 0), self._frames(self.choices.default.crop, 0))

    def _step(self, way: Preparation, start: int) -> Floats:
        if (way, start) not in self._logits:
            pixels = Preprocessing(self.choices.spec(way)).normalise(self._frames(way.crop, start).float())
            logits = self.logits(pixels.contiguous().numpy())
            # Half precision overflows on a range that is far too wide.
            self._logits[way, start] = np.where(np.isfinite(logits).all(1, keepdims=True), logits, 0)
        return self._logits[way, start]

    def _frames(self, crop: float | None, start: int) -> torch.Tensor:
        if (crop, start) not in self._resized:
            spec = self.choices.spec(replace(self.choices.default, crop=crop))
            rows, side = range(len(self.images))[start : start + STEP], 2 * max(spec.height, spec.width)
            frames = [Resize(spec)(torch.from_numpy(self.images.read(row, side))[None]) for row in rows]
            self._resized[crop, start] = torch.cat(frames).half()
        return self._resized[crop, start]
