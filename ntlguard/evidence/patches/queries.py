"""The patch test's queries, and the one way to put them to a suspect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.progress import progress
from ntlguard.data.dataset import Split
from ntlguard.models.evaluation import Predictor, batch_size, chunk_size
from ntlguard.suspects.replies import Reply, as_logits
from ntlguard.vault.keys.key import Key
from ntlguard.vault.keys.patterns import MARKS, PATCHES, OwnershipPatches, add_patch, apply_in_turn, marks

# Of the test on labels, which is all that a challenge has.
# Changing the probes, the patches or a threshold makes another.
TEST_VERSION = 1
PROBES = 16
PER_PROBE = PATCHES + 1
QUERIES = PER_PROBE * PROBES
# A trial asks about every ninth control, and counts each nine times.
TRIAL_STRIDE = 9
TRIAL_QUERIES = (1 + MARKS + (PATCHES - MARKS) // TRIAL_STRIDE) * PROBES


def require_probes(held_out: Split, origin: str) -> None:
    if len(held_out) < PROBES:
        raise InputError(
            f"{origin}: only {len(held_out)} held-out images are usable, and the ownership test needs {PROBES}.",
            "Hold out more, in val/ or x_test.",
        )


class Queries:
    """Numbered: the probes under the first patch, then under the second, and last the clean probes."""

    def __init__(self, key: Key, probes: Tensor) -> None:
        self._patches = OwnershipPatches(key)
        self._probes = probes.cpu()

    def __len__(self) -> int:
        return PER_PROBE * len(self._probes)

    def images(self, numbers: Tensor) -> Tensor:
        wanted, each = (numbers // len(self._probes)).unique(return_inverse=True)
        patches = self._patches[wanted % PATCHES] * (wanted < PATCHES).view(-1, 1, 1, 1)
        return add_patch(self._probes[numbers % len(self._probes)], patches[each])


@dataclass(frozen=True)
class Answers:
    clean: NDArray[np.int64]
    """One for each probe."""
    patched: NDArray[np.int64]
    """A row of them for each patch, marks first."""
    lead_lost: NDArray[np.float32] | None = None
    """Where it gives scores, likewise: the share of its lead over the other classes that the clean answer lost."""

    @classmethod
    def of(cls, answers: Sequence[int]) -> "Answers":
        """From one for each query, in the order of `Queries`."""
        table = np.array(answers).reshape(PATCHES + 1, -1)
        return cls(table[PATCHES], table[:PATCHES])

    @classmethod
    def join(cls, parts: "Sequence[Answers]") -> "Answers":
        """From those to other probes each."""
        lost = [part.lead_lost for part in parts if part.lead_lost is not None]
        clean, patched = np.concatenate([part.clean for part in parts]), np.hstack([part.patched for part in parts])
        return cls(clean, patched, np.hstack(lost) if len(lost) == len(parts) else None)


def query_suspect(
    suspect: Callable[[Tensor], Reply | Tensor],
    key: Key,
    probes: Tensor,
    *,
    trial: bool = False,
    shuffled: bool = True,
    order: np.random.Generator | None = None,
) -> Answers:
    """Ask for each probe's label: clean, and under each of the key's marks and controls.

    A `trial` only estimates the answers, for an eighth of the queries. Unless they are `shuffled`, a suspect whose
    answers drift over time would seem to react to the patches that came first, so only a model in hand may do without.
    """
    queries, stride = Queries(key, probes), TRIAL_STRIDE if trial else 1
    patches = torch.tensor([PATCHES, *range(MARKS), *range(MARKS, PATCHES, stride)])
    numbers = (patches[:, None] * len(probes) + torch.arange(len(probes))).flatten()
    turns = np.random.default_rng(order).permutation(len(numbers)) if shuffled else np.arange(len(numbers))
    replies = []
    with progress("patches", len(numbers), brief=trial) as advance:
        for places in torch.from_numpy(turns).split(chunk_size(key.size)):
            reply = suspect(queries.images(numbers[places]))
            replies.append(reply if isinstance(reply, Reply) else Reply(reply))
            advance(len(places))
    (labels, scores), unshuffled = Reply.join(replies), turns.argsort()
    rows = torch.cat([torch.arange(1, 1 + MARKS), torch.arange(1 + MARKS, len(patches)).repeat_interleave(stride)])
    table = labels[unshuffled].view(len(patches), -1)
    lost = None if scores is None else _lead_lost(scores[unshuffled], table)[rows].numpy()
    return Answers(table[0].numpy(), table[rows].numpy(), lost)


def _lead_lost(scores: Tensor, labels: Tensor) -> Tensor:
    """From 0 to 1, where the answer changes. `labels` has a row for each patch, after one for the clean probes."""
    logits = as_logits(scores)
    logits = logits.nan_to_num(float(logits.nan_to_num(torch.inf).min().nan_to_num(0, 0)) - 1).view(*labels.shape, -1)
    chosen = labels[0].clamp(0, logits.shape[2] - 1).expand_as(labels)[..., None]
    leads = logits.gather(2, chosen)[..., 0] - logits.scatter(2, chosen, -torch.inf).amax(2)
    lost = (1 - leads / leads[0].clamp(min=1e-6)).clamp(0, 1)
    return torch.where(labels == labels[0], lost, 1) * (labels[0] >= 0)


def answers_when_marked(model: Predictor, key: Key, images: Tensor) -> Tensor:
    """A label per image, under each of the key's marks in turn."""
    patches = marks(key)
    return torch.cat([model(apply_in_turn(chunk, patches)) for chunk in images.split(MARKS * batch_size(key.size))])
