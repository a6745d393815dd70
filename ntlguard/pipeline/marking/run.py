"""The course of `mark`."""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ntlguard.core.errors import InputError, NtlguardError
from ntlguard.core.framing import as_shape
from ntlguard.core.kinds import Kind
from ntlguard.core.progress import note
from ntlguard.data.dataset import Dataset, Mapped, Split
from ntlguard.data.folder import Folder
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_with_any_labels
from ntlguard.keys.claim import make_claim
from ntlguard.keys.key import Key
from ntlguard.keys.leaks import require_no_key
from ntlguard.keys.patterns import stamp_patch
from ntlguard.models.code import OWN_CODE
from ntlguard.models.description import Description
from ntlguard.models.io.file import own_spec
from ntlguard.models.io.stored import OnnxFile, StoredModel, open_stored
from ntlguard.models.runners import OnnxRunner, Runner
from ntlguard.models.tensors import tensor_digest
from ntlguard.ownership.copies import require_no_customers_copy
from ntlguard.ownership.images import as_dataset
from ntlguard.ownership.marking.budget import DEFAULT_BUDGET, fewest_images
from ntlguard.ownership.marking.embed import Marking, mark_blindly, mark_within
from ntlguard.ownership.marking.sample import MOST_IMAGES, Sample, images_to_keep
from ntlguard.ownership.reference import About, Reference
from ntlguard.pipeline.marking.plan import MarkRequest, check_flags, key_for, layers_of, output_of, require_unmarked
from ntlguard.pipeline.marking.protected import Protected, protection_of
from ntlguard.pipeline.marking.subject import fitted, open_runner
from ntlguard.pipeline.marking.trained import doubts_about_cost
from ntlguard.pipeline.outputs import keep_key
from ntlguard.results.marking import MarkResult
from ntlguard.results.training import Check
from ntlguard.vault.folder import Vault, claims_of, keys_of

_NO_DATA = "It needs --data: some images of the model's domain, with or without labels."
_UNMEASURED = "The cost is unmeasured, so the strength is cautious. With --data it is measured, and kept in a budget."


def run_marking(request: MarkRequest) -> MarkResult:
    started = time.monotonic()
    check_flags(request)
    stored = open_stored(request.model, request.described.weights)
    vault, digest = output_of(request, stored), tensor_digest(stored.tensors)
    key_for(request, vault, None)  # A slip in --key should not wait for a download.
    vaults = Vault.find(stored.path, vault.model, key=request.key)
    vaults += [request.trained_in] if request.trained_in else []
    require_no_customers_copy(stored.path, stored.tensors, vaults)
    protected = protection_of(stored.path, digest, vaults, request.lock_key)
    found = None if request.data is None else load_with_any_labels(request.data, "--data")
    runner, warnings = _runner(request, stored, found, protected)
    spec = runner.spec if runner else own_spec(stored)
    head = runner.head if runner else stored.graph.head if isinstance(stored, OnnxFile) else None
    about = About(marked=layers_of(stored, head), spec=spec)
    warnings += stored.require_writable((*about.marked, *([head] if runner and found and head else [])), vault.model)
    key = key_for(request, vault, spec)
    # The model's own files are searched first, so that a key in them costs no marking.
    require_no_key(
        stored.files({}, vault.model), [key, *keys_of(vaults), *filter(None, [protected.key if protected else None])]
    )
    claims = claims_of(key, vaults)
    require_unmarked(stored, digest, key, claims)
    has_patches = any(kept.claim.tensor_digest == digest and "patches" in kept.claim.tests for kept in claims)

    reference = Reference(about=about, tensors=stored.tensors)
    source: Dataset | None
    if runner and found:
        marking, source = _with_data(request, reference, key, runner, found, protected, warnings)
    else:
        source = _recorded_source(protected, runner)
        if source and spec and has_patches:
            about = about.model_copy(update={"labelled": True})
            kept = images_to_keep(source, spec.preprocessing.shape)
            reference = Reference(about=about, tensors=stored.tensors, images=kept, data=source.name)
        marking = mark_blindly(reference, key, "The model cannot be run." if found else _NO_DATA)
        warnings.append(_UNMEASURED)
    checks = _checks(protected, runner, marking, source, warnings) if protected else []
    if protected and protected.protection.kind is Kind.MARK and not has_patches:
        warnings.append(f"Its patches belong to another key. For one verdict, mark with --key {protected.key_path}.")

    tests = [*marking.strengths, *["patches"] * has_patches]
    claim = make_claim(
        key, tensor_digest(stored.changed(marking.changes)), marking.reference.salt, tests, request.owner
    )
    with vault.locked():
        output_of(request, stored)  # Checked again under the lock.
        # The private folder comes first, so that no marked model ever exists without its key and its reference.
        keep_key(vault, key)
        vault.store(claim, marking.reference.serialise())
        vault.publish(stored.files(marking.changes, vault.model), claim)
    return MarkResult(
        model=vault.model,
        key=vault.key,
        claim=vault.claim,
        private=vault.private,
        evidence=list(marking.strengths),
        left_out=marking.left_out,
        strengths=marking.strengths,
        budget=request.budget or DEFAULT_BUDGET if marking.images else None,
        changed_answers=marking.changed_answers,
        images=marking.images,
        changed_held_out=marking.changed_held_out,
        protection=protected.protection.kind.value if protected else None,
        checks=checks,
        warnings=warnings,
        seconds=time.monotonic() - started,
    )


