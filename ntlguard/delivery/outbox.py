"""The folder that copies are written to. A copy appears whole or not at all, and only after its line in the ledger."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ntlguard.core.digests import Content, digest_at
from ntlguard.core.errors import InputError
from ntlguard.core.files import place_folder, require_free, require_own_folder, sync, write_atomic, writing
from ntlguard.core.gitignore import keep_out_of_git
from ntlguard.delivery.customers import Customer
from ntlguard.delivery.master import Master
from ntlguard.vault.ledger import Entry


@dataclass(frozen=True)
class Outbox:
    folder: Path
    master: Master

    def unsealed(self, customer: Customer) -> Path:
        return self.folder / (customer.stem + "".join(self.master.stored.suffixes[:1]))

    def place_of(self, customer: Customer) -> Path:
        plain = self.unsealed(customer)
        ending = ".age" if self.master.stored.suffixes else ".tar.age"
        return plain.with_name(plain.name + ending) if customer.recipient else plain

    def holds(self, customer: Customer, entries: Iterable[Entry]) -> Entry | None:
        """The customer's entry whose very file is there already."""
        fitting = {entry.sha256: entry for entry in entries if entry.recipient == customer.recipient}
        return fitting.get(digest_at(self.place_of(customer)) or "") if fitting else None

    def require_free(self, customer: Customer, *, force: bool) -> None:
        place, stored = self.place_of(customer), self.master.stored
        if place.resolve() == stored.path.resolve() or (place.exists() and place.samefile(stored.path)):
            raise InputError(f"--out {self.folder}: {place} is the model itself.", "Choose another folder.")
        files = [place] if stored.suffixes or customer.recipient else stored.targets(place)
        if files != [place]:
            require_own_folder(place, files)
        for file in files:
            require_free(file, "--out", force=force)

    def keep_out_of_git(self, customers: Iterable[Customer], entries: Iterable[Entry]) -> None:
        """List the whole folder, or each copy if anything else lies in there."""
        places = list(map(self.place_of, customers))
        copies, folder = {place.name for place in places} | {entry.file for entry in entries}, self.folder.resolve()
        is_shared = any(path.name not in copies for path in folder.glob("[!.]*"))
        keep_out_of_git(*places if is_shared or Path.cwd().resolve().is_relative_to(folder) else [folder])

    @contextmanager
    def staging(self) -> Iterator[None]:
        """Only under the ledger's lock, since it clears what a killed run has left."""
        shutil.rmtree(self._stage, ignore_errors=True)
        try:
            yield
        finally:
            shutil.rmtree(self._stage, ignore_errors=True)

    def write(self, customer: Customer, content: Content) -> None:
        place = self.place_of(customer)
        staged, earlier = self._stage / place.name, self._stage / ".earlier"
        files = (
            {staged: content} if isinstance(content, bytes) else {staged / name: data for name, data in content.items()}
        )
        for path, data in files.items():
            write_atomic(path, data, name=place)
        with writing(place):
            if place.is_dir():
                place.rename(earlier)
            if staged.is_dir():
                place_folder(staged, place)
            else:
                staged.replace(place)
                sync(place.parent)
        shutil.rmtree(earlier, ignore_errors=True)

    @property
    def _stage(self) -> Path:
        return self.folder / f".{self.master.claim.commitment[:16]}.part"


def require_outbox(folder: Path, model: Path) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"--out {folder}: this is a file, and the copies go into a folder.", "Choose another name.")
    for place in (folder.resolve(), *folder.resolve().parents):
        if place == model.resolve() or (place.suffix == ".private" and (place / "key.json").exists()):
            raise InputError(f"--out {folder}: it lies in {place}, which no customer may get.", "Choose another place.")
