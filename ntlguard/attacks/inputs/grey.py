"""Turn each image grey first."""

from ntlguard.attacks.base import Attack, Thief, on_inputs
from ntlguard.data.augment.filters import greyed


def attacks(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "grey", "Turn each image grey", {"by brightness": greyed})
