"""The public claim: a commitment that ties one key to one model, and reveals neither."""

import hashlib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ntlguard.core.errors import InputError
from ntlguard.core.files import canonical_json, parse_document, read_small
from ntlguard.keys.key import Key

FORMAT_VERSION = 1

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Claim(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    format_version: Literal[1]
    test_version: Literal[1]
    tensor_digest: Sha256
    commitment: Sha256


def commit(key: Key, test_version: int, tensor_digest: str) -> str:
    """The secret's 256 random bits are what hides the rest."""
    opening = {"key": key.revealed(), "tensor_digest": tensor_digest, "test_version": test_version}
    return hashlib.sha256(b"ntlguard/claim/1\0" + canonical_json(opening).encode()).hexdigest()


def make_claim(key: Key, test_version: int, tensor_digest: str) -> Claim:
    fields = {"format_version": FORMAT_VERSION, "test_version": test_version, "tensor_digest": tensor_digest}
    return Claim.model_validate({**fields, "commitment": commit(key, test_version, tensor_digest)})


def read_claim(path: Path) -> Claim:
    remedy = "Give the .claim.json file that was written beside the model."
    text = read_small(path, "claim", remedy)
    return parse_document(text, Claim, path=path, kind="claim", newest=FORMAT_VERSION, remedy=remedy)


def open_claim(path: Path, key: Key) -> Claim:
    """The claim, provided that it was made with this key."""
    claim = read_claim(path)
    if commit(key, claim.test_version, claim.tensor_digest) != claim.commitment:
        raise InputError(
            f"--claim {path}: this key does not open the claim: it was made with another key, or altered since.",
            "Give the key and the claim of the same training run.",
        )
    return claim
