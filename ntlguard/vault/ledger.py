"""Who got which copy, and when: a line of JSON each, in the private folder. Lines are only ever added."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, FiniteFloat

from ntlguard.core.errors import InputError
from ntlguard.core.files import parse_document, read_start, sync, write_atomic, writing
from ntlguard.core.progress import note
from ntlguard.vault.folder import Vault
from ntlguard.vault.keys.claim import Sha256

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


def read_ledger(vault: Vault) -> list[Entry]:
    return _read(vault)[0]


def customers_in(vaults: Iterable[Vault]) -> dict[str, list[str]]:
    """By the salt of the model that they got, in the order in which they first did."""
    found: dict[str, dict[str, None]] = {}
    for vault in vaults:
        for entry in read_ledger(vault):
            found.setdefault(entry.salt, {})[entry.customer] = None
    return {salt: list(names) for salt, names in found.items()}


def lost_ledger(vault: Vault) -> str | None:
    """What to say if copies were issued from this vault, and its ledger is gone."""
    if os.path.exists(vault.ledger) or not vault.issued.exists():
        return None
    return f"The ledger {vault.ledger} is missing, so its customers cannot be named. Restore it from your backup."


def _read(vault: Vault) -> tuple[list[Entry], int]:
    """Return the entries, and how many of the file's bytes hold them."""
    path, entries = vault.ledger, list[Entry]()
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
    def __init__(self, vault: Vault) -> None:
        self.path, self._issued = vault.ledger, vault.issued
        self.entries, self._whole = _read(vault)

    def add(self, entry: Entry) -> None:
        """It is on the disk when this returns."""
        with writing(self.path), open(self.path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.truncate(self._whole)
            file.seek(max(0, self._whole - 1))
            file.write(b"\n" * (file.read(1) not in b"\n") + entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
            if not self._whole:
                sync(self.path.parent)
            self._whole = file.tell()
        self.entries.append(entry)
        if not self._issued.exists():
            write_atomic(self._issued, b"")


@contextmanager
def open_ledger(vault: Vault) -> Iterator[Ledger]:
    """A second run waits for the first. The lock ends with its process, however that dies."""
    lock = FileLock(vault.ledger.with_suffix(".lock"))
    with writing(vault.ledger):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            note(f"Waiting for another run that is writing {vault.ledger}.")
            lock.acquire()
    try:
        yield Ledger(vault)
    finally:
        lock.release()
