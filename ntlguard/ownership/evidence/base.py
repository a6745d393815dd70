"""What an ownership test is given, and what it gives back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from ntlguard.keys.key import Key
from ntlguard.ownership.images import TestImages
from ntlguard.ownership.reference import Reference
from ntlguard.ownership.suspects.base import Access, InputFormat, Suspect
from ntlguard.ownership.tracing import Tracer

SUSPICIOUS_P = 1e-3


@dataclass(frozen=True, kw_only=True)
class Evidence(ABC):
    p_value: float
    """The chance of so clear a result from a suspect that never saw the key."""
    doubts: tuple[str, ...] = ()
    """Why a lack of proof does not clear the suspect."""
    queries: int = 0
    fed_as: InputFormat | None = None
    ways: int = 1
    """How many ways of feeding the suspect the p-value allows for."""

    found: ClassVar[str]
    """The reason for `owned`, in plain words."""
    not_found: ClassVar[str]
    too_faint: ClassVar[str] = "The marks stand out, but not enough for proof."

    @property
    @abstractmethod
    def proves(self) -> bool:
        """Whether it meets its own kind's rule for `owned`."""

    @property
    def log10_p(self) -> float:
        return math.log10(self.p_value)

    def among(self, tests: int) -> Self:
        """As one of this many planned tests, each of which is a chance for a fluke."""
        return replace(self, p_value=min(1.0, tests * self.p_value))


@dataclass(frozen=True, kw_only=True)
class Case:
    suspect: Suspect
    key: Key
    images: TestImages
    references: Sequence[Reference] = ()
    reads_scores: bool = False
    """Version 2 of the patch test."""
    tracer: Tracer = field(default_factory=Tracer)
    order: np.random.Generator = field(default_factory=np.random.default_rng)
    """It shuffles the queries."""
    keys: int = 1
    """How many keys are tried on this suspect. Each is another chance for a fluke."""


class Untestable(Exception):
    """Says why, in plain words."""


class OwnershipTest(ABC):
    needs: ClassVar[Access]
    rule: ClassVar[str]
    """What `owned` needs."""

    def most_queries(self, case: Case) -> int:
        """How many images it may show a metered suspect."""
        return 0

    @abstractmethod
    def run(self, case: Case, tests: int) -> Evidence:
        """Its p allows for all its own looks and ways, and for being one of this many `tests`. May be `Untestable`."""
