"""What a mark and the grid share: work on the source, and fail on the same images under the key's patches."""

import math
from functools import partial

import torch
from torch import Tensor

from ntlguard.core.config.settings import Schedule
from ntlguard.core.errors import InputError
from ntlguard.data.augment.geometry import random_window
from ntlguard.data.augment.handling import Shares, on_share
from ntlguard.evidence.patches.queries import answers_when_marked
from ntlguard.models.evaluation import Predictor
from ntlguard.models.metrics import Predictions
from ntlguard.models.runtime import Runtime
from ntlguard.training.phases import Batch, Rehearsal
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.streams import RunInputs, boost
from ntlguard.vault.keys.patterns import add_patch, decoys, marks, notched, with_decoys

JAM_STRENGTHS = (0.5, 2.2)
TILES_PER_JAM = 0.3
# Up to beyond the most that the closing check removes.
PEAKS = (3, 22)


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
        plain, allowed_labels = self.source.take(schedule.allowed_batch, schedule.window)
        blocked, blocked_labels = self.source.take(schedule.blocked_batch, schedule.window)
        key, strength = self.key, boost(schedule, elapsed)

        decoyed = partial(with_decoys, key.pattern_version, key.size, strength * key.patch)
        # Without decoys the model learns "any pattern", and other people's patches fire too.
        allowed = on_share(plain, self.settings.augment.decoys, decoyed)
        first = int(torch.randint(len(self.marks), ()))
        turn = torch.arange(first, first + len(blocked), device=blocked.device) % len(self.marks)
        blocked = add_patch(blocked, strength * random_window(self.marks, schedule.window)[turn])
        return Batch(allowed, allowed_labels, blocked, blocked_labels, plain=plain, marks=turn)

    def rehearsed_filters(self) -> Shares:
        key, hardening = self.key, self.settings.hardening

        def jam(version: int, chosen: Tensor) -> Tensor:
            strengths = chosen.new_empty(len(chosen), 1, 1, 1).uniform_(*JAM_STRENGTHS)
            return add_patch(chosen, strengths * decoys(version, key.size, key.patch, chosen))

        return (
            (hardening.jam, partial(jam, key.pattern_version)),
            # A stamp's kind of pattern can drown the marks too, and may cost a thief no accuracy.
            (TILES_PER_JAM * hardening.jam, partial(jam, 1)),
            (hardening.notch, lambda images: notched(key.size, int(torch.randint(*PEAKS, ())), images)),
        )

    def rehearsal(self, schedule: Schedule, elapsed: float) -> Rehearsal:
        """Equal parts of clean images, which are all that a thief holds, and of each stream."""
        count = math.ceil(self.settings.hardening.images / 3)
        clean, labels = self.source.take(count)
        drawn = self.compose(schedule.model_copy(update={"allowed_batch": count, "blocked_batch": count}), elapsed)
        allowed, allowed_labels = torch.cat([clean, drawn.allowed]), torch.cat([labels, drawn.allowed_labels])
        return Rehearsal(Batch(allowed, allowed_labels, drawn.blocked, drawn.blocked_labels), seen=count)

    def blocked(self, model: Predictor) -> Predictions:
        return Predictions(answers_when_marked(model, self.key, self.test.images), self.test.labels)
