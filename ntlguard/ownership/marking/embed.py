"""Add the `weights` and `scores` noise to a model's tensors, as strongly as the budget allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ntlguard.core.progress import progress
from ntlguard.data.pixels import Labelled
from ntlguard.keys.key import Key
from ntlguard.keys.noise import Noise
from ntlguard.models.io.weights import Tensors
from ntlguard.models.runners import Outputs, Runner
from ntlguard.models.tensors import tensor_digest, with_twins
from ntlguard.ownership.blends import find_blends, is_too_sure
from ntlguard.ownership.evidence.alignment import inverse
from ntlguard.ownership.evidence.scores import FEWEST_IMAGES, HEAD, LOOKS, ScoresEvidence, blend_count, residual
from ntlguard.ownership.evidence.weights import unit_noise
from ntlguard.ownership.marking.budget import DEFAULT_BUDGET, Allowance, changed_share, warped
from ntlguard.ownership.marking.sample import Sample
from ntlguard.ownership.reference import Reference
from ntlguard.ownership.tilt import DIRECTIONS, MOST_COMPONENTS, SHORTEST_NOISE, Tilt, find_tilt

# What an attack leaves of z grows with the strength times the root of the number of weights.
_CAUTIOUS, _CAUTIOUS_RANGE = 12, (0.003, 0.02)
# Beside a tilt, the weights get this share of the budget, and at most this many times their cautious strength.
_WEIGHTS_SHARE, _BESIDE_A_TILT = 0.6, 3
_STRONGEST = 0.2
# Of the logits' own spread, at the default budget. Scores are an output too, even where no answer changes.
_STEEPEST_TILT = 0.3
_IMAGES_PER_PARAMETER = 30
_LEEWAY, _BACK_OFF = 1.2, 0.8
_CHANCES = 256


@dataclass(frozen=True, kw_only=True)
class Marking:
    reference: Reference
    changes: Tensors
    strengths: dict[str, float]
    """By the kinds of evidence that were added."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The others, and why."""
    images: int = 0
    changed_answers: float | None = None
    changed_held_out: float | None = None
    counted: bool = False
    """Whether there were enough images to count changes, and so to leave caution behind."""


def cautious_strength(reference: Reference) -> float:
    count = sum(reference.tensors[name].numel() for name in reference.about.marked)
    return min(max(_CAUTIOUS / math.sqrt(count), _CAUTIOUS_RANGE[0]), _CAUTIOUS_RANGE[1])


def faintest_strength(reference: Reference) -> float:
    """Any fainter, and rounding would take the noise away."""
    return max(1e-4, *(torch.finfo(reference.tensors[name].dtype).eps / 4 for name in reference.about.marked))


def noised(reference: Reference, noise: Noise, strength: float, onto: Tensors | None = None) -> Tensors:
    """The marked tensors of `onto`, or else of the reference, each in its own dtype."""
    tensors = {name: (onto or reference.tensors)[name] for name in reference.about.marked}
    return {name: (it + strength * unit_noise(reference, noise, name)).to(it.dtype) for name, it in tensors.items()}


def mark_blindly(reference: Reference, key: Key, why: str) -> Marking:
    """`why` says why the model is not run."""
    strength = cautious_strength(reference)
    changes = noised(reference, Noise.of(key, reference.salt), strength)
    changes = with_twins(changes, reference.tensors)
    return Marking(reference=reference, changes=changes, strengths={"weights": strength}, left_out={"scores": why})


