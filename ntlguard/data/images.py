"""Finding and decoding image files. The same picture gives the same pixels, however it was saved."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from ntlguard.core.errors import InputError, brief
from ntlguard.core.limits import MAX_HEADER_BYTES, MAX_IMAGE_PIXELS
from ntlguard.core.progress import note

# Pillow knows more formats, some of which start other programs.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
KINDS = "PNG, JPEG, WebP, AVIF, BMP, TIFF, GIF or PPM"
# The last three are listed so that they are reported as unreadable, instead of left out in silence.
SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp",
    ".heic", ".heif", ".jxl",
)  # fmt: skip
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_MOST_IN_A_MESSAGE = 50
_TURN = Image.Transpose
_UPRIGHT = {
    2: _TURN.FLIP_LEFT_RIGHT, 3: _TURN.ROTATE_180, 4: _TURN.FLIP_TOP_BOTTOM, 5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_270, 7: _TURN.TRANSVERSE, 8: _TURN.ROTATE_90,
}  # fmt: skip
# Resizing and sharpening push floats a little past their white.
_FLOAT_OVERSHOOT = 2
_DEPTH_SAMPLE, _DARK = 32, 16

# Pillow's own limit is 1 MB, and printers' colour profiles are larger.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MAX_HEADER_BYTES)


class UnreadableImage(Exception):
    """Says why, but not which: the caller names all such files in one message."""


def require_readable(problems: Sequence[str]) -> None:
    if not problems:
        return
    named = "; ".join(problems[:_MOST_IN_A_MESSAGE])
    if rest := problems[_MOST_IN_A_MESSAGE:]:
        for problem in rest:
            note(f"Cannot read {problem}")
        named += f"; and {len(rest):,} more, listed above"
    raise InputError(
        f"Cannot read {named}.", f"Remove {'it' if len(problems) == 1 else 'them'}, or save again as {KINDS}."
    )


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its folders and its images, by name. Hidden files, what archivers leave behind and other files are skipped."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(
            f"{folder}: the folder cannot be read ({error.strerror}).", "Check its permissions."
        ) from error
    folders, images = [], []
    for path in (folder / name for name in names if not name.startswith(".") and name not in _LITTER):
        if os.path.isdir(path):
            folders.append(path)
        elif path.suffix.lower() in SUFFIXES:
            images.append(path)
    return folders, images


def images_under(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """At any depth, in order of name."""
    real = folder.resolve()
    if real in _above:  # A link back to a parent.
        return
    folders, images = contents(folder)
    inner = set(folders)
    for path in sorted(folders + images, key=lambda path: path.name):
        if path in inner:
            yield from images_under(path, _above | {real})
        else:
            yield path


def decode(path: Path) -> NDArray[np.uint8]:
    """H x W x 3."""
    if not os.path.isfile(path):
        raise UnreadableImage("not a file")
    try:
        # Pillow warns of odd EXIF data, which does no harm, and of large images, which are refused here.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            return as_rgb(picture)
    except Image.DecompressionBombError:
        raise UnreadableImage(f"over {MAX_IMAGE_PIXELS // 10**6} million pixels") from None
    except MemoryError:
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("not a known kind of image") from None
    except Exception as error:  # A decoder that meets a damaged file can raise anything.
        raise UnreadableImage(getattr(error, "strerror", None) or brief(error)) from None


def as_rgb(picture: Image.Image) -> NDArray[np.uint8]:
    """Upright, 8 bits deep, and on white where it is transparent. `convert('RGB')` alone does none of these."""
    picture.load()  # That turns a TIFF already.
    # Pillow's exif_transpose also writes the tags again, which fails if a camera gave any of them a wrong type.
    if (turn := _UPRIGHT.get(picture.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        picture = picture.transpose(turn)
    if _is_deep(picture):
        values = np.nan_to_num(np.asarray(picture, np.float32))
        white = 65535 if picture.mode.startswith("I;16") or values.max() > 255 * _FLOAT_OVERSHOOT else 255
        if picture.mode == "F" and values.max() <= _FLOAT_OVERSHOOT:
            white = 1
        picture = Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return np.asarray(picture.convert("RGB"))


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode == "F" or picture.mode.startswith("I")


def warn_of_depth(files: Sequence[str | Path]) -> None:
    """A 16-bit file does not say that it holds only 8 or 12, and one picture alone may just be dark."""
    deep = []
    for file in files[:: len(files) // _DEPTH_SAMPLE + 1]:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as picture:
            if _is_deep(picture):
                deep.append((int(as_rgb(picture).max()), str(file)))
    if deep and max(deep)[0] <= _DARK:
        note(
            f"Warning: images such as {max(deep)[1]} are read as nearly black, since they have 16 bits and use 12 or "
            "fewer. Scale them to the full range, or save them with 8 bits."
        )
