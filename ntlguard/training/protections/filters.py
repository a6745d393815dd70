"""What a thief can do to each query for nothing, and whether a mark outlasts it."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from ntlguard.core.config.presets import LARGE
from ntlguard.core.results.training import Check
from ntlguard.data.augment import filters
from ntlguard.data.pixels import Labelled
from ntlguard.evidence.patches.detect import PatchEvidence, score_answers
from ntlguard.evidence.patches.queries import PROBES, Answers, query_suspect
from ntlguard.models.evaluation import Predictor, chunk_size
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import seeded
from ntlguard.training.protections.checks import MAX_COST
from ntlguard.vault.keys.key import Key
from ntlguard.vault.keys.patterns import notched, with_decoys

Filter = Callable[[Tensor], Tensor]

# A trial that gives this much is so far from the verdict's limits that more queries would not change it.
_CLEAR_P, _CLEAR_EFFECT = 1e-12, 0.4
# One that gives more than this is as far on the other side.
_HOPEFUL_P = 1e-6
_COSTED_IMAGES, _COSTED_LARGE_IMAGES = 1000, 500
# A filter that is just too dear on a few validation images may be cheap enough on the held-out ones.
_COST_MARGIN = 0.005


def everyday() -> dict[str, dict[str, Filter]]:
    """The audit's settings, by attack. The strongest comes first."""
    return {
        "jpeg": {f"JPEG {quality}": partial(filters.compressed, quality) for quality in filters.QUALITIES[::-1]},
        "noise": {
            f"noise of {deviation}": partial(filters.noised, deviation) for deviation in filters.DEVIATIONS[::-1]
        },
        "halve": {"halving": filters.halved},
        "shift": {f"a shift by 1/{part}": partial(filters.moved, part) for part in filters.PARTS[::-1]},
    }


def knowing(key: Key) -> dict[str, dict[str, Filter]]:
    """Those of a thief who has read the source, and has no key."""
    return {
        "bgr": {"BGR": lambda images: images.flip(1)},
        "grey": {"grey": filters.greyed},
        "jam": {
            f"a jam of {strength} x": partial(with_decoys, 2, key.size, strength * key.patch)
            for strength in (2, 1.5, 1, 0.5)
        },
        "notch": {f"a notch of {peaks}": partial(notched, key.size, peaks) for peaks in (16, 8, 4, 2)},
    }


def behind(model: Predictor, change: Filter) -> Predictor:
    return lambda images: torch.cat(
        [model(change(batch.float())) for batch in images.split(chunk_size(images.shape[-1]))]
    )


def looks(key: Key) -> tuple[int, ...]:
    """After how many probes a check looks whether it has its answer. Large queries are dear."""
    return (4, 8, PROBES) if key.size >= LARGE else (PROBES,)


def is_clear(evidence: PatchEvidence) -> bool:
    return evidence.p_value <= _CLEAR_P and evidence.effect >= _CLEAR_EFFECT


def shows(model: Predictor, key: Key, probes: Tensor, *, clearly: bool = False) -> bool:
    """Whether the patch test would say `owned`, from as few queries as settle it. `clearly` asks for a margin."""
    answers = []
    for few in probes.tensor_split(looks(key)[:-1]):
        answers.append(query_suspect(model, key, few, trial=True, shuffled=False))
        if is_clear(found := score_answers(Answers.join(answers))):
            return True
    if key.size < LARGE and found.p_value <= _HOPEFUL_P:
        found = score_answers(query_suspect(model, key, probes, shuffled=False))
    return is_clear(found) if clearly else found.proves


def escapes(
    model: Predictor,
    key: Key,
    probes: Tensor,
    images: Labelled,
    attacks: dict[str, dict[str, Filter]],
    *,
    clearly: bool = False,
) -> Iterator[str]:
    """For each attack, the setting that hides the marks and leaves the model usable, if there is one."""
    every = math.ceil(len(images) / (_COSTED_LARGE_IMAGES if key.size >= LARGE else _COSTED_IMAGES))
    few = Labelled(images.images[::every], images.labels[::every])
    before = Predictions.of(model, few).accuracy
    for settings in attacks.values():
        for name, change in settings.items():
            with seeded(0, torch.device("cpu")):
                # The cost comes first, since it takes fewer queries than a mark that does not show.
                if before - Predictions.of(behind(model, change), few).accuracy > MAX_COST + clearly * _COST_MARGIN:
                    continue
                is_shown = shows(behind(model, change), key, probes, clearly=clearly)
            if not is_shown:
                yield name
            break


def outlasts(found: list[str]) -> Check:
    rule = f"the marks must show behind each filter that costs a thief under {100 * MAX_COST:.0f} points"
    detail = f"{rule}, and they do not behind {', '.join(found)}" if found else f"{rule}, and they do"
    return Check(name="hardened", passed=not found, detail=detail)