def mark_within(reference: Reference, key: Key, runner: Runner, sample: Sample, budget: float) -> Marking:
    """The reference gains its tilt before any noise is drawn, so the salt covers that too."""
    blocked = sample.blocked or Labelled(sample.choosing[:0], torch.zeros(0))
    images = torch.cat([sample.stamped(sample.choosing), sample.stamped(warped(sample.choosing)), blocked.images])
    before = _passed(runner.with_changes({}), images, "unmarked")
    # Two strengths of one noise would give it away, so the salt covers all that the search for a strength goes by.
    searched = tensor_digest({"images": images, "blocked": blocked.labels, "logits": before.logits})
    reference = replace(reference, about=reference.about.model_copy(update={"budget": budget, "searched": searched}))
    tilt = _tilt(before, runner, sample)
    if isinstance(tilt, Tilt):
        reference = _with_tilt(reference, tilt, runner, sample)
    noise, allowance = Noise.of(key, reference.salt), Allowance(before.logits, budget, blocked.labels)

    strength, changes, after = _weights(reference, noise, runner, images, allowance, before)
    logits, strengths, left_out = after.logits, {"weights": strength}, {}
    if isinstance(tilt, str):
        left_out["scores"] = tilt
    elif runner.head:
        steepness, head, tilted = _scores(tilt, noise, changes[runner.head], after, allowance)
        count = min(len(sample.kept), len(sample.choosing), LOOKS[1])
        shown = [(HEAD, residual(tilted[:count], tilt.seen_in(Outputs(*(it[:count] for it in before))), tilt))]
        if steepness and ScoresEvidence.of(shown, noise).among(_CHANCES).proves:
            changes[runner.head], logits, strengths["scores"] = head, tilted, steepness
        else:
            left_out["scores"] = "It would not show, even on a copy. Give more images, or a larger --budget."
    count, held_out = len(sample.choosing), None
    if len(sample.held_out):
        unseen = sample.stamped(sample.held_out)
        held_out = changed_share(*(runner.with_changes(it)(unseen).logits for it in ({}, changes)))
    return Marking(
        reference=reference,
        changes=with_twins(changes, reference.tensors),
        strengths=strengths,
        left_out=left_out,
        images=count,
        changed_answers=changed_share(before.logits[:count], logits[:count]),
        changed_held_out=held_out,
        counted=allowance.counts,
    )


def _with_tilt(reference: Reference, tilt: Tilt, runner: Runner, sample: Sample) -> Reference:
    """And with all that the test of it asks of the reference."""
    outputs, unmarked, blends = (
        tilt.seen_in(sample.kept_outputs or sample.run_kept(runner)),
        runner.with_changes({}),
        None,
    )
    if is_too_sure(outputs.logits):
        images = sample.kept.images
        blends = find_blends(
            images, outputs.logits, lambda it: tilt.seen_in(unmarked(sample.stamped(it))), blend_count(images)
        )
    return replace(reference, tilt=tilt, outputs=outputs, blends=blends)


def _passed(run: Callable[[Tensor], Outputs], images: Tensor, label: str) -> Outputs:
    parts = []
    with progress(label, len(images), brief=True) as advance:
        for batch in images.split(128):
            parts.append(run(batch))
            advance(len(batch))
    return Outputs.join(parts)


def _tilt(before: Outputs, runner: Runner, sample: Sample) -> Tilt | str:
    """Or why there can be none."""
    ordinary = 2 * len(sample.choosing)
    before, blocked = Outputs(*(it[:ordinary] for it in before)), before.features[ordinary:] if sample.blocked else None
    head, classes = runner.tensors.get(runner.head or ""), before.logits.shape[1]
    if DIRECTIONS * min(classes - 1, MOST_COMPONENTS) < SHORTEST_NOISE:
        return f"With {classes} classes, too few, the test could never reach 'owned'."
    if min(len(sample.choosing), len(sample.kept)) < FEWEST_IMAGES:
        return f"It needs {FEWEST_IMAGES} images or more."
    if head is None or not head.is_floating_point() or not _is_linear(head.flatten(1).float(), before):
        return "The model's scores do not come straight from its last layer."
    return (
        find_tilt(*before, blocked) or "The model has too few classes and features, or --data too few different images."
    )


