"""The kinds of evidence. A new one is a module with an `OwnershipTest`, and a line here."""

from ntlguard.ownership.evidence.base import OwnershipTest
from ntlguard.ownership.evidence.patches import PatchTest

TESTS: dict[str, OwnershipTest] = {
    "patches": PatchTest(),
}
