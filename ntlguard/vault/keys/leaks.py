"""Search what is about to ship for keys."""

import base64
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.vault.keys.key import Key

# Any key file, even one that is quoted inside other JSON.
_KEY_FILE = re.compile(rb'"secret\\*"\s{0,8}:\s{0,8}\\*"[0-9a-fA-F]{64}\\*"')


def holds_key(content: bytes, keys: Iterable[Key] = ()) -> bool:
    """Whether it holds any key file, or the secret of one of these keys in a usual spelling."""
    spellings = {spelling for key in keys for spelling in _spellings(key.secret_bytes)}
    return bool(_KEY_FILE.search(content)) or any(spelling in content for spelling in spellings)


def require_no_key(files: Mapping[Path, bytes], keys: Iterable[Key]) -> None:
    known = list(keys)
    for path, content in files.items():
        if holds_key(content, known):
            raise InputError(
                f"{path}: it would hold a secret key, so it was not written.",
                "Take the key out of the model's files, metadata and class names. Keep it in the private folder alone.",
            )


def _spellings(secret: bytes) -> list[bytes]:
    digits = secret.hex()
    as_text = [digits.encode(), digits.upper().encode(), digits.encode("utf-16-le")[:-1]]
    # A pickle of protocol 2 spells bytes as Latin-1 text.
    return [secret, secret.decode("latin-1").encode(), base64.b64encode(secret).rstrip(b"="), *as_text]
