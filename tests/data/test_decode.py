"""Image files decode to what a viewer shows."""

import io
import struct
import subprocess
import sys
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image

from voltakit.data.load import load_inputs
from voltakit.data.photos.decode import decode_image
from voltakit.errors import UnreadableImageError

NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), dtype=np.uint8)
QUADRANTS = np.array([[[220, 30, 30], [30, 220, 30]], [[30, 30, 220], [220, 220, 30]]], np.uint8)
PHOTO = QUADRANTS.repeat(32, axis=0).repeat(48, axis=1)
# How a camera stores an upright scene under each orientation, from the EXIF standard.
STORED = {
    1: lambda scene: scene,
    2: np.fliplr,
    3: lambda scene: np.rot90(scene, 2),
    4: np.flipud,
    5: lambda scene: scene.swapaxes(0, 1),
    6: np.rot90,
    7: lambda scene: np.rot90(scene, 2).swapaxes(0, 1),
    8: lambda scene: np.rot90(scene, -1),
}


def assert_close(pixels, expected):
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).mean() < 5


def png_header(width, height, depth=8, colour=0, rows=b""):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    size = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + size) + chunk(b"IDAT" + rows)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tiff", "webp", "ppm"])
def test_lossless_formats_give_the_saved_pixels(tmp_path, suffix):
    Image.fromarray(NOISE).save(path := tmp_path / f"a.{suffix}", lossless=True)
    pixels = decode_image(path)
    np.testing.assert_array_equal(pixels, NOISE)
    assert pixels.dtype == np.uint8
    assert pixels.flags.writeable


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_exif_orientation_decodes_upright(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.ascontiguousarray(STORED[orientation](PHOTO)))
    stored.save(path := tmp_path / f"a.{suffix}", exif=exif, lossless=True, subsampling=0)
    assert_close(decode_image(path), PHOTO)


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic_decodes_upright_even_when_named_jpg(tmp_path, orientation):
    encoder = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.ascontiguousarray(STORED[orientation](PHOTO))
    heic = encoder.from_bytes("RGB", stored.shape[1::-1], stored.tobytes())
    heic.save(path := tmp_path / "a.jpg", quality=95, exif=exif.tobytes())
    assert_close(decode_image(path), PHOTO)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(UnreadableImageError):
        decode_image(path)


def test_damaged_exif_does_not_lose_the_photo(tmp_path):
    Image.fromarray(PHOTO).save(path := tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    np.testing.assert_array_equal(decode_image(path), PHOTO)


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [
        ("png", "u2", 65535),
        ("tiff", "u2", 65535),
        ("pgm", "u2", 65535),
        ("png", "u2", 1023),
        ("png", "u2", 4095),
        ("pgm", "u2", 4095),
        ("tiff", ">u2", 4095),
        ("tiff", "u2", 16383),
        ("tiff", "i4", 65535),
        ("tiff", "f4", 1),
    ],
)
def test_deep_grey_keeps_256_levels(tmp_path, suffix, dtype, white):
    ramp = np.arange(256)[None]
    Image.fromarray((ramp * white / 255).astype(dtype)).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(decode_image(path), np.dstack([ramp] * 3))


def test_12_bit_colour_keeps_256_levels(tmp_path):
    levels = (NOISE.astype(int) * 16 + 7).astype(">u2")
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in levels))
    (path := tmp_path / "a.png").write_bytes(png_header(40, 24, depth=16, colour=2, rows=rows))
    np.testing.assert_array_equal(decode_image(path), NOISE)


def test_a_dim_photo_stays_dim_where_its_depth_can_be_told(tmp_path):
    ramp = np.arange(1, 41, dtype=np.uint16)[None]
    Image.fromarray(ramp * 257).save(tmp_path / "widened.png")
    Image.fromarray(ramp * 16).save(tmp_path / "stated.tiff", tiffinfo={281: 4095})
    (tmp_path / "stated.pgm").write_bytes(b"P5 40 1 4095 " + (ramp * 16 + 8).astype(">u2").tobytes())
    Image.fromarray(ramp * 32).save(tmp_path / "a-third-of-12-bits.png")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(decode_image(path)[..., 0], ramp * (2 if "third" in path.name else 1))


