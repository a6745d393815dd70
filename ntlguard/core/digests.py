"""The SHA-256 of a file, or of a folder: of the lines that `sha256sum` prints for its files, less hidden ones."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ntlguard.core.content import FileContent, pieces_of

Content = FileContent | Mapping[str, FileContent]
"""Of a file, or of a folder by its files' paths in it."""


def digest_of(content: Content) -> str:
    if isinstance(content, Mapping):
        return digest_of_listing({name: digest_of(data) for name, data in content.items()})
    digest = hashlib.sha256()
    for piece in pieces_of(content):
        digest.update(piece)
    return digest.hexdigest()


def digest_at(place: Path) -> str | None:
    """None where nothing can be read."""
    with suppress(OSError):
        if place.is_dir():
            names = (file.relative_to(place).as_posix() for file in place.rglob("*") if file.is_file())
            return digest_of_listing({name: digest_at(place / name) for name in names if "/." not in f"/{name}"})
        with place.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def digest_of_listing(digests: Mapping[str, str | None]) -> str:
    return digest_of(os.fsencode("".join(f"{digest}  {name}\n" for name, digest in sorted(digests.items()))))
