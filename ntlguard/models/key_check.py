"""Tell a lock's own key from a wrong one, before any label is handed out.

A check value lies in the last bits of some of a lock's biases. So it stays with the weights in every file and folder,
and in customers' copies, and the metadata is that of any other model.
"""

import hashlib
import hmac

import numpy as np
import torch
from torch import Tensor, nn

from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import outputs
from ntlguard.models.runtime import seeded
from ntlguard.vault.keys.key import Key
from ntlguard.vault.keys.patterns import add_patch, random_tiles, render

_DOMAIN = b"ntlguard/key-check/1\0"
_BYTES = 8
_BITS = 2 * 8 * _BYTES
FEWEST_IMAGES, _MOST_IMAGES, _STRANGERS = 8, 16, 24
_STANDS_OUT, _ONE_LABEL = 1.6, 0.75


@torch.no_grad()
def write_key_check(network: nn.Module, key: Key) -> None:
    tag = _tag(key)
    bits = torch.from_numpy(np.unpackbits(np.frombuffer(tag + _checksum(tag), np.uint8))).int()
    carriers = _carriers(network)
    for words, part in zip(carriers, bits.split(list(map(len, carriers))) if carriers else (), strict=True):
        words.copy_(words & -2 | part.to(words.device))


def opens(key: Key, network: nn.Module) -> bool | None:
    """None where the network has no check value: it is no lock, an early one, or was converted to another precision."""
    if not (carriers := _carriers(network)):
        return None
    content = np.packbits((torch.cat(carriers) & 1).cpu().numpy()).tobytes()
    tag = content[:_BYTES]
    return hmac.compare_digest(tag, _tag(key)) if content[_BYTES:] == _checksum(tag) else None


def acts_like_a_wrong_key(model: Classifier, key: Key, stamp: Tensor, images: Tensor, device: torch.device) -> bool:
    """For a lock without a check value: whether most images get one label, with the scores of random keys."""
    if len(images) < FEWEST_IMAGES:
        return False
    images = images[:: -(-len(images) // _MOST_IMAGES)]
    # The user's images may all be of the class that a lock gives when it is shut. Turned or shifted, they are not.
    images = torch.cat(
        [images, images.flip(2), images.flip(3), images.roll([side // 3 for side in images.shape[2:]], (2, 3))]
    )
    own = outputs(model, add_patch(images, stamp), device)
    if own.argmax(1).bincount().max() < _ONE_LABEL * len(own):
        return False
    with seeded(0, device):
        stamps = render(random_tiles(_STRANGERS, stamp.device), key.size, key.patch)
    others = torch.stack([outputs(model, add_patch(images, other), device) for other in stamps])
    usual = others.median(0).values
    return bool((own - usual).norm() <= _STANDS_OUT * (others - usual).flatten(1).norm(dim=1).max())


def _carriers(network: nn.Module) -> list[Tensor]:
    """The bits of its first one-dimensional parameters, which take no noise. There are none if those are too few."""
    found, needed = [], _BITS
    for parameter in network.parameters():
        if needed and parameter.ndim == 1 and parameter.dtype == torch.float32:
            found.append(parameter.detach().view(torch.int32)[:needed])
            needed -= len(found[-1])
    return [] if needed else found


def _tag(key: Key) -> bytes:
    return hmac.digest(key.secret_bytes, _DOMAIN + f"{key.size},{key.patch}".encode(), "sha256")[:_BYTES]


def _checksum(tag: bytes) -> bytes:
    return hashlib.sha256(_DOMAIN + tag).digest()[:_BYTES]
