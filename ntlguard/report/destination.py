"""Where the page of a verification or an audit goes."""

import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ntlguard.core.errors import InputError, MachineError
from ntlguard.core.files import PathLike, as_path, require_free, write_atomic, writing
from ntlguard.core.progress import note
from ntlguard.report.page import Page, render
from ntlguard.vault.folder import Vault


@dataclass(frozen=True)
class Destination:
    command: str
    file: Path | None

    @classmethod
    def checked(cls, command: str, report: PathLike | None, *, force: bool) -> "Destination":
        file = None if report is None else as_path(report)
        if file is not None:
            # This also keeps --force away from keys and models.
            if file.suffix.lower() not in (".html", ".htm"):
                raise InputError(f"--report {file}: a report is a web page.", "Give a name that ends in .html.")
            require_free(file, "--report", force=force)
        return cls(command, file)

    def write(self, page: Callable[[], Page], vault: Vault | None) -> Path | None:
        """To the file that was named, or else to a new folder in `vault`. A result is never lost over its page."""
        try:
            if self.file:
                write_atomic(self.file, render(page()))
                return self.file
            if vault:
                file = self._new_folder(vault) / vault.report.name
                write_atomic(file, render(page()), private=True)
                return file
        except MachineError as error:
            note(f"Warning: there is no report. {error}")
        return None

    def _new_folder(self, vault: Vault) -> Path:
        stem = f"{self.command}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
        with writing(vault.reports):
            if not os.path.lexists(vault.private):
                with vault.locked():
                    pass
            vault.reports.mkdir(exist_ok=True)
            for number in itertools.count(1):
                folder = vault.reports / (stem if number == 1 else f"{stem}-{number}")
                with suppress(FileExistsError):
                    folder.mkdir()
                    break
        return folder
