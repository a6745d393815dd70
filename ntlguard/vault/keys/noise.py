"""Keyed noise. Version 1 is frozen by test vectors: a key and a salt must give the same noise in every release."""

import hashlib
import math
import secrets
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ntlguard.vault.keys.key import Key

SIGNS = 16
BLOCK = 2**16
"""A customer's noise comes in blocks of this many entries, so that a search can look at only some."""
_DOMAIN = b"ntlguard/noise/1\0"
# By 16 bits: the sum of their signs, over the root of their number.
_ENTRIES = (np.unpackbits(np.arange(2**SIGNS, dtype=">u2").view(np.uint8)).reshape(-1, SIGNS).sum(1) / 2 - 4).astype(
    np.float32
)


@dataclass(frozen=True)
class Noise:
    """Entries of mean 0 and deviation 1. As sums of signs, they obey Hoeffding's bound exactly."""

    seed: bytes = field(repr=False)

    @classmethod
    def of(cls, key: Key, salt: str) -> "Noise":
        """scrypt makes each try dear for someone who searches for a secret that fits an innocent model."""
        assert key.purpose == "ownership", "every licensee holds an authorization key"
        salted = _DOMAIN + bytes.fromhex(salt)
        return cls(hashlib.scrypt(key.secret_bytes, salt=salted, n=2**15, r=8, p=1, maxmem=2**26, dklen=32))

    @classmethod
    def strangers(cls) -> "Noise":
        """The noise of a key that nobody holds."""
        return cls(secrets.token_bytes(32))

    def draw(self, kind: str, name: str, *shape: int) -> Tensor:
        """For the tensor `name`, under one kind of evidence."""
        return _entries(self.seed, f"{kind}\0{name}\0", math.prod(shape)).view(shape)

    def of_customer(self, customer: str) -> "CustomerNoise":
        return CustomerNoise(self.seed, customer)


@dataclass(frozen=True)
class CustomerNoise(Noise):
    """It tells nothing of the owner's noise, or of another customer's."""

    customer: str

    def draw(self, kind: str, name: str, *shape: int) -> Tensor:
        size = math.prod(shape)
        starts = range(0, size, BLOCK)
        return torch.cat([self.block(kind, name, start // BLOCK, min(BLOCK, size - start)) for start in starts]).view(
            shape
        )

    def block(self, kind: str, name: str, number: int, count: int) -> Tensor:
        return _entries(self.seed, f"customer\0{self.customer}\0{kind}\0{name}\0{number}\0", count)


def log10_bound(z: float, chances: int) -> float:
    """Of the chance that noise which a suspect never saw reaches this z, in any of so many tries."""
    return min(0.0, math.log10(chances) - max(0.0, z) ** 2 / 2 / math.log(10))


def _entries(seed: bytes, label: str, count: int) -> Tensor:
    stream = hashlib.shake_256(_DOMAIN + seed + label.encode(errors="surrogatepass")).digest(2 * count)
    return torch.from_numpy(_ENTRIES.take(np.frombuffer(stream, "<u2")))