def test_a_set_whose_photos_seem_to_differ_in_depth_is_reported(tmp_path, caplog):
    for name, peak in {"a": 4000, "b": 3000, "dark": 900}.items():
        Image.fromarray(np.array([[1, peak]], np.uint16)).save(tmp_path / f"{name}.png")
    [photos] = load_inputs([tmp_path], None)
    for row in range(3):
        assert not caplog.text
        photos.read(row)
    assert "dark.png has 10" in caplog.text


@pytest.mark.parametrize(("mode", "suffix"), [("P", "png"), ("P", "gif"), ("CMYK", "jpg"), ("CMYK", "tiff")])
def test_palette_and_cmyk_keep_their_colours(tmp_path, mode, suffix):
    image = Image.fromarray(PHOTO).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(path := tmp_path / f"a.{suffix}")
    assert_close(decode_image(path), PHOTO)


def test_alpha_is_blended_onto_white(tmp_path):
    alpha = np.random.default_rng(1).integers(0, 256, (24, 40, 1), dtype=np.uint8)
    Image.fromarray(np.dstack([NOISE, alpha])).save(path := tmp_path / "a.png")
    np.testing.assert_allclose(decode_image(path), NOISE * (alpha / 255) + (255 - alpha), atol=1)


@pytest.mark.parametrize(("mode", "hidden"), [("P", 0), ("L", 0), ("I;16", 0), ("RGB", (0, 0, 0))])
def test_a_transparent_colour_shows_white(tmp_path, mode, hidden):
    Image.new(mode, (4, 4), hidden).save(path := tmp_path / "a.png", transparency=hidden)
    assert (decode_image(path) == 255).all()


@pytest.mark.parametrize(("min_side", "height"), [(8, 8), (9, 16), (32, 32), (33, 64), (500, 64)])
def test_a_jpeg_is_scaled_down_no_further_than_asked(tmp_path, min_side, height):
    Image.fromarray(PHOTO).save(path := tmp_path / "a.jpg")
    assert decode_image(path, min_side).shape == (height, height * 3 // 2, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"])
@pytest.mark.parametrize("min_side", [None, 8])
def test_half_a_file_is_refused_by_name(tmp_path, kind, min_side):
    Image.fromarray(NOISE.repeat(4, axis=0)).save(stream := io.BytesIO(), kind)
    (path := tmp_path / "half.jpg").write_bytes(stream.getvalue()[: stream.tell() // 2])
    with pytest.raises(UnreadableImageError, match=r"half\.jpg"):
        decode_image(path, min_side)


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"hello", "not an image"), (None, "opened")])
def test_what_is_no_image_is_refused_by_name(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "odd.jpg").write_bytes(content)
    with pytest.raises(UnreadableImageError, match=rf"odd\.jpg .*{cause}"):
        decode_image(tmp_path / "odd.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [15_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (path := tmp_path / "huge.png").write_bytes(png_header(side, side))
    with pytest.raises(UnreadableImageError, match="megapixels"):
        decode_image(path)


def test_108_megapixels_decode_without_a_warning(tmp_path):
    Image.new("L", (12_000, 9_000), 90).save(path := tmp_path / "phone.jpg")
    with warnings.catch_warnings(action="error"):
        assert decode_image(path, 224).shape == (1125, 1500, 3)


def test_reading_a_photo_imports_nothing_heavy(tmp_path):
    Image.fromarray(PHOTO).save(path := tmp_path / "a.jpg")
    script = (
        "import sys; from voltakit.data.load import load_inputs; load_inputs(sys.argv[1:], None)[0].read(0);"
        "print(*{'torch', 'duckdb', 'sklearn', 'scipy', 'pi_heif', 'charset_normalizer'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == []
