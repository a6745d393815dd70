"""Decide whether a suspect is a copy of a marked model."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from ntlguard.api.failures import reporting_memory
from ntlguard.api.reports import Destination, existing_home
from ntlguard.api.suspects import open_suspect, owners_model
from ntlguard.augment.pixels import prepare
from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.progress import note
from ntlguard.core.results import ClaimCheck, Verdict, VerifyAccuracy, VerifyResult
from ntlguard.core.workspace import Workspace
from ntlguard.data.classes import NO_MATCH, positions
from ntlguard.data.dataset import Dataset, Split
from ntlguard.data.lookup import load_data
from ntlguard.keys.claim import Claim, open_claim
from ntlguard.keys.key import read_ownership_key
from ntlguard.keys.patterns import MARKS, PATCHES
from ntlguard.models.description import Channels, Classes, Description, describe
from ntlguard.models.evaluation import least_useful_accuracy
from ntlguard.ownership.answers import read_answers
from ntlguard.ownership.callables import Function
from ntlguard.ownership.challenge import read_manifest, require_made_with
from ntlguard.ownership.probing import accuracies, answers_when_marked, evidence_from, question_each, require_probes
from ntlguard.ownership.statistics import PROBES, Evidence, decide
from ntlguard.report.verification import verify_page
from ntlguard.runtime import pick_device

MAX_ACCURACY_IMAGES = 10_000
# A function may be a paid service.
MAX_ACCURACY_IMAGES_BY_FUNCTION = 500
_GRID_IS_PUBLIC = "The grid is public, so a reaction to it proves nothing about who owns a model."
LOCKS_ARE_EVALUATED = (
    "Licensees hold it too, so it proves no ownership. To see whether it opens a model, "
    "run 'ntlguard evaluate --key' with it."
)


@reporting_memory()
def verify(
    model: PathLike | Function | None = None,
    *,
    key: PathLike | None = None,
    data: PathLike | None = None,
    claim: PathLike | None = None,
    device: str = "auto",
    challenge: PathLike | None = None,
    answers: PathLike | None = None,
    backbone: str | None = None,
    size: int | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
    report: PathLike | None = None,
    force: bool = False,
) -> VerifyResult:
    """Run the ownership test on `model`, a file or a callable, or on a suspect's `answers` to a `challenge`.

    A callable gets a uint8 array, N x H x W x 3, and returns a label or a row of scores for each image.
    `key` defaults to the one in the private folder beside the model. `data` defaults to the training data that
    the key's folder, or else the model's, records. With `claim`, the key must open that claim first.
    The web page goes to `report`, or else into the private folder if there is one.
    """
    flags = describe(
        backbone=backbone, size=size, mean=mean, std=std, crop=crop, interpolation=interpolation, classes=classes
    )
    key_path, claim_path = (None if path is None else as_path(path) for path in (key, claim))
    page = Destination.checked("verify", report, force=force)
    if challenge is None and answers is None and model is not None:
        suspect = model if callable(model) else as_path(model)
        return _reported(_by_asking(suspect, flags, key_path, data, claim_path, device), page)
    if model is not None or challenge is None or answers is None:
        raise InputError("Give one suspect: either MODEL, or both --challenge DIR and --answers CSV.")
    if data is not None or flags != Description(classes=flags.classes):
        raise InputError("--challenge: its queries are fixed already. Add only --answers, --classes, --key or --claim.")
    return _reported(_by_answers(as_path(challenge), as_path(answers), flags.classes, key_path, claim_path), page)


@dataclass(frozen=True)
class _Case:
    result: VerifyResult
    evidence: Evidence | None
    facts: dict[str, object]
    home: Workspace | None


def _reported(case: _Case, page: Destination) -> VerifyResult:
    file = page.write(lambda: verify_page(case.result, case.evidence, case.facts), case.home)
    return case.result.model_copy(update={"report": file})


def _by_asking(
    model: Path | Function,
    flags: Description,
    key: Path | None,
    data: PathLike | None,
    claim: Path | None,
    device: str,
) -> _Case:
    place = pick_device(device)
    if isinstance(model, Path):
        workspace, name, most = Workspace(model), str(model), MAX_ACCURACY_IMAGES
        if not os.path.exists(model):
            raise InputError(f"{model}: no such file, so the model cannot be read. Check the path.")
    elif key is None:
        raise InputError("key: not given. Give the key of the model that you marked.")
    else:
        workspace, name, most = Workspace.of_key(key), "the callable", MAX_ACCURACY_IMAGES_BY_FUNCTION
    key = key or _default_key(workspace)
    secret = read_ownership_key(key, LOCKS_ARE_EVALUATED)
    opened = None if claim is None else open_claim(claim, secret)
    found = cache(lambda: load_data(workspace.recorded_source(key) if data is None else data, "--data"))
    suspect = open_suspect(model, flags, owners_model(workspace, key), found, secret.size, place)
    dataset, answer, evidence = suspect.data, next(iter(suspect.answers.values())), None
    held_out = _comparable(dataset, suspect.classes, most)
    if secret.pattern == "keyed":
        require_probes(held_out, f"--data {dataset.name}")

    note(f"Testing {name} with the key {key} on held-out images of {dataset.name}.")
    if secret.pattern == "keyed":
        probes = prepare(held_out.round_robin(PROBES), secret.size).images
        answer, evidence = question_each(suspect.answers, secret, probes)
    test = prepare(held_out, secret.size)
    clean, marked = answer(test.images), answers_when_marked(answer, secret, test.images)
    measured = accuracies(clean, marked, test.labels, positions(suspect.classes, dataset.classes))
    result = _result(evidence, measured, test.labels, _claim_check(claim, opened, suspect.digest))
    facts: dict[str, object] = {"Suspect": name, "Digest of its weights": suspect.digest, "Images": dataset.name}
    return _Case(result, evidence, facts, existing_home(key, workspace))


def _by_answers(
    folder: Path, file: Path, classes: tuple[str, ...] | None, key: Path | None, claim: Path | None
) -> _Case:
    manifest = read_manifest(folder)
    classes = classes or manifest.classes
    answers = torch.tensor(read_answers(file, manifest.names, classes))
    opened = None
    if key or claim:
        key = key or Path(manifest.key)
        secret = read_ownership_key(key, LOCKS_ARE_EVALUATED)
        opened = None if claim is None else open_claim(claim, secret)
        require_made_with(folder, manifest, secret, key)
    table, labels = answers.view(-1, PROBES), torch.tensor(manifest.labels)
    measured = accuracies(table[PATCHES], table[:MARKS], labels, positions(classes, manifest.classes))
    evidence = evidence_from(answers)
    result = _result(evidence, measured, labels, _claim_check(claim, opened, None))
    facts: dict[str, object] = {"Suspect's answers": file, "Challenge": folder}
    return _Case(result, evidence, facts, existing_home(key or Path(manifest.key), None))


def _result(
    evidence: Evidence | None, measured: VerifyAccuracy, labels: Tensor, claim: ClaimCheck | None
) -> VerifyResult:
    verdict: Verdict = "inconclusive"
    reason = _GRID_IS_PUBLIC
    if evidence:
        verdict, reason = decide(evidence, does_the_task=measured.clean >= least_useful_accuracy(labels))
    return VerifyResult(
        verdict=verdict,
        reason=reason,
        p_value=evidence.p_value if evidence else None,
        effect=evidence.effect if evidence else None,
        queries=evidence.queries if evidence else 0,
        missing=round(evidence.missing_share * evidence.queries) if evidence else 0,
        accuracy=measured,
        images=len(labels),
        claim=claim,
    )


def _default_key(workspace: Workspace) -> Path:
    if not os.path.lexists(workspace.key):
        raise InputError(
            f"--key: not given, and there is no {workspace.key} beside the model. "
            "Give the key of the model that you marked, as in --key model.private/key.json."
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
        raise InputError(f"--data {data.name}: no held-out image is of the suspect's classes. Give data of its domain.")
    return held_out if len(held_out) <= most else held_out.round_robin(most)
