"""A reproduction's folder: one small file for each finished run, and the tables that are made of them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ntlguard.core.config.recipes import flattened
from ntlguard.core.errors import InputError
from ntlguard.core.files import parse_document, read_small, require_free, write_atomic, write_json
from ntlguard.core.results.reproduction import ReproducedTable, TrainedOn
from ntlguard.research.reproduction import TABLES
from ntlguard.research.reproduction.jobs import Job
from ntlguard.research.reproduction.markdown import HEADING, page
from ntlguard.research.reproduction.schema import Cell


class Measured(BaseModel):
    format_version: Literal[1] = 1
    figures: dict[str, float]
    data: list[TrainedOn]
    seconds: float
    version: str
    device: str
    bf16: bool | None = None
    """None in the files of 0.4.0."""
    settings: dict[str, Any]
    against: dict[str, int] = {}
    """The images of each domain that it was only scored on. Files before 0.10.0 lack them."""

    def images_behind(self, cell: Cell) -> int:
        return self.against.get(cell.on or "", self.data[-1 if cell.figure in ("blocked", "target") else 0].test)


@dataclass(frozen=True)
class Store:
    folder: Path

    @property
    def page(self) -> Path:
        return self.folder / "tables.md"

    @property
    def work(self) -> Path:
        """The runs in progress."""
        return self.folder / "work"

    def file_of(self, table: str) -> Path:
        return self.folder / f"{table}.json"

    def first_phase_of(self, job: Job) -> Path | None:
        """None where no other run begins as this one does."""
        plainest = replace(job, run=job.run.first_phase)
        return self.work / f"{plainest.work_name}.first-phase" if len(job.kin) > 1 else None

    def _run_file(self, job: Job) -> Path:
        return self.folder / "runs" / f"{job.name}.json"

    def require_ours(self) -> None:
        require_free(self.page, "--out", force=True)
        if self.page.exists() and not read_small(self.page, "page").decode(errors="replace").startswith(HEADING):
            raise InputError(
                f"--out {self.folder}: it holds a {self.page.name} of another kind.", "Choose another folder."
            )

    def read(self, job: Job) -> Measured | None:
        """The run's result, if it has finished."""
        file, remedy = self._run_file(job), "Delete it, and the run will be done again."
        if not file.exists():
            return None
        found = parse_document(read_small(file, "result"), Measured, path=file, kind="result", newest=1, remedy=remedy)
        # A setting that a later release added says nothing about this result.
        for name, value in flattened(job.settings.model_dump(mode="json")):
            if found.settings.get(name, value) != value:
                raise InputError(
                    f"--out {self.folder}: {file.name} was measured with {name} {found.settings[name]}, and this run "
                    f"has {value}.",
                    "Give the same --recipe and --steps, or another --out, or delete that file.",
                )
        return found

    def write(self, job: Job, measured: Measured) -> None:
        write_atomic(self._run_file(job), (json.dumps(measured.model_dump()) + "\n").encode())
        if (shared := self.first_phase_of(job)) and all(self._run_file(relative).exists() for relative in job.kin):
            shared.unlink(missing_ok=True)

    def tables(self) -> list[ReproducedTable]:
        files = filter(Path.exists, map(self.file_of, TABLES))
        remedy = "Delete it: it is made again from the runs."
        return [
            parse_document(read_small(file, "table"), ReproducedTable, path=file, kind="table", newest=1, remedy=remedy)
            for file in files
        ]

    def publish(self, tables: Iterable[ReproducedTable]) -> None:
        for table in tables:
            write_json(self.file_of(table.name), table.model_dump(mode="json"))
        write_atomic(self.page, page(self.tables()).encode())
