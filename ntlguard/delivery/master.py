"""The marked model that customers' copies are made from. No copy needs the model to run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.delivery.ledger import read_ledger
from ntlguard.keys.claim import Claim
from ntlguard.keys.key import read_key
from ntlguard.keys.noise import Noise
from ntlguard.models.io.stored import StoredModel
from ntlguard.models.io.weights import Tensors
from ntlguard.ownership.evidence.scores import HEAD, ScoresEvidence
from ntlguard.ownership.holdings import claims_in
from ntlguard.ownership.marking.embed import faintest_strength, noised, unit_noise
from ntlguard.ownership.reference import Reference, read_reference
from ntlguard.workspace.folder import Workspace

_DIGITS = 3


@dataclass(frozen=True)
class Master:
    stored: StoredModel
    claim: Claim
    home: Workspace

    @cached_property
    def reference(self) -> Reference:
        assert self.claim.salt is not None
        return read_reference(self.home.reference(self.claim.salt), self.claim.salt)

    @cached_property
    def noise(self) -> Noise:
        """The owner's."""
        key = read_key(self.home.key)
        if not self.claim.is_opened_by(key):
            raise InputError(f"{self.home.key}: this key did not mark {self.stored.path}.", "Restore the one that did.")
        return Noise.of(key, self.reference.salt)

    @cached_property
    def head(self) -> str | None:
        """The tensor that marking changed without the `weights` noise. None where it is not tilted."""
        reference, tensors = self.reference, self.stored.tensors
        if reference.tilt is None or "scores" not in self.claim.tests:
            return None
        shape = len(reference.tilt.components), len(reference.tilt.directions)
        fitting = (name for name, it in tensors.items() if it.ndim > 1 and it.flatten(1).shape == shape)
        return next(
            name
            for name in fitting
            if name not in reference.about.marked and not torch.equal(tensors[name], reference.tensors[name])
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
        return changes

    def _added(self, name: str) -> Tensor:
        return self.stored.tensors[name].double() - self.reference.tensors[name].double()

    def _tilting(self, noise: Noise) -> Tensor:
        assert self.reference.tilt is not None
        return noise.draw(ScoresEvidence.kind, HEAD, *self.reference.tilt.shape).double()


def homes_of(model: Path, key: Path | None) -> list[Workspace]:
    """The private folders that may know this model: the key's, or else its own and those near it."""
    if key is None:
        near = (it for folder in (model.parent, Path()) for it in sorted(folder.glob("*.private")))
        homes = [Workspace(model), *map(Workspace.of_private, near)]
    elif not key.exists():
        raise InputError(f"--key {key}: no such file or folder.", "Give the model's private folder, or the key in it.")
    else:
        homes = [Workspace.of_private(key if key.is_dir() else key.parent), Workspace(model)]
    return [it for home in homes for it in (home, home.inner) if it.private.is_dir()]


def find_master(stored: StoredModel, digest: str, homes: list[Workspace]) -> Master | None:
    claims = ((claim, home) for home in homes for claim in claims_in(home))
    return next((Master(stored, it, home) for it, home in claims if it.tensor_digest == digest and it.salt), None)


def require_no_copy(model: Path, digest: str, homes: list[Workspace]) -> None:
    for entry in (it for home in homes for it in read_ledger(home) if it.tensor_digest == digest):
        raise InputError(
            f"{model}: this is the copy of the customer '{entry.customer}', who would be blamed for every copy "
            "that is made from it.",
            "Give the marked model that it was issued from.",
        )
