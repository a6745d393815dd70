"""`--init` on a model that is protected already. Training keeps only the protection that it trains for.

A model's file never says how it is protected, so this goes by the private folders and claims that lie near it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.kinds import ProtectionKind
from ntlguard.evidence import is_trained
from ntlguard.formats.tensors import tensor_digest, tensors_of
from ntlguard.training.pipeline.plan import Plan
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.mark import Mark
from ntlguard.vault.folder import Vault
from ntlguard.vault.keys.key import Key, read_key
from ntlguard.vault.record import RunRecord


@dataclass(frozen=True)
class _Inherited:
    protection: type[Protection]
    says: Path
    """The file that says so."""
    key: Path | None
    kept: bool
    hardened: bool = False


def check_inherited(plan: Plan, init: Path, vaults: Sequence[Vault], *, drop: bool) -> tuple[bool, tuple[str, ...]]:
    """Whether the run keeps a protection that `init` has, and what to warn of. Losing one needs `drop`."""
    found = list(_inherited(plan, init, vaults))
    if not found:
        return False, ()
    if kept := [
        inherited for inherited in found if inherited.kept and plan.protection.methods[plan.settings.method].protects
    ]:
        softened = kept[0].hardened and plan.settings.hardening.start is None
        return True, (f"{init} is hardened, and this run is not. Audit the result.",) * softened
    lost = found[0]
    cause = f"it has a {lost.protection.kind} ({lost.says} says so), which this run would remove"
    if drop:
        return False, (f"{init}: {cause}.",)
    if lost.protection.name == plan.protection.name and lost.protection.purpose:
        keep = f"To keep it, add --key {lost.key or 'with its key'}, and use a method that protects."
    else:
        keep = "A model holds one protection, so start from the unprotected one."
    raise InputError(f"--init {init}: {cause}.", f"{keep} To give it up, add --drop-protection.")


def _inherited(plan: Plan, init: Path, vaults: Sequence[Vault]) -> Iterator[_Inherited]:
    assert plan.start is not None
    digest = tensor_digest(tensors_of(plan.start.network))
    claims = {stored.file: stored.claim for vault in vaults for stored in vault.claims()}
    for vault in vaults:
        if record := vault.record_for(init, digest):
            yield from _recorded(plan, vault, record)
    public = {path: Vault.of_claim(path).public_claim() for path in sorted(init.parent.glob("*.claim.json"))}
    for path, claim in (public | claims).items():
        # The noise of `mark` outlasts training, so only patches can be lost.
        if claim and claim.tensor_digest == digest and is_trained(claim.tests):
            yield _Inherited(Mark, path, None, plan.key is not None and claim.is_opened_by(plan.key))


def _recorded(plan: Plan, vault: Vault, record: RunRecord) -> Iterator[_Inherited]:
    protection = PROTECTIONS.get(record.task)
    method = protection.methods.get(record.settings.method) if protection else None
    if protection is None or protection.kind is ProtectionKind.NONE or (method and not method.protects):
        return
    kept = protection.name == plan.protection.name
    if protection.purpose:
        kept = kept and _is_same_key(vault.key, plan.key)
    elif plan.target and "target" in record.data:
        kept = kept and plan.target.name == record.data["target"].name
    hardened = record.settings.hardening.start is not None
    yield _Inherited(protection, vault.run, vault.key if protection.purpose else None, kept, hardened)


def _is_same_key(path: Path, key: Key | None) -> bool:
    with suppress(InputError):
        return read_key(path) == key
    return False
