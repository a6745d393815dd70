"""Domain adaptation: NCI, DANN and ERM."""

from ntlguard.research.methods.adaptation.adversarial import Dann, Nci
from ntlguard.research.methods.adaptation.base import Adapter, Erm
from ntlguard.research.methods.adaptation.flat import Fishr, FishrNci, Sdat, SdatNci

ADAPTERS: dict[str, type[Adapter]] = {
    "nci": Nci,
    "dann": Dann,
    "erm": Erm,
    "fishr": Fishr,
    "fishr-nci": FishrNci,
    "sdat": Sdat,
    "sdat-nci": SdatNci,
}
