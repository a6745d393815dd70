"""The protections. A new one is a module with a `Protection`, and a line here."""

from ntlguard.core.registry import Registry
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.grid import Grid
from ntlguard.training.protections.lock import Lock
from ntlguard.training.protections.mark import Mark
from ntlguard.training.protections.source_only import SourceOnly
from ntlguard.training.protections.target import Target
from ntlguard.training.protections.unprotected import Unprotected

PROTECTIONS = Registry[type[Protection]](
    {
        "keyed": Mark,
        "grid": Grid,
        "lock": Lock,
        "target": Target,
        "source-only": SourceOnly,
        "adapt": "ntlguard.research.adaptation:Adaptation",
        "none": Unprotected,
    }
)


def protection_for(purpose: str, pattern: str) -> type[Protection]:
    """The one that takes a key of this purpose and pattern."""
    imported = (member for member in PROTECTIONS.data.values() if not isinstance(member, str))
    suited = [protection for protection in imported if protection.purpose == purpose]
    return next((protection for protection in suited if protection.pattern == pattern), suited[0])
