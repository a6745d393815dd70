"""What a model, a key, a claim or a run is. No secret is read out."""

import json
from contextlib import suppress
from pathlib import Path

from ntlguard.core.errors import InputError
from ntlguard.core.files import read_start
from ntlguard.core.limits import MAX_TEXT_BYTES
from ntlguard.core.results.inspection import ClaimFacts, InspectResult, KeyFacts, ModelFacts, RunFacts
from ntlguard.core.results.training import AdaptResult
from ntlguard.core.spec import ModelSpec
from ntlguard.formats.tensors import Tensors, tensor_digest, tensors_of
from ntlguard.models.classifier import Classifier
from ntlguard.training.protections import PROTECTIONS
from ntlguard.vault.folder import Vault
from ntlguard.vault.keys.claim import read_claim
from ntlguard.vault.keys.key import Key, read_key
from ntlguard.vault.record import RunRecord


def describe_key_or_claim(path: Path) -> InspectResult:
    content, fields = read_start(path, MAX_TEXT_BYTES, "model, key or claim"), None
    with suppress(ValueError, RecursionError):
        fields = json.loads(content)
    if isinstance(fields, dict) and "commitment" in fields:
        claim = read_claim(path)
        facts = ClaimFacts.model_validate(claim.model_dump())
        return InspectResult(file=path, kind="claim", format_version=claim.format_version, claim=facts)
    if (isinstance(fields, dict) and "purpose" in fields) or b'"secret"' in content:
        key = read_key(path)
        return InspectResult(file=path, kind="key", format_version=key.format_version, key=key_facts(key))
    raise InputError(
        f"{path}: this is no ntlguard model, key or claim.", "Give a .safetensors, key.json or .claim.json file."
    )


def key_facts(key: Key) -> KeyFacts:
    return KeyFacts.model_validate(key.model_dump(include=set(KeyFacts.model_fields)))


def model_facts(spec: ModelSpec, model: Classifier | Tensors) -> ModelFacts:
    """From its tensors alone, where the network cannot be built."""
    tensors = tensors_of(model.network) if isinstance(model, Classifier) else model
    learnt = (
        model.parameters()
        if isinstance(model, Classifier)
        else (tensor for name, tensor in model.items() if tensor.is_floating_point() and "running_" not in name)
    )
    return ModelFacts(
        **spec.model_dump(mode="json", exclude={"config"}),
        parameters=sum(tensor.numel() for tensor in learnt),
        tensor_digest=tensor_digest(tensors),
    )


def record_of(vault: Vault, spec: ModelSpec, digest: str) -> RunRecord | str:
    """The record of this model's run, or why there is none."""
    record = vault.record()
    if record is None or record.task not in PROTECTIONS:
        return f"There is no {vault.run}, and a model file alone never says whether it is protected."
    return record if record.is_of(spec, digest) else f"{vault.run} is the record of another model."


def run_facts(vault: Vault, record: RunRecord) -> RunFacts:
    result = record.result
    return RunFacts(
        private=vault.private,
        finished=record.finished,
        task=PROTECTIONS[record.task].task,
        method=result.method,
        data={role: data.name for role, data in record.data.items()},
        accuracy={name: share for name, share in result.accuracy if isinstance(share, float)},
        took=None if isinstance(result, AdaptResult) else result.took,
    )
