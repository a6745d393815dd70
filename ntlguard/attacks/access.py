"""The verdict that `verify` would give an attacked model, if the thief published it, served scores or served labels."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ntlguard.core.spec import Preprocessing
from ntlguard.keys.key import Key
from ntlguard.keys.noise import Noise
from ntlguard.models.description import Description
from ntlguard.models.tensors import tensors_of
from ntlguard.ownership.evidence import TESTS
from ntlguard.ownership.evidence.base import Evidence, Untestable
from ntlguard.ownership.evidence.combine import decide_all
from ntlguard.ownership.evidence.correlation import NoiseEvidence
from ntlguard.ownership.evidence.scores import Probes, ask
from ntlguard.ownership.evidence.weights import WeightsEvidence, residuals
from ntlguard.ownership.reference import Reference
from ntlguard.ownership.replies import Responder, responder_of
from ntlguard.ownership.suspects.base import Access, Hints, Suspect
from ntlguard.results.audit import Verdicts
from ntlguard.results.verification import Verdict


@dataclass(frozen=True)
class Claimed:
    """What the model's claim lists."""

    tests: tuple[str, ...] = ("patches",)
    reference: Reference | None = None


class _Served(Suspect):
    access = Access.LABELS | Access.SCORES

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, nn.Module)

    def __init__(self, given: Any, hints: Hints) -> None:
        super().__init__(given, hints)
        self._model, self.preprocessing = given, Preprocessing(size=hints.size)

    def responder(self, preprocessing: Preprocessing) -> Responder:
        return responder_of(self._model, preprocessing.size, self.hints.device)


class NoiseTests:
    """The tests of `weights` and `scores`, on the same images for one model after another."""

    def __init__(self, claimed: Claimed, key: Key, images: Tensor, device: torch.device) -> None:
        self._reference, blank = claimed.reference, Description()
        self._hints = Hints(flags=blank, owners=blank, size=images.shape[-1], classes=tuple, device=device)
        self._noise = Noise.of(key, claimed.reference.salt) if claimed.reference else None
        self._probes = (
            Probes(claimed.reference, images, device) if claimed.reference and "scores" in claimed.tests else None
        )

    def run(self, model: nn.Module) -> dict[str, NoiseEvidence]:
        found: dict[str, NoiseEvidence] = {}
        if self._reference and self._noise:
            parts = residuals(tensors_of(model), self._reference)
            found["weights"] = WeightsEvidence.of(parts, self._noise).among(len(TESTS))
            if self._probes:
                with suppress(Untestable):
                    found["scores"] = ask(_Served(model, self._hints), self._probes, self._noise, len(TESTS))
        return found


def verdicts(found: Mapping[str, Evidence], by_labels: Evidence | None, *, does_the_task: bool) -> Verdicts:
    """`found` is by kind. Its patches are read with the scores, and `by_labels` without."""

    def verdict(*tested: Evidence | None) -> Verdict:
        given = [evidence for evidence in tested if evidence]
        return decide_all(given, does_the_task=does_the_task)[0] if given else "no-evidence"

    served = found.get("scores"), found.get("patches"), by_labels
    return Verdicts(weights=verdict(found.get("weights"), *served), scores=verdict(*served), labels=verdict(by_labels))
