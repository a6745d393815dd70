"""Keyed noise. Version 1 is frozen by test vectors: a key and a salt must give the same noise in every release."""

import hashlib
import secrets
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ntlguard.keys.key import Key

SIGNS = 16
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
        label = f"{kind}\0{name}\0".encode(errors="surrogatepass")
        stream = hashlib.shake_256(_DOMAIN + self.seed + label).digest(2 * int(np.prod(shape)))
        return torch.from_numpy(_ENTRIES[np.frombuffer(stream, "<u2")]).view(shape)
