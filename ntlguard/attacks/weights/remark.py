"""Mark the stolen model again, with a key of the thief's own."""

from functools import partial

import torch
from torch import nn

from ntlguard.attacks.base import Attack, Thief
from ntlguard.core.kinds import ProtectionKind
from ntlguard.evidence.reference import Reference, ReferenceMetadata
from ntlguard.evidence.weights.embed import noised
from ntlguard.evidence.weights.layers import layers_to_mark
from ntlguard.formats.tensors import tensors_of
from ntlguard.vault.keys.noise import Noise

STRENGTHS = (0.02, 0.1)


def _marked_again(thief: Thief, strength: float) -> nn.Module:
    model = thief.copy()
    tensors = tensors_of(model.network)
    reference = Reference(about=ReferenceMetadata(marked=layers_to_mark(tensors)), tensors=tensors)
    noise = Noise(bytes(torch.randint(256, (32,)).tolist()))
    model.network.load_state_dict(noised(reference, noise, strength), strict=False)
    return model


def attacks(thief: Thief) -> list[Attack]:
    attempts = {f"strength {strength}": partial(_marked_again, thief, strength) for strength in STRENGTHS}
    return [Attack(name="remark", title="Mark it again", attempts=attempts)] * (thief.protection is ProtectionKind.MARK)
