"""The marked model that customers' copies are made from. No copy needs the model to run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.evidence import EVIDENCE
from ntlguard.evidence.base import Marked
from ntlguard.evidence.reference import Reference, read_reference
from ntlguard.formats.base import ModelFormat
from ntlguard.formats.tensors import Tensors, with_twins
from ntlguard.vault.folder import Vault
from ntlguard.vault.keys.claim import Claim
from ntlguard.vault.keys.key import read_key
from ntlguard.vault.keys.noise import Noise

_DIGITS = 3


@dataclass(frozen=True)
class Master:
    stored: ModelFormat
    claim: Claim
    vault: Vault
    given_key: Path | None = None

    @property
    def key_path(self) -> Path:
        """The vault's own, unless that is kept elsewhere."""
        given = self.given_key
        return given if given and not given.is_dir() and not self.vault.key.exists() else self.vault.key

    @cached_property
    def reference(self) -> Reference:
        assert self.claim.salt is not None
        return read_reference(self.vault.reference(self.claim.salt), self.claim.salt)

    @cached_property
    def marked(self) -> Marked:
        key = read_key(self.key_path)
        if not self.claim.is_opened_by(key):
            raise InputError(f"{self.key_path}: this key did not mark {self.stored.path}.", "Restore the one that did.")
        return Marked(reference=self.reference, tensors=self.stored.tensors, noise=Noise.of(key, self.reference.salt))

    @cached_property
    def personalised(self) -> dict[str, Sequence[str]]:
        """By each kind that names a customer, the tensors that differ from copy to copy."""
        claimed = (kind for name, kind in EVIDENCE.items() if name in self.claim.tests)
        return {kind.name: names for kind in claimed if (names := kind.personalised(self.marked))}

    def strengths(self) -> dict[str, float]:
        """Those of the owner's noise, which were found within the budget. So a customer's costs about as much again."""
        return {kind: float(f"{EVIDENCE[kind].strength_in(self.marked):.{_DIGITS}g}") for kind in self.personalised}

    def changes_for(self, customer: str, strengths: dict[str, float]) -> Tensors:
        noise, changes = self.marked.noise.of_customer(customer), Tensors()
        for kind in self.personalised:
            so_far = replace(self.marked, tensors=self.marked.tensors | changes)
            changes |= EVIDENCE[kind].for_customer(so_far, noise, strengths[kind])
        return with_twins(changes, self.stored.tensors)

    def warnings(self) -> list[str]:
        each = (
            kind.warnings_for_copies(self.marked, is_added=name in self.claim.tests) for name, kind in EVIDENCE.items()
        )
        return [warning for warnings in each for warning in warnings]


def find_master(stored: ModelFormat, digest: str, vaults: list[Vault], key: Path | None = None) -> Master | None:
    claims = (kept for vault in vaults for kept in vault.claims())
    found = (kept for kept in claims if kept.claim.tensor_digest == digest and kept.claim.salt)
    return next((Master(stored, kept.claim, kept.vault, key) for kept in found), None)
