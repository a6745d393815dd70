"""Unpack an archive that anybody may have made: an app, a wheel, a zip or tar file, or one compressed file."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import read_start
from ntlguard.core.limits import ANY_FILE_BYTES, EXPANSION, MAX_MEMBERS, MAX_MODEL_BYTES
from ntlguard.formats.refusals import GET_AGAIN, Room
from ntlguard.formats.spool import using_the_cache
from ntlguard.formats.zips import ZIP_ERRORS, ZIP_START

BY_HAND = "Unpack it yourself, and give the model that is in it."
_COMPRESSED: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_TAR = slice(257, 262)
_ERRORS = (*ZIP_ERRORS, tarfile.TarError, zlib.error, lzma.LZMAError, RuntimeError, OverflowError)
_ENCRYPTED, _CHUNK = 0x01, 2**20


def is_compressed(path: Path) -> bool:
    return read_start(path, 64, "archive").startswith(tuple(_COMPRESSED))


def is_archive(path: Path) -> bool:
    if not path.is_file():
        return False
    start = read_start(path, 512, "archive")
    # A MediaPipe task has a few bytes before its first member.
    return start[_TAR] == b"ustar" or is_compressed(path) or (ZIP_START in start[:64] and _is_zip(path))


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]
    """None for one that cannot be unpacked."""


class Unpacker:
    """Its limits hold for an archive together with all those inside it."""

    def __init__(self, size: int) -> None:
        self._room, self._members = Room(size), 0

    def decompress(self, source: Path, target: Path, shown: Path) -> None:
        """`shown` names the source in messages."""
        start = read_start(source, 64, "archive")
        opener = next(opener for magic, opener in _COMPRESSED.items() if start.startswith(magic))
        with _reading(shown):
            file = opener(source)
        with file:
            self._write(file, target, shown, is_counted=False)

    def unpack(self, source: Path, folder: Path, shown: Path) -> list[str]:
        """Return the names of the members that could not be unpacked. Links and devices are left out."""
        with _reading(shown):
            is_tar = read_start(source, 512, "archive")[_TAR] == b"ustar"
            archive = tarfile.open(source, "r:") if is_tar else zipfile.ZipFile(source)  # noqa: SIM115
        with archive:
            with _reading(shown):
                members = list(self._checked(archive, shown))
            skipped = []
            for number, member in enumerate(members):
                with _reading(shown):
                    file = member.open()
                if file is None:
                    skipped.append(member.name)
                    continue
                with file:
                    self._write(file, _place_for(folder, member.name, number), shown, is_counted=True)
        return skipped

    def _checked(self, archive: tarfile.TarFile | zipfile.ZipFile, shown: Path) -> Iterator[_Member]:
        for name, member in _members_of(archive):
            self._members += 1
            if self._members > MAX_MEMBERS:
                raise InputError(f"{shown}: it has over {MAX_MEMBERS:,} members.", BY_HAND)
            if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                raise InputError(f"{shown}: its member {name[:80]} would be written outside it.", BY_HAND)
            if member:
                self._take(member.size, shown)
                yield member

    def _write(self, file: IO[bytes], target: Path, shown: Path, *, is_counted: bool) -> None:
        with using_the_cache():
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as copy:
                while True:
                    with _reading(shown):
                        chunk = file.read(_CHUNK)
                    if not chunk:
                        return
                    self._take(0 if is_counted else len(chunk), shown)
                    copy.write(chunk)

    def _take(self, size: int, shown: Path) -> None:
        if size < 0 or not self._room.has(size):
            raise InputError(
                f"{shown}: it unpacks to more than the limit, which is {ANY_FILE_BYTES >> 20} MiB and {EXPANSION} "
                f"times its size, and at most {MAX_MODEL_BYTES >> 30} GiB.",
                BY_HAND,
            )


def _is_zip(path: Path) -> bool:
    try:
        return zipfile.is_zipfile(path)
    except ZIP_ERRORS:
        return False


def _members_of(archive: tarfile.TarFile | zipfile.ZipFile) -> Iterator[tuple[str, _Member | None]]:
    if isinstance(archive, tarfile.TarFile):
        for entry in archive:
            yield (
                entry.name,
                _Member(entry.name, entry.size, partial(archive.extractfile, entry)) if entry.isfile() else None,
            )
        return
    for info in archive.infolist():
        # The other methods can unpack a few bytes to gigabytes in one step.
        is_plain = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) and not info.flag_bits & _ENCRYPTED
        member = _Member(info.filename, info.file_size, partial(archive.open, info) if is_plain else lambda: None)
        yield info.filename, None if info.filename.endswith("/") else member


def _place_for(folder: Path, name: str, number: int) -> Path:
    """A name that is taken, or that the disk cannot hold, must not hide a member."""
    place = folder.joinpath(*PureWindowsPath(name).parts)
    try:
        if place != folder and len(place.parts) - len(folder.parts) < 64:
            place.parent.mkdir(parents=True, exist_ok=True)
            place.touch(exist_ok=False)
            place.unlink()
            return place
    except (OSError, ValueError):
        pass
    while (place := folder / f"member {number}").exists():
        number += MAX_MEMBERS
    return place


@contextmanager
def _reading(shown: Path) -> Iterator[None]:
    try:
        yield
    except _ERRORS as error:
        raise InputError(f"{shown}: the archive is cut short or damaged ({brief(error)}).", GET_AGAIN) from error
