"""Everything about an audit that can be checked before it starts."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from ntlguard.attacks import ATTACKS
from ntlguard.attacks.access import Claimed
from ntlguard.attacks.context import LEAST_TRAINING_IMAGES, kind_to_audit
from ntlguard.attacks.suite import SUITES, Suite
from ntlguard.core.errors import InputError, NtlguardError, require_choice, require_range
from ntlguard.core.files import PathLike
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.limits import MAX_SEED, MAX_STEPS
from ntlguard.core.results.training import TrainResult
from ntlguard.data.dataset import Dataset
from ntlguard.data.domains import matched, require_other_data
from ntlguard.evidence.patches.queries import require_probes
from ntlguard.evidence.reference import Reference, reference_of
from ntlguard.formats.base import ModelFormat, path_of
from ntlguard.formats.stored import open_stored
from ntlguard.formats.tensors import tensor_digest, tensors_of
from ntlguard.models.backbones import new_classifier, require_trainable
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import ModelOverrides
from ntlguard.models.keyed import require_same_size
from ntlguard.models.load import load_model
from ntlguard.models.runtime import seeded
from ntlguard.models.sources.base import architecture_of
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.base import Protection
from ntlguard.vault.folder import StoredClaim, Vault, claims_of, nearest_record, recorded_source
from ntlguard.vault.keys.key import Key, read_key
from ntlguard.vault.record import RunRecord

_FROM_SCRATCH = (
    "No published weights of {} could be had, so the thief's own networks start from random ones. With published "
    "weights they would do better."
)


@dataclass(frozen=True, kw_only=True)
class AuditPlan:
    model: Classifier
    digest: str
    key: Key | None
    source: Dataset
    target: Dataset | None
    fresh: Callable[[], Classifier]
    warnings: list[str]
    claimed: Claimed


def plan_audit(
    given: Path | nn.Module,
    key: Path | None,
    data: PathLike | None,
    target: PathLike | None,
    seed: int,
    flags: ModelOverrides,
) -> AuditPlan:
    vault = Vault(path_of(given))
    record, stored = nearest_record(key, vault), open_stored(given, flags.weights)
    recorded = PROTECTIONS.get(record.task) if record else None
    # A folder keeps its key for ever, even once it has gone on to hold a model without one.
    if key is None and (recorded.purpose if recorded else os.path.lexists(vault.key)):
        key = vault.key
    secret = None if key is None else read_key(key)
    kept = _claim_to(vault, stored, secret, key)
    reference = reference_of(kept) if kept and kept.claim.salt else None
    claimed = Claimed(tuple(kept.claim.tests), reference) if kept and reference else Claimed()
    model = _open(stored, reference, flags)
    require_trainable(model, str(stored.path))
    if secret and key and claimed.is_trained:
        require_same_size(secret, key, model.spec, vault.model)
    elif target is None and not secret:
        target = _recorded_target(vault, record, recorded)
    protection = kind_to_audit(secret, targeted=target is not None)
    if protection is ProtectionKind.GRID and target is not None:
        raise InputError(
            "--target: a model with the grid is audited on its own images under the grid.", "Drop the flag."
        )
    if data is None:
        data = reference.data if reference and reference.data and not record else recorded_source(record)
    if target is not None:
        require_other_data(target, "--target", data, "--data")

    source = _usable(data, "--data", model)
    if protection is ProtectionKind.MARK and claimed.is_trained:
        require_probes(source.test, f"--data {source.name}")
    other = None if target is None else _usable(target, "--target", model)
    start, warnings = _public_start(model, record, seed)
    digest = tensor_digest(tensors_of(model.network))
    return AuditPlan(
        model=model,
        digest=digest,
        key=secret,
        source=source,
        target=other,
        fresh=lambda: copy.deepcopy(start),
        warnings=warnings,
        claimed=claimed,
    )


def _claim_to(vault: Vault, stored: ModelFormat, key: Key | None, path: Path | None) -> StoredClaim | None:
    """The claim to this very model, or else the key's newest."""
    claims = claims_of(key, Vault.find(vault.model, key=path)) if key and path else []
    digest = tensor_digest(stored.tensors) if len(claims) > 1 else None
    return max(claims, key=lambda kept: kept.claim.tensor_digest == digest, default=None)


