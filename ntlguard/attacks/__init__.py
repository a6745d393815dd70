"""Removal attacks. A new one is a module with a function `attacks(thief)`, and a line here."""

from collections.abc import Callable, Iterable

from ntlguard.attacks import chain
from ntlguard.attacks.base import Attack, Skipped, Thief
from ntlguard.attacks.inputs import abstain, bgr, blur, crop, grey, halve, jam, jpeg, mirror, noise, notch, shift
from ntlguard.attacks.labelled import finetune, new_task, patch, restore, transntl
from ntlguard.attacks.unlabelled import (
    batch_norm,
    distil,
    distil_labels,
    least_likely,
    nci,
    shot,
    stamp_search,
    standardise,
)
from ntlguard.attacks.weights import four_bits, prune, quantise, remark, reparametrise, weight_noise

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
    "bgr": bgr.attacks,
    "grey": grey.attacks,
    "notch": notch.attacks,
    "jam": jam.attacks,
    "abstain": abstain.attacks,
    "stamp-search": stamp_search.attacks,
    "reparametrise": reparametrise.attacks,
    "weight-noise": weight_noise.attacks,
    "4-bit": four_bits.attacks,
    "remark": remark.attacks,
    "new-task": new_task.attacks,
    "restore": restore.attacks,
    "distil-labels": distil_labels.attacks,
    "chain": chain.attacks,
}
