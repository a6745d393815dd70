"""What `verify` and `challenge` return."""

from pathlib import Path
from typing import Literal

from ntlguard.results.base import Record, Result

Verdict = Literal["owned", "no-evidence", "inconclusive"]


class VerifyAccuracy(Record):
    clean: float
    patched: float


class ClaimCheck(Record):
    """Present only where the key opened the claim."""

    file: Path
    commitment: str
    same_tensors: bool | None
    """None where the suspect's tensors cannot be seen."""


class VerifyResult(Result):
    verdict: Verdict
    reason: str
    p_value: float | None
    effect: float | None
    queries: int
    accuracy: VerifyAccuracy
    images: int
    """How many images the accuracies were measured on."""
    claim: ClaimCheck | None = None
    missing: int = 0
    """How many queries got no answer."""
    report: Path | None = None
    ways: int = 1
    """How many ways of feeding the suspect the clean images left open. `p_value` is multiplied by it already."""
    fed_as: str | None = None
    """The way that these figures come from."""

    @property
    def exit_code(self) -> int:
        return {"owned": 0, "no-evidence": 3, "inconclusive": 4}[self.verdict]


class ChallengeResult(Result):
    out: Path
    folder: Path
    answers: Path
    manifest: Path
    queries: int
    size: int
