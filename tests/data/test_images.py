"""The same picture gives the same pixels, however it was saved."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ntlguard.data.images import UnreadableImage, decode, images_under

COLOUR = np.random.default_rng(0).integers(0, 256, (8, 12, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def saved(picture, name, **options):
    picture.save(name, **options)
    return decode(Path(name))


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.tiff", "a.webp", "a.ppm", "猫 [1].png"])
def test_lossless_formats(name):
    assert np.array_equal(saved(Image.fromarray(COLOUR), name, lossless=True), COLOUR)


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.webp"])
def test_exif_rotation(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(saved(Image.fromarray(np.rot90(COLOUR)), name, exif=exif, lossless=True), COLOUR)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (GREY, "a.png"),
        (GREY, "a.gif"),
        (GREY.astype(np.uint16) * 257, "a.png"),
        (GREY.astype(np.uint16) * 257, "a.tiff"),
        (GREY.astype(np.uint16) * 257, "a.pgm"),
        (GREY.astype(np.float32) / 255, "a.tiff"),
    ],
)
def test_grey_at_any_depth(values, name):
    assert np.array_equal(saved(Image.fromarray(values), name), np.stack([GREY] * 3, -1))


def test_palette_and_cmyk():
    palette = Image.fromarray(COLOUR).quantize(96)
    assert np.array_equal(saved(palette, "a.png"), np.asarray(palette.convert("RGB")))
    assert np.array_equal(saved(Image.fromarray(COLOUR).convert("CMYK"), "a.tiff"), COLOUR)


def test_black_ink_on_nothing_is_black_on_white():
    ink = np.zeros((8, 12, 4), np.uint8)
    ink[..., 3] = GREY
    assert np.array_equal(saved(Image.fromarray(ink), "a.png")[..., 1], 255 - GREY)


@pytest.mark.parametrize("side", [9000, 60000])
def test_a_huge_image_is_refused_by_its_header(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    Path("huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"") + chunk(b"IEND", b""))
    with pytest.raises(UnreadableImage, match="64 million pixels"):
        decode(Path("huge.png"))


def test_litter_is_skipped_and_a_loop_of_links_ends():
    litter = [".DS_Store", "._a.png", "__MACOSX/a.png", ".ipynb_checkpoints/a.png", "Thumbs.db", "notes.txt"]
    for name in [*litter, "b.JPG", "a/c.png"]:
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).touch()
    Path("in/a/up").symlink_to("..")
    assert list(images_under(Path("in"))) == [Path("in/a/c.png"), Path("in/b.JPG")]
