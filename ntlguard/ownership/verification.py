"""One verification, from a suspect or its answers to the result."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike
from ntlguard.core.progress import note
from ntlguard.data.classes import NO_MATCH, positions
from ntlguard.data.dataset import Dataset, Split
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.keys.claim import Claim, open_claim
from ntlguard.keys.key import read_ownership_key
from ntlguard.keys.patterns import MARKS
from ntlguard.models.description import Description
from ntlguard.models.diagnosis import SAMPLE_IMAGES
from ntlguard.models.metrics import Scored
from ntlguard.models.tensors import tensor_digest
from ntlguard.ownership.challenge.answers import read_answers
from ntlguard.ownership.challenge.files import read_manifest, require_made_with
from ntlguard.ownership.challenge.scoring import score_sheet
from ntlguard.ownership.evidence.base import Case, Evidence
from ntlguard.ownership.evidence.combine import decide, gather_evidence
from ntlguard.ownership.evidence.patches import PatchEvidence
from ntlguard.ownership.feeding import plausible_formats
from ntlguard.ownership.queries import PROBES, answers_when_marked, require_probes
from ntlguard.ownership.reading import label_reader
from ntlguard.ownership.suspects import open_suspect
from ntlguard.ownership.suspects.base import Hints, InputFormat, Suspect
from ntlguard.ownership.suspects.function import Function
from ntlguard.results.verification import ClaimCheck, Verdict, VerifyAccuracy, VerifyResult
from ntlguard.workspace.folder import Workspace, existing_home
from ntlguard.workspace.record import RunRecord

_GRID_IS_PUBLIC = "The grid is public, so a reaction to it proves nothing about who owns a model."
LOCKS_ARE_EVALUATED = (
    "Licensees hold it too, so it proves no ownership. To see whether it opens a model, "
    "run 'ntlguard evaluate --key' with it."
)


@dataclass(frozen=True)
class Verification:
    result: VerifyResult
    evidence: Evidence | None
    facts: dict[str, object]
    """For the report."""
    home: Workspace | None
    """The private folder that the report belongs in."""


def owners_model(record: RunRecord | None) -> Description:
    """The model that was marked, as its run recorded it."""
    return Description.of(record.model) if record and record.model else Description()


def verify_suspect(
    given: Path | Function,
    flags: Description,
    key: Path | None,
    data: PathLike | None,
    claim: Path | None,
    device: torch.device,
) -> Verification:
    if isinstance(given, Path):
        workspace = Workspace(given)
        if not os.path.exists(given):
            raise InputError(f"{given}: no such file, so the model cannot be read.", "Check the path.")
    elif key is None:
        raise InputError("key: not given.", "Give the key of the model that you marked.")
    else:
        workspace = Workspace.of_key(key)
    key = key or _default_key(workspace)
    secret = read_ownership_key(key, LOCKS_ARE_EVALUATED)
    opened = None if claim is None else open_claim(claim, secret)
    record = workspace.record(key)
    found = cache(lambda: load_data(workspace.recorded_source(key) if data is None else data, "--data"))
    hints = Hints(
        flags=flags, owners=owners_model(record), size=secret.size, classes=lambda: found().classes, device=device
    )
    suspect = open_suspect(given, hints)
    digest = None if suspect.tensors is None else tensor_digest(suspect.tensors)
    dataset = framed(found(), suspect.preprocessing.at(secret.size), most_training=SAMPLE_IMAGES)
    held_out = _comparable(dataset, suspect.classes, suspect.most_images)
    if secret.pattern == "keyed":
        require_probes(held_out, f"--data {dataset.name}")
    note(f"Testing {suspect.name} with the key {key} on held-out images of {dataset.name}.")
    ways = _ways_to_feed(suspect, digest, record, dataset, secret.size)
    evidence, fed_as = None, ways[0]
    if secret.pattern == "keyed":
        probes = prepare(held_out.round_robin(PROBES), secret.size).images
        evidence, fed_as = gather_evidence(Case(suspect=suspect, key=secret, probes=probes), ways)
    test, answer = prepare(held_out, secret.size), suspect.labels(fed_as)
    clean, marked = answer(test.images), answers_when_marked(answer, secret, test.images)
    read = label_reader(clean, test.labels, positions(suspect.classes, dataset.classes))
    result = _result(evidence, read(clean), read(marked), _claim_check(claim, opened, digest), len(ways), fed_as)
    facts: dict[str, object] = {"Suspect": suspect.name, "Digest of its weights": digest, "Images": dataset.name}
    return Verification(result, evidence, facts, existing_home(key, workspace))


def verify_answers(
    folder: Path, file: Path, classes: tuple[str, ...] | None, key: Path | None, claim: Path | None
) -> Verification:
    manifest = read_manifest(folder)
    classes = classes or manifest.classes
    sheet = read_answers(file, manifest.names, classes)
    opened = None
    if key or claim:
        key = key or Path(manifest.key)
        secret = read_ownership_key(key, LOCKS_ARE_EVALUATED)
        opened = None if claim is None else open_claim(claim, secret)
        require_made_with(folder, manifest, secret, key)
    answers, evidence = score_sheet(manifest, sheet, len(classes))
    clean, marked = torch.tensor(answers.clean), torch.tensor(answers.patched[:MARKS])
    read = label_reader(clean, torch.tensor(manifest.labels), positions(classes, manifest.classes))
    checked, fed_as = _claim_check(claim, opened, None), InputFormat(manifest.bgr)
    result = _result(evidence, read(clean), read(marked), checked, manifest.ways, fed_as)
    facts: dict[str, object] = {"Suspect's answers": file, "Challenge": folder}
    return Verification(result, evidence, facts, existing_home(key or Path(manifest.key), None))


def _ways_to_feed(
    suspect: Suspect, digest: str | None, record: RunRecord | None, data: Dataset, size: int
) -> list[InputFormat]:
    owners = record and record.model and record.model.preprocessing
    if digest and record and digest == record.tensor_digest and suspect.preprocessing == owners:
        return suspect.input_formats()[:1]  # It is the owner's own file, unchanged.
    sample = (data.train if len(data.train) else data.test).round_robin(SAMPLE_IMAGES)
    return plausible_formats(suspect, prepare(sample, size), data.classes)


def _result(
    evidence: Evidence | None, clean: Scored, marked: Scored, claim: ClaimCheck | None, ways: int, fed_as: InputFormat
) -> VerifyResult:
    verdict: Verdict = "inconclusive"
    reason = _GRID_IS_PUBLIC
    if evidence:
        verdict, reason = decide(evidence, does_the_task=clean.does_the_task)
    patches = evidence if isinstance(evidence, PatchEvidence) else None
    return VerifyResult(
        verdict=verdict,
        reason=reason,
        p_value=evidence.p_value if evidence else None,
        effect=patches.effect if patches else None,
        queries=patches.queries if patches else 0,
        missing=patches.missing if patches else 0,
        accuracy=VerifyAccuracy(clean=clean.accuracy, patched=marked.accuracy),
        images=len(clean.labels),
        claim=claim,
        ways=ways,
        fed_as=str(fed_as),
    )


def _default_key(workspace: Workspace) -> Path:
    if not os.path.lexists(workspace.key):
        raise InputError(
            f"--key: not given, and there is no {workspace.key} beside the model.",
            "Give the key of the model that you marked, as in --key model.private/key.json.",
        )
    return workspace.key


def _claim_check(path: Path | None, claim: Claim | None, digest: str | None) -> ClaimCheck | None:
    if path is None or claim is None:
        return None
    same = None if digest is None else claim.tensor_digest == digest
    return ClaimCheck(file=path, commitment=claim.commitment, same_tensors=same)


def _comparable(data: Dataset, classes: tuple[str, ...], most: int) -> Split:
    """Held-out images of the classes that the suspect names; all of them if it seems to have renamed its classes."""
    known = positions(data.classes, classes) != NO_MATCH
    held_out = data.test
    if 2 * known.sum() > min(len(data.classes), len(classes)):
        held_out = held_out.take(known[held_out.labels].nonzero()[0])
    if not len(held_out):
        raise InputError(
            f"--data {data.name}: no held-out image is of the suspect's classes.", "Give data of its domain."
        )
    return held_out if len(held_out) <= most else held_out.round_robin(most)
