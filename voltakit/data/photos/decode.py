"""One image file to the RGB pixels that a viewer would show."""

import io
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from voltakit.arrays import Pixels
from voltakit.data.limits import MAX_PIXELS
from voltakit.errors import UnreadableImageError

# Pillow knows more, but some of its other decoders start external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_BACKGROUND = "white"
_SENSOR_BITS = (10, 12, 14, 16)
_DEEP_COLOUR = re.compile(r"RGB;16[BLN]")

# Pillow warns from 89 megapixels, which is an ordinary phone photo, and has no setting for one call.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def decode_image(
    path: str | Path | bytes,
    min_side: int | None = None,
    *,
    name: str | None = None,
    on_guess: Callable[[int], None] = lambda bits: None,
) -> Pixels:
    """Upright RGB pixels of a file or its bytes, with transparency on white.

    A JPEG may be scaled down as far as `min_side`. `on_guess` is told how many of 16 bits were taken to be in use.
    """
    try:
        with _open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if min_side is not None:
                image.draft(None, (min_side, min_side))
            narrow = partial(_from_16_bits, stated=_stated_bits(image), on_guess=on_guess)
            if image.mode == "RGB" and any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile):
                image.paste(Image.fromarray(narrow(_deep_colour(path, image))))
            image.load()
            with suppress(Exception):  # a viewer shows a photo whose EXIF is damaged
                ImageOps.exif_transpose(image, in_place=True)
            return np.array(_to_rgb(_to_8_bits(image, narrow) if image.mode.startswith(("I", "F")) else image))
    except MemoryError:
        raise
    except Exception as error:  # decoders report damage with nearly every kind of exception
        raise UnreadableImageError(f"{name or path!s} {_explain(error)}") from error


def _open(path: str | Path | bytes) -> ImageFile.ImageFile:
    source = io.BytesIO(path) if isinstance(path, bytes) else path
    try:
        return Image.open(source, formats=_FORMATS)
    except UnidentifiedImageError:
        _register_heif()
        return Image.open(source, formats=["HEIF"])


@cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        overlay = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, _BACKGROUND)
        image.paste(overlay, mask=overlay)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(grey: Image.Image, narrow: Callable[[NDArray[Any]], Pixels]) -> Image.Image:
    """Scale deep grey levels, where Pillow's own conversion would clip them at 255."""
    levels = np.asarray(grey)
    if grey.mode.startswith("I;16") or (grey.format, grey.mode) == ("PPM", "I"):
        scaled = narrow(levels)
    else:
        # 32-bit files state no range, so take the first usual one that holds the values.
        levels = np.nan_to_num(levels, posinf=0, neginf=0)
        peak = float(levels.max())
        white = next(level for level in (1, 255, 65535, peak) if peak <= level)
        scaled = (levels.clip(0) * np.float32(255 / white)).round().astype(np.uint8)
    if "transparency" in grey.info:
        scaled[levels == grey.info["transparency"]] = 255
    return Image.fromarray(scaled)


def _deep_colour(path: str | Path | bytes, image: Image.Image) -> NDArray[np.uint16]:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode[-1] == "B" or (mode[-1], sys.byteorder) == ("N", "big") else "B")

    with _open(path) as low:
        low.tile = [
            tile._replace(args=(swapped(args[0]), *args[1:]) if isinstance(args, tuple) else swapped(str(args)))
            for tile in low.tile
            if (args := tile.args)
        ]
        return np.asarray(np.asarray(image, np.uint16) << 8 | np.asarray(low), np.uint16)


def _stated_bits(image: ImageFile.ImageFile) -> int | None:
    if image.format == "PPM" and image.tile[0].codec_name != "raw":
        return 16  # Pillow scales it by the white that it states
    tags = getattr(image, "tag_v2", {})
    white = int(np.max(tags.get(ExifTags.Base.MaxSampleValue, 0)))
    if white in (2**bits - 1 for bits in _SENSOR_BITS):
        return white.bit_length()
    return 12 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else None


def _from_16_bits(levels: NDArray[Any], stated: int | None, on_guess: Callable[[int], None]) -> Pixels:
    """Only the file decides, so a photo reads the same alone as in its set. Fixed steps keep a set's brightness."""
    peak = int(levels.max())
    if stated is not None and peak < 2**stated:
        bits = stated
    elif not (levels % 257).any():  # widened from 8 bits, so a dark photo is really dark
        bits = 16
    else:
        on_guess(bits := next(bits for bits in _SENSOR_BITS if peak < 2**bits))
    return np.asarray(levels >> (bits - 8), np.uint8)


def _explain(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"has more than {MAX_PIXELS // 10**6} megapixels. Scale it down."
    if isinstance(error, UnidentifiedImageError):
        return "is empty or not an image. Replace it with a JPEG, PNG, WebP, TIFF, BMP, GIF or HEIC file."
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be opened ({error.strerror}). Check the path and its permissions."
    return f"is damaged or cut short ({' '.join(str(error).split())}). Copy it again or remove it."
