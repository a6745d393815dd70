"""One verification, from a suspect or its answers to the result."""

import math
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ntlguard.core.errors import InputError, MachineError
from ntlguard.core.files import PathLike
from ntlguard.core.progress import note
from ntlguard.data.classes import positions
from ntlguard.data.dataset import NO_CLASSES
from ntlguard.keys.claim import open_claim
from ntlguard.keys.key import read_ownership_key
from ntlguard.models.code import OWN_CODE
from ntlguard.models.description import Description
from ntlguard.ownership.bundle.recorder import Recorder
from ntlguard.ownership.challenge.answers import read_answers
from ntlguard.ownership.challenge.files import read_manifest, require_made_with
from ntlguard.ownership.challenge.scoring import score_sheet
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.evidence.base import Case
from ntlguard.ownership.evidence.combine import Findings
from ntlguard.ownership.images import TestImages
from ntlguard.ownership.outcome import on_probes, result_of, tested
from ntlguard.ownership.owner import LOCKS_ARE_EVALUATED, Owner, open_owner
from ntlguard.ownership.rivals import Claimant, compare, open_rival
from ntlguard.ownership.service.request import Service
from ntlguard.ownership.suspects import open_suspect
from ntlguard.ownership.suspects.base import Access, Hints, InputFormat, Suspect
from ntlguard.ownership.suspects.function import Function
from ntlguard.ownership.suspects.tensors import BareTensors
from ntlguard.ownership.suspects.weights import WeightsSuspect
from ntlguard.ownership.timestamps import DatedClaim, Roots
from ntlguard.ownership.tracing import Tracer
from ntlguard.results.verification import ClaimCheck, VerifyResult
from ntlguard.workspace.folder import Workspace, existing_home


@dataclass(frozen=True, kw_only=True)
class Inquiry:
    """The flags of `verify`."""

    described: Description
    key: Path | None
    data: PathLike | None
    claim: Path | None
    device: torch.device
    customers_in: Callable[[Iterable[Workspace]], Mapping[str, Sequence[str]]]
    """Reads the ledgers of these folders. By the salt of the model that each customer got."""
    evidence: Sequence[str] = ()
    max_queries: int | None = None
    rival: Path | None = None
    roots: Roots | None = None
    recorder: Recorder | None = None

    def customers_of(self, owner: Owner) -> Mapping[str, Sequence[str]]:
        salts = [it.salt for it in owner.references]
        return self.customers_in(home for home in owner.homes if any(home.reference(it).exists() for it in salts))


@dataclass(frozen=True)
class Verification:
    result: VerifyResult
    findings: Findings
    facts: dict[str, object]
    """For the report."""
    home: Workspace | None
    """The private folder that the report belongs in."""

    def with_claim(self, check: ClaimCheck | None, warnings: Sequence[str], suspect: Suspect | None) -> "Verification":
        if check and suspect and Access.TENSORS in suspect.access:
            check = check.model_copy(update={"same_tensors": suspect.has_digest(check.tensor_digest or "")})
        more = {"claim": check, "warnings": [*self.result.warnings, *warnings]}
        return replace(self, result=self.result.model_copy(update=more))


def check_claim(
    dated: DatedClaim | None, path: Path | None, roots: Roots | None
) -> tuple[ClaimCheck | None, list[str]]:
    """And warnings. A date that anybody could have forged is only ever a warning."""
    if dated is None or path is None:
        if roots:
            raise InputError("--tsa-root: it checks the timestamp of a claim.", "Add --claim FILE.")
        return None, []
    claim, token, warnings = dated.claim, dated.token, []
    if roots and token:
        token.require_signed(dated.content, roots)
    elif roots:
        raise InputError(
            f"--tsa-root: the claim of {path} has no timestamp beside it.",
            "Put its .tsr file there. 'ntlguard timestamp' gets one.",
        )
    elif token:
        warnings.append(f"The claim's timestamp says {token.time}, but is NOT checked. Add --tsa-root.")
    check = ClaimCheck(
        file=path,
        commitment=claim.commitment,
        same_tensors=None,
        owner=claim.owner,
        tensor_digest=claim.tensor_digest,
        timestamp=token.time if roots and token else None,
        authority=token.authority if roots and token else None,
    )
    return check, warnings


