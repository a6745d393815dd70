"""Source-only (Algorithm 2): work on the source, fail on the same images in any other style."""

from functools import cached_property

import torch
from torch import Tensor

from ntlguard.augment.pixels import Labelled
from ntlguard.augment.pool import StylePool
from ntlguard.core.results import Check
from ntlguard.core.settings import Schedule, Settings
from ntlguard.data.cache import blank
from ntlguard.data.dataset import Dataset
from ntlguard.models.evaluation import Predictor, accuracy, chance
from ntlguard.tasks import checks
from ntlguard.tasks.base import Task
from ntlguard.tasks.feed import Feed, Supply
from ntlguard.training.phases import Batch

# Many steps' images are restyled at once, or each operation would get only one or two.
_PIXELS_PER_ROUND = 2**19
# Below this root mean square change, out of 255, an image is as good as the source's own.
LEAST_CHANGE = 1.5
MOST_KEPT = 0.75


def change(before: Tensor, after: Tensor) -> Tensor:
    return (after - before).square().mean((1, 2, 3)).sqrt()


class RestyledFeed(Supply):
    """Endless restyled source images. Each is used once."""

    def __init__(self, source: Feed, settings: Settings) -> None:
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


class SourceOnlyTask(Task):
    name = "source-only"
    hides_class = True

    def __init__(self, source: Dataset, settings: Settings, device: torch.device) -> None:
        super().__init__(source, settings, device)
        self.restyled = RestyledFeed(self.source, settings)

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        return Batch(*self.source.take(schedule.allowed_batch), *self.restyled.take(schedule.blocked_batch))

    def coveted(self, count: int) -> tuple[Tensor, Tensor]:
        """A real domain has one style, so all get the same operation."""
        images, labels = self.source.take(count)
        return self.restyled.pool.alike(images), labels

    def record(self) -> dict[str, object]:
        return {"pool": self.restyled.pool.members}

    @cached_property
    def blocked_test(self) -> Labelled:
        return restyle_held_out(self.restyled.pool, self.test)

    def blocked_answers(self, model: Predictor) -> tuple[Tensor, Tensor]:
        return model(self.blocked_test.images), self.blocked_test.labels

    def blocked_check(self, blocked: float, labels: Tensor, baseline: Predictor) -> Check:
        """Chance is too much to ask: a darker photograph is often just another photograph of the source."""
        floor, before = chance(labels), accuracy(*self.blocked_answers(baseline))
        most = floor + MOST_KEPT * (before - floor)
        meaning = f"{MOST_KEPT:.0%} of the way from chance to the baseline's {before:.1%} on the same images"
        return checks.at_most("blocked", "accuracy on restyled images", blocked, most, meaning)