def _open(stored: ModelFormat, reference: Reference | None, flags: ModelOverrides) -> Classifier:
    """`mark` leaves a model in its own form, which may say nothing of its architecture."""
    if reference is None:
        return load_model(stored, flags)
    if reference.about.spec is None or reference.graph or stored.has_own_names:
        raise InputError(
            f"{stored.path}: the attacks need a PyTorch network, and this is ONNX or of an unknown architecture.",
            "Audit weights that were marked with --data or --backbone.",
        )
    return load_model(stored, flags, guess=ModelOverrides.of(reference.about.spec))


def _recorded_target(vault: Vault, record: RunRecord | None, protection: type[Protection] | None) -> str:
    if record is None or protection is None:
        raise InputError(
            f"{vault.model}: there is no readable {vault.run} to say how it is protected.",
            "Give --key for a mark or a lock, or --target for a restriction.",
        )
    if protection.kind is ProtectionKind.NONE:
        raise InputError(
            f"{vault.model}: its run's record says that it has no protection, so there is nothing to audit.",
            "Protect it first, with 'ntlguard train --init' or 'ntlguard authorize --init'.",
        )
    if "target" in record.data:
        return record.data["target"].name
    if isinstance(record.result, TrainResult) and record.result.against:
        return next(iter(record.result.against.values())).data
    raise InputError(
        f"--target: not given, and a {protection.name} run has none.", "Name a domain on which it should fail."
    )


def _usable(name: PathLike, flag: str, model: Classifier) -> Dataset:
    data = matched(name, flag, model.spec.classes, model.spec.preprocessing)
    if len(data.train) < LEAST_TRAINING_IMAGES:
        raise InputError(
            f"{flag} {data.name}: it has {len(data.train)} training images of the model's classes, and the attacks "
            f"need {LEAST_TRAINING_IMAGES}.",
            "Give more.",
        )
    return data


def _public_start(model: Classifier, record: RunRecord | None, seed: int) -> tuple[Classifier, list[str]]:
    """The network that a thief could have without stealing: with published weights, unless the run did without."""
    spec = model.spec
    warnings: list[str] = []
    settings = record.settings if record else None
    same = settings and architecture_of(settings.backbone) == spec.architecture
    backbone = settings.backbone if settings and same else spec.architecture
    with seeded(seed, torch.device("cpu")):
        if model.source.traced:
            return _untrained(model), [_FROM_SCRATCH.format("this network")]
        if settings is None or settings.pretrained:
            try:
                return new_classifier(backbone, spec.classes, spec.preprocessing.size, pretrained=True), warnings
            except NtlguardError:
                warnings.append(_FROM_SCRATCH.format(backbone))
        return new_classifier(backbone, spec.classes, spec.preprocessing.size, pretrained=False), warnings


def _untrained(model: Classifier) -> Classifier:
    fresh = copy.deepcopy(model)
    for layer in fresh.network.modules():
        if reset := getattr(layer, "reset_parameters", getattr(layer, "_reset_parameters", None)):
            reset()
        else:
            for parameter in (parameter for parameter in layer.parameters(recurse=False) if parameter.ndim > 1):
                nn.init.normal_(parameter, std=0.02)
    return fresh


def suite_for(name: str | None, attacks: Sequence[str], steps: int | None, seed: int | None, *, quick: bool) -> Suite:
    require_range("--steps", steps, 1, MAX_STEPS, "the most steps per attempt")
    require_range("--seed", seed, 0, MAX_SEED, "the seed")
    if name is not None:
        require_choice("--suite", name, SUITES)
    for attack in attacks:
        require_choice("--attack", attack, ATTACKS)
    suite = SUITES[name or Suite.standard]
    suite = suite.quick() if quick else suite
    if attacks:
        suite = replace(suite, attacks=tuple(name for name in ATTACKS if name in attacks))
    return replace(suite.capped(steps) if steps else suite, seed=suite.seed if seed is None else seed)
