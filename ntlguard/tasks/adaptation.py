"""Adaptation: work on the sources and on a target, whose labels may be unknown."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.settings import Schedule, Settings
from ntlguard.data.dataset import Dataset
from ntlguard.tasks.base import Task
from ntlguard.tasks.feed import Feed, Supply
from ntlguard.training.phases import ANCHOR, Batch


class AdaptationTask(Task):
    """The allowed stream is shared equally among the sources. The target takes the blocked stream's place."""

    name = "adaptation"

    def __init__(
        self, domains: Sequence[Dataset], anchor: int, settings: Settings, device: torch.device, *, use_target: bool
    ) -> None:
        """`domains` are the sources and, last, the target. `anchor` is the one that NCI draws the others to."""
        super().__init__(domains[0], settings, device)
        self.feeds = [self.source, *(Feed(domain.train, settings, device) for domain in domains[1:])]
        self.anchor = anchor
        self.use_target = use_target

    @property
    def images(self) -> int:
        return sum(map(len, self.feeds[:-1]))

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        sources = len(self.feeds) - 1
        # The odd images go to a different source each time.
        counts = [(schedule.allowed_batch + turn) // sources for turn in torch.randperm(sources).tolist()]
        counts.append(schedule.blocked_batch if self.use_target else 0)
        images, labels = zip(*(feed.take(count) for feed, count in zip(self.feeds, counts, strict=True)), strict=True)
        numbers = ((index - self.anchor + ANCHOR) % len(labels) for index in range(len(labels)))
        domains = torch.cat([torch.full_like(part, number) for part, number in zip(labels, numbers, strict=True)])
        return Batch(torch.cat(images[:-1]), torch.cat(labels[:-1]), images[-1], labels[-1], domains)

    def _supplies(self) -> dict[str, Supply]:
        return {f"domain{number}": feed for number, feed in enumerate(self.feeds)}

    def state(self) -> dict[str, Tensor]:
        return {**super().state(), "anchor": torch.tensor(self.anchor)}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self.anchor = int(state["anchor"])


def split_support(domains: Sequence[Dataset], shared: float, seed: int) -> list[Dataset]:
    """The NCI paper's split (section 4). The target, which is last, keeps the shared part of its training images.

    An image's place in its domain's shuffled order stands for its identity. Each source keeps the shared places,
    and a slice of the others that no other source has.
    """
    edges = [*np.linspace(shared, 1, len(domains)), 1]
    kept = []
    for number, domain in enumerate(domains):
        count = len(domain.train)
        place = np.random.default_rng(seed).permutation(count) / count
        chosen = (place < shared) | ((edges[number] <= place) & (place < edges[number + 1]))
        kept.append(replace(domain, train=domain.train.take(np.flatnonzero(chosen))))
    return kept
