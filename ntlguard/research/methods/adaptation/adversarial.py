"""DANN, and its non-commutative form NCI (Chaudhuri et al., ICLR 2024, section 3.4)."""

from typing import ClassVar

from torch import nn

from ntlguard.core.config.settings import AdapterSettings
from ntlguard.models.classifier import Classifier
from ntlguard.research.methods.adaptation.base import Adapter
from ntlguard.training.methods.adversarial import (
    Deception,
    Weights,
    adversarial_updates,
    new_discriminator,
    towards_anchor,
    towards_each_other,
)
from ntlguard.training.phases import Update


class _Adversarial(Adapter):
    deception: ClassVar[Deception]

    def __init__(
        self, student: Classifier, settings: AdapterSettings, *, trained: bool = False, domains: int = 2
    ) -> None:
        super().__init__(student, settings, trained=trained)
        self.discriminator = new_discriminator(student, settings.adaptation.width, domains)

    def updates(self, parameters: list[nn.Parameter]) -> list[Update]:
        chosen = self.settings.adaptation
        weights = Weights(chosen.adversary, chosen.confusion)
        return adversarial_updates(self.risk, parameters, self.discriminator, type(self).deception, weights)


class Dann(_Adversarial):
    deception = towards_each_other


class Nci(_Adversarial):
    deception = towards_anchor
    directed = True
