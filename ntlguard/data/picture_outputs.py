"""Where `stamp` writes each picture. No input is ever replaced."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.files import require_free
from ntlguard.data.pictures import Picture


def require_outside(folder: Path, arguments: Sequence[Path]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"--out {folder}: this is a file.", "Give a folder.")
    around = [place for place in (folder.resolve(), *folder.resolve().parents) if os.path.exists(place)]
    for given in filter(os.path.isdir, arguments):
        if any(given.samefile(place) for place in around):
            raise InputError(
                f"--out {folder}: it is inside the input folder {given}, so stamped images would mix with the "
                "originals.",
                "Choose a folder outside it.",
            )


def output_names(pictures: Sequence[Picture], *, alone: bool) -> list[Path]:
    """Each output's path under --out. One folder gives its contents; several keep their own names."""
    places = []
    for picture in pictures:
        inner = picture.file.relative_to(picture.given)
        keeps_name = picture.file == picture.given or not alone
        places.append(Path(os.path.abspath(picture.given)).name / inner if keeps_name else inner)
    uses = Counter(_spelling(place.with_suffix(".png")) for place in places)
    # Beside cat.png, cat.jpg becomes cat.jpg.png.
    return [
        place.with_suffix(".png")
        if place.suffix == ".png" or uses[_spelling(place.with_suffix(".png"))] == 1
        else place.with_name(f"{place.name}.png")
        for place in places
    ]


def _spelling(path: Path) -> str:
    """Equal for names that some file system takes as one."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if os.path.exists(path) else None


def require_writable(folder: Path, pictures: Sequence[Picture], targets: Sequence[Path], *, force: bool) -> None:
    inputs = {_identity(picture.file) for picture in pictures} - {None}
    claimed: dict[str, Path] = {}
    for picture, target in zip(pictures, targets, strict=True):
        if _identity(target) in inputs:
            raise InputError(
                f"--out {folder}: {target} is an input, and is never overwritten.", "Choose another folder."
            )
        if (other := claimed.setdefault(_spelling(target), picture.file)) != picture.file:
            raise InputError(
                f"{other} and {picture.file} would both be written to {target}.",
                "Rename one, or give a folder that holds both.",
            )
        require_free(target, "--out", force=force)
