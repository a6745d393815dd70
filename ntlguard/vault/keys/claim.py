"""The public claim: a commitment that ties one key to one model, and reveals neither."""

import hashlib
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ntlguard.core.errors import InputError
from ntlguard.core.files import canonical_json, json_bytes, parse_document, read_small
from ntlguard.vault.keys.key import Key

FORMAT_VERSION = 3
MAX_OWNER_LENGTH = 200

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Claim(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    format_version: Literal[1, 2, 3]
    """Version 3 adds no field. It says that every bundle and challenge of this claim is authenticated."""
    test_version: Literal[1, 2]
    """Of the patch test. Version 2 also reads scores."""
    tensor_digest: Sha256
    salt: Sha256 | None = None
    """The digest of the reference. It and the next two belong to test version 2."""
    tests: list[str] = ["patches"]
    owner: str | None = None
    commitment: Sha256

    @model_validator(mode="after")
    def _fits_its_version(self) -> Self:
        given = self.model_fields_set & {"salt", "tests", "owner"}
        if self.format_version not in (self.test_version, 3) or (given if self.test_version == 1 else not self.salt):
            raise ValueError("its fields are not those of its format version")
        return self

    def fields(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    @property
    def needs_mac(self) -> bool:
        return self.format_version >= 3

    def is_opened_by(self, key: Key) -> bool:
        return _commitment(key, self.fields()) == self.commitment


def _commitment(key: Key, fields: dict[str, Any]) -> str:
    """The secret's 256 random bits are what hides the rest."""
    opening = {name: value for name, value in fields.items() if name not in ("format_version", "commitment")}
    if opening.get("owner"):  # Some editors spell accents apart from their letters.
        opening["owner"] = unicodedata.normalize("NFC", opening["owner"])
    domain = f"ntlguard/claim/{fields['format_version']}\0"
    return hashlib.sha256((domain + canonical_json({**opening, "key": key.revealed()})).encode()).hexdigest()


def make_claim(
    key: Key, tensor_digest: str, salt: str | None = None, tests: Sequence[str] = (), owner: str | None = None
) -> Claim:
    """Without a salt there are only patches to claim, which test version 1 holds."""
    version = 1 if salt is None else 2
    fields: dict[str, Any] = {"format_version": FORMAT_VERSION, "test_version": version, "tensor_digest": tensor_digest}
    if salt is not None:
        fields |= {"salt": salt, "tests": list(tests), "owner": owner}
    return Claim.model_validate({**fields, "commitment": _commitment(key, fields)})


def claim_bytes(claim: Claim) -> bytes:
    return json_bytes(claim.fields())


def token_beside(claim: Path) -> Path:
    """Where its timestamp is kept."""
    return claim.with_suffix(".tsr")


def read_claim(path: Path, remedy: str = "Give the .claim.json file that was written beside the model.") -> Claim:
    text = read_small(path, "claim", remedy)
    return parse_document(text, Claim, path=path, kind="claim", newest=FORMAT_VERSION, remedy=remedy)


def open_claim(path: Path, key: Key) -> Claim:
    """The claim, provided that it was made with this key."""
    claim = read_claim(path)
    if not claim.is_opened_by(key):
        raise InputError(
            f"--claim {path}: this key does not open the claim: it was made with another key, or altered since.",
            "Give the key and the claim of the same run.",
        )
    return claim
