"""A file that is not run, or cannot be, as a suspect."""

from pathlib import Path

from ntlguard.formats.stored import open_stored
from ntlguard.suspects.base import Access, Suspect, SuspectConfig


class BareTensors(Suspect):
    """It is not in `SUSPECTS`, because `verify` falls back on it."""

    access = Access.TENSORS
    in_hand = True

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, Path)

    def __init__(self, given: Path, hints: SuspectConfig, why: str = "") -> None:
        super().__init__(given, hints)
        stored = open_stored(given, hints.flags.weights)
        self.name, self.has_own_names, self.why = str(given), stored.has_own_names, why
        self.take_tensors(stored)

    def lacks(self, needed: Access) -> str | None:
        return None if needed in self.access else f"The suspect cannot be run. {self.why}"
