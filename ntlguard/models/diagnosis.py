"""Whether a described model's accuracy suggests that the description is wrong."""

from collections.abc import Iterator
from contextlib import suppress

import torch

from ntlguard.data.pixels import Labelled
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import normalisation_flags
from ntlguard.models.evaluation import predictor
from ntlguard.models.metrics import Predictions, chance, read_by_use
from ntlguard.models.normalisation import USUAL_NORMALISATIONS, normalised_as

SAMPLE_IMAGES = 256
CLEARLY_BETTER = 0.05
_USUAL_SIZES = (32, 64, 128)
_ONE_ANSWER = 0.9


def diagnose(model: Classifier, sample: Labelled, device: torch.device) -> tuple[float, str | None]:
    """Its accuracy on a sample of its own training images, and a doubt in words, if there is one."""
    scored = Predictions.of(predictor(model, model.spec.preprocessing.shape, device), sample)
    found = scored.balanced
    if found > 1 - CLEARLY_BETTER:
        return scored.accuracy, None
    reordered = Predictions(read_by_use(scored.answers, scored.answers, sample.labels), sample.labels)
    others = [(reordered, "its classes in another order (see --classes)"), *_alternatives(model, sample, device)]
    best, change = max(others, key=lambda other: (other[0].balanced, other[1]))
    doubt = None
    if best.balanced > found + CLEARLY_BETTER and best.does_the_task:
        doubt = f"With {change} it gets {best.accuracy:.1%}, so its description is probably wrong."
    elif found < (1 + scored.balanced_chance) / 2:
        doubt = "That is low: check --size, --mean, --std, --crop, --interpolation and --classes."
    if not scored.does_the_task and chance(scored.answers) >= _ONE_ANSWER:
        # A model's file never says that it is locked, so this is the only sign where its private folder is elsewhere.
        locked = "It gives nearly every image one answer, as a locked model does. Training may remove such a lock."
        doubt = f"{doubt} {locked}"
    return scored.accuracy, doubt


def _alternatives(model: Classifier, sample: Labelled, device: torch.device) -> Iterator[tuple[Predictions, str]]:
    size = model.spec.preprocessing.size
    for mean, std in USUAL_NORMALISATIONS:
        other = normalised_as(model, (mean, std))
        yield Predictions.of(predictor(other, size, device), sample), normalisation_flags(mean, std)
    for smaller in (usual for usual in _USUAL_SIZES if usual < size):
        with suppress(RuntimeError, AssertionError, ValueError):  # Many networks take one size only.
            yield Predictions.of(predictor(model, smaller, device), sample), f"--size {smaller}"
