"""The callback by which marking checks a protection, without importing training for a model that has none."""

from collections.abc import Sequence
from pathlib import Path

from ntlguard.marking.plan import Protected
from ntlguard.vault.folder import Vault
from ntlguard.vault.record import RunRecord


def find_protection(records: Sequence[tuple[Vault, RunRecord]], lock_key: Path | None) -> Protected | None:
    from ntlguard.training.pipeline.protected import protection_of

    return protection_of(records, lock_key)