def _is_linear(head: Tensor, outputs: Outputs) -> bool:
    if head.shape[1] != outputs.features.shape[1]:
        return False
    rest = outputs.logits - outputs.features @ head.T
    rest = rest - rest.mean(1, keepdim=True)  # A softmax shifts each row.
    return bool(rest.std(0).median() <= 0.02 * outputs.logits.std(0).median())


def _weights(
    reference: Reference, noise: Noise, runner: Runner, images: Tensor, allowance: Allowance, before: Outputs
) -> tuple[float, Tensors, Outputs]:
    """The strength, the changed tensors and their outputs."""
    changes: Tensors = {}

    def at(strength: float) -> Outputs:
        changes.update(noised(reference, noise, strength))
        changes.pop(runner.head or "", None)
        after = _passed(runner.with_changes(changes), images, "marked")
        if reference.tilt and runner.head:  # The head changes anyway.
            head = reference.tensors[runner.head]
            changes[runner.head], logits = _with_head(head, _undoing(before, after, 2 * allowance.images), after)
            return Outputs(after.features, logits)
        return after

    cautious, share = cautious_strength(reference), _WEIGHTS_SHARE if reference.tilt else 1
    most = cautious if not allowance.counts else _BESIDE_A_TILT * cautious if reference.tilt else _STRONGEST
    least = faintest_strength(reference)
    # So faint a change of the weights moves the logits in proportion, so one pass shows nearly every strength.
    after = at(cautious)
    step = (after.logits - allowance.logits) / cautious
    strength = max(least, allowance.largest(allowance.logits, step, most, share))
    if not math.isclose(strength, cautious):
        after = at(strength)
    while strength > least and not allowance.allows(after.logits, min(1, _LEEWAY * share)):
        strength = max(least, _BACK_OFF * min(strength, _drawn_back(allowance, after, strength, share)))
        after = at(strength)
    return strength, changes, after


def _undoing(before: Outputs, after: Outputs, ordinary: int) -> Tensor:
    """The change of the head that takes back most of what the noise did to the logits, on the first images.

    It has few parameters for so many images, so that it does as well on others.
    """
    features, error = after.features[:ordinary].double(), (before.logits - after.logits)[:ordinary].double()
    left, sizes, axes = torch.linalg.svd(features, full_matrices=False)
    rank = min(ordinary // _IMAGES_PER_PARAMETER, int((sizes > 1e-3 * sizes[0]).sum()))
    error = error - error.mean(1, keepdim=True)
    return (error.T @ left[:, :rank] / sizes[:rank] @ axes[:rank]).float()


def _with_head(head: Tensor, change: Tensor, outputs: Outputs) -> tuple[Tensor, Tensor]:
    """The changed head in its own dtype, and its logits. It is linear, so no pass is needed."""
    rounded = (head.double() + change.view(head.shape)).to(head.dtype)
    return rounded, outputs.logits + outputs.features @ (rounded.double() - head.double()).flatten(1).float().T


def _drawn_back(allowance: Allowance, after: Outputs, strength: float, share: float) -> float:
    return allowance.largest(allowance.logits, (after.logits - allowance.logits) / strength, strength, share)


def _scores(
    tilt: Tilt, noise: Noise, head: Tensor, after: Outputs, allowance: Allowance
) -> tuple[float, Tensor, Tensor]:
    """The strength, the tilted head and its logits."""
    change = tilt.of_head(noise.draw(ScoresEvidence.kind, HEAD, *tilt.shape))
    step, logits = after.features @ change.T, allowance.logits[: allowance.images]
    spread = (logits - logits.mean(1, keepdim=True)).std(0).square().mean()
    room = float(spread * inverse(step[: len(logits)].square().mean())) * allowance.budget / DEFAULT_BUDGET
    steepness = allowance.largest(after.logits, step, _STEEPEST_TILT * math.sqrt(room))
    while True:
        rounded, tilted = _with_head(head, steepness * change, after)
        if not steepness or allowance.allows(tilted):
            return steepness, rounded, tilted
        steepness = _BACK_OFF * steepness if steepness > 1e-9 else 0
