"""From a DATA argument to a data set."""

import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from ntlguard.core.errors import InputError, suggest
from ntlguard.core.files import PathLike, as_path, read_start, writing
from ntlguard.core.progress import note
from ntlguard.data.cache import cache_folder
from ntlguard.data.catalogue import DIGITS, ENTRIES, Entry, find_entry
from ntlguard.data.dataset import NO_CLASSES, Dataset, Split, without_labels
from ntlguard.data.download import download
from ntlguard.data.folder import Folder
from ntlguard.data.forms.archive import unzipped
from ntlguard.data.forms.parquet import parquet_files, read_parquet
from ntlguard.data.forms.table import read_table
from ntlguard.data.forms.tree import EXPECTED, read_tree
from ntlguard.data.images import SUFFIXES, images_under
from ntlguard.data.layout import Layout
from ntlguard.data.npz import read_npz, write_npz

_FORMS = "a folder, or a .zip, .csv, .parquet or .npz file"
_FILES = (".csv", ".npz", ".parquet", ".tsv", ".txt", ".zip")
_WORKBOOKS = (".csv", ".ods", ".xlsm", ".xlsx")
_OTHER_ARCHIVES = (".7z", ".bz2", ".gz", ".rar", ".tar", ".tgz", ".xz")


def locate(data: PathLike, flag: str) -> Path | Entry:
    """A file, a folder, or a catalogue entry that can be fetched. Quick: nothing is read or downloaded."""
    text, path = os.fspath(data), as_path(data)
    entry = find_entry(text)
    if entry is None and (os.path.isfile(path) or (path.suffix.lower() in _FILES and not path.is_dir())):
        if not os.path.isfile(path):
            raise InputError(f"{flag} {path}: no such file.", "Check the path.")
        return path.absolute()
    name = entry.name if entry else text
    local = {file.stem.casefold(): file for folder in reversed(_folders()) for file in folder.glob("*.npz")}
    if name.casefold() in local:
        return local[name.casefold()].absolute()
    if text and os.path.isdir(path) and (entry is None or entry.by_hand):
        return Path(os.path.abspath(path))
    if found := named_folder(name):
        return found
    if entry is None:
        if os.sep in text:
            raise InputError(f"{flag} {path}: no such folder.", "Check the path.")
        names = [*(known.name for known in ENTRIES), *local]
        hint = suggest(text.casefold(), names) or suggest(text.upper(), [e.short for e in ENTRIES if e.short])
        raise InputError(
            f"{flag}: there is no data set '{text}'.{hint}",
            f"Give {_FORMS}, or one of: {', '.join(dict.fromkeys(names))}.",
        )
    if entry.by_hand:
        raise InputError(
            f"{flag} {entry.name}: this set has no dependable download.",
            f"Get {entry.by_hand}; put its class folders in a folder named {entry.name}, and point NTLGUARD_DATA to "
            "the folder above that.",
        )
    return entry


def load_data(data: PathLike, flag: str, *, needs_labels: bool = True) -> Dataset | Folder:
    """Look in $NTLGUARD_DATA, then in the cache, then download. Data without labels has the classes NO_CLASSES."""
    found, text = locate(data, flag), os.fspath(data)
    entry = find_entry(text)
    if entry and os.path.isdir(text) and found != Path(os.path.abspath(text)):
        note(f"{flag} {text} means the named data set. For the folder of that name, write .{os.sep}{text}.")
    if isinstance(found, Path) and _is_npz(found):
        return read_npz(found, entry.name if entry else str(found), needs_labels=needs_labels)
    if isinstance(found, Path):
        layout, unpacked = _layout(found, f"{flag} {found}")
        if needs_labels and layout.classes == NO_CLASSES:
            is_tree = found.is_dir() or zipfile.is_zipfile(found)
            raise InputError(
                f"{flag} {found}: its images {'are in no class folder' if is_tree else 'have no labels'}, and this "
                "job needs their classes.",
                EXPECTED if is_tree else "Give every image one, in a column headed 'label'.",
            )
        named = entry is not None or not all(map(str.isdecimal, layout.classes))
        return Folder(
            name=str(found),
            flag=flag,
            layout=layout,
            named_classes=named,
            unpacked=unpacked,
            needs_held_out=needs_labels,
        )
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
    if not (isinstance(found, Path) and _is_npz(found)):
        return load_data(data, flag, needs_labels=False)
    with suppress(InputError):
        return load_data(data, flag)
    return without_labels(read_npz(found, str(found), needs_labels=False))


def _is_npz(path: Path) -> bool:
    if path.suffix.lower() == ".npz" or not zipfile.is_zipfile(path):
        return path.suffix.lower() == ".npz" and path.is_file()
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
        return "x_train.npy" in archive.namelist()
    return False


def _layout(path: Path, origin: str) -> tuple[Layout, Path | None]:
    """Return the layout, and where its files were unpacked to."""
    if path.is_dir():
        files = [] if any(images_under(path)) else parquet_files(path, origin)
        return read_parquet(files, origin) if files else (read_tree(path, origin), None)
    start, suffix = read_start(path, 64, "data set"), path.suffix.lower()
    if start.startswith(b"PAR1") or suffix == ".parquet":
        return read_parquet([path], origin)
    if suffix == ".zip" or (start.startswith(b"PK\x03\x04") and suffix not in _WORKBOOKS):
        folder = unzipped(path, origin)
        return read_tree(folder, origin), folder
    if suffix in SUFFIXES or suffix in _OTHER_ARCHIVES:
        raise InputError(
            f"{origin}: this is {'one image' if suffix in SUFFIXES else 'an archive, but no zip'}.", f"Give {_FORMS}."
        )
    return read_table(path, origin), None


def named_folder(name: str) -> Path | None:
    """A folder in $NTLGUARD_DATA, or a zip that is there or one folder further down."""
    if not (chosen := os.environ.get("NTLGUARD_DATA")):
        return None
    root = as_path(chosen)
    found = [(path.name, path) for path in root.glob("*/")]
    found += [(path.stem, path) for pattern in ("*.zip", "*/*.zip") for path in sorted(root.glob(pattern))]
    return next((path.absolute() for own, path in found if own.casefold() == name.casefold()), None)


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
