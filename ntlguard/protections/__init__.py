"""The protections. A new one is a module with a `Protection`, and a line here."""

from ntlguard.protections.adaptation import Adaptation
from ntlguard.protections.base import Protection
from ntlguard.protections.grid import Grid
from ntlguard.protections.lock import Lock
from ntlguard.protections.mark import Mark
from ntlguard.protections.source_only import SourceOnly
from ntlguard.protections.target import Target
from ntlguard.protections.unprotected import Unprotected

PROTECTIONS: dict[str, type[Protection]] = {
    protection.name: protection
    for protection in (
        Mark,
        Grid,
        Lock,
        Target,
        SourceOnly,
        Adaptation,
        Unprotected,
    )
}


def protection_for(purpose: str, pattern: str) -> type[Protection]:
    """The one that takes a key of this purpose and pattern."""
    suited = [protection for protection in PROTECTIONS.values() if protection.purpose == purpose]
    return next((protection for protection in suited if protection.pattern == pattern), suited[0])
