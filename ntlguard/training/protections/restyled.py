"""Source images in other styles, for the blocked stream."""

import torch
from torch import Tensor

from ntlguard.core.config.settings import Settings
from ntlguard.data.augment.pool import StylePool
from ntlguard.data.cache import blank
from ntlguard.data.pixels import Labelled
from ntlguard.training.protections.samplers import BatchSampler, Sampler

# Many steps' images are restyled at once, or each operation would get only one or two.
_PIXELS_PER_ROUND = 2**19
# Below this root mean square change, out of 255, an image is as good as the source's own.
LEAST_CHANGE = 1.5


def change(before: Tensor, after: Tensor) -> Tensor:
    return (after - before).square().mean((1, 2, 3)).sqrt()


class RestyledSampler(Sampler):
    """Endless restyled source images. Each is used once."""

    def __init__(self, source: BatchSampler, settings: Settings) -> None:
        self.pool = StylePool(settings.pool)
        self._source = source
        self._spare = settings.pool.spare
        self._round = max(1, _PIXELS_PER_ROUND // settings.size**2)
        self._images, self._labels = source.take(0)

    def take(self, count: int) -> tuple[Tensor, Tensor]:
        if len(self._labels) < count:
            images, labels = self._restyle(max(count, self._round))
            self._images, self._labels = torch.cat([self._images, images]), torch.cat([self._labels, labels])
        images, labels = self._images[:count], self._labels[:count]
        self._images, self._labels = self._images[count:], self._labels[count:]
        return images.contiguous(), labels  # One layout, whether or not the run was resumed.

    def state(self) -> dict[str, Tensor]:
        return {"images": self._images, "labels": self._labels}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._images, self._labels = (state[name].to(self._labels.device) for name in ("images", "labels"))

    def _restyle(self, count: int) -> tuple[Tensor, Tensor]:
        images, labels = self._source.take(round(count * (1 + self._spare)))
        restyled = self.pool(images)
        # Greying a grey image changes nothing, and blocking the result would block the source.
        kept = (change(images, restyled) < LEAST_CHANGE).byte().argsort(stable=True)[:count]
        return restyled[kept], labels[kept]


def restyle_held_out(pool: StylePool, test: Labelled) -> Labelled:
    """Each image under a draw from the pool, less those that it left as they were."""
    images, count, changed = torch.from_numpy(blank(*test.images.shape)), 0, []
    for chunk in test.images.split(max(1, _PIXELS_PER_ROUND // test.images.shape[-1] ** 2)):
        restyled = pool(chunk.float())
        changed.append(change(chunk.float(), restyled) >= LEAST_CHANGE)
        kept = restyled[changed[-1]]
        images[count : count + len(kept)] = kept
        count += len(kept)
    return Labelled(images[:count], test.labels[torch.cat(changed)]) if count else test
