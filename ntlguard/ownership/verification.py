"""One verification, from a suspect or its answers to the result."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ntlguard.core.errors import InputError, MachineError
from ntlguard.core.files import PathLike
from ntlguard.core.progress import note
from ntlguard.data.classes import positions
from ntlguard.data.dataset import NO_CLASSES
from ntlguard.data.pixels import prepare
from ntlguard.keys.claim import Claim, open_claim
from ntlguard.keys.key import read_ownership_key
from ntlguard.keys.patterns import MARKS
from ntlguard.models.code import OWN_CODE
from ntlguard.models.description import Description
from ntlguard.models.metrics import Scored
from ntlguard.ownership.challenge.answers import read_answers
from ntlguard.ownership.challenge.files import read_manifest, require_made_with
from ntlguard.ownership.challenge.scoring import score_sheet
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.evidence.base import Case, Evidence
from ntlguard.ownership.evidence.combine import (
    Findings,
    decide,
    decide_all,
    evidence_in,
    gather_evidence,
    why_it_failed,
)
from ntlguard.ownership.evidence.correlation import NoiseEvidence
from ntlguard.ownership.evidence.patches import PatchEvidence
from ntlguard.ownership.feeding import plausible_formats
from ntlguard.ownership.images import TestImages
from ntlguard.ownership.owner import GRID_IS_PUBLIC, LOCKS_ARE_EVALUATED, Owner, open_owner
from ntlguard.ownership.queries import Answers, answers_when_marked
from ntlguard.ownership.reading import label_reader
from ntlguard.ownership.replies import MISSING
from ntlguard.ownership.rivals import Claimant, compare, open_rival
from ntlguard.ownership.service.request import Service
from ntlguard.ownership.suspects import open_suspect
from ntlguard.ownership.suspects.base import Access, Hints, InputFormat, Suspect
from ntlguard.ownership.suspects.function import Function
from ntlguard.ownership.suspects.tensors import BareTensors
from ntlguard.ownership.suspects.weights import WeightsSuspect
from ntlguard.results.verification import ClaimCheck, EvidenceRow, VerifyAccuracy, VerifyResult
from ntlguard.workspace.folder import Workspace, existing_home

Accuracies = tuple[Scored, Scored]
"""On clean images, and under the marks."""


@dataclass(frozen=True, kw_only=True)
class Inquiry:
    """The flags of `verify` for a suspect that can be asked directly."""

    suspect: Path | Function | Service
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
    beside = Workspace(asked.suspect) if isinstance(asked.suspect, Path) else None
    owner = open_owner(asked.key, beside, asked.claim, asked.evidence)
    rival = None if asked.rival is None else open_rival(asked.rival, owner.key)
    images, home = owner.images(asked.data), existing_home(owner.key_path, beside)
    if asked.data is not None:
        _ = images.found  # A slip in the flag is an error, and no reason to skip a test.
    suspect = _open(asked, owner, images, home)
    note(f"Testing {suspect.name} with the key {owner.key_path}.")
    case = Case(
        suspect=suspect, key=owner.key, images=images, references=owner.references, reads_scores=owner.reads_scores
    )
    finished = False
    try:
        findings, result = _tested(case, owner)
        finished = result.verdict == "owned" or asked.max_queries is None
    except KeyboardInterrupt:
        raise KeyboardInterrupt(suspect.saved) from None
    except (InputError, MachineError) as error:
        raise (
            type(error)(error.cause, f"{error.remedy} {suspect.saved}") if suspect.saved else error
        ) from error.__cause__
    finally:
        suspect.close(finished=finished)
    more: dict[str, object] = {
        "asked": suspect.asked,
        "requests": suspect.requests,
        "claim": _claim_check(asked.claim, owner.claim, suspect),
    }
    if rival and asked.rival:
        more["rival"] = check = compare(Claimant(owner.key, owner.references), rival, asked.rival)
        if check.first == "rival" and result.verdict == "owned":
            more |= {"verdict": "inconclusive", "reason": f"The suspect carries this key's mark. {check.reason}"}
    facts: dict[str, object] = {
        "Suspect": suspect.name,
        "Digest of its weights": suspect.digest,
        "Images": images.name if suspect.asked else None,
    }
    return Verification(result.model_copy(update=more), findings, facts, home)


def _tested(case: Case, owner: Owner) -> tuple[Findings, VerifyResult]:
    findings, suspect, images = gather_evidence(case, owner.skipped), case.suspect, case.images
    if owner.key.pattern == "grid":
        sample = images.sample(suspect)
        fed_as = (
            plausible_formats(suspect, sample, images.sample_classes(suspect)) if sample else suspect.input_formats()
        )[0]
        result = _result(findings, _accuracies(case, fed_as))
        return findings, result.model_copy(update={"reason": GRID_IS_PUBLIC, "fed_as": str(fed_as)})
    patches, accuracies, warnings = findings["patches"], None, []
    if isinstance(patches, PatchEvidence) and patches.failure:
        warnings.append(f"The suspect stopped answering, but the proof stands. {why_it_failed(patches.failure)}")
    if isinstance(patches, PatchEvidence) and patches.fed_as and patches.answers and images.labelled:
        meanings = positions(suspect.classes, images.dataset(suspect).classes)
        accuracies = _on_probes(patches.answers, images.probes(suspect).labels, meanings)
        try:
            accuracies = accuracies if suspect.metered or patches.failure else _accuracies(case, patches.fed_as)
        except Exception as error:  # The test itself is done, and may have been paid for.
            warnings.append(f"The accuracies are those of the probes alone. {why_it_failed(error)}")
    return findings, _result(findings, accuracies).model_copy(update={"warnings": warnings})


def _open(asked: Inquiry, owner: Owner, images: TestImages, home: Workspace | None) -> Suspect:
    given = asked.suspect
    hints = Hints(
        flags=asked.described,
        owners=owner.model,
        size=owner.key.size,
        classes=images.classes,
        device=asked.device,
        max_queries=asked.max_queries or math.inf,
        answers=home.answers if home else None,
        as_written=owner.wrote,
    )
    if {"scores", "patches"} <= owner.skipped.keys() and owner.key.pattern != "grid":  # It will not be run.
        return (
            BareTensors(given, hints) if isinstance(given, Path) else open_suspect(given, replace(hints, classes=tuple))
        )
    if isinstance(given, nn.Module) and owner.has_the_layers_of(given):
        with suppress(InputError):  # It may still answer as a module that normalises by itself.
            return WeightsSuspect(given, replace(hints, owners=replace(owner.model, backbone=OWN_CODE, config=None)))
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
    return _scored(clean, marked, test.labels, positions(suspect.classes, images.dataset(suspect).classes))


def _on_probes(answers: Answers, labels: Tensor, meanings: NDArray[np.int64]) -> Accuracies | None:
    clean, marked = torch.tensor(answers.clean), torch.tensor(answers.patched[:MARKS])
    return _scored(clean, marked, labels[: len(clean)], meanings)


def _scored(clean: Tensor, marked: Tensor, labels: Tensor, meanings: NDArray[np.int64]) -> Accuracies | None:
    """A query that failed, or was never asked, is neither right nor wrong."""
    read = label_reader(clean, labels, meanings)

    def scored(answers: Tensor) -> Scored:
        found, given = read(answers), (answers != MISSING).flatten()
        return Scored(found.answers[given], found.labels[given])

    return (scored(clean), scored(marked)) if (clean != MISSING).any() and (marked != MISSING).any() else None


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
    accuracies = _on_probes(answers, torch.tensor(manifest.labels), positions(classes, manifest.classes))
    findings: Findings = dict.fromkeys(TESTS, "A challenge gives labels only.")
    findings["patches"] = replace(evidence, fed_as=InputFormat(manifest.bgr), ways=manifest.ways)
    result = _result(findings, None if manifest.classes == NO_CLASSES else accuracies)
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
