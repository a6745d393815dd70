"""The folder that copies are written to. A copy appears whole or not at all, and only after its line in the ledger."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ntlguard.core.content import FileContent
from ntlguard.core.digests import Content, digest_at, digest_of_listing
from ntlguard.core.errors import InputError
from ntlguard.core.files import place_folder, require_free, require_own_folder, sync, write_atomic, writing
from ntlguard.core.gitignore import keep_out_of_git
from ntlguard.delivery.customers import Customer
from ntlguard.delivery.master import Master
from ntlguard.delivery.sealing import as_tar, seal
from ntlguard.vault.ledger import Entry


@dataclass(frozen=True)
class Outbox:
    folder: Path
    master: Master

    def unsealed(self, customer: Customer) -> Path:
        return self.folder / (customer.stem + "".join(self.master.stored.suffixes[:1]))

    def place_of(self, customer: Customer) -> Path:
        plain = self.unsealed(customer)
        ending = ".age" if self.master.stored.targets(plain) == [plain] else ".tar.age"
        return plain.with_name(plain.name + ending) if customer.recipient else plain

    def files_of(self, customer: Customer) -> list[Path]:
        """A file may have another beside it, as a large ONNX model has its data."""
        place = self.place_of(customer)
        return [place] if customer.recipient else self.master.stored.targets(place)

    def content_of(self, customer: Customer, files: Mapping[Path, FileContent]) -> Content:
        """Return one file's, or several by their paths in the copy's folder or else in the outbox."""
        plain = self.unsealed(customer)
        if list(files) == [plain]:
            return seal(files[plain], customer.recipient) if customer.recipient else files[plain]
        top = self.folder if customer.recipient or self.master.stored.suffixes else plain
        several = {path.relative_to(top).as_posix(): content for path, content in files.items()}
        return seal(as_tar(several), customer.recipient) if customer.recipient else several

    def holds(self, customer: Customer, entries: Iterable[Entry]) -> Entry | None:
        """The customer's entry whose very file is there already."""
        fitting = {entry.sha256: entry for entry in entries if entry.recipient == customer.recipient}
        if not fitting:
            return None
        if self.master.stored.suffixes and len(files := self.files_of(customer)) > 1:
            return fitting.get(digest_of_listing({file.name: digest_at(file) for file in files}))
        return fitting.get(digest_at(self.place_of(customer)) or "")

    def require_free(self, customer: Customer, *, force: bool) -> None:
        place, stored = self.place_of(customer), self.master.stored
        if place.resolve() == stored.path.resolve() or (place.exists() and place.samefile(stored.path)):
            raise InputError(f"--out {self.folder}: {place} is the model itself.", "Choose another folder.")
        if place not in (files := self.files_of(customer)):
            require_own_folder(place, files)
        for file in files:
            require_free(file, "--out", force=force)

    def keep_out_of_git(self, customers: Iterable[Customer], entries: Iterable[Entry]) -> None:
        """List the whole folder, or each copy if anything else lies in there."""
        is_folder = not self.master.stored.suffixes
        each = ([self.place_of(customer)] if is_folder else self.files_of(customer) for customer in customers)
        places = list(chain.from_iterable(each))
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

    def stage(self, customer: Customer, content: Content) -> list[Path]:
        """Write a copy's files where nobody looks for them yet, and return them."""
        place = self.place_of(customer)
        staged = self._stage / place.name
        top = self._stage if self.master.stored.suffixes else staged
        files = (
            {top / name: data for name, data in content.items()} if isinstance(content, Mapping) else {staged: content}
        )
        for path, data in files.items():
            write_atomic(path, data, name=place)
        return list(files)

    def release(self, customer: Customer, files: Iterable[Path]) -> None:
        place = self.place_of(customer)
        staged, earlier = self._stage / place.name, self._stage / ".earlier"
        with writing(place):
            if place.is_dir():
                place.rename(earlier)
            if staged.is_dir():
                place_folder(staged, place)
            else:
                for path in files:
                    path.replace(self.folder / path.name)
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
