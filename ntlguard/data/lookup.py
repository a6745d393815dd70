"""From a DATA argument to a data set."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from ntlguard.core.errors import InputError, suggest
from ntlguard.core.files import PathLike, as_path, writing
from ntlguard.core.progress import note
from ntlguard.data.cache import cache_folder
from ntlguard.data.catalogue import DIGITS, ENTRIES, Entry, find_entry
from ntlguard.data.dataset import Dataset, Split
from ntlguard.data.download import download
from ntlguard.data.folder import Folder
from ntlguard.data.layout import read_any_layout, read_layout
from ntlguard.data.npz import read_npz, write_npz


def locate(data: PathLike, flag: str) -> Path | Entry:
    """A file, a folder, or a catalogue entry that can be fetched. Quick: nothing is read or downloaded."""
    text, path = os.fspath(data), as_path(data)
    entry = find_entry(text)
    if entry is None and (os.path.isfile(path) or path.suffix.lower() == ".npz"):
        if not os.path.isfile(path):
            raise InputError(f"{flag} {path}: no such file.", "Check the path.")
        return path.absolute()
    name = entry.name if entry else text
    local = {file.stem.casefold(): file for folder in reversed(_folders()) for file in folder.glob("*.npz")}
    if name.casefold() in local:
        return local[name.casefold()].absolute()
    if text and os.path.isdir(path) and (entry is None or entry.by_hand):
        return Path(os.path.abspath(path))
    if folder := _named_folder(name):
        return folder
    if entry is None:
        if os.sep in text:
            raise InputError(f"{flag} {path}: no such folder.", "Check the path.")
        names = [*(known.name for known in ENTRIES), *local]
        hint = suggest(text.casefold(), names) or suggest(text.upper(), [e.short for e in ENTRIES if e.short])
        raise InputError(
            f"{flag}: there is no data set '{text}'.{hint}",
            f"Give a folder, an .npz file or one of: {', '.join(dict.fromkeys(names))}.",
        )
    if entry.by_hand:
        raise InputError(
            f"{flag} {entry.name}: this set has no dependable download.",
            f"Get {entry.by_hand}; put its class folders in a folder named {entry.name}, and point NTLGUARD_DATA to "
            "the folder above that.",
        )
    return entry


def load_data(data: PathLike, flag: str, *, needs_labels: bool = True) -> Dataset | Folder:
    """Look in $NTLGUARD_DATA, then in the cache, then download."""
    found, text = locate(data, flag), os.fspath(data)
    entry = find_entry(text)
    if entry and os.path.isdir(text) and found != Path(os.path.abspath(text)):
        note(f"{flag} {text} means the named data set. For the folder of that name, write .{os.sep}{text}.")
    if isinstance(found, Path) and found.is_dir():
        layout = read_layout(found, flag) if needs_labels else read_any_layout(found, flag)
        named = entry is not None or not all(map(str.isdecimal, layout.classes))
        return Folder(name=str(found), flag=flag, layout=layout, named_classes=named)
    if isinstance(found, Path):
        return read_npz(found, entry.name if entry else str(found), needs_labels=needs_labels)
    if found.name == "digits":
        return _digits()
    if (folder := os.environ.get("NTLGUARD_DATA")) is not None:
        note(f"NTLGUARD_DATA ({folder}) holds no {found.name}.npz.")
    path = cache_folder() / f"{found.name}.npz"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():  # Another process may have fetched it while this one waited.
                write_npz(path, download(found, path.parent))
    return read_npz(path, found.name)


def load_with_any_labels(data: PathLike, flag: str) -> Dataset | Folder:
    """For work that needs no labels, but can use them."""
    found = locate(data, flag)
    if not (isinstance(found, Path) and found.is_dir()):
        with suppress(InputError):
            return load_data(data, flag)
    return load_data(data, flag, needs_labels=False)


def _named_folder(name: str) -> Path | None:
    chosen = os.environ.get("NTLGUARD_DATA")
    inner = as_path(chosen).glob("*") if chosen else ()
    return next((path.absolute() for path in inner if path.name.casefold() == name.casefold() and path.is_dir()), None)


def _folders() -> list[Path]:
    chosen = os.environ.get("NTLGUARD_DATA")
    return [as_path(chosen), cache_folder()] if chosen else [cache_folder()]


def _digits() -> Dataset:
    """scikit-learn's 1,797 digits, with every fifth of each class held out."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    everything = Split(np.rint(bunch.images[..., None] * 255 / 16).astype(np.uint8), bunch.target.astype(np.int64))
    test = np.sort(np.concatenate([np.flatnonzero(everything.labels == digit)[::5] for digit in range(10)]))
    train = np.setdiff1d(np.arange(len(everything)), test)
    return Dataset(name="digits", classes=DIGITS, train=everything.take(train), test=everything.take(test))
