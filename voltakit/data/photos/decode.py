"""One image file to the RGB pixels that a viewer would show."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from voltakit.arrays import Pixels
from voltakit.data.limits import MAX_PIXELS
from voltakit.errors import UnreadableImageError

# Pillow knows more, but some of its other decoders start external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_BACKGROUND = "white"

# Pillow warns from 89 megapixels, which is an ordinary phone photo, and has no setting for one call.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def decode_image(path: str | Path, min_side: int | None = None) -> Pixels:
    """Upright RGB pixels, with transparency on white. A JPEG may be scaled down as far as `min_side`."""
    try:
        with _open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if min_side is not None:
                image.draft(None, (min_side, min_side))
            image.load()
            with suppress(Exception):  # a viewer shows a photo whose EXIF is damaged
                ImageOps.exif_transpose(image, in_place=True)
            return np.array(_to_rgb(image))
    except MemoryError:
        raise
    except Exception as error:  # decoders report damage with nearly every kind of exception
        raise UnreadableImageError(f"{path} {_explain(error)}") from error


def _open(path: str | Path) -> Image.Image:
    try:
        return Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        _register_heif()
        return Image.open(path, formats=["HEIF"])


@cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        overlay = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, _BACKGROUND)
        image.paste(overlay, mask=overlay)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(grey: Image.Image) -> Image.Image:
    """Scale deep grey levels, where Pillow's own conversion would clip them at 255."""
    levels = np.asarray(grey)
    if grey.mode.startswith("I;16") or (grey.format, grey.mode) == ("PPM", "I"):
        scaled = (levels >> 8).astype(np.uint8)
    else:
        # 32-bit files state no range, so take the first usual one that holds the values.
        levels = np.nan_to_num(levels, posinf=0, neginf=0)
        peak = float(levels.max())
        white = next(level for level in (1, 255, 65535, peak) if peak <= level)
        scaled = (levels.clip(0) * np.float32(255 / white)).round().astype(np.uint8)
    if "transparency" in grey.info:
        scaled[levels == grey.info["transparency"]] = 255
    return Image.fromarray(scaled)


def _explain(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"has more than {MAX_PIXELS // 10**6} megapixels. Scale it down."
    if isinstance(error, UnidentifiedImageError):
        return "is empty or not an image. Replace it with a JPEG, PNG, WebP, TIFF, BMP, GIF or HEIC file."
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be opened ({error.strerror}). Check the path and its permissions."
    return f"is damaged or cut short ({' '.join(str(error).split())}). Copy it again or remove it."
