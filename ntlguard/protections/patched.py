"""What a mark and the grid share: work on the source, and fail on the same images under the key's patches."""

import math

import torch
from torch import Tensor

from ntlguard.augment.handling import on_share
from ntlguard.config.settings import Schedule
from ntlguard.core.errors import InputError
from ntlguard.keys.patterns import add_patch, apply_in_turn, marks, random_tiles, render
from ntlguard.models.evaluation import Predictor
from ntlguard.models.metrics import Scored
from ntlguard.ownership.queries import answers_when_marked
from ntlguard.protections.base import Protection
from ntlguard.protections.streams import RunInputs, boost
from ntlguard.runtime import Runtime
from ntlguard.training.phases import Batch, Rehearsal


class Patched(Protection):
    task = "ownership"
    flag = "--patch"
    purpose = "ownership"
    blocked_images = "the same images, marked"

    def __init__(self, inputs: RunInputs, runtime: Runtime) -> None:
        super().__init__(inputs, runtime)
        assert inputs.key is not None
        self.key = inputs.key
        self.marks = marks(self.key).to(runtime.device)

    @classmethod
    def require(cls, inputs: RunInputs, origin: str) -> None:
        super().require(inputs, origin)
        if inputs.settings.hardening.thiefs_statistics:
            raise InputError(f"{origin}: hardening.thiefs_statistics suits locks and restrictions only.", "Remove it.")

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        plain, allowed_labels = self.source.take(schedule.allowed_batch)
        blocked, blocked_labels = self.source.take(schedule.blocked_batch)
        strength = boost(schedule, elapsed)

        def with_decoys(images: Tensor) -> Tensor:
            tiles = random_tiles(len(images), images.device)
            return add_patch(images, render(tiles, self.key.size, strength * self.key.patch))

        # Without decoys the model learns "any pattern", and other people's patches fire too.
        allowed = on_share(plain, self.settings.augment.decoys, with_decoys)
        blocked = apply_in_turn(blocked, strength * self.marks, first=int(torch.randint(len(self.marks), ())))
        return Batch(allowed, allowed_labels, blocked, blocked_labels, plain=plain)

    def rehearsal(self, schedule: Schedule, elapsed: float) -> Rehearsal:
        """Equal parts of clean images, which are all that a thief holds, and of each stream."""
        count = math.ceil(self.settings.hardening.images / 3)
        clean, labels = self.source.take(count)
        drawn = self.compose(schedule.model_copy(update={"allowed_batch": count, "blocked_batch": count}), elapsed)
        allowed, allowed_labels = torch.cat([clean, drawn.allowed]), torch.cat([labels, drawn.allowed_labels])
        return Rehearsal(Batch(allowed, allowed_labels, drawn.blocked, drawn.blocked_labels), seen=count)

    def blocked(self, model: Predictor) -> Scored:
        return Scored(answers_when_marked(model, self.key, self.test.images), self.test.labels)
