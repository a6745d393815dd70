"""The files of one training run: the model, its public claim and the owner's private folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_small, write_atomic, writing

RUN_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Workspace:
    model: Path

    def _beside(self, ending: str) -> Path:
        return self.model.parent / (self.model.name.removesuffix(".safetensors") + ending)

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
    def claims(self) -> Path:
        return self.private / "claims"

    @property
    def stage1(self) -> Path:
        return self.private / "checkpoints" / "stage1.safetensors"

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
            write_atomic(self.private / ".gitignore", b"*\n", private=True)
            yield
        finally:
            lock.release()

    def recorded_source(self, key: Path | None = None) -> str:
        """The training data that the folder of `key` records, or else this model's private folder."""
        remedy = "Give images of the model's domain with --data."
        records = [key.with_name(self.run.name), self.run] if key else [self.run]
        run = next(filter(os.path.exists, records), None)
        if run is None:
            raise InputError(f"--data: not given, and there is no {self.run} to take it from. {remedy}")
        try:
            return str(json.loads(read_small(run, "run record", remedy))["data"]["source"]["name"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{run}: the run record is damaged. {remedy}") from None
