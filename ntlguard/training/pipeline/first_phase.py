"""A first phase that several runs have in common, kept in a file so that it is trained once."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.files import write_atomic
from ntlguard.core.progress import note
from ntlguard.training.checkpoint import Checkpoint, beyond_settings, parse_checkpoint
from ntlguard.training.pipeline.resume import Identity


@dataclass(frozen=True)
class FirstPhaseFile:
    path: Path
    """Whoever names it vouches that the runs' settings differ only in what later phases read."""
    identity: Identity

    def load(self) -> Checkpoint | None:
        # A file that is missing or damaged costs only the time to train the phase.
        with suppress(OSError, InputError):
            saved = parse_checkpoint(self.path.read_bytes(), self.path)
            if beyond_settings(saved.position.identity) == beyond_settings(self.identity):
                note("The first phase is taken from an earlier run, in which it was the same.")
                return saved
        return None

    def store(self, content: bytes) -> None:
        write_atomic(self.path, content, private=True)
