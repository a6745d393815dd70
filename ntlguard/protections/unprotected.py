"""No protection: plain training on the source."""

from ntlguard.core.kinds import Kind
from ntlguard.protections.base import Protection


class Unprotected(Protection):
    name = task = "none"
    kind = Kind.NONE
    success = "The model is trained, with no protection."
