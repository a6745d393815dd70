"""Question a suspect, and read its answers."""

import numpy as np
import torch
from torch import Tensor

from ntlguard.augment.pixels import Labelled
from ntlguard.core.errors import InputError
from ntlguard.core.progress import progress
from ntlguard.core.results import VerifyAccuracy
from ntlguard.data.dataset import Split
from ntlguard.keys.key import Key
from ntlguard.keys.patterns import MARKS, PATCHES, add_patch, deal, marks, ownership_tiles, render
from ntlguard.models.evaluation import Predictor, accuracy, batch_size
from ntlguard.ownership.statistics import MISSING, PROBES, Evidence, weigh

# Class names are believed unless another reading of the answers is this much more accurate.
RENAMED_MARGIN = 0.1


def require_probes(held_out: Split, origin: str) -> None:
    if len(held_out) < PROBES:
        raise InputError(
            f"{origin}: only {len(held_out)} held-out images are usable, and the ownership test needs {PROBES}. "
            "Put more in x_test."
        )


def question(suspect: Predictor, key: Key, probes: Tensor) -> Evidence:
    """Ask for each probe's label: clean, and under each of the key's marks and controls."""
    # The last row is a tile of zeros: the clean probes.
    tiles = ownership_tiles(key)
    tiles = torch.cat([tiles, torch.zeros_like(tiles[:1])])
    probes = probes.cpu()
    answers = torch.empty(len(tiles) * len(probes), dtype=torch.int64)
    # Shuffled, or a suspect whose answers drift over time would seem to react to the patches that came first.
    order = torch.from_numpy(np.random.default_rng().permutation(len(answers)))
    with progress("ownership test", len(answers)) as advance:
        for queries in order.split(batch_size(key.size)):
            patches = render(tiles[queries // len(probes)], key.size, key.patch)
            answers[queries] = suspect(add_patch(probes[queries % len(probes)], patches))
            advance(len(queries))
    table = answers.view(len(tiles), len(probes)).numpy()
    return weigh(table[PATCHES], table[:PATCHES], MARKS)


def answers_when_marked(model: Predictor, key: Key, images: Tensor) -> Tensor:
    """A label per image, with the key's marks dealt out in turn."""
    patches = marks(key)
    return torch.cat([model(deal(chunk, patches)) for chunk in images.split(MARKS * batch_size(key.size))])


def accuracies(suspect: Predictor, key: Key, data: Labelled, meanings: Tensor) -> VerifyAccuracy:
    """`meanings` gives the data's label for each of the suspect's outputs, going by the class names.

    A thief can rename or reorder classes. So each answer is also read as the class that it goes with on the
    other half of the images, and that reading is kept if it is clearly better on clean images.
    """
    labels = data.labels.cpu()
    clean, patched = suspect(data.images), answers_when_marked(suspect, key, data.images)
    half = _halves(labels)
    learnt = torch.stack([_usual_labels(clean[half != h], labels[half != h], len(meanings)) for h in (0, 1)])
    by_name = VerifyAccuracy(clean=accuracy(meanings[clean], labels), patched=accuracy(meanings[patched], labels))
    by_use = VerifyAccuracy(
        clean=accuracy(learnt[half, clean], labels), patched=accuracy(learnt[half, patched], labels)
    )
    return by_use if by_use.clean > by_name.clean + RENAMED_MARGIN else by_name


def _halves(labels: Tensor) -> Tensor:
    """0 or 1 per image, alternating within each class."""
    return labels.argsort(stable=True).argsort() % 2


def _usual_labels(answers: Tensor, labels: Tensor, outputs: int) -> Tensor:
    usual = torch.full((outputs,), MISSING)
    for answer in answers.unique():
        usual[answer] = labels[answers == answer].mode().values
    return usual
