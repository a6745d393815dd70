"""Keep a detector's or an embedder's mark within the budget, by running it and counting the answers that change."""

from dataclasses import replace

import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.progress import note
from ntlguard.data.dataset import Dataset
from ntlguard.data.folder import Folder
from ntlguard.data.framing import framed
from ntlguard.data.pixels import prepare
from ntlguard.evidence.base import Embedding
from ntlguard.evidence.reference import Reference
from ntlguard.formats.tensors import tensor_digest
from ntlguard.marking.embed import Marking, embedded, share_of, warnings_about_cost
from ntlguard.runners.probe import Probe
from ntlguard.vault.keys.key import Key

_MOST_IMAGES, _MOST_BYTES, _FEWEST_IMAGES = 1000, 2**28, 10
# A strength is measured where this many answers change, and no more than this share, up to which both grow alike.
_ENOUGH_CHANGES, _MOST_CHANGED = 25, 0.2
_STEP, _MOST_STEPS = 4, 4
# The shares of the budget that are aimed at and accepted. The rest is for chance, and for a customer's noise.
_AIM, _ACCEPTED = 0.4, 0.7
_STRONGEST, _FAINT = 3, 0.5


def mark_by_counting(
    reference: Reference, key: Key, probe: Probe, found: Dataset | Folder, budget: float
) -> tuple[Marking, list[str]]:
    """Return the marking, and warnings."""
    task, (images, held_out) = probe.task, _images(probe, found)
    note(f"Measuring it as {task.called}, by its {task.answer} on {len(images):,} images of {found.name}.")
    before = probe.outputs({}, images, "unmarked")
    # Two strengths of one noise would give it away, so the salt covers all that the search goes by.
    searched = tensor_digest({"images": images, "outputs": before})
    reference = replace(reference, about=reference.about.model_copy(update={"budget": budget, "searched": searched}))

    def at(times: float) -> tuple[Marking, Tensor]:
        why = f"It is {task.called}, and gives no scores for classes."
        marking = embedded(Embedding(reference=reference, key=key, data=None, why_no_data=why, times=times))
        return marking, task.changed(before, probe.outputs(marking.changes, images, "marked"))

    times, (cautious, changed) = 1.0, at(1)
    if not len(changed):
        raise InputError(f"--data {found.name}: the model finds no {task.answer} in it.", "Give images of its domain.")
    for _ in range(_MOST_STEPS):
        is_rare = changed.sum() < _ENOUGH_CHANGES and share_of(changed) < _MOST_CHANGED / _STEP
        if not is_rare and share_of(changed) <= _MOST_CHANGED:
            break
        times *= _STEP if is_rare else 1 / _STEP
        changed = at(times)[1]
    times = min(_STRONGEST, times * _AIM * budget * len(changed) / (int(changed.sum()) + 1))
    marking, changed = at(times)
    while share_of(changed) > _ACCEPTED * budget:
        fainter, changed_then = at(times := times / 2)
        if fainter.strengths == marking.strengths:  # It is as faint as its dtype allows.
            break
        marking, changed = fainter, changed_then
    unseen = None
    if len(held_out) >= _FEWEST_IMAGES:
        unseen = task.changed(*(probe.outputs(changes, held_out, "held out") for changes in ({}, marking.changes)))
    marking = replace(
        marking,
        images=len(images),
        changed_answers=share_of(changed),
        changed_held_out=share_of(unseen) if unseen is not None and len(unseen) else None,
    )
    warnings = warnings_about_cost(marking, 0 if unseen is None else len(unseen), budget)
    if (share := max(marking.strengths.values()) / max(cautious.strengths.values())) < _FAINT:
        warnings.append(
            f"To stay in the budget, the mark has {share:.0%} of its usual strength, so fine-tuning or 4-bit weights "
            "remove it sooner. A larger --budget strengthens it."
        )
    return marking, warnings


def _images(probe: Probe, found: Dataset | Folder) -> tuple[Tensor, Tensor]:
    """Return those that choose the strength, half of them varied, and those that are held out."""
    height, width = shape = probe.preprocessing.shape
    most = min(_MOST_IMAGES, _MOST_BYTES // (3 * height * width))
    data = framed(found, probe.preprocessing, most_training=most if isinstance(found, Folder) else None)
    choosing, held_out = (data.train, data.test) if len(data.train) else (data.test, data.train)
    if len(choosing) < _FEWEST_IMAGES:
        raise InputError(
            f"--data {found.name}: {len(choosing)} images are too few to measure on.", "Give a few hundred."
        )
    images = prepare(choosing.sample(most), shape).images
    return torch.cat([images[::2], probe.task.inputs(images[1::2])]), prepare(held_out.sample(most // 2), shape).images
