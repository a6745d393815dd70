"""A zip file of a folder."""

import lzma
import shutil
import zipfile
import zlib
from functools import partial
from pathlib import Path, PureWindowsPath

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import as_text
from ntlguard.core.progress import progress
from ntlguard.data.forms.unpacked import require_within_limits, unpacked
from ntlguard.data.images import SUFFIXES, contents

_ENCRYPTED, _UTF8 = 0x1, 0x800
_DAMAGED = (
    zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, ValueError,
    FileExistsError, NotADirectoryError, IsADirectoryError,
)  # fmt: skip


def unzipped(path: Path, origin: str) -> Path:
    """Its images, in the cache. The whole list of its files is checked before any is unpacked."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            require_within_limits(sum(member.file_size for member in members), len(members), origin)
            places = _places(members, origin)
            folder = unpacked([path], sum(member.file_size for member in places), partial(_unzip, archive, places))
    except _DAMAGED as error:
        raise InputError(f"{origin}: the zip file is damaged ({brief(error)}).", "Copy or make it again.") from error
    # Zipping a folder puts everything into one of its name.
    while (inside := contents(folder)) and len(inside[0]) == 1 and not inside[1]:
        folder = inside[0][0]
    return folder


def _places(members: list[zipfile.ZipInfo], origin: str) -> dict[zipfile.ZipInfo, Path]:
    # Most programs write names in their system's encoding, and do not say so.
    unmarked = [member for member in members if not member.flag_bits & _UTF8 and not member.filename.isascii()]
    spelled = as_text(
        b"\n".join(member.filename.encode("cp437", "replace").replace(b"\n", b" ") for member in unmarked), origin
    )
    names = dict(zip(unmarked, spelled.split("\n"), strict=False))
    places = {}
    for member in members:
        name = PureWindowsPath(names.get(member, member.filename))  # It takes both kinds of slash.
        if name.anchor or ".." in name.parts:
            raise InputError(
                f"{origin}: it holds a path outside itself ({member.filename[:80]}), so nothing was unpacked.",
                "Zip the folder again, from the folder above it.",
            )
        if member.flag_bits & _ENCRYPTED:
            raise InputError(f"{origin}: it needs a password.", "Unpack it, and give the folder.")
        if name.suffix.lower() in SUFFIXES and not member.is_dir():
            places[member] = Path(*name.parts)
    return places


def _unzip(archive: zipfile.ZipFile, places: dict[zipfile.ZipInfo, Path], folder: Path) -> None:
    with progress("unpacking", len(places), brief=True) as advance:
        for member, place in places.items():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, (folder / place).open("wb") as file:
                shutil.copyfileobj(source, file)
            advance(1)
