"""The course of `mark`."""

import time
from contextlib import suppress
from dataclasses import replace

from ntlguard.core.errors import InputError, NtlguardError
from ntlguard.core.files import write_together
from ntlguard.core.framing import as_shape
from ntlguard.core.kinds import Kind
from ntlguard.core.progress import note
from ntlguard.data.dataset import Dataset
from ntlguard.data.folder import Folder
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_with_any_labels
from ntlguard.keys.claim import claim_bytes, make_claim
from ntlguard.keys.key import Key
from ntlguard.keys.patterns import stamp_patch
from ntlguard.models.code import OWN_CODE
from ntlguard.models.description import Description
from ntlguard.models.io.file import own_spec
from ntlguard.models.io.stored import OnnxFile, StoredModel, open_stored
from ntlguard.models.runners import OnnxRunner, Runner
from ntlguard.models.tensors import tensor_digest
from ntlguard.ownership.holdings import holdings_of, homes_near, keep_claim
from ntlguard.ownership.images import as_dataset
from ntlguard.ownership.marking.budget import DEFAULT_BUDGET
from ntlguard.ownership.marking.embed import Marking, mark_blindly, mark_within
from ntlguard.ownership.marking.sample import MOST_IMAGES, Sample, images_to_keep
from ntlguard.ownership.reference import About, Reference
from ntlguard.pipeline.marking.plan import MarkRequest, check_flags, key_for, layers_of, output_of, require_unmarked
from ntlguard.pipeline.marking.protected import Protected, find_protection
from ntlguard.pipeline.marking.subject import fitted, open_runner
from ntlguard.pipeline.marking.trained import doubts_about_cost
from ntlguard.pipeline.outputs import keep_key, replacing_claim
from ntlguard.results.marking import MarkResult
from ntlguard.results.training import Check
from ntlguard.workspace.folder import Workspace

_NO_DATA = "It needs --data: some images of the model's domain, with or without labels."
_UNMEASURED = "The cost is unmeasured, so the strength is cautious. With --data it is measured, and kept in a budget."


def run_marking(request: MarkRequest) -> MarkResult:
    started = time.monotonic()
    check_flags(request)
    stored = open_stored(request.model, request.described.weights)
    workspace, digest = output_of(request, stored), tensor_digest(stored.tensors)
    request.vet(stored.path, digest)
    key_for(request, workspace, None)  # A slip in --key should not wait for a download.
    homes = homes_near(request.key or workspace.key, workspace, Workspace(stored.path), request.home)
    protected = find_protection(stored.path, digest, homes, request.lock_key)
    found = None if request.data is None else load_with_any_labels(request.data, "--data")
    runner, warnings = _runner(request, stored, found, protected)
    spec = runner.spec if runner else own_spec(stored)
    head = runner.head if runner else stored.graph.head if isinstance(stored, OnnxFile) else None
    about = About(marked=layers_of(stored, head), spec=spec)
    warnings += stored.require_writable(about.marked, workspace.model)
    key = key_for(request, workspace, spec)
    holdings = holdings_of(key, homes)
    require_unmarked(stored, digest, key, holdings)
    has_patches = any(it.claim.tensor_digest == digest and "patches" in it.claim.tests for it in holdings)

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
    with workspace.locked():
        output_of(request, stored)  # Checked again under the lock.
        # The private folder comes first, so that no marked model ever exists without its key and its reference.
        keep_key(workspace, key)
        with replacing_claim(workspace):
            keep_claim(workspace, claim, marking.reference)
            write_together({**stored.files(marking.changes, workspace.model), workspace.claim: claim_bytes(claim)}, {})
    return MarkResult(
        model=workspace.model,
        key=workspace.key,
        claim=workspace.claim,
        private=workspace.private,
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
        warnings.append(f"{marking.images:,} images are too few to vouch for the budget, so the strength is cautious.")
    return marking, _recorded_source(protected, runner) or source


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
