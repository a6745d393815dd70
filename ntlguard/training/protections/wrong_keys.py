"""The wrong keys that come closest to opening a lock: mined while it trains, and searched for when it is checked."""

import statistics

import torch
from torch import Tensor

from ntlguard.core.progress import progress
from ntlguard.data.dataset import Split
from ntlguard.data.pixels import prepare
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import Predictor, behind_patch, outputs
from ntlguard.models.metrics import Predictions
from ntlguard.training.protections.samplers import BatchSampler, Stateful
from ntlguard.vault.keys.key import Key
from ntlguard.vault.keys.patterns import add_patch, random_tiles, render, stamp_tile, varied

WRONG_KEYS = 100
# Successive halving: how many of the best keys go on, and on how many images, with equally many of each class.
HEATS = ((WRONG_KEYS, 40), (16, 160), (4, 500))
_KEPT, _FRESH, _TRIED_ON = 16, 80, 4
# A climb would end at the stamp itself, so it stops at a correlation that one random key in 10,000 has.
_GENERATIONS, _MOST_ALIKE = 3, 0.6


class MinedKeys(Stateful):
    """With `climbs`, it searches near the stamp and near the keys in hand, and not only at random."""

    def __init__(self, key: Key, source: BatchSampler, device: torch.device, *, climbs: bool = False) -> None:
        self._key, self._source, self._climbs = key, source, climbs
        self._tiles = random_tiles(_KEPT, device)

    def take(self, count: int) -> Tensor:
        return self._tiles[torch.randint(_KEPT, (count,), device=self._tiles.device)]

    def mine(self, model: Classifier) -> None:
        """Of those in hand and some new ones, keep the keys under which the true class is likeliest."""
        device = self._tiles.device
        for _ in range(_GENERATIONS if self._climbs else 1):
            fresh = self._relatives() if self._climbs else random_tiles(_FRESH, device)
            tiles, (images, labels) = torch.cat([self._tiles, fresh]), self._source.take(_TRIED_ON)
            forged = add_patch(images, render(tiles, self._key.size, self._key.patch)[:, None]).flatten(0, 1)
            logs = outputs(model.eval(), forged, device).log_softmax(1)
            likelihood = logs.gather(1, labels.cpu().repeat(len(tiles))[:, None]).view(len(tiles), -1).mean(1)
            self._tiles = tiles[likelihood.topk(_KEPT).indices.to(device)]

    def _relatives(self) -> Tensor:
        stamp = stamp_tile(self._key).to(self._tiles.device)
        found = torch.cat(
            [varied(stamp.expand(3 * _KEPT, -1, -1, -1), 0.2), varied(self._tiles.repeat(3, 1, 1, 1), 0.6)]
        )
        return found[(found * stamp).mean((1, 2, 3)) <= _MOST_ALIKE]

    def state(self) -> dict[str, Tensor]:
        return {"tiles": self._tiles}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._tiles = state["tiles"].to(self._tiles.device)


def queries_to_search(images: int) -> int:
    return sum(keys * min(count, images) for keys, count in HEATS)


def best_wrong_keys(model: Predictor, key: Key, held_out: Split) -> tuple[list[Predictions], float]:
    """The best few of WRONG_KEYS random ones, best first, and the median accuracy of them all in the first heat."""
    tiles, heats = list(random_tiles(HEATS[0][0], torch.device("cpu"))), []
    classes = len(set(held_out.labels.tolist()))
    with progress("wrong keys", sum(keys for keys, _ in HEATS)) as advance:
        for keys, count in HEATS:
            sample, found = prepare(held_out.round_robin(min(max(count, classes), HEATS[-1][1])), key.size), []
            for tile in tiles[:keys]:
                found.append((Predictions.of(behind_patch(model, render(tile, key.size, key.patch)), sample), tile))
                advance(1)
            found.sort(key=lambda pair: -pair[0].balanced)
            tiles = [tile for _, tile in found]
            heats.append([scored for scored, _ in found])
    return heats[-1], statistics.median(scored.accuracy for scored in heats[0])
