"""Our own take on the 15 kinds of corruption in Hendrycks and Dietterich's benchmark (arXiv 1903.12261).

The names are theirs and the code and strengths are ours, so figures do not compare with the official sets'.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from voltakit.arrays import Floats, Pixels
from voltakit.data.photos.frames import seen_part

VERSION = 3  # part of each corrupted image's digest: raise it with any change to the pixels made here
SMALLEST_SIDE, LARGEST_SIDE = 32, 224
SEVERITIES = range(1, 6)


@dataclass(frozen=True)
class Corruption:
    """`apply` takes a square, a strength and a generator. Its levels may run past 0 to 255."""

    apply: Callable[[Pixels, float, Generator], Floats | Pixels]
    small: tuple[float, float]  # the strength at severities 1 and 5, on the smallest side
    large: tuple[float, float]  # and on the largest, where one pixel counts for less

    def strength(self, severity: int, side: int) -> float:
        ends = (np.geomspace(*pair, len(SEVERITIES))[severity - 1] for pair in (self.small, self.large))
        return float(np.interp(side, [SMALLEST_SIDE, LARGEST_SIDE], list(ends)))


def working_square(pixels: Pixels, cropped: bool = False) -> Pixels:
    """What a model looks at, squashed to a square as the model would, at a size that bounds the work."""
    seen = seen_part(pixels, cropped)
    return _resize(seen, min(max(min(seen.shape[:2]), SMALLEST_SIDE), LARGEST_SIDE))


def corrupt(square: Pixels, kind: str, severity: int, rng: Generator) -> Pixels:
    corruption = CORRUPTIONS[kind]
    levels = corruption.apply(square, corruption.strength(severity, len(square)), rng)
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def _gaussian_noise(square: Pixels, deviation: float, rng: Generator) -> Floats:
    return square + deviation * rng.standard_normal(square.shape, np.float32)


def _shot_noise(square: Pixels, photons_at_white: float, rng: Generator) -> Floats:
    return rng.poisson(square * (photons_at_white / 255)) * (255 / photons_at_white)


def _impulse_noise(square: Pixels, share: float, rng: Generator) -> Pixels:
    draw = rng.random(square.shape, np.float32)
    return np.where(draw < share, (draw < share / 2) * np.uint8(255), square)


def _defocus_blur(square: Pixels, radius: float, rng: Generator) -> Floats:
    down, across = _kernel_grid(radius)
    return _convolve(square, (radius + 0.5 - np.hypot(down, across)).clip(0, 1))


def _glass_blur(square: Pixels, reach: float, rng: Generator) -> Pixels:
    side = len(square)
    down, across = np.rint(np.indices((side, side)) + rng.uniform(-reach, reach, (2, side, side))).clip(0, side - 1)
    scattered = Image.fromarray(square[down.astype(int), across.astype(int)])
    return np.asarray(scattered.filter(ImageFilter.GaussianBlur(0.25 + side / 300)))


def _motion_blur(square: Pixels, length: float, rng: Generator) -> Floats:
    return _convolve(square, _streak(length, rng.uniform(0, np.pi)))


def _zoom_blur(square: Pixels, zoom: float, rng: Generator) -> Floats:
    side, image, steps = len(square), Image.fromarray(square), 8
    total = np.zeros(square.shape, np.float32)
    for margin in side / 2 * (1 - 1 / np.linspace(1, 1 + zoom, steps)):
        box = (margin, margin, side - margin, side - margin)
        total += np.asarray(image.resize(image.size, Image.Resampling.BILINEAR, box))
    return total / steps


def _snow(square: Pixels, cover: float, rng: Generator) -> Floats:
    side = len(square)
    grains = min(side, 96)
    flakes = _resize((rng.random((grains, grains)) < cover / 5) * np.uint8(255), side)
    falling = _convolve(flakes[..., None], _streak(2 + side / 20, rng.uniform(1, np.pi - 1)))
    return _veil(square, cover + falling / 110, 255)


def _frost(square: Pixels, cover: float, rng: Generator) -> Floats:
    side, canvas = len(square), Image.new("L", (LARGEST_SIDE, LARGEST_SIDE))
    pen, needles = ImageDraw.Draw(canvas), 700
    starts = rng.uniform(0, LARGEST_SIDE, needles) + 1j * rng.uniform(0, LARGEST_SIDE, needles)
    # Ice grows along the axes of a hexagon.
    angles = rng.uniform(0, np.pi) + rng.integers(0, 6, needles) * np.pi / 3 + rng.normal(0, 0.15, needles)
    ends = starts + rng.exponential(10, needles) * np.exp(1j * angles)
    for start, end, level in zip(starts.tolist(), ends.tolist(), rng.integers(80, 256, needles).tolist(), strict=True):
        pen.line((start.real, start.imag, end.real, end.imag), level)
    ice = _resize(np.asarray(canvas), side) / 255 + _clouds(side, 0.8, rng)
    return _veil(square, cover * (0.3 + ice[..., None]), (222, 235, 248))


def _fog(square: Pixels, cover: float, rng: Generator) -> Floats:
    return _veil(square, cover * (0.55 + 0.55 * _clouds(len(square), 0.55, rng)[..., None]), 205)


def _brightness(square: Pixels, lift: float, rng: Generator) -> Pixels:
    hue, saturation, value = Image.fromarray(square).convert("HSV").split()
    lifted = value.point(lambda level: min(255, round(level + lift)))
    return np.asarray(Image.merge("HSV", (hue, saturation, lifted)).convert("RGB"))


def _contrast(square: Pixels, kept: float, rng: Generator) -> Floats:
    mean: Floats = square.mean((0, 1))
    return mean + kept * (square - mean)


def _elastic_transform(square: Pixels, reach: float, rng: Generator) -> Floats:
    from scipy.ndimage import map_coordinates

    side = len(square)
    pulls = np.stack([_smooth_noise(side, 4 + side // 14, rng) for _ in range(2)])
    places = np.indices((side, side)) + reach * pulls
    return np.dstack([map_coordinates(square[..., band], places, order=1, mode="reflect") for band in range(3)])


def _pixelate(square: Pixels, kept: float, rng: Generator) -> Pixels:
    coarse = _resize(square, round(kept * len(square)), Image.Resampling.BOX)
    return _resize(coarse, len(square), Image.Resampling.NEAREST)


def _jpeg_compression(square: Pixels, quality: float, rng: Generator) -> Pixels:
    saved = io.BytesIO()
    Image.fromarray(square).save(saved, "JPEG", quality=round(quality))
    return np.asarray(Image.open(saved))


def _resize(pixels: Pixels, side: int, resampling: Image.Resampling = Image.Resampling.BICUBIC) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((side, side), resampling))


def _veil(square: Pixels, opacity: Floats, colour: int | tuple[int, int, int]) -> Floats:
    veiled: Floats = square + opacity.clip(0, 1) * (np.array(colour, np.float32) - square)
    return veiled


def _smooth_noise(side: int, cells: int, rng: Generator) -> Floats:
    coarse = Image.fromarray(rng.standard_normal((cells, cells), np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def _clouds(side: int, roughness: float, rng: Generator) -> Floats:
    """Noise at five scales, from 0 to 1."""
    layers = np.sum([roughness**octave * _smooth_noise(side, 3 * 2**octave, rng) for octave in range(5)], axis=0)
    clouds: Floats = (layers - layers.min()) / np.ptp(layers)
    return clouds


def _kernel_grid(radius: float) -> tuple[Floats, Floats]:
    steps = np.arange(-np.ceil(radius), np.ceil(radius) + 1, dtype=np.float32)
    return steps[:, None], steps[None, :]


def _streak(length: float, angle: float) -> Floats:
    down, across = _kernel_grid(length / 2)
    along, aside = across * np.cos(angle) + down * np.sin(angle), down * np.cos(angle) - across * np.sin(angle)
    streak: Floats = (length / 2 + 0.5 - np.abs(along)).clip(0, 1) * (1 - np.abs(aside)).clip(0, 1)
    return streak


def _convolve(pixels: Pixels, kernel: Floats) -> Floats:
    reach = len(kernel) // 2
    padded = np.pad(pixels.astype(np.float32), [(reach, reach), (reach, reach), (0, 0)], "reflect")
    size = padded.shape[:2]
    response = np.fft.rfft2((kernel / kernel.sum()).astype(np.float32), size)[..., None]
    blurred: Floats = np.fft.irfft2(np.fft.rfft2(padded, axes=(0, 1)) * response, size, axes=(0, 1))
    return blurred[2 * reach :, 2 * reach :]


CORRUPTIONS = {
    "gaussian_noise": Corruption(_gaussian_noise, (8, 26), (20, 90)),
    "shot_noise": Corruption(_shot_noise, (500, 50), (60, 4)),
    "impulse_noise": Corruption(_impulse_noise, (0.01, 0.07), (0.03, 0.25)),
    "defocus_blur": Corruption(_defocus_blur, (0.7, 2), (3, 10)),
    "glass_blur": Corruption(_glass_blur, (0.6, 1.8), (2, 8)),
    "motion_blur": Corruption(_motion_blur, (2.5, 8), (9, 36)),
    "zoom_blur": Corruption(_zoom_blur, (0.08, 0.3), (0.1, 0.35)),
    "snow": Corruption(_snow, (0.06, 0.3), (0.1, 0.4)),
    "frost": Corruption(_frost, (0.2, 0.65), (0.25, 0.75)),
    "fog": Corruption(_fog, (0.3, 0.8), (0.4, 0.88)),
    "brightness": Corruption(_brightness, (15, 90), (25, 130)),
    "contrast": Corruption(_contrast, (0.7, 0.15), (0.4, 0.05)),
    "elastic_transform": Corruption(_elastic_transform, (0.5, 1.6), (1.5, 6)),
    "pixelate": Corruption(_pixelate, (0.85, 0.45), (0.45, 0.14)),
    "jpeg_compression": Corruption(_jpeg_compression, (75, 20), (25, 5)),
}
