"""Swap red and blue first, as a service that reads images with OpenCV may do."""

from ntlguard.attacks.base import Attack, Thief, on_inputs


def attacks(thief: Thief) -> list[Attack]:
    return on_inputs(thief, "bgr", "Swap red and blue", {"BGR": lambda images: images.flip(1)})
