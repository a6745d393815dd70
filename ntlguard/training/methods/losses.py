"""Losses on the blocked stream that the paper does not have."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.training.phases import Batch


def repulsion(logits: Tensor, labels: Tensor) -> Tensor:
    """-log(1 - p(true class)), from the logits, so that it stays finite where p is 1."""
    others = logits.scatter(1, labels[:, None], -torch.inf)
    return (logits.logsumexp(1) - others.logsumexp(1)).mean()


def commitment(logits: Tensor, target: Tensor) -> Tensor:
    """Pull a whole batch to one answer. The `target` logits are nearly flat, so alone they let the class peek out."""
    # The student's own vote settles a near tie, which would otherwise fall differently in each batch.
    favourite = (target + logits.detach()).mean(0).argmax()
    return F.cross_entropy(logits, favourite.expand(len(logits)))


def identification(scores: Tensor, batch: Batch) -> Tensor:
    """Which mark each image carries. The last score is for none. One mark at a time is easier to learn than any."""
    assert batch.marks is not None
    return F.cross_entropy(scores, F.pad(batch.marks, (len(batch.allowed), 0), value=scores.shape[1] - 1))
