"""Whether a described model's accuracy suggests that the description is wrong."""

from collections.abc import Iterator
from contextlib import suppress

import torch

from ntlguard.augment.pixels import Labelled
from ntlguard.models.classifier import IMAGENET_MEAN, IMAGENET_STD, Classifier
from ntlguard.models.description import Triple, normalisation_flags
from ntlguard.models.evaluation import accuracy, accuracy_in_any_order, chance, least_useful_accuracy, predictor

SAMPLE_IMAGES = 256
CLEARLY_BETTER = 0.05
USUAL_NORMALISATIONS: tuple[tuple[Triple, Triple], ...] = (
    (IMAGENET_MEAN, IMAGENET_STD),
    ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    ((0, 0, 0), (1, 1, 1)),
    ((0, 0, 0), (1 / 255, 1 / 255, 1 / 255)),
)
_USUAL_SIZES = (32, 64, 128)


def diagnose(model: Classifier, sample: Labelled, device: torch.device) -> tuple[float, str | None]:
    """Its accuracy on a sample of its own training images, and a doubt in words, if there is one."""
    answers = predictor(model, model.spec.preprocessing.size, device)(sample.images)
    found, floor = accuracy(answers, sample.labels), chance(sample.labels)
    if found > 1 - CLEARLY_BETTER:
        return found, None
    reordered = accuracy_in_any_order(answers, sample.labels), "its classes in another order (see --classes)"
    best, change = max([reordered, *_alternatives(model, sample, device)])
    if best > found + CLEARLY_BETTER and best > least_useful_accuracy(sample.labels):
        return found, f"With {change} it gets {best:.1%}, so its description is probably wrong."
    if found < (1 + floor) / 2:
        return found, "That is low: check --size, --mean, --std, --crop, --interpolation and --classes."
    return found, None


def _alternatives(model: Classifier, sample: Labelled, device: torch.device) -> Iterator[tuple[float, str]]:
    spec, size = model.spec, model.spec.preprocessing.size
    for mean, std in USUAL_NORMALISATIONS:
        changed = spec.preprocessing.model_copy(update={"mean": mean, "std": std})
        other = Classifier(model.network, spec.model_copy(update={"preprocessing": changed}))
        yield accuracy(predictor(other, size, device)(sample.images), sample.labels), normalisation_flags(mean, std)
    for smaller in (usual for usual in _USUAL_SIZES if usual < size):
        with suppress(RuntimeError, AssertionError, ValueError):  # Many networks take one size only.
            yield accuracy(predictor(model, smaller, device)(sample.images), sample.labels), f"--size {smaller}"
