"""Tilt the head, as steeply as the budget allows."""

import math
from dataclasses import replace

from torch import Tensor

from ntlguard.evidence.budget import DEFAULT_BUDGET, FidelityBudget
from ntlguard.evidence.calibration import CalibrationSet, with_head
from ntlguard.evidence.reference import Reference
from ntlguard.evidence.scores.blends import find_blends, is_too_sure
from ntlguard.evidence.scores.detect import FEWEST_IMAGES, HEAD, ScoresEvidence, blend_count
from ntlguard.evidence.scores.tilt import DIRECTIONS, MOST_COMPONENTS, SHORTEST_NOISE, Tilt, find_tilt
from ntlguard.evidence.weights.layer import inverse
from ntlguard.runners.base import Outputs, Runner
from ntlguard.vault.keys.noise import Noise

# Of the logits' own spread, at the default budget. Scores are an output too, even where no answer changes.
_STEEPEST_TILT = 0.3
_BACK_OFF = 0.8


def with_tilt(reference: Reference, tilt: Tilt, runner: Runner, sample: CalibrationSet) -> Reference:
    """Return the reference with this tilt, and with all that its test needs."""
    outputs, unmarked, blends = (
        tilt.seen_in(sample.kept_outputs or sample.run_kept(runner)),
        runner.with_changes({}),
        None,
    )
    if is_too_sure(outputs.logits):
        images = sample.kept.images
        blends = find_blends(
            images, outputs.logits, lambda blended: tilt.seen_in(unmarked(sample.stamped(blended))), blend_count(images)
        )
    return replace(reference, tilt=tilt, outputs=outputs, blends=blends)


def tilt_for(before: Outputs, runner: Runner, sample: CalibrationSet) -> Tilt | str:
    """Return the tilt, or why there can be none."""
    ordinary = 2 * len(sample.choosing)
    before, blocked = (
        Outputs(*(part[:ordinary] for part in before)),
        before.features[ordinary:] if sample.blocked else None,
    )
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


def steepest_tilt(
    tilt: Tilt, noise: Noise, head: Tensor, after: Outputs, allowance: FidelityBudget
) -> tuple[float, Tensor, Tensor]:
    """Return the strength, the tilted head and its logits."""
    change = tilt.of_head(noise.draw(ScoresEvidence.kind, HEAD, *tilt.shape))
    step, logits = after.features @ change.T, allowance.logits[: allowance.images]
    spread = (logits - logits.mean(1, keepdim=True)).std(0).square().mean()
    room = float(spread * inverse(step[: len(logits)].square().mean())) * allowance.budget / DEFAULT_BUDGET
    steepness = allowance.largest(after.logits, step, _STEEPEST_TILT * math.sqrt(room))
    while True:
        rounded, tilted = with_head(head, steepness * change, after)
        if not steepness or allowance.allows(tilted):
            return steepness, rounded, tilted
        steepness = _BACK_OFF * steepness if steepness > 1e-9 else 0
