"""From a run's record to what its pictures are drawn from."""

import torch

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike
from ntlguard.core.kinds import ProtectionKind
from ntlguard.data.dataset import Dataset
from ntlguard.data.domains import matched
from ntlguard.models.classifier import Classifier
from ntlguard.models.keyed import require_same_size
from ntlguard.research.diagnostics.pictures import FEWEST_IMAGES, Diagnosis
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.target import Target
from ntlguard.training.protections.unprotected import Unprotected
from ntlguard.vault.folder import Vault
from ntlguard.vault.keys.key import read_key
from ntlguard.vault.record import RunRecord


def plan_diagnosis(
    vault: Vault,
    record: RunRecord,
    model: Classifier,
    data: PathLike | None,
    target: PathLike | None,
    device: torch.device,
) -> Diagnosis:
    def domain(given: PathLike | None, role: str, flag: str) -> Dataset:
        if given is None and role not in record.data:
            raise InputError(f"{flag}: not given, and {vault.run} names no {role}.", "Give it.")
        found = matched(
            record.data[role].name if given is None else given, flag, model.spec.classes, model.spec.preprocessing
        )
        if len(found.test) < FEWEST_IMAGES:
            raise InputError(
                f"{flag} {found.name}: it has {len(found.test)} held-out images.", f"Give {FEWEST_IMAGES} or more."
            )
        return found

    protection = PROTECTIONS[record.task]
    key = read_key(vault.key) if protection.purpose else None
    if key:
        require_same_size(key, vault.key, model.spec, vault.model)
        if target is not None:
            raise InputError("--target: this model's blocked stream is made with its key.", "Drop the flag.")
    if target is not None:
        protection = Target
    elif protection.kind is ProtectionKind.NONE:
        protection = Unprotected
    return Diagnosis(
        model=model,
        settings=record.settings,
        protection=protection,
        key=key,
        source=domain(data, "source", "--data"),
        target=domain(target, "target", "--target") if protection.takes_target else None,
        pool=list(record.pool) if record.pool else None,
        stage1=vault.stage1,
        device=device,
    )
