"""DANN, and its non-commutative form NCI (Chaudhuri et al., ICLR 2024, section 3.4)."""

from typing import ClassVar

from torch import nn

from ntlguard.core.config.settings import AdapterSettings
from ntlguard.models.classifier import Classifier
from ntlguard.research.methods.adaptation.base import Adapter
from ntlguard.training.methods import adversarial
from ntlguard.training.methods.consistency import Consistency
from ntlguard.training.phases import Update


class _Adversarial(Adapter):
    deception: ClassVar[adversarial.Deception]
    self_trains = True

    def __init__(
        self, student: Classifier, settings: AdapterSettings, *, trained: bool = False, domains: int = 2
    ) -> None:
        super().__init__(student, settings, trained=trained)
        self.discriminator = adversarial.new_discriminator(student, settings.adaptation.width, domains)
        chosen, smoothing = settings.adaptation, settings.losses.label_smoothing
        self.consistency = None
        if chosen.consistency:
            self.consistency = Consistency(
                self.before, len(student.spec.classes), weight=chosen.consistency, say=chosen.guide, smoothing=smoothing
            )

    def updates(self, parameters: list[nn.Parameter]) -> list[Update]:
        chosen = self.settings.adaptation
        weights = adversarial.Weights(chosen.adversary, chosen.confusion, self.consistency)
        return adversarial.adversarial_updates(self.risk, parameters, self.discriminator, type(self).deception, weights)


class Dann(_Adversarial):
    deception = adversarial.towards_each_other


class Nci(_Adversarial):
    deception = adversarial.towards_anchor
    directed = True
