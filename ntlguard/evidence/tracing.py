"""Whose copy a suspect is: the same z as the owner's, for each customer's noise.

`r` depends on no customer's noise but through the suspect. So for a customer whose copy it never saw, the bound holds,
whatever other copies went into it. It is multiplied by the number of customers, and by the test's own chances.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ntlguard.core.progress import progress
from ntlguard.core.results.verification import Leak
from ntlguard.evidence.reference import Reference
from ntlguard.evidence.squares import clearest_subset
from ntlguard.vault.keys.noise import BLOCK, Noise, Residual, Stretch, log10_bound

NAMED_P = 1e-9
# Entries of noise that the screening draws, for all customers together: some ten seconds' worth.
_SCREENED = 2**30
_FEWEST_BLOCKS = 2
# Customers are tested in full in the screening's order, until this many in a row are not named.
_MISSES = 25
# Each side of the linear z, and the sum of squares.
_TWO_SIDED_CHANCES = 3


class _Block(NamedTuple):
    place: Stretch
    values: Tensor
    """At unit length."""
    length: float
    """Where that of all `r` is 1."""


class Tracer:
    def __init__(self, customers: Mapping[str, Sequence[str]] | None = None) -> None:
        """`customers` are by the salt of the model that they got."""
        self.customers = customers or {}
        self.failure: Exception | None = None
        """What ended the asking, after a proof and before anybody was named."""
        self._named: dict[str, Leak] = {}
        self._tested: set[str] = set()

    @property
    def leaks(self) -> list[Leak]:
        return sorted(self._named.values(), key=lambda leak: leak.log10_p)

    @property
    def tested(self) -> int:
        return len(self._tested)

    def seeks(self, references: Iterable[Reference]) -> bool:
        """Whether it is worth going on with these after a proof."""
        return (
            not self._named and not self.failure and any(self.customers.get(reference.salt) for reference in references)
        )

    def look(
        self,
        kind: str,
        chances: int,
        residuals: Iterable[Residual],
        reference: Reference,
        noise: Noise,
        *,
        two_sided: bool = False,
    ) -> None:
        """`chances` count the looks that were planned. With `two_sided`, any block may show the noise turned round."""
        customers = self.customers.get(reference.salt, ())
        self._tested.update(customers)
        if not customers or not (blocks := _blocks(residuals)):
            return
        chances *= len(customers) * (_TWO_SIDED_CHANCES if two_sided else 1)

        def z(customer: str, some: Sequence[_Block]) -> float:
            own = noise.of_customer(customer)
            each = torch.stack([block.values @ own.stretch(kind, *block.place, len(block.values)) for block in some])
            linear = float(each.double() @ torch.tensor([block.length for block in some], dtype=torch.float64))
            return max(abs(linear), clearest_subset(each.square(), torch.ones(len(some)))[0]) if two_sided else linear

        few, screened = _screening(blocks, len(customers), noise), {}
        with progress("customers", len(customers), brief=True) as advance:
            for customer in customers:
                screened[customer] = z(customer, few)
                advance(1)
        misses = 0
        for customer in sorted(customers, key=screened.__getitem__, reverse=True):
            whole = screened[customer] if len(few) == len(blocks) else z(customer, blocks)
            log10_p = log10_bound(whole, chances)
            misses = 0 if log10_p <= math.log10(NAMED_P) else misses + 1
            if not misses and (customer not in self._named or log10_p < self._named[customer].log10_p):
                self._named[customer] = Leak(customer=customer, log10_p=log10_p, kind=kind, z=whole)
            if misses == _MISSES:
                break


def _blocks(residuals: Iterable[Residual]) -> list[_Block]:
    """There are none where `r` is zero."""
    found = []
    for place, part in residuals:
        name, start = Stretch.of(place)
        for number, values in enumerate(part.flatten().split(BLOCK)):
            if length := float((finite := values.nan_to_num(0, 0, 0).double()).norm()):
                found.append(_Block(Stretch(name, start + number * BLOCK), (finite / length).float(), length))
    whole = math.hypot(*(block.length for block in found))
    return [block._replace(length=block.length / whole) for block in found]


def _screening(blocks: list[_Block], customers: int, noise: Noise) -> list[_Block]:
    """The same for every customer: blocks where `r` is large, by a secret draw, so that a thief cannot aim at them."""
    draws = noise.draw("screening", "", len(blocks)).exp()
    ranked = (draws * torch.tensor([block.length**2 for block in blocks])).argsort(descending=True, stable=True)
    room, chosen = max(_FEWEST_BLOCKS * BLOCK, _SCREENED // customers), []
    for place in ranked.tolist():
        if room > 0:
            chosen.append(blocks[place])
            room -= len(blocks[place].values)
    return chosen
