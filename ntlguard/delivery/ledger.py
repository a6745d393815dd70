"""Who got which copy, and when: a line of JSON each, in the private folder. Lines are only ever added."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, FiniteFloat

from ntlguard.core.errors import InputError
from ntlguard.core.files import parse_document, read_start, writing
from ntlguard.core.progress import note
from ntlguard.keys.claim import Sha256
from ntlguard.workspace.folder import Workspace

FORMAT_VERSION = 1
_RESTORE = "Restore the ledger from your backup, or mend that line. A customer who is not in it cannot be named."


class Entry(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    customer: str = Field(min_length=1)
    issued: datetime
    file: str
    """The copy's name."""
    sha256: Sha256
    """Of the file as it was written. For a folder, of the lines that `sha256sum *` prints in it."""
    tensor_digest: Sha256
    recipient: str | None
    model: Sha256
    """The tensor digest of the marked model."""
    salt: Sha256
    strengths: dict[str, FiniteFloat]
    """By the kinds of evidence. Every copy of one model has the same."""


def read_ledger(home: Workspace) -> list[Entry]:
    return _read(home)[0]


def customers_in(homes: Iterable[Workspace]) -> dict[str, list[str]]:
    """By the salt of the model that they got, in the order in which they first did."""
    found: dict[str, dict[str, None]] = {}
    for home in {it.private.resolve(): it for it in homes}.values():
        for entry in read_ledger(home):
            found.setdefault(entry.salt, {})[entry.customer] = None
    return {salt: list(names) for salt, names in found.items()}


def _read(home: Workspace) -> tuple[list[Entry], int]:
    """And how many of the file's bytes hold them."""
    path, entries = home.ledger, list[Entry]()
    content = read_start(path, os.path.getsize(path), "ledger") if os.path.exists(path) else b""
    lines = content.split(b"\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                entries.append(
                    parse_document(line, Entry, path=path, kind="ledger", newest=FORMAT_VERSION, remedy=_RESTORE)
                )
        except InputError as error:
            # A run was killed, or the disk filled, in the middle of the last line. So its copy was never written.
            if number == len(lines) and not line.rstrip().endswith(b"}}"):
                return entries, len(content) - len(line)
            raise InputError(f"{error.cause.removesuffix('.')}, in line {number}.", error.remedy) from None
    return entries, len(content)


class Ledger:
    def __init__(self, home: Workspace) -> None:
        self.path = home.ledger
        self.entries, self._whole = _read(home)

    def add(self, entry: Entry) -> None:
        """It is on the disk when this returns."""
        with writing(self.path), open(self.path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.truncate(self._whole)
            file.seek(max(0, self._whole - 1))
            file.write(b"\n" * (file.read(1) not in b"\n") + entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
            if not self._whole and os.name == "posix":  # A new file outlasts a power cut only once its folder does.
                folder = os.open(self.path.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
            self._whole = file.tell()
        self.entries.append(entry)


@contextmanager
def open_ledger(home: Workspace) -> Iterator[Ledger]:
    """A second run waits for the first. The lock ends with its process, however that dies."""
    lock = FileLock(home.ledger.with_suffix(".lock"))
    with writing(home.ledger):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            note(f"Waiting for another run that is writing {home.ledger}.")
            lock.acquire()
    try:
        yield Ledger(home)
    finally:
        lock.release()
