"""Decide whether a suspect is a copy of a marked model."""

import os
from pathlib import Path

import torch

from ntlguard.api.failures import reporting_memory
from ntlguard.augment.pixels import prepare, require_fits
from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.progress import note
from ntlguard.core.results import ClaimCheck, Verdict, VerifyResult
from ntlguard.core.workspace import Workspace
from ntlguard.data.classes import NO_MATCH, positions
from ntlguard.data.dataset import Dataset, Split
from ntlguard.data.lookup import load_data
from ntlguard.keys.claim import open_claim
from ntlguard.keys.key import Key, read_ownership_key
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import least_useful_accuracy, predictor
from ntlguard.models.file import read_model, tensor_digest, tensors_of
from ntlguard.ownership.probing import accuracies, question, require_probes
from ntlguard.ownership.statistics import PROBES, decide
from ntlguard.runtime import pick_device

MAX_ACCURACY_IMAGES = 10_000
_GRID_IS_PUBLIC = "The grid is public, so a reaction to it proves nothing about who owns a model."

_LOCKS_ARE_EVALUATED = (
    "Licensees hold it too, so it proves no ownership. To see whether it opens a model, "
    "run 'ntlguard evaluate --key' with it."
)


@reporting_memory()
def verify(
    model: PathLike,
    *,
    key: PathLike | None = None,
    data: PathLike | None = None,
    claim: PathLike | None = None,
    device: str = "auto",
) -> VerifyResult:
    """Run the ownership test on the suspect `model`.

    `key` defaults to the one in the private folder beside the model. `data` defaults to the training data that
    the key's folder, or else the model's, records. With `claim`, the key must open that claim first.
    """
    place = pick_device(device)
    workspace = Workspace(as_path(model))
    suspect = read_model(workspace.model)
    key_path = _default_key(workspace) if key is None else as_path(key)
    secret = read_ownership_key(key_path, _LOCKS_ARE_EVALUATED)
    claim_check = None if claim is None else _check_claim(as_path(claim), secret, suspect)
    dataset = load_data(workspace.recorded_source(key_path) if data is None else data, "--data")
    held_out = _comparable(dataset, suspect)
    if secret.pattern == "keyed":
        require_probes(held_out, f"--data {dataset.name}")
    require_fits(held_out, secret.size, dataset.name)

    note(f"Testing {workspace.model} with the key {key_path} on held-out images of {dataset.name}.")
    images = prepare(held_out, secret.size)
    answer = predictor(suspect, suspect.spec.preprocessing.size, place)
    measured = accuracies(answer, secret, images, torch.from_numpy(positions(suspect.spec.classes, dataset.classes)))
    evidence = None
    verdict: Verdict = "inconclusive"
    reason = _GRID_IS_PUBLIC
    if secret.pattern == "keyed":
        evidence = question(answer, secret, prepare(held_out.round_robin(PROBES), secret.size).images)
        verdict, reason = decide(evidence, does_the_task=measured.clean >= least_useful_accuracy(images.labels))
    return VerifyResult(
        verdict=verdict,
        reason=reason,
        p_value=evidence.p_value if evidence else None,
        effect=evidence.effect if evidence else None,
        queries=evidence.queries if evidence else 0,
        accuracy=measured,
        images=len(images),
        claim=claim_check,
    )


def _default_key(workspace: Workspace) -> Path:
    if not os.path.lexists(workspace.key):
        raise InputError(
            f"--key: not given, and there is no {workspace.key} beside the model. "
            "Give the key of the model that you marked, as in --key model.private/key.json."
        )
    return workspace.key


def _check_claim(path: Path, key: Key, suspect: Classifier) -> ClaimCheck:
    claim = open_claim(path, key)
    same = claim.tensor_digest == tensor_digest(tensors_of(suspect.network))
    return ClaimCheck(file=path, commitment=claim.commitment, same_tensors=same)


def _comparable(data: Dataset, suspect: Classifier) -> Split:
    """Held-out images of the classes that the suspect names; all of them if it seems to have renamed its classes."""
    known = positions(data.classes, suspect.spec.classes) != NO_MATCH
    held_out = data.test
    if 2 * known.sum() > min(len(data.classes), len(suspect.spec.classes)):
        held_out = held_out.take(known[held_out.labels].nonzero()[0])
    if not len(held_out):
        raise InputError(f"--data {data.name}: no held-out image is of the suspect's classes. Give data of its domain.")
    return held_out if len(held_out) <= MAX_ACCURACY_IMAGES else held_out.round_robin(MAX_ACCURACY_IMAGES)
