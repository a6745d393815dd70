"""Which files of a folder are training or held-out images, and of which class. Nothing is decoded."""

import os
import unicodedata
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_CLASSES, MAX_FOLDER_IMAGES
from ntlguard.core.progress import note
from ntlguard.data.classes import listing
from ntlguard.data.dataset import NO_CLASSES
from ntlguard.data.images import KINDS, contents, images_under

_TRAINING = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation")
_EXPECTED = "Put each class's images in a folder of its name, as in train/cat/1.jpg and val/cat/2.jpg."


@dataclass(frozen=True)
class Part:
    folder: Path
    files: dict[str, list[str]]
    """By class name."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    classes: tuple[str, ...]
    train: Part | None
    test: Part | None
    """None: `train` is still to be split."""


def read_layout(root: Path, flag: str) -> Layout:
    inner = [path for path in contents(root)[0] if path.name.casefold() in _TRAINING + _HELD_OUT]
    named = {path.name.casefold(): path for path in inner}
    training, held_out = ([named[name] for name in names if name in named] for names in (_TRAINING, _HELD_OUT))
    # A class can be called 'train' too.
    is_split = any(map(_has_classes, inner)) and (bool(training and held_out) or inner == _with_images(root))
    train: Part | None
    if is_split:
        train = _part(training[0], flag) if training else None
        test = _part(next(filter(_has_classes, held_out), held_out[0]), flag) if held_out else None
        used = [part.folder for part in (train, test) if part]
        if unused := [path.name for path in _with_images(root) if path not in used]:
            note(f"Not using {listing(unused)} in {root}.")
    elif training and held_out and len(_with_images(root)) <= len(inner):
        raise InputError(f"{flag} {root}: {training[0].name} and {held_out[0].name} hold no class folders.", _EXPECTED)
    else:
        whole = _part(root, flag)
        train, test = (None, whole) if root.name.casefold() in _HELD_OUT else (whole, None)
    # The order of torchvision's ImageFolder, which the user's own model is likely to have.
    spellings = sorted(name for part in (train, test) if part for name in part.files)
    classes = tuple(dict.fromkeys(map(class_name, spellings)))
    _require_few_classes(len(classes), root, flag)
    return Layout(classes=classes, train=train, test=test)


def read_any_layout(root: Path, flag: str) -> Layout:
    """Class folders if there are any, or else images with no labels."""
    folders, loose = contents(root)
    is_split = all(path.name.casefold() in _TRAINING + _HELD_OUT for path in folders)
    if not (loose and not _with_images(root)) and (any(map(_has_classes, folders)) or not is_split):
        return read_layout(root, flag)
    files = [str(file) for file in islice(images_under(root), MAX_FOLDER_IMAGES + 1)]
    if not 0 < len(files) <= MAX_FOLDER_IMAGES:
        raise InputError(
            f"{flag} {root}: it holds no images, or too many.", f"Give 1 to {MAX_FOLDER_IMAGES:,} ({KINDS})."
        )
    return Layout(classes=NO_CLASSES, train=Part(root, {NO_CLASSES[0]: files}), test=None)


def class_name(folder_name: str) -> str:
    """macOS spells accents apart from their letters, and old archives hold names that are not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(folder_name).decode(errors="backslashreplace"))


def _with_images(folder: Path) -> list[Path]:
    return [inner for inner in contents(folder)[0] if any(images_under(inner))]


def _has_classes(folder: Path) -> bool:
    return any(any(images_under(inner)) for inner in contents(folder)[0])


def _part(folder: Path, flag: str) -> Part:
    folders, loose = contents(folder)
    _require_few_classes(len(folders), folder, flag)
    files, room = {}, MAX_FOLDER_IMAGES
    for inner in folders:
        if found := [str(file) for file in islice(images_under(inner), room + 1)]:
            files[inner.name] = found
        room -= len(found)
        if room < 0:
            raise InputError(f"{flag} {folder}: it holds over {MAX_FOLDER_IMAGES:,} images.", "Use fewer.")
    if not files:
        cause = "its images are in no class folder" if loose else f"it is empty of images ({KINDS})"
        raise InputError(f"{flag} {folder}: {cause}.", _EXPECTED)
    if loose:
        note(f"Skipping the images of {folder} that are in no class folder: {listing([file.name for file in loose])}.")
    return Part(folder, files)


def _require_few_classes(count: int, folder: Path, flag: str) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"{flag} {folder}: it has {count:,} class folders.", f"Use at most {MAX_CLASSES:,}.")
