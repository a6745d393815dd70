"""The key file."""

import hashlib
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from ntlguard.core.errors import InputError, require_range
from ntlguard.core.files import canonical_json, json_bytes, parse_document, read_small, write_atomic
from ntlguard.core.limits import MAX_SIZE, MAX_TEXT_BYTES, MIN_SIZE

FORMAT_VERSION = 1
SECRET_BYTES = 32
DEFAULT_PATCH = 20
PATTERN_VERSION = 2
BACK_IT_UP = "Back it up, and keep it secret: it cannot be made again."

Purpose = Literal["ownership", "authorization"]
Pattern = Literal["keyed", "grid"]
PURPOSES: tuple[str, ...] = get_args(Purpose)
PATTERNS: tuple[str, ...] = get_args(Pattern)

_RESTORE = "Restore it from your backup, or give the right file with --key."
STANDARD_INPUT = Path("-")
_piped: ContextVar[dict[Path, "Key"]] = ContextVar("piped keys")


class Key(BaseModel):
    """Printing or dumping a key hides its secret. Only `revealed` shows it."""

    model_config = ConfigDict(frozen=True, strict=True, hide_input_in_errors=True)

    format_version: Literal[1]
    purpose: Purpose
    secret: SecretStr
    pattern: Pattern
    pattern_version: Literal[1, 2]
    patch: int = Field(ge=1, le=255)
    size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)

    @field_validator("secret")
    @classmethod
    def _hexadecimal(cls, secret: SecretStr) -> SecretStr:
        text = secret.get_secret_value().lower()
        if len(text) != 2 * SECRET_BYTES or set(text) - set("0123456789abcdef"):
            raise ValueError(f"it should be {2 * SECRET_BYTES} hexadecimal digits")
        return SecretStr(text)

    @model_validator(mode="after")
    def _has_its_version(self) -> Self:
        if self.pattern_version > 1 and (self.purpose, self.pattern) != ("ownership", "keyed"):
            raise ValueError("only secret marks have a second pattern version")
        return self

    @property
    def secret_bytes(self) -> bytes:
        return bytes.fromhex(self.secret.get_secret_value())

    def revealed(self) -> dict[str, object]:
        return {**self.model_dump(), "secret": self.secret.get_secret_value()}

    def checksum(self) -> str:
        return hashlib.sha256(b"ntlguard/key-checksum\0" + canonical_json(self.revealed()).encode()).hexdigest()[:16]


class _KeyFile(Key):
    check: str


def require_patch_and_size(patch: int | None, size: int | None) -> None:
    require_range("--patch", patch, 1, 255, "the patch's strength (20 is usual)")
    require_range("--size", size, MIN_SIZE, MAX_SIZE, "the image's side in pixels")


def new_key(*, purpose: str, pattern: str, patch: int, size: int, version: int | None = None) -> Key:
    """The secret comes from the operating system, never from a seed. Only secret marks have a second version."""
    version = version or (PATTERN_VERSION if (purpose, pattern) == ("ownership", "keyed") else 1)
    secret = SecretStr(secrets.token_hex(SECRET_BYTES))
    chosen = {"purpose": purpose, "pattern": pattern, "patch": patch, "size": size}
    return Key.model_validate(
        {"format_version": FORMAT_VERSION, "pattern_version": version, "secret": secret, **chosen}
    )


def key_bytes(key: Key) -> bytes:
    return json_bytes({**key.revealed(), "check": key.checksum()})


def write_key(path: Path, key: Key) -> None:
    write_atomic(path, key_bytes(key), private=True, replace=False)


def read_key(path: Path) -> Key:
    if not is_piped(path):
        return parse_key(read_small(path, "key", _RESTORE), path)
    piped = _piped.get({})
    if path not in piped:
        piped[path] = parse_key(_drained(path), path)
    return piped[path]


def is_piped(path: Path) -> bool:
    """Whether a key comes from standard input or from a pipe, and so lies in no private folder."""
    return path == STANDARD_INPUT or (os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode))


@contextmanager
def remembering_piped_keys() -> Iterator[None]:
    """A pipe can be read only once, and a command may need its key several times."""
    token = _piped.set({})
    try:
        yield
    finally:
        _piped.reset(token)


def _drained(path: Path) -> bytes:
    if path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("--key -: nothing is piped to standard input.", "Pipe the key's file in, or give its path.")
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as pipe:
            content = pipe.read(MAX_TEXT_BYTES)
    except OSError as error:
        raise InputError(f"{path}: the key cannot be read ({error.strerror}).", "Check the pipe.") from error
    if not content.strip():
        raise InputError(f"--key {path}: the pipe is empty.", "Check the command that should print the key.")
    return content


def parse_key(text: bytes, path: Path) -> Key:
    stored = parse_document(text, _KeyFile, path=path, kind="key", newest=FORMAT_VERSION, remedy=_RESTORE)
    key = Key.model_validate({name: getattr(stored, name) for name in Key.model_fields})
    # Without this, one flipped digit would give other marks, and a false 'no-evidence'.
    if stored.check != key.checksum():
        raise InputError(f"{path}: the key is damaged or was edited (its checksum does not match).", _RESTORE)
    return key


def read_ownership_key(path: Path, remedy: str = "Give an ownership key, as 'ntlguard keygen' makes.") -> Key:
    return _read_for("ownership", path, remedy)


def read_authorization_key(
    path: Path, remedy: str = "Give the key of a model that 'ntlguard authorize' locked."
) -> Key:
    return _read_for("authorization", path, remedy)


def _read_for(purpose: Purpose, path: Path, remedy: str) -> Key:
    key = read_key(path)
    if key.purpose != purpose:
        raise InputError(f"{path}: this is an {key.purpose} key, not an {purpose} key.", remedy)
    return key
