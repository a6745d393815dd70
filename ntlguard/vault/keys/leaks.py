"""Search what is about to ship for keys."""

import base64
import re
from collections.abc import Iterable, Mapping
from itertools import chain, pairwise, product
from pathlib import Path

import numpy as np

from ntlguard.core.content import FileContent, Piece, pieces_of, size_of
from ntlguard.core.errors import InputError
from ntlguard.formats.threads import in_parallel
from ntlguard.vault.keys.key import Key

# Any key file, even one that is quoted inside other JSON.
_KEY_FILE = re.compile(rb'"secret\\*"\s{0,8}:\s{0,8}\\*"[0-9a-fA-F]{64}\\*"')
_HEXADECIMAL = b"0123456789abcdefABCDEF"
# A secret has at least 32 bytes, so it holds a whole word that starts at a multiple of the step.
_WORD, _STEP = 8, 24
_BLOCK, _OVERLAP = 2**22, 1024


def holds_key(content: FileContent, keys: Iterable[Key] = ()) -> bool:
    """Whether it holds any key file, or the secret of one of these keys in a usual spelling."""
    spellings = {spelling for key in keys for spelling in _spellings(key.secret_bytes)}
    pairs = np.zeros(2**16, bool)
    for text in (*spellings, bytes(chain.from_iterable(product(_HEXADECIMAL, repeat=2)))):
        pairs[[first + 256 * second for first, second in pairwise(text)]] = True

    def holds(block: Piece) -> bool:
        # Every secret covers one of these words. Few others are made of its pairs of bytes alone, so a model's
        # weights need only this glance.
        words = np.frombuffer(block, "<u2", len(block) // _STEP * (_STEP // 2)).reshape(-1, _STEP // 2)
        for column in range(_WORD // 2):
            words = words[pairs.take(words[:, column])]
        if len(block) > _OVERLAP and not len(words):
            return False
        text = bytes(block)
        return bool(_KEY_FILE.search(text)) or any(spelling in text for spelling in spellings)

    pieces = [memoryview(piece) for piece in pieces_of(content)]
    blocks = [piece[start : start + _BLOCK + _OVERLAP] for piece in pieces for start in range(0, len(piece), _BLOCK)]
    ends = [piece[-_OVERLAP:] for piece in pieces]
    return any(list(in_parallel(holds, blocks + ends, None if size_of(content) > _BLOCK else 1)))


def require_no_key(files: Mapping[Path, FileContent], keys: Iterable[Key]) -> None:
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
