"""Removal attacks. A new one is a module with a function `attacks(thief)`, and a line here."""

from collections.abc import Callable, Iterable

from ntlguard.attacks.base import Attack, Skipped, Thief
from ntlguard.attacks.inputs import blur, crop, halve, jpeg, mirror, noise, shift
from ntlguard.attacks.labelled import finetune, patch, transntl
from ntlguard.attacks.unlabelled import batch_norm, distil, least_likely, nci, shot, standardise
from ntlguard.attacks.weights import prune, quantise

ATTACKS: dict[str, Callable[[Thief], Iterable[Attack | Skipped]]] = {
    "jpeg": jpeg.attacks,
    "blur": blur.attacks,
    "noise": noise.attacks,
    "halve": halve.attacks,
    "shift": shift.attacks,
    "crop": crop.attacks,
    "mirror": mirror.attacks,
    "prune": prune.attacks,
    "quantise": quantise.attacks,
    "batch-norm": batch_norm.attacks,
    "standardise": standardise.attacks,
    "least-likely": least_likely.attacks,
    "shot": shot.attacks,
    "nci": nci.attacks,
    "distil": distil.attacks,
    "finetune": finetune.attacks,
    "patch": patch.attacks,
    "transntl": transntl.attacks,
}
