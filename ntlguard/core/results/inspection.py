"""What `inspect` returns. No field holds a secret, or anything derived from one."""

from pathlib import Path
from typing import Any, Literal

from ntlguard.core.results.base import Record, Result


class ModelFacts(Record):
    architecture: str
    classes: list[str]
    preprocessing: dict[str, Any]
    parameters: int
    tensor_digest: str


class KeyFacts(Record):
    purpose: str
    pattern: str
    pattern_version: int
    patch: int
    size: int


class ClaimFacts(Record):
    tensor_digest: str
    commitment: str
    test_version: int
    tests: list[str]
    owner: str | None = None
    salt: str | None = None


class RunFacts(Record):
    private: Path
    finished: str
    task: str
    method: str
    data: dict[str, str]
    """By role."""
    accuracy: dict[str, float]
    took: bool | None


class Prediction(Record):
    """One factor's accuracy for the class or for the stream."""

    factor: Literal["content", "style"]
    predicts: Literal["class", "stream"]
    head: float
    """By the VAE's own head, as in the paper."""
    probe: float | None
    """By a linear probe that is fitted to this factor. None where there are too few images."""
    chance: float


class InspectResult(Result):
    file: Path
    kind: Literal["model", "key", "claim"]
    format_version: int
    model: ModelFacts | None = None
    key: KeyFacts | None = None
    claim: ClaimFacts | None = None
    run: RunFacts | None = None
    cross_prediction: list[Prediction] = []
    pictures: dict[str, Path] = {}
    notes: list[str] = []
    """Why a picture is missing, and the like."""
