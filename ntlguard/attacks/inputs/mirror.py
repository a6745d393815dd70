"""Mirror each image first."""

from ntlguard.attacks.base import Attack, Thief, on_inputs


def attacks(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "mirror", "Mirror each image", {"left to right": lambda images: images.flip(3)})
