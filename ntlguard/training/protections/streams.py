"""The allowed and the blocked stream of a run."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from ntlguard.core.config.settings import Schedule, Settings
from ntlguard.data.augment.handling import Shares, handle
from ntlguard.data.dataset import Dataset
from ntlguard.data.pixels import Labelled
from ntlguard.models.backbones import new_classifier, require_trainable
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import ModelOverrides
from ntlguard.models.runtime import Runtime
from ntlguard.training.checkpoint import under, within
from ntlguard.training.phases import Batch, Rehearsal
from ntlguard.training.protections.samplers import BatchSampler, Stateful
from ntlguard.vault.keys.key import Key

_BLOCKED_BATCH, _BLOCKED_BATCHES = 64, 8


@dataclass(frozen=True, kw_only=True)
class RunInputs:
    """What a protection is made from."""

    settings: Settings
    domains: Sequence[Dataset]
    """The sources, and then the target if there is one. All are numbered by the first one's classes."""
    key: Key | None = None
    start: Classifier | None = None
    """The user's own model, which stays as it is."""
    described: ModelOverrides = field(default_factory=ModelOverrides)
    """The flags that a new network is built by."""
    start_is_protected: bool = False
    """Whether that model has this very protection already."""
    anchor: int | None = 0
    """In adaptation, the domain that NCI draws the others to. None: the one with the best accuracy alone."""
    target_labels: bool = False

    @property
    def source(self) -> Dataset:
        return self.domains[0]

    @property
    def target(self) -> Dataset | None:
        return self.domains[-1] if len(self.domains) > 1 else None

    def new_student(self) -> Classifier:
        if self.start:
            return copy.deepcopy(self.start)
        settings = self.settings
        student = new_classifier(
            settings.backbone, self.source.classes, settings.size, pretrained=settings.pretrained, said=self.described
        )
        require_trainable(student, "--backbone")
        return student


class TwoStreams:
    """On its own, it draws the source as the allowed stream, and leaves the blocked one empty."""

    def __init__(self, inputs: RunInputs, runtime: Runtime) -> None:
        self.inputs = inputs
        self.settings = inputs.settings
        self.source = BatchSampler(inputs.source.train, inputs.settings, runtime.device)

    @property
    def images(self) -> int:
        return len(self.source)

    def trained_labels(self) -> Tensor:
        """Those of the images that the allowed stream is drawn from."""
        return self.source.labels

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        settings, hardening, elapsed = self.settings, self.settings.hardening, step / steps
        hardened = hardening.start is not None and (step >= hardening.start or schedule.is_further_round)
        if schedule.window:
            schedule = _in_a_window(schedule, step, settings.size)
        # Both streams are handled alike, or the handling itself would tell them apart.
        batch = self.compose(schedule, elapsed)
        hostile, filters = (hardening, self.rehearsed_filters()) if hardened else (None, ())
        allowed, blocked = batch.split(handle(batch.joined(), settings.augment, hostile, filters))
        is_due = hardening.thiefs_statistics or (step + 1) % hardening.every == 0
        rehearse = partial(self.rehearsal, schedule, elapsed) if hardened and hardening.images and is_due else None
        plain = batch.allowed if batch.plain is None else batch.plain
        return replace(batch, plain=plain, allowed=allowed, blocked=blocked, rehearse=rehearse)

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        """Both streams, before everyday handling."""
        images, labels = self.source.take(schedule.allowed_batch)
        return Batch(images, labels, images[:0], labels[:0])

    def rehearsed_filters(self) -> Shares:
        """What a thief who knows this protection would do to an image."""
        return ()

    def review(self, model: Classifier) -> None:
        """Now and then in the last phase, so that the streams can follow what the model still gets wrong."""

    def blocked_sample(self) -> Labelled:
        """From the blocked stream, as it is at the end of training."""
        schedule = self.settings.distil.model_copy(update={"allowed_batch": 1, "blocked_batch": _BLOCKED_BATCH})
        batches = (self.compose(schedule, 1) for _ in range(_BLOCKED_BATCHES))
        drawn = [(batch.blocked.byte().cpu(), batch.blocked_labels.cpu()) for batch in batches]
        return Labelled(*map(torch.cat, zip(*drawn, strict=True)))

    def rehearsal(self, schedule: Schedule, elapsed: float) -> Rehearsal:
        images, labels = self.attacker_images(self.settings.hardening.images)
        return Rehearsal(Batch(images[:0], labels[:0], images, labels), seen=len(images))

    def attacker_images(self, count: int) -> tuple[Tensor, Tensor]:
        """Images on which a thief wants the model to work."""
        return self.source.take(count)

    def _samplers(self) -> dict[str, Stateful]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Stateful)}

    def state(self) -> dict[str, Tensor]:
        return {
            path: tensor for name, one in self._samplers().items() for path, tensor in under(name, one.state()).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, supply in self._samplers().items():
            supply.restore(within(name, state))


def _in_a_window(schedule: Schedule, step: int, size: int) -> Schedule:
    """Every third is larger. With one size alone, a network would count on the share of its map that is border."""
    side = min(size, (schedule.window or size) * (2 + (step % 3 == 2)) // 2)
    return schedule.at_side(side, cropped=True)


def boost(schedule: Schedule, elapsed: float) -> float:
    """A faint patch gives almost no gradient until the network has found it, so it starts this much stronger."""
    return 1 + (schedule.patch_boost - 1) * max(0, 1 - 2 * elapsed)
