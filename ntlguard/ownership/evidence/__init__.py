"""The kinds of evidence, the cheapest first. A new one is a module with an `OwnershipTest`, and a line here."""

from ntlguard.ownership.evidence.base import OwnershipTest
from ntlguard.ownership.evidence.patches import PatchTest
from ntlguard.ownership.evidence.scores import ScoresTest
from ntlguard.ownership.evidence.weights import WeightsTest

TESTS: dict[str, OwnershipTest] = {
    "weights": WeightsTest(),
    "scores": ScoresTest(),
    "patches": PatchTest(),
}
