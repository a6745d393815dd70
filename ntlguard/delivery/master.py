"""The marked model that customers' copies are made from. No copy needs the model to run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.keys.claim import Claim
from ntlguard.keys.key import read_key
from ntlguard.keys.noise import Noise
from ntlguard.models.io.stored import StoredModel
from ntlguard.models.io.weights import Tensors
from ntlguard.models.tensors import with_twins
from ntlguard.ownership.evidence.scores import HEAD, ScoresEvidence
from ntlguard.ownership.evidence.weights import unit_noise
from ntlguard.ownership.marking.embed import faintest_strength, noised
from ntlguard.ownership.reference import Reference, read_reference
from ntlguard.vault.folder import Vault

_DIGITS = 3


@dataclass(frozen=True)
class Master:
    stored: StoredModel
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
    def noise(self) -> Noise:
        """The owner's."""
        key = read_key(self.key_path)
        if not self.claim.is_opened_by(key):
            raise InputError(f"{self.key_path}: this key did not mark {self.stored.path}.", "Restore the one that did.")
        return Noise.of(key, self.reference.salt)

    @cached_property
    def head(self) -> str | None:
        """The tensor that marking changed without the `weights` noise. None where it is not tilted."""
        reference, tensors = self.reference, self.stored.tensors
        if reference.tilt is None or "scores" not in self.claim.tests:
            return None
        marked = {twin for name in reference.about.marked for twin in reference.twins[name]}
        shape = len(reference.tilt.components), len(reference.tilt.directions)
        fitting = (name for name, it in tensors.items() if it.ndim > 1 and it.flatten(1).shape == shape)
        return next(
            name for name in fitting if name not in marked and not torch.equal(tensors[name], reference.tensors[name])
        )

    def strengths(self) -> dict[str, float]:
        """Those of the owner's noise, which were found within the budget. So a customer's costs about as much again."""
        reference, product, square = self.reference, 0.0, 0.0
        for name in reference.about.marked:
            unit = unit_noise(reference, self.noise, name).double()
            product, square = product + float((self._added(name) * unit).sum()), square + float(unit.square().sum())
        found = {"weights": max(product / square, faintest_strength(reference))}
        if self.head and reference.tilt:
            tilt, drawn = reference.tilt, self._tilting(self.noise)
            along = tilt.directions.double().pinverse() @ self._added(self.head).flatten(1).T @ tilt.components.double()
            found["scores"] = float((along * drawn).sum().abs() / drawn.square().sum())
        return {kind: float(f"{strength:.{_DIGITS}g}") for kind, strength in found.items()}

    def changes_for(self, customer: str, strengths: dict[str, float]) -> Tensors:
        noise, tilt = self.noise.of_customer(customer), self.reference.tilt
        changes = noised(self.reference, noise, strengths["weights"], self.stored.tensors)
        if self.head and tilt:
            head = self.stored.tensors[self.head]
            # In double precision, so that the copy is the same on any machine.
            change = (tilt.directions.double() @ self._tilting(noise) @ tilt.components.double().T).T
            changes[self.head] = (head.double() + strengths["scores"] * change.reshape(head.shape)).to(head.dtype)
        return with_twins(changes, self.stored.tensors)

    def _added(self, name: str) -> Tensor:
        return self.stored.tensors[name].double() - self.reference.tensors[name].double()

    def _tilting(self, noise: Noise) -> Tensor:
        assert self.reference.tilt is not None
        return noise.draw(ScoresEvidence.kind, HEAD, *self.reference.tilt.shape).double()


def find_master(stored: StoredModel, digest: str, vaults: list[Vault], key: Path | None = None) -> Master | None:
    claims = (kept for vault in vaults for kept in vault.claims())
    found = (kept for kept in claims if kept.claim.tensor_digest == digest and kept.claim.salt)
    return next((Master(stored, kept.claim, kept.vault, key) for kept in found), None)
