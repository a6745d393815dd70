"""The methods of the NCI paper's Table 2, each alone and with NCI on top."""

from ntlguard.research.methods.adaptation.adversarial import Dann, Nci
from ntlguard.research.methods.adaptation.base import Adapter, Erm
from ntlguard.training.methods.risks import FishrRisk, Risk, SmoothRisk


class _WithFishr(Adapter):
    fewest_labelled = 2

    def new_risk(self, domains: int) -> Risk:
        return FishrRisk(self.student, self.settings.losses.label_smoothing, self.settings.adaptation.fishr, domains)


class _Smooth(Adapter):
    def new_risk(self, domains: int) -> Risk:
        return SmoothRisk(self.student, self.settings.losses.label_smoothing, self.settings.adaptation.radius)


class Fishr(_WithFishr, Erm):
    """It has no adversary."""


class FishrNci(_WithFishr, Nci):
    """NCI's adversary is added."""


class Sdat(_Smooth, Dann):
    """Its adversary is DANN's."""


class SdatNci(_Smooth, Nci):
    """NCI's adversary takes the place of DANN's."""
