"""Question a suspect, and read its answers."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.progress import note, progress
from ntlguard.core.results import VerifyAccuracy
from ntlguard.data.dataset import Split
from ntlguard.keys.key import Key
from ntlguard.keys.patterns import MARKS, PATCHES, add_patch, deal, marks, ownership_tiles, render
from ntlguard.models.evaluation import Predictor, accuracy, batch_size, read_by_use
from ntlguard.ownership.statistics import MISSING, PROBES, Evidence, decide, weigh

# Class names are believed unless another reading of the answers is this much more accurate.
RENAMED_MARGIN = 0.1
QUERIES = (PATCHES + 1) * PROBES


def require_probes(held_out: Split, origin: str) -> None:
    if len(held_out) < PROBES:
        raise InputError(
            f"{origin}: only {len(held_out)} held-out images are usable, and the ownership test needs {PROBES}. "
            "Hold out more, in val/ or x_test."
        )


class Queries:
    """Numbered: the probes under the first patch, then under the second, and last the clean probes."""

    def __init__(self, key: Key, probes: Tensor) -> None:
        tiles = ownership_tiles(key)
        self._tiles = torch.cat([tiles, torch.zeros_like(tiles[:1])])
        self._key = key
        self._probes = probes.cpu()

    def __len__(self) -> int:
        return len(self._tiles) * len(self._probes)

    def images(self, numbers: Tensor) -> Tensor:
        patches = render(self._tiles[numbers // len(self._probes)], self._key.size, self._key.patch)
        return add_patch(self._probes[numbers % len(self._probes)], patches)


def question(suspect: Predictor, key: Key, probes: Tensor) -> Evidence:
    """Ask for each probe's label: clean, and under each of the key's marks and controls."""
    queries = Queries(key, probes)
    answers = torch.empty(len(queries), dtype=torch.int64)
    # Shuffled, or a suspect whose answers drift over time would seem to react to the patches that came first.
    order = torch.from_numpy(np.random.default_rng().permutation(len(answers)))
    with progress("ownership test", len(answers)) as advance:
        for numbers in order.split(batch_size(key.size)):
            answers[numbers] = suspect(queries.images(numbers))
            advance(len(numbers))
    return evidence_from(answers)


def evidence_from(answers: Tensor) -> Evidence:
    """`answers` is in the order of `Queries`."""
    table = answers.view(PATCHES + 1, -1).numpy()
    return weigh(table[PATCHES], table[:PATCHES], MARKS)


def answers_when_marked(model: Predictor, key: Key, images: Tensor) -> Tensor:
    """A label per image, with the key's marks dealt out in turn."""
    patches = marks(key)
    return torch.cat([model(deal(chunk, patches)) for chunk in images.split(MARKS * batch_size(key.size))])


def accuracies(clean: Tensor, marked: Tensor, labels: Tensor, meanings: NDArray[np.int64]) -> VerifyAccuracy:
    """`meanings` gives the data's label for each of the suspect's classes, going by their names.

    A thief can rename or reorder classes. So the answers are also read by their use, and that reading is kept if
    it is clearly better on clean images. `marked` may hold a row of answers per mark.
    """
    known = torch.tensor([*meanings.tolist(), MISSING])

    def score(read: Callable[[Tensor], Tensor]) -> VerifyAccuracy:
        shares = (accuracy(read(it).flatten(), labels.expand_as(it).flatten()) for it in (clean, marked))
        return VerifyAccuracy(clean=next(shares), patched=next(shares))

    by_name = score(lambda answers: known[answers.clamp(MISSING, len(meanings))])
    by_use = score(lambda answers: read_by_use(answers, clean, labels))
    return by_use if by_use.clean > by_name.clean + RENAMED_MARGIN else by_name


def question_each(ways: Mapping[str, Predictor], key: Key, probes: Tensor) -> tuple[Predictor, Evidence]:
    """The way of feeding a suspect that gives the most evidence. Each is a chance for a fluke, so p counts them all."""
    tried: list[tuple[Predictor, Evidence]] = []
    for name, answer in ways.items():
        if tried:
            note(f"Trying {name} too, since it does about as well on clean images.")
        evidence = question(answer, key, probes)
        evidence = replace(evidence, p_value=min(1.0, len(ways) * evidence.p_value))
        if decide(evidence, does_the_task=True)[0] == "owned":
            return answer, evidence
        tried.append((answer, evidence))
    return min(tried, key=lambda pair: pair[1].p_value)
