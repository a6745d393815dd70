"""Finding and decoding image files. The same picture gives the same pixels, however it was saved."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ntlguard.core.errors import InputError, brief
from ntlguard.core.limits import MAX_IMAGE_PIXELS

# Pillow knows more formats, some of which start other programs.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
KINDS = "PNG, JPEG, WebP, BMP, TIFF, GIF or PPM"
SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# These are listed too, so that they are reported as unreadable instead of left out in silence.
_UNREAD_SUFFIXES = {".avif", ".heic", ".heif", ".jxl"}


class UnreadableImage(Exception):
    """Says why, but not which: the caller names all such files in one message."""


def images_under(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """In order of name. Hidden files, what archivers leave behind and other kinds of file are skipped."""
    real = folder.resolve()
    if real in _above:  # A link back to a parent.
        return
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(f"{folder}: the folder cannot be read ({error.strerror}). Check its permissions.") from error
    for name in names:
        path = folder / name
        if name.startswith(".") or name == "__MACOSX":
            continue
        if os.path.isdir(path):
            yield from images_under(path, _above | {real})
        elif path.suffix.lower() in SUFFIXES | _UNREAD_SUFFIXES:
            yield path


def decode(path: Path) -> NDArray[np.uint8]:
    """H x W x 3."""
    if not os.path.isfile(path):
        raise UnreadableImage("not a file")
    too_large = UnreadableImage(f"over {MAX_IMAGE_PIXELS // 10**6} million pixels")
    try:
        # Pillow warns of odd EXIF data, which does no harm, and of large images, which are refused here.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_IMAGE_PIXELS:
                raise too_large
            return as_rgb(picture)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UnreadableImage("not a known kind of image") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or brief(error)) from None


def as_rgb(picture: Image.Image) -> NDArray[np.uint8]:
    """Upright, 8 bits deep, and on white where it is transparent. `convert('RGB')` alone does none of these."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode == "F" or picture.mode.startswith("I"):
        values = np.nan_to_num(np.asarray(picture, np.float32))
        white = 65535 if picture.mode.startswith("I;16") or values.max() > 255 else 255
        if picture.mode == "F" and values.max() <= 1:
            white = 1
        picture = Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return np.asarray(picture.convert("RGB"))
