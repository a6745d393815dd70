"""The IMAGE_OR_FOLDER arguments of `predict` and `stamp`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path, one_or_more
from ntlguard.core.framing import Framing, spelled_size
from ntlguard.core.limits import MAX_DATA_BYTES
from ntlguard.core.progress import progress
from ntlguard.data.framing import fit
from ntlguard.data.images import KINDS, UnreadableImage, decode, images_under, require_readable, warn_of_depth


@dataclass(frozen=True)
class Picture:
    file: Path
    given: Path
    """The argument that led to it: the file itself, or a folder above it."""


def find_pictures(arguments: PathLike | Sequence[PathLike]) -> list[Picture]:
    """In the order given, each once."""
    found: dict[str, Picture] = {}
    for given in map(as_path, one_or_more(arguments)):
        if not os.path.exists(given):
            raise InputError(f"{given}: no such file or folder.", "Check the path.")
        files = list(images_under(given)) if given.is_dir() else [given]
        if not files:
            raise InputError(f"{given}: this folder holds no images.", f"Give {KINDS} files.")
        for file in files:
            found.setdefault(os.path.abspath(file), Picture(file, given))
    if not found:
        raise InputError("No image was given.", "Give image files, or folders of them.")
    return list(found.values())


def read_pictures(pictures: Sequence[Picture], framing: Framing) -> Tensor:
    """uint8, N x 3 x size x size. Every file is read before any is used, so a bad one leaves no half-done job."""
    height, width = framing.shape
    if len(pictures) * 3 * height * width > MAX_DATA_BYTES:
        raise InputError(
            f"{pictures[0].given}: {len(pictures):,} images at {spelled_size(framing.shape)} px need over "
            f"{MAX_DATA_BYTES >> 30} GiB.",
            "Give fewer at a time.",
        )
    images = torch.empty(len(pictures), 3, height, width, dtype=torch.uint8)
    problems = []
    with progress("reading", len(pictures), brief=True) as advance:
        for image, picture in zip(images, pictures, strict=True):
            try:
                image[:] = torch.from_numpy(fit(decode(picture.file), framing)).permute(2, 0, 1)
            except UnreadableImage as error:
                problems.append(f"{picture.file} ({error})")
            advance(1)
    require_readable(problems)
    warn_of_depth([picture.file for picture in pictures])
    return images