def verify_suspect(given: Path | Function | Service, asked: Inquiry) -> Verification:
    beside = Workspace(given) if isinstance(given, Path) else None
    owner = open_owner(asked.key, beside, asked.claim, asked.evidence)
    dated = DatedClaim.read(asked.claim) if asked.claim else None
    check, doubts = check_claim(dated, asked.claim, asked.roots)
    rival = None if asked.rival is None else open_rival(asked.rival, owner.key)
    tracer, seed = Tracer(asked.customers_of(owner)), secrets.randbits(128)
    images, home = owner.images(asked.data), existing_home(owner.key_path, beside)
    if asked.data is not None:
        _ = images.found  # A slip in the flag is an error, and no reason to skip a test.
    suspect = _open(given, asked, owner, images, home)
    if asked.recorder:
        asked.recorder.watch(suspect, owner)
    note(f"Testing {suspect.name} with the key {owner.key_path}.")
    case = case_of(owner, suspect, images, tracer, seed)
    found = replace(run_case(case, owner, rival, asked), home=home).with_claim(check, doubts, suspect)
    if asked.recorder:
        file = given if isinstance(given, Path) else None
        asked.recorder.add_case(case, owner, found.findings, dated, chosen=asked.evidence, seed=seed, file=file)
    return found


def case_of(owner: Owner, suspect: Suspect, images: TestImages, tracer: Tracer, seed: int) -> Case:
    return Case(
        suspect=suspect,
        key=owner.key,
        images=images,
        references=owner.references,
        reads_scores=owner.reads_scores,
        tracer=tracer,
        order=np.random.default_rng(seed),
    )


def run_case(case: Case, owner: Owner, rival: Claimant | None, asked: Inquiry) -> Verification:
    suspect, finished = case.suspect, False
    try:
        findings, result = tested(case, owner)
        is_settled = result.verdict == "owned" and not (result.customers and not result.leaked_by)
        finished = is_settled or (asked.max_queries is None and not case.tracer.failure)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(suspect.saved) from None
    except (InputError, MachineError) as error:
        raise (
            type(error)(error.cause, f"{error.remedy} {suspect.saved}") if suspect.saved else error
        ) from error.__cause__
    finally:
        suspect.close(finished=finished)
    more: dict[str, object] = {"asked": suspect.asked, "requests": suspect.requests}
    if rival and asked.rival:
        more["rival"] = check = compare(Claimant(owner.key, owner.references), rival, asked.rival)
        if check.first == "rival" and result.verdict == "owned":
            more |= {"verdict": "inconclusive", "reason": f"The suspect carries this key's mark. {check.reason}"}
    facts: dict[str, object] = {
        "Suspect": suspect.name,
        "Digest of its weights": suspect.digest,
        "Images": case.images.name if suspect.asked else None,
    }
    return Verification(result.model_copy(update=more), findings, facts, None)


def _open(
    given: Path | Function | Service, asked: Inquiry, owner: Owner, images: TestImages, home: Workspace | None
) -> Suspect:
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


def verify_answers(folder: Path, file: Path, asked: Inquiry) -> Verification:
    manifest = read_manifest(folder)
    classes, key = asked.described.classes or manifest.classes, asked.key or Path(manifest.key)
    sheet = read_answers(file, manifest.names, classes)
    dated = DatedClaim.read(asked.claim) if asked.claim else None
    check, doubts = check_claim(dated, asked.claim, asked.roots)
    if asked.key or asked.claim or asked.recorder:
        secret = read_ownership_key(key, LOCKS_ARE_EVALUATED)
        if asked.claim:
            open_claim(asked.claim, secret)
        require_made_with(folder, manifest, secret, key)
        if asked.recorder:
            asked.recorder.add_challenge(folder, manifest, file, classes, secret, key, dated)
    answers, evidence = score_sheet(manifest, sheet, len(classes))
    accuracies = on_probes(answers, torch.tensor(manifest.labels), positions(classes, manifest.classes))
    findings: Findings = dict.fromkeys(TESTS, "A challenge gives labels only.")
    findings["patches"] = replace(evidence, fed_as=InputFormat(manifest.bgr), ways=manifest.ways)
    result = result_of(findings, None if manifest.classes == NO_CLASSES else accuracies)
    facts: dict[str, object] = {"Suspect's answers": file, "Challenge": folder}
    found = Verification(
        result.model_copy(update={"asked": evidence.queries}), findings, facts, existing_home(key, None)
    )
    return found.with_claim(check, doubts, None)
