"""One verification, from a suspect or its answers to the result."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike
from ntlguard.core.progress import note
from ntlguard.data.classes import positions
from ntlguard.data.pixels import prepare
from ntlguard.keys.claim import Claim, open_claim
from ntlguard.keys.key import read_ownership_key
from ntlguard.keys.patterns import MARKS
from ntlguard.models.description import Description
from ntlguard.models.metrics import Scored
from ntlguard.ownership.challenge.answers import read_answers
from ntlguard.ownership.challenge.files import read_manifest, require_made_with
from ntlguard.ownership.challenge.scoring import score_sheet
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.evidence.base import Case, Evidence
from ntlguard.ownership.evidence.combine import Findings, decide, decide_all, evidence_in, gather_evidence
from ntlguard.ownership.evidence.correlation import NoiseEvidence
from ntlguard.ownership.evidence.patches import PatchEvidence
from ntlguard.ownership.feeding import plausible_formats
from ntlguard.ownership.images import TestImages
from ntlguard.ownership.owner import GRID_IS_PUBLIC, LOCKS_ARE_EVALUATED, Owner, open_owner
from ntlguard.ownership.queries import answers_when_marked
from ntlguard.ownership.reading import label_reader
from ntlguard.ownership.rivals import Claimant, compare, open_rival
from ntlguard.ownership.suspects import open_suspect
from ntlguard.ownership.suspects.base import Access, Hints, InputFormat, Suspect
from ntlguard.ownership.suspects.function import Function
from ntlguard.ownership.suspects.tensors import BareTensors
from ntlguard.results.verification import ClaimCheck, EvidenceRow, VerifyAccuracy, VerifyResult
from ntlguard.workspace.folder import Workspace, existing_home

Accuracies = tuple[Scored, Scored]
"""On clean images, and under the marks."""


@dataclass(frozen=True, kw_only=True)
class Inquiry:
    """The flags of `verify` for a suspect that can be asked directly."""

    suspect: Path | Function
    described: Description
    key: Path | None
    data: PathLike | None
    claim: Path | None
    device: torch.device
    evidence: Sequence[str] = ()
    max_queries: int | None = None
    rival: Path | None = None


@dataclass(frozen=True)
class Verification:
    result: VerifyResult
    findings: Findings
    facts: dict[str, object]
    """For the report."""
    home: Workspace | None
    """The private folder that the report belongs in."""


def verify_suspect(asked: Inquiry) -> Verification:
    given = asked.suspect
    if isinstance(given, Path) and not os.path.exists(given):
        raise InputError(f"{given}: no such file, so the model cannot be read.", "Check the path.")
    beside = Workspace(given) if isinstance(given, Path) else None
    owner = open_owner(asked.key, beside, asked.claim, asked.evidence)
    rival = None if asked.rival is None else open_rival(asked.rival, owner.key)
    images = owner.images(asked.data)
    suspect = _open(asked, owner, images)
    if asked.data is not None:
        _ = images.found  # A slip in the flag is an error, and no reason to skip a test.
    note(f"Testing {suspect.name} with the key {owner.key_path}.")
    case = Case(
        suspect=suspect, key=owner.key, images=images, references=owner.references, reads_scores=owner.reads_scores
    )
    findings = gather_evidence(case, owner.skipped)
    patches = findings["patches"]
    fed_as = patches.fed_as if isinstance(patches, Evidence) else None
    if owner.key.pattern == "grid":
        fed_as = plausible_formats(suspect, images.sample(suspect), images.dataset(suspect).classes)[0]
    result = _result(findings, _accuracies(case, fed_as) if fed_as else None)
    more: dict[str, object] = {"asked": suspect.asked, "claim": _claim_check(asked.claim, owner.claim, suspect)}
    if owner.key.pattern == "grid":
        more |= {"reason": GRID_IS_PUBLIC, "fed_as": str(fed_as)}
    if rival and asked.rival:
        more["rival"] = check = compare(Claimant(owner.key, owner.references), rival, asked.rival)
        if check.first == "rival" and result.verdict == "owned":
            more |= {"verdict": "inconclusive", "reason": f"The suspect carries this key's mark. {check.reason}"}
    facts: dict[str, object] = {
        "Suspect": suspect.name,
        "Digest of its weights": suspect.digest,
        "Images": images.name if suspect.asked else None,
    }
    return Verification(result.model_copy(update=more), findings, facts, existing_home(owner.key_path, beside))


def _open(asked: Inquiry, owner: Owner, images: TestImages) -> Suspect:
    given = asked.suspect
    hints = Hints(
        flags=asked.described,
        owners=owner.model,
        size=owner.key.size,
        classes=images.classes,
        device=asked.device,
        max_queries=asked.max_queries or math.inf,
        pickles=bool(owner.references),
        as_written=owner.wrote,
    )
    if {"scores", "patches"} <= owner.skipped.keys() and owner.key.pattern != "grid":  # It will not be run.
        return (
            BareTensors(given, hints) if isinstance(given, Path) else open_suspect(given, replace(hints, classes=tuple))
        )
    if "weights" in owner.skipped or not isinstance(given, Path):
        return open_suspect(given, hints)
    try:
        return open_suspect(given, hints)
    except InputError as error:
        bare = BareTensors(given, hints, str(error))
        if bare.tensors and any(tensor.ndim > 1 for tensor in bare.tensors.values()):
            return bare
        raise


def _accuracies(case: Case, fed_as: InputFormat) -> Accuracies | None:
    suspect, images = case.suspect, case.images
    held_out = images.held_out(suspect)
    if suspect.queries_left < 2 * len(held_out):
        held_out = held_out.round_robin(int(suspect.queries_left) // 2)
    if not len(held_out) or not images.labelled:
        return None
    test, answer = prepare(held_out, case.key.size), suspect.labels(fed_as)
    clean, marked = answer(test.images), answers_when_marked(answer, case.key, test.images)
    read = label_reader(clean, test.labels, positions(suspect.classes, images.dataset(suspect).classes))
    return read(clean), read(marked)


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
    findings: Findings = dict.fromkeys(TESTS, "A challenge gives labels only.")
    findings["patches"] = replace(evidence, fed_as=InputFormat(manifest.bgr), ways=manifest.ways)
    result = _result(findings, (read(clean), read(marked)))
    result = result.model_copy(update={"asked": evidence.queries, "claim": _claim_check(claim, opened, None)})
    facts: dict[str, object] = {"Suspect's answers": file, "Challenge": folder}
    return Verification(result, findings, facts, existing_home(key or Path(manifest.key), None))


def _result(findings: Findings, accuracies: Accuracies | None) -> VerifyResult:
    found, does_the_task = evidence_in(findings), accuracies is None or accuracies[0].does_the_task
    verdict, reason = decide_all(found, does_the_task=does_the_task)
    patches = next((it for it in found if isinstance(it, PatchEvidence)), None)
    asked = next((it for it in reversed(found) if it.queries), None)
    return VerifyResult(
        verdict=verdict,
        reason=reason,
        p_value=min((it.p_value for it in found), default=None),
        effect=patches.effect if patches else None,
        queries=asked.queries if asked else 0,
        missing=patches.missing if patches else 0,
        accuracy=VerifyAccuracy(clean=accuracies[0].accuracy, patched=accuracies[1].accuracy) if accuracies else None,
        images=len(accuracies[0].labels) if accuracies else 0,
        ways=asked.ways if asked else 1,
        fed_as=str(asked.fed_as) if asked else None,
        evidence=[_row(kind, it, does_the_task) for kind, it in findings.items()],
    )


def _row(kind: str, found: Evidence | str, does_the_task: bool) -> EvidenceRow:
    if isinstance(found, str):
        return EvidenceRow(kind=kind, skipped=found)
    return EvidenceRow(
        kind=kind,
        verdict=decide(found, does_the_task=does_the_task)[0],
        log10_p=found.log10_p,
        z=found.z if isinstance(found, NoiseEvidence) else None,
        queries=found.queries,
    )


def _claim_check(path: Path | None, claim: Claim | None, suspect: Suspect | None) -> ClaimCheck | None:
    if path is None or claim is None:
        return None
    same = suspect.has_digest(claim.tensor_digest) if suspect and Access.TENSORS in suspect.access else None
    return ClaimCheck(file=path, commitment=claim.commitment, same_tensors=same, owner=claim.owner)
