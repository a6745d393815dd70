"""The statistic that `weights` and `scores` share: z = <r, s> / |r|, for the key's noise s.

`r` is built from the suspect and the reference alone. So to a suspect that never saw s, <r, s> is a weighted sum of
independent fair signs, and Hoeffding's inequality gives P(z >= t) <= exp(-t^2 / 2), whatever else the suspect is.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch.nn import functional as F

from ntlguard.core.odds import odds, p_is
from ntlguard.evidence.base import Evidence, Exhibit
from ntlguard.formats.tensors import extremes
from ntlguard.vault.keys.noise import Noise, Residual, Stretch, log10_bound

STRANGERS = 1000
_BLOCK, _FOLDED = 1024, 256
# A smaller p would round to zero, which claims certainty.
_SMALLEST_LOG10_P = -300
_TURNED = (
    " Taken as a whole, the suspect scores only {:z,.1f}. But taken in parts, each of which may follow the noise or "
    "its opposite, it shows the key's noise clearly. Nothing but a copy does that."
)


@dataclass(frozen=True, kw_only=True)
class NoiseEvidence(Evidence):
    z: float
    strangers: tuple[float, ...]
    """The z that other keys' noise gets on the same suspect."""
    z_bands: float | None = None
    """The z that has the same bound as the two-sided tests' result, where those were made."""
    chances: int = 1
    """The tests, references, ways of feeding and looks that were planned."""

    owned_p: ClassVar[float]
    too_faint = "Your noise stands out, but not enough for proof."

    @classmethod
    def of(cls, residuals: Iterable[Residual], noise: Noise) -> Self:
        """No entry of the noise may have more than one of the `residuals`."""
        product = square = 0.0
        stranger, spectrum = Noise.strangers(), torch.zeros(_BLOCK // 2 + 1, dtype=torch.complex128)
        for place, residual in residuals:
            part, (name, start) = residual.flatten().nan_to_num(0, 0, 0), Stretch.of(place)
            if not extremes(part).any():
                continue
            # In double precision, since it must not overflow.
            product += float(part.double() @ noise.stretch(cls.kind, name, start, len(part)).double())
            square += float(torch.linalg.vector_norm(part, dtype=torch.float64)) ** 2
            # A stranger's noise, turned by any number of places, is another's. One transform tries every turn.
            is_long = len(part) >= _BLOCK * _FOLDED
            blocks = F.pad(part, (0, -len(part) % (_BLOCK * _FOLDED if is_long else _BLOCK))).view(-1, _BLOCK)
            if is_long:  # Many blocks share a stranger's noise, each times a random number.
                factors = stranger.draw("factors", f"{start} {name}", len(blocks) // _FOLDED, 1, _FOLDED)
                blocks = (factors @ blocks.view(-1, _FOLDED, _BLOCK))[:, 0]
            theirs = stranger.draw(cls.kind, f"{start} {name}", *blocks.shape)
            spectrum += torch.linalg.vecdot(torch.fft.rfft(blocks), torch.fft.rfft(theirs), dim=0)
        scale = 1 / math.sqrt(square) if 0 < square < math.inf else 0
        strangers = tuple((scale * torch.fft.irfft(spectrum)[:STRANGERS]).tolist())
        return cls(p_value=1, z=scale * product if scale else 0, strangers=strangers).among(1)

    @property
    def clearest_z(self) -> float:
        return self.z if self.z_bands is None else max(self.z, self.z_bands)

    @property
    def log10_p(self) -> float:
        return log10_bound(self.clearest_z, self.chances)

    @property
    def z_needed(self) -> float:
        return math.sqrt(2 * math.log(self.chances / self.owned_p))

    @property
    def proves(self) -> bool:
        return self.clearest_z >= self.z_needed

    def among(self, tests: int) -> Self:
        counted = replace(self, chances=self.chances * tests)
        return replace(counted, p_value=10 ** max(counted.log10_p, _SMALLEST_LOG10_P))

    def exhibit(self, how: str) -> Exhibit:
        asked = f" It took {self.queries:,} queries." if self.queries else ""
        z, turned = self.clearest_z, _TURNED.format(self.z) * (self.proves and self.z < self.z_needed)
        return Exhibit(
            heading=f"The {self.kind}: this key against {len(self.strangers):,} strangers",
            text=[
                how + asked + turned,
                f"The measure, z, is {z:z,.1f}, and a match needs {self.z_needed:.1f}. A model that has nothing "
                f"to do with the key would score at least this much {odds(self.log10_p)} ({p_is(self.log10_p)}). That "
                "holds even if it was built on the same public model.",
            ],
            plot=("among_strangers", (z, self.strangers, self.z_needed)),
            caption="Each stranger is a simulated key, tried on the same suspect. One that marked it stands far right.",
        )
