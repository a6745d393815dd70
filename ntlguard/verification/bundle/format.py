"""What a bundle holds. It is a zip file, and docs/files.md describes it."""

import hashlib
import hmac
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, field_serializer
from torch import Tensor

from ntlguard.core.results.verification import VerifyResult
from ntlguard.core.spec import Preprocessing
from ntlguard.suspects.base import InputFormat
from ntlguard.vault.keys.claim import Claim
from ntlguard.vault.keys.key import Key

FORMAT_VERSION = 2
MANIFEST, README, REPORT = "bundle.json", "README.txt", "report.html"
MAC = "bundle.mac"
CLAIM, TOKEN = "claim.json", "claim.tsr"
TENSORS, IMAGES, ANSWERS = "suspect.safetensors", "images.safetensors", "answers.jsonl"
QUERIES, CHALLENGE, SHEET = "queries", "challenge", "answers.csv"
# Each image that an accuracy is measured on would add two pictures.
MOST_JUDGED = 500


class Session(BaseModel, frozen=True):
    """All that decided which queries were asked, and how many chances the p-values allow for."""

    suspect: str
    gives: list[Literal["LABELS", "SCORES", "TENSORS"]]
    lacks: dict[str, str]
    """Why it did not give the others."""
    in_hand: bool
    metered: bool
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    ways: list[InputFormat] = Field(min_length=1)
    evidence: list[str]
    """`--evidence`."""
    skipped: list[str]
    """The kinds that the owner could not test, or chose not to."""
    max_queries: int | None
    seed: int = Field(ge=0)
    """Of the order of the queries."""
    withheld: bool
    """Whether the queries' pictures are left out, since they carry a lock's stamp."""
    images: str
    label_classes: dict[str, tuple[str, ...]]
    customers: dict[str, int]
    """How many the ledger had, by salt. Only those in the result are named."""
    has_digests: dict[str, bool | None]
    """Whether the suspect's file had each claim's tensors."""
    keys: int = Field(default=1, ge=1)
    undecoded: int = Field(default=0, ge=0)


class Answered(BaseModel, frozen=True):
    """A line of the answers."""

    query: str
    way: int
    label: int = Field(ge=-2, lt=2**31)
    scores: list[float | None] | None = None


class Manifest(BaseModel, frozen=True):
    format_version: Literal[1, 2]
    ntlguard: str
    made: str
    key: str
    """A fingerprint, which tells nothing of it."""
    claims: list[Claim]
    digests: dict[str, str | None]
    """Of the suspect: `tensors`, and `file`."""
    files: dict[str, str]
    """The SHA-256 of each member but the queries, which are named after their pixels."""
    result: VerifyResult
    session: Session | None
    """None for a challenge."""
    answer_classes: tuple[str, ...] = ()
    """Of a challenge: those that its answers were read by."""

    @field_serializer("claims")
    def _as_written(self, claims: list[Claim]) -> list[dict[str, Any]]:
        return [claim.fields() for claim in claims]


def fingerprint(key: Key, content: bytes = b"") -> str:
    return hmac.new(key.secret_bytes, b"ntlguard/bundle/1\0" + content, "sha256").hexdigest()[:32]


def mac(key: Key, manifest: bytes) -> bytes:
    """The manifest has every other file's digest, so this covers them all."""
    return hmac.new(key.secret_bytes, b"ntlguard/bundle-mac/2\0" + manifest, "sha256").hexdigest().encode()


def query_name(image: Tensor, key: Key | None) -> str:
    """With a key, for one that is withheld: a plain digest would let a search find the stamp."""
    content = "x".join(map(str, image.shape)).encode() + b"\0" + image.byte().contiguous().numpy().tobytes()
    return fingerprint(key, content) if key else hashlib.sha256(content).hexdigest()[:32]


def is_bundle(path: Path) -> bool:
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return MANIFEST in archive.namelist()
    with suppress(OSError), path.open("rb") as file:  # One that is cut short still starts with its README.
        return file.read(30 + len(README))[30:] == README.encode()
    return False
