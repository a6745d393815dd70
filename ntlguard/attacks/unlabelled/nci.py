"""Adapt by NCI, from images on which the model works, and which it labels itself, to those where it should fail."""

from functools import partial

import torch
from torch import nn

from ntlguard.attacks.base import Attack, Thief, at_rates
from ntlguard.attacks.fitting import RandomBatchSampler, fit
from ntlguard.core.config.settings import Schedule
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.audit import Budget
from ntlguard.data.dataset import UNLABELLED
from ntlguard.data.pixels import Labelled
from ntlguard.models.evaluation import outputs
from ntlguard.training.methods.adversarial import Weights, adversarial_updates, new_discriminator, towards_anchor
from ntlguard.training.methods.risks import Risk
from ntlguard.training.phases import ANCHOR, Batch
from ntlguard.vault.keys.patterns import with_decoys

ADVERSARY = 0.3
WIDTH = 128
GUESSED_PATCH = 20


class _TwoDomains(RandomBatchSampler):
    def __init__(self, thief: Thief) -> None:
        device, wanted = thief.runtime.device, thief.wanted.unlabelled
        super().__init__(Labelled(thief.working, outputs(thief.model, thief.working, device).argmax(1)), device)
        self.target = RandomBatchSampler(Labelled(wanted, torch.full((len(wanted),), UNLABELLED)), device)
        self.guess_marks = thief.protection is ProtectionKind.MARK
        self.pattern_version = thief.pattern_version

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        source, source_labels = self.take(schedule.allowed_batch)
        target, no_labels = self.target.take(schedule.blocked_batch)
        if self.guess_marks:  # The marks are secret, but their kind is not.
            target = with_decoys(self.pattern_version, target.shape[-1], GUESSED_PATCH, target)
        domains = torch.cat([torch.full_like(source_labels, ANCHOR + 1), torch.full_like(no_labels, ANCHOR)])
        return Batch(source, source_labels, target, no_labels, domains)


def _adapted(thief: Thief, rate: float) -> nn.Module:
    model = thief.copy()
    discriminator = new_discriminator(model, WIDTH, domains=2)
    updates = adversarial_updates(
        Risk(model, 0), list(model.parameters()), discriminator, towards_anchor, Weights(ADVERSARY)
    )
    fit(thief, updates, _TwoDomains(thief), thief.suite.long_steps, rate)
    return model


def attacks(thief: Thief) -> list[Attack]:
    others = len(thief.working) if thief.wanted is thief.target else 0
    budget = Budget(
        unlabelled_images=len(thief.wanted.unlabelled) + others,
        stamped_images=thief.stamped_images,
        steps=thief.suite.long_steps,
    )
    attempts = at_rates(thief.suite.gentle_rates, partial(_adapted, thief))
    return [Attack(name="nci", title="Adapt without labels, by NCI", attempts=attempts, budget=budget)]
