"""Ownership: work on the source, fail on the same images under the owner's marks."""

import math

import torch
from torch import Tensor

from ntlguard.augment.handling import on_share
from ntlguard.augment.pixels import prepare
from ntlguard.core.results import Check
from ntlguard.core.settings import Schedule, Settings
from ntlguard.data.dataset import Dataset
from ntlguard.keys.key import Key
from ntlguard.keys.patterns import add_patch, deal, marks, random_tiles, render
from ntlguard.models.evaluation import Predictor
from ntlguard.ownership.probing import answers_when_marked, question
from ntlguard.ownership.statistics import PROBES, decide
from ntlguard.tasks.base import Task, boost
from ntlguard.training.phases import Batch, Rehearsal


class OwnershipTask(Task):
    name = "ownership"

    def __init__(self, source: Dataset, key: Key, settings: Settings, device: torch.device) -> None:
        super().__init__(source, settings, device)
        self.key = key
        self.marks = marks(key).to(device)
        self.probes = prepare(source.test.round_robin(PROBES), key.size).images

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        allowed, allowed_labels = self.source.take(schedule.allowed_batch)
        blocked, blocked_labels = self.source.take(schedule.blocked_batch)
        strength = boost(schedule, elapsed)

        def with_decoys(images: Tensor) -> Tensor:
            tiles = random_tiles(len(images), images.device)
            return add_patch(images, render(tiles, self.key.size, strength * self.key.patch))

        # Without decoys the model learns "any pattern", and other people's patches fire too.
        allowed = on_share(allowed, self.settings.augment.decoys, with_decoys)
        blocked = deal(blocked, strength * self.marks, first=int(torch.randint(len(self.marks), ())))
        return Batch(allowed, allowed_labels, blocked, blocked_labels)

    def rehearsal(self, schedule: Schedule, elapsed: float) -> Rehearsal:
        """Equal parts of clean images, which are all that a thief holds, and of each stream."""
        count = math.ceil(self.settings.hardening.images / 3)
        clean, labels = self.source.take(count)
        drawn = self.compose(schedule.model_copy(update={"allowed_batch": count, "blocked_batch": count}), elapsed)
        allowed, allowed_labels = torch.cat([clean, drawn.allowed]), torch.cat([labels, drawn.allowed_labels])
        return Rehearsal(Batch(allowed, allowed_labels, drawn.blocked, drawn.blocked_labels), seen=count)

    def blocked_answers(self, model: Predictor) -> tuple[Tensor, Tensor]:
        return answers_when_marked(model, self.key, self.test.images), self.test.labels

    def further_checks(self, model: Predictor) -> list[Check]:
        if self.key.pattern == "grid":
            return []
        self.evidence = evidence = question(model, self.key, self.probes)
        owned = decide(evidence, does_the_task=True)[0] == "owned"
        detail = f"the ownership test gives p = {evidence.p_value:.1e}, effect {evidence.effect:.2f}; it must say owned"
        return [Check(name="verifiable", passed=owned, detail=detail)]
