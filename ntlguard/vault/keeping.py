"""The key that a run uses, and its place in the vault."""

import os
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.progress import note
from ntlguard.vault.folder import Vault
from ntlguard.vault.keys.key import (
    BACK_IT_UP,
    Key,
    Purpose,
    read_authorization_key,
    read_key,
    read_ownership_key,
    write_key,
)


def given_or_kept(given: Path | None, vault: Vault, purpose: Purpose, if_another_purpose: str) -> Key | None:
    """The key of `--key`, or else the one that the output's folder holds. The two must not differ."""
    read = read_authorization_key if purpose == "authorization" else read_ownership_key
    kept = None
    if os.path.lexists(vault.key):
        kept = read(vault.key, "Keys are never overwritten, so choose another --out.")
    key = read(given, if_another_purpose) if given else kept
    if kept and key != kept:
        raise InputError(
            f"--key {given}: {vault.key} holds a different key, and keys are never overwritten.",
            "Choose another --out.",
        )
    return key


def keep_key(vault: Vault, key: Key) -> None:
    """Before training, so that no marked or locked model ever exists without its key."""
    if os.path.lexists(vault.key) and read_key(vault.key) == key:
        note(f"Reusing the key {vault.key}.")
        return
    write_key(vault.key, key)
    note(f"Wrote the key to {vault.key}. {BACK_IT_UP if key.pattern == 'keyed' else 'The grid is no secret.'}")