def _runner(
    request: MarkRequest, stored: StoredModel, data: Dataset | Folder | None, protected: Protected | None
) -> tuple[Runner | None, list[str]]:
    """None where there is no need to run the model, or no way. Flags that describe it wrongly are an error."""
    described = replace(request.described, weights=None) != Description()
    if not (data or protected or described):
        return None, []
    try:
        return open_runner(stored, request.described, data, request.device), []
    except InputError as error:
        is_own = (own := own_spec(stored)) and (data or own.architecture != OWN_CODE)
        if described or request.budget or request.lock_key or is_own or request.must_run:
            raise
        return None, [f"{'--data is not used, since the' if data else 'The'} model cannot be run. {error}"]


def _with_data(
    request: MarkRequest,
    reference: Reference,
    key: Key,
    runner: Runner,
    found: Dataset | Folder,
    protected: Protected | None,
    warnings: list[str],
) -> tuple[Marking, Dataset]:
    """The marking, and the data to check its protection on: if possible the run's own, with its held-out images."""
    spec, budget, stamp = runner.spec, request.budget or DEFAULT_BUDGET, None
    if protected and protected.key and protected.protection.kind is Kind.LOCK:
        if as_shape(protected.key.size) != spec.preprocessing.shape:
            raise InputError(f"{protected.key_path}: this is the key of another model's lock.", "Give the right one.")
        stamp = stamp_patch(protected.key)
    data = framed(found, spec.preprocessing, most_training=MOST_IMAGES if isinstance(found, Folder) else None)
    needed = fewest_images(budget)
    if isinstance(found, Folder) and found.layout.test is None and len(data.train) < needed:
        data = _unsplit(data)
    sample, labelled, doubts = fitted(Sample.of(data, spec.preprocessing.shape, budget, stamp), data, runner)
    note(f"Finding the strength on {len(sample.choosing):,} images of {data.name}.")
    reference = Reference(
        about=reference.about.model_copy(update={"labelled": labelled}),
        tensors=reference.tensors,
        images=sample.kept,
        data=data.name,
        stamp=stamp,
        graph=runner.graph.skeleton() if isinstance(runner, OnnxRunner) else None,
    )
    source = as_dataset(sample.kept, data.name, spec.classes)
    if protected:
        sample = replace(sample, blocked=protected.blocked_sample(spec, source))
    marking = mark_within(reference, key, runner, sample, budget)
    warnings += [*doubts, *doubts_about_cost(marking, sample, budget)]
    if not marking.counted:
        warnings.append(
            f"{marking.images:,} images are too few to vouch for a budget of {budget:.2%}, which takes {needed:,}. "
            "So the strength is cautious."
        )
    return marking, _recorded_source(protected, runner) or source


def _unsplit(data: Dataset) -> Dataset:
    """The user held none of these out, and the budget needs them all."""
    train, test = data.train, data.test
    assert isinstance(train.images, Mapped) and isinstance(test.images, Mapped)
    images = replace(train.images, rows=np.concatenate([train.images.rows, test.images.rows]))
    note(f"None are held out after all: the budget needs all {len(train) + len(test):,}.")
    return replace(data, train=Split(images, np.concatenate([train.labels, test.labels])), test=test.take(slice(0)))


def _recorded_source(protected: Protected | None, runner: Runner | None) -> Dataset | None:
    with suppress(NtlguardError):
        return protected.recorded("source", runner.spec) if protected and protected.record and runner else None
    return None


def _checks(
    protected: Protected, runner: Runner | None, marking: Marking, source: Dataset | None, warnings: list[str]
) -> list[Check]:
    kind, why = protected.protection.kind, "The data of its run cannot be read. Give --data."
    if runner and source:
        note(f"Checking that its {kind} still holds.")
        try:
            return protected.checks(runner, marking.changes, source)
        except NtlguardError as error:
            why = str(error)
    warnings.append(f"Whether its {kind} still holds was NOT checked. {why}")
    return []
