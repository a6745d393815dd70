"""Put a licensee's stamp on image files."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ntlguard.api.failures import reporting_memory
from ntlguard.api.load import open_model
from ntlguard.api.pictures import Picture, find_pictures, read_pictures
from ntlguard.augment.framing import with_margin
from ntlguard.augment.pixels import as_png
from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path, one_or_more, require_free, write_atomic
from ntlguard.core.framing import Framing
from ntlguard.core.progress import progress
from ntlguard.core.results import StampedFile, StampResult
from ntlguard.keys.key import read_authorization_key
from ntlguard.keys.patterns import add_patch, stamp_patch


@reporting_memory()
def stamp(
    images: PathLike | Sequence[PathLike],
    *,
    key: PathLike,
    out: PathLike,
    model: PathLike | None = None,
    force: bool = False,
) -> StampResult:
    """Write each image into the folder `out` as a PNG at the key's size, with the key's stamp.

    `model` gives its own resize and crop, in place of a plain stretch. `force` replaces earlier outputs.
    An input is never replaced.
    """
    secret = read_authorization_key(as_path(key))
    framing = Framing(size=secret.size) if model is None else open_model(model, key)[0].spec.preprocessing
    folder = as_path(out)
    arguments = [as_path(argument) for argument in one_or_more(images)]
    _require_outside(folder, arguments)
    pictures = find_pictures(arguments)
    targets = [folder / name for name in _names(pictures, alone=len(set(arguments)) == 1)]
    _require_writable(folder, pictures, targets, force=force)

    pixels, patch = read_pictures(pictures, framing), stamp_patch(secret)
    with progress("stamping", len(targets), brief=True) as advance:
        for image, target in zip(pixels, targets, strict=True):
            write_atomic(target, as_png(with_margin(add_patch(image, patch), framing)))
            advance(1)
    files = [StampedFile(file=picture.file, stamped=target) for picture, target in zip(pictures, targets, strict=True)]
    return StampResult(out=folder, size=framing.side, images=len(files), files=files)


def _require_outside(folder: Path, arguments: Sequence[Path]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"--out {folder}: this is a file. Give a folder.")
    around = [place for place in (folder.resolve(), *folder.resolve().parents) if os.path.exists(place)]
    for given in filter(os.path.isdir, arguments):
        if any(given.samefile(place) for place in around):
            raise InputError(
                f"--out {folder}: it is inside the input folder {given}, so stamped images would mix with the "
                "originals. Choose a folder outside it."
            )


def _names(pictures: Sequence[Picture], *, alone: bool) -> list[Path]:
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


def _require_writable(folder: Path, pictures: Sequence[Picture], targets: Sequence[Path], *, force: bool) -> None:
    inputs = {_identity(picture.file) for picture in pictures} - {None}
    claimed: dict[str, Path] = {}
    for picture, target in zip(pictures, targets, strict=True):
        if _identity(target) in inputs:
            raise InputError(f"--out {folder}: {target} is an input, and is never overwritten. Choose another folder.")
        if (other := claimed.setdefault(_spelling(target), picture.file)) != picture.file:
            raise InputError(
                f"{other} and {picture.file} would both be written to {target}. "
                "Rename one, or give a folder that holds both."
            )
        require_free(target, "--out", force=force)
