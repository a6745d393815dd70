"""The files of one training run: the model, its public claim and the owner's private folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ntlguard.core.errors import InputError
from ntlguard.core.files import require_own_folder, write_atomic, writing
from ntlguard.core.progress import note
from ntlguard.workspace.record import RunRecord

PYTORCH_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt")
MODEL_SUFFIXES = (".safetensors", ".onnx", *PYTORCH_SUFFIXES)


@dataclass(frozen=True)
class Workspace:
    model: Path
    moved_to: Path | None = None
    """The private folder, where it no longer has its model's name."""

    @classmethod
    def of_key(cls, key: Path) -> "Workspace":
        """For a suspect that is no file, and so has no private folder of its own."""
        return cls.of_private(key.parent)

    @classmethod
    def of_private(cls, private: Path) -> "Workspace":
        return cls(private.parent / f"{private.name.removesuffix('.private')}.safetensors", private)

    @classmethod
    def of_claim(cls, claim: Path) -> "Workspace":
        return cls(claim.parent / f"{claim.name.removesuffix('.claim.json')}.safetensors")

    def _beside(self, ending: str) -> Path:
        is_file = self.model.suffix in MODEL_SUFFIXES
        return self.model.parent / ((self.model.stem if is_file else self.model.name) + ending)

    @property
    def weights(self) -> Path:
        """Of a trained model. A name without a suffix is a folder's."""
        return self.model if self.model.suffix else self.model / "model.safetensors"

    @property
    def claim(self) -> Path:
        return self._beside(".claim.json")

    @property
    def private(self) -> Path:
        return self.moved_to or self._beside(".private")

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
    def answers(self) -> Path:
        return self.private / "answers"

    @property
    def diagnostics(self) -> Path:
        return self.private / "diagnostics"

    @property
    def claims(self) -> Path:
        return self.private / "claims"

    @property
    def ledger(self) -> Path:
        return self.private / "ledger.jsonl"

    @property
    def inner(self) -> "Workspace":
        """Where `issue` marks a model that was trained without the noise, such as a locked one."""
        return Workspace(self.private / "marked.safetensors")

    def reference(self, salt: str) -> Path:
        return self.private / f"reference-{salt[:16]}.safetensors"

    @property
    def stage1(self) -> Path:
        return self.private / "checkpoints" / "stage1.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.private / "checkpoints" / "resume.safetensors"

    @property
    def earlier_checkpoint(self) -> Path:
        return self.private / "checkpoints" / "resume-earlier.safetensors"

    def require_folder(self, targets: Sequence[Path]) -> None:
        """For a model that is written as a folder. Its claim and private folder are named after it."""
        if self.model.name in ("", ".."):
            raise InputError(f"--out {self.model}: the model is written as a new folder.", "Give that a name.")
        require_own_folder(self.model, targets)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the private folder, and keep other runs off this output."""
        if os.path.lexists(self.private) and not self.private.is_dir():
            raise InputError(f"--out {self.model}: the file {self.private} is in the way.", "Move it, or change --out.")
        lock = FileLock(self.private / ".lock", timeout=0)
        with writing(self.private):
            self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                self.private.chmod(0o700)
            except OSError as error:  # Memory sticks and shared drives have no modes.
                note(f"Warning: other users may be able to read {self.private} (chmod: {error.strerror}).")
            try:
                lock.acquire()
            except Timeout:
                raise InputError(
                    f"--out {self.model}: another run is writing this model.", "Wait for it, or choose another name."
                ) from None
        try:
            for left_by_a_killed_run in self.private.rglob(".*.part"):
                left_by_a_killed_run.unlink(missing_ok=True)
            write_atomic(self.private / ".gitignore", b"*\n", private=True)
            yield
        finally:
            lock.release()

    def record(self, key: Path | None = None) -> RunRecord | None:
        """The run's record: the one beside `key`, or else this model's. None where there is none to read."""
        with suppress(InputError):
            return self._read_record(key, "")
        return None

    def recorded_source(self, key: Path | None = None) -> str:
        """The training data that the same record names."""
        return self._read_record(key, "Give images of the model's domain with --data.").data["source"].name

    def _read_record(self, key: Path | None, remedy: str) -> RunRecord:
        for path in [key.with_name(self.run.name), self.run] if key else [self.run]:
            if os.path.exists(path):
                return RunRecord.read(path, remedy)
        raise InputError(f"--data: not given, and there is no {self.run.name} beside the key or the model.", remedy)


def existing_home(key: Path | None, model: Workspace | None) -> Workspace | None:
    """The private folder that holds the key, or else the model's."""
    if key and key.parent.is_dir():
        home = Workspace.of_key(key)
        if home.private.name.endswith(".private") or (home.key == key and home.claims.is_dir()):
            return home
    return model if model and model.private.is_dir() else None
