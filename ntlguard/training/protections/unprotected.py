"""No protection: plain training on the source."""

from ntlguard.core.kinds import ProtectionKind
from ntlguard.training.protections.base import Protection


class Unprotected(Protection):
    name = task = "none"
    kind = ProtectionKind.NONE
    success = "The model is trained, with no protection."
