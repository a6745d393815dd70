"""The verdict that `verify` would give an attacked model, if the thief published it, served scores or served labels."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ntlguard.core.results.audit import Verdicts
from ntlguard.core.results.verification import Verdict
from ntlguard.core.spec import Preprocessing
from ntlguard.evidence import EVIDENCE, is_trained, needing, trained_in
from ntlguard.evidence.base import Evidence, Tester, Untestable
from ntlguard.evidence.combine import decide_all
from ntlguard.evidence.correlation import NoiseEvidence
from ntlguard.evidence.reference import Reference
from ntlguard.formats.tensors import tensors_of
from ntlguard.models.description import ModelOverrides
from ntlguard.suspects.base import Access, Suspect, SuspectConfig
from ntlguard.suspects.replies import Responder, responder_of
from ntlguard.vault.keys.key import Key
from ntlguard.vault.keys.noise import Noise


@dataclass(frozen=True)
class Claimed:
    """What the model's claim lists."""

    tests: tuple[str, ...] = field(default_factory=lambda: tuple(trained_in()))
    reference: Reference | None = None

    @property
    def is_trained(self) -> bool:
        return is_trained(self.tests)


class _Served(Suspect):
    access = Access.LABELS | Access.SCORES | Access.TENSORS

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, nn.Module)

    def __init__(self, given: Any, hints: SuspectConfig) -> None:
        super().__init__(given, hints)
        self._model, self.preprocessing = given, Preprocessing(size=hints.size)
        self.tensors = tensors_of(given)

    def responder(self, preprocessing: Preprocessing) -> Responder:
        return responder_of(self._model, preprocessing.size, self.hints.device)


class NoiseTests:
    """The tests of the kinds that have a reference, on the same images for one model after another."""

    def __init__(self, claimed: Claimed, key: Key, images: Tensor, device: torch.device) -> None:
        blank, reference = ModelOverrides(), claimed.reference
        self._hints = SuspectConfig(flags=blank, owners=blank, size=images.shape[-1], classes=tuple, device=device)
        self._testers: dict[str, Tester] = {}
        if reference:
            noise, kinds = Noise.of(key, reference.salt), (EVIDENCE[name] for name in claimed.tests)
            self._testers = {
                kind.name: test for kind in kinds if (test := kind.tester(reference, noise, images, device))
            }

    def run(self, model: nn.Module) -> dict[str, Evidence]:
        found = {}
        for name, test in self._testers.items():
            with suppress(Untestable):
                found[name] = test(_Served(model, self._hints))
        return found


def z_of(found: Mapping[str, Evidence]) -> dict[str, float]:
    return {kind: evidence.clearest_z for kind, evidence in found.items() if isinstance(evidence, NoiseEvidence)}


def verdicts(found: Mapping[str, Evidence], by_labels: Evidence | None, *, does_the_task: bool) -> Verdicts:
    """`found` is by kind. Its patches are read with the scores, and `by_labels` without."""

    def verdict(*tested: Evidence | None) -> Verdict:
        given = [evidence for evidence in tested if evidence]
        return decide_all(given, does_the_task=does_the_task)[0] if given else "no-evidence"

    served = [evidence for kind, evidence in found.items() if kind not in needing(Access.TENSORS)]
    return Verdicts(
        weights=verdict(*found.values(), by_labels), scores=verdict(*served, by_labels), labels=verdict(by_labels)
    )
