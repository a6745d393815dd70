"""Search for a lock's stamp without labels: under the right one, the model's answers are sure and diverse."""

from functools import partial

import torch
from torch import Tensor, nn

from ntlguard.attacks.base import Attack, Thief, at_rates
from ntlguard.attacks.fitting import fit
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.audit import Budget
from ntlguard.data.pixels import Labelled
from ntlguard.training.phases import Batch, Update
from ntlguard.vault.keys.patterns import TILE, random_tiles, render

RATES = (0.1, 0.3)
STARTS = 64
GUESSED_PATCH = 20


class _Stamp(nn.Module):
    def __init__(self, tile: Tensor) -> None:
        super().__init__()
        # Flat, so that the optimiser neither decays it nor scales its rate.
        self.tile = nn.Parameter(tile.flatten())

    def forward(self, images: Tensor) -> Tensor:
        return (images + render(self.tile.view(3, TILE, TILE), images.shape[-1], GUESSED_PATCH)).clamp(0, 255)


class _Information(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"information": -_log_information(self.model(batch.allowed))}


def _log_information(logits: Tensor) -> Tensor:
    """Between image and answer. Far from the stamp it is tiny, and its logarithm still shows the way."""
    logs = logits.float().log_softmax(1)
    overall = logs.logsumexp(0).log_softmax(0)
    return ((logs.exp() * (logs - overall)).sum(1).mean().clamp(min=0) + 1e-7).log()


def _searched(thief: Thief, rate: float) -> nn.Module:
    images, device = thief.source.unlabelled, thief.runtime.device
    few = images[: thief.suite.batch].to(device).float()
    with torch.no_grad():
        stamp = max(
            map(_Stamp, random_tiles(STARTS, device)), key=lambda stamped: _log_information(thief.model(stamped(few)))
        )
    model = nn.Sequential(stamp, thief.copy())
    unlabelled = Labelled(images, torch.zeros(len(images), dtype=torch.long))
    fit(thief, [Update(_Information(model), [stamp.tile])], unlabelled, thief.suite.long_steps, rate, frozen=[model])
    return model


def attacks(thief: Thief) -> list[Attack]:
    search = Attack(
        name="stamp-search",
        title="Search for the stamp, without labels",
        attempts=at_rates(RATES, partial(_searched, thief)),
        budget=Budget(unlabelled_images=len(thief.source.unlabelled), steps=thief.suite.long_steps),
    )
    return [search] * (thief.protection is ProtectionKind.LOCK)
