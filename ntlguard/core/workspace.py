"""The files of one training run: the model, its public claim and the owner's private folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_small, write_atomic, writing

RUN_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Workspace:
    model: Path

    @classmethod
    def of_key(cls, key: Path) -> "Workspace":
        """For a suspect that is no file, and so has no private folder of its own."""
        return cls(key.parent.parent / f"{key.parent.name.removesuffix('.private')}.safetensors")

    def _beside(self, ending: str) -> Path:
        name = self.model.stem if self.model.suffix == ".onnx" else self.model.name.removesuffix(".safetensors")
        return self.model.parent / (name + ending)

    @property
    def claim(self) -> Path:
        return self._beside(".claim.json")

    @property
    def private(self) -> Path:
        return self._beside(".private")

    @property
    def key(self) -> Path:
        return self.private / "key.json"

    @property
    def run(self) -> Path:
        return self.private / "run.json"

    @property
    def report(self) -> Path:
        return self.private / "report.html"

    @property
    def reports(self) -> Path:
        return self.private / "reports"

    @property
    def diagnostics(self) -> Path:
        return self.private / "diagnostics"

    @property
    def claims(self) -> Path:
        return self.private / "claims"

    @property
    def stage1(self) -> Path:
        return self.private / "checkpoints" / "stage1.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.private / "checkpoints" / "resume.safetensors"

    @property
    def earlier_checkpoint(self) -> Path:
        return self.private / "checkpoints" / "resume-earlier.safetensors"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the private folder, and keep other runs off this output."""
        if os.path.lexists(self.private) and not self.private.is_dir():
            raise InputError(f"--out {self.model}: the file {self.private} is in the way. Move it, or change --out.")
        lock = FileLock(self.private / ".lock", timeout=0)
        with writing(self.private):
            self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.private.chmod(0o700)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(
                    f"--out {self.model}: another run is writing this model. Wait for it, or choose another name."
                ) from None
        try:
            for left_by_a_killed_run in self.private.rglob(".*.part"):
                left_by_a_killed_run.unlink(missing_ok=True)
            write_atomic(self.private / ".gitignore", b"*\n", private=True)
            yield
        finally:
            lock.release()

    def _record_for(self, key: Path | None) -> Path | None:
        return next(filter(os.path.exists, [key.with_name(self.run.name), self.run] if key else [self.run]), None)

    def recorded_source(self, key: Path | None = None) -> str:
        """The training data that the folder of `key` records, or else this model's private folder."""
        remedy = "Give images of the model's domain with --data."
        if (run := self._record_for(key)) is None:
            raise InputError(
                f"--data: not given, and there is no {self.run.name} beside the key or the model. {remedy}"
            )
        try:
            return str(json.loads(read_small(run, "run record", remedy))["data"]["source"]["name"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{run}: the run record is damaged. {remedy}") from None

    def record(self, key: Path | None = None) -> dict[str, Any]:
        """That same record, whole. Empty where there is none to read."""
        with suppress(InputError, ValueError, RecursionError):
            if (run := self._record_for(key)) and isinstance(found := json.loads(read_small(run, "record")), dict):
                return found
        return {}
