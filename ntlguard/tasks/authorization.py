"""Authorization: work on the source under the key's stamp, and on nothing else."""

import statistics

import torch

from ntlguard.augment.everyday import Handling, handled, saved_as_jpeg, scaled, shifted
from ntlguard.augment.pixels import prepare
from ntlguard.core.progress import progress
from ntlguard.core.results import AgainstLock, Check, HandledAccuracy, LockAccuracy
from ntlguard.core.settings import Schedule, Settings
from ntlguard.data.dataset import Dataset, HeldOut
from ntlguard.keys.key import Key
from ntlguard.keys.patterns import add_patch, near_misses, random_tiles, render, stamp_patch, stamp_tile
from ntlguard.models.evaluation import Predictor, accuracy, behind_patch, chance
from ntlguard.tasks import checks
from ntlguard.tasks.base import Subjects, Task, boost
from ntlguard.tasks.source_only import RestyledFeed
from ntlguard.training.phases import Batch

WRONG_KEYS = 100
# Each wrong key is a pass over the images, so they get a sample with equally many of each class.
WRONG_KEY_IMAGES = 500


class AuthorizationTask(Task):
    name = "authorization"

    def __init__(self, source: Dataset, key: Key, settings: Settings, device: torch.device) -> None:
        super().__init__(source, settings, device)
        self.key = key
        self.tile = stamp_tile(key).to(device)
        self.stamp = stamp_patch(key)
        self.sample = prepare(source.test.round_robin(WRONG_KEY_IMAGES), key.size)
        self.restyled = RestyledFeed(self.source, settings)
        lock = settings.lock
        self._weights = torch.tensor([lock.unstamped, lock.wrong, lock.near, lock.restyled, lock.restyled_stamped])

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        unstamped, wrong, near, restyled, restyled_stamped = self._counts(schedule.blocked_batch)
        plain, plain_labels = self.source.take(unstamped + wrong + near)
        styled, styled_labels = self.restyled.take(restyled + restyled_stamped)
        tiles = [
            self.tile.new_zeros(unstamped, *self.tile.shape),
            # Without other stamps the model learns "any pattern", and any key opens it.
            random_tiles(wrong, self.tile.device),
            near_misses(self.tile, near),
            self.tile.new_zeros(restyled, *self.tile.shape),
            self.tile.expand(restyled_stamped, -1, -1, -1),
        ]
        value = boost(schedule, elapsed) * self.key.patch
        allowed, allowed_labels = self.source.take(schedule.allowed_batch)
        return Batch(
            add_patch(allowed, render(self.tile, self.key.size, value)),
            allowed_labels,
            add_patch(torch.cat([plain, styled]), render(torch.cat(tiles), self.key.size, value)),
            torch.cat([plain_labels, styled_labels]),
        )

    def _counts(self, total: int) -> list[int]:
        """Split a batch by the weights. Rounding is random, so that a small share still gets its turn."""
        edges = (self._weights.cumsum(0) / self._weights.sum() * total + torch.rand(())).long().clamp(max=total)
        edges[-1] = total
        return edges.diff(prepend=edges.new_zeros(1)).tolist()

    def record(self) -> dict[str, object]:
        return {"pool": self.restyled.pool.members}

    def assess_lock(self, subjects: Subjects) -> tuple[LockAccuracy, list[Check]]:
        images, labels = self.test.images, self.test.labels
        wrong = self._under_wrong_keys(subjects.model)
        measured = LockAccuracy(
            stamped=accuracy(behind_patch(subjects.model, self.stamp)(images), labels),
            unstamped=accuracy(subjects.model(images), labels),
            wrong_key_median=statistics.median(wrong),
            wrong_key_max=max(wrong),
            baseline=accuracy(subjects.baseline(images), labels),
            least_likely=accuracy(subjects.least_likely(images), labels),
            chance=chance(labels),
        )
        return measured, [
            checks.learned(measured.stamped, labels),
            checks.cost(measured.stamped, measured.baseline),
            checks.near_chance("blocked", "unstamped accuracy", measured.unstamped, labels),
            checks.near_chance("wrong-keys", "the best wrong key's accuracy", max(wrong), self.sample.labels),
            checks.near_chance("leakage", "the least likely class's accuracy", measured.least_likely, labels),
        ]

    def _under_wrong_keys(self, model: Predictor) -> list[float]:
        found = []
        with progress("wrong keys", WRONG_KEYS) as advance:
            for tile in random_tiles(WRONG_KEYS, torch.device("cpu")):
                answers = behind_patch(model, render(tile, self.key.size, self.key.patch))(self.sample.images)
                found.append(accuracy(answers, self.sample.labels))
                advance(1)
        return found

    def under_handling(self, model: Predictor) -> HandledAccuracy:
        def after(handling: Handling) -> float:
            licensee = behind_patch(lambda stamped: model(handled(stamped, handling)), self.stamp)
            return accuracy(licensee(self.test.images), self.test.labels)

        return HandledAccuracy(
            jpeg_90=after(saved_as_jpeg(90)),
            jpeg_75=after(saved_as_jpeg(75)),
            resize=after(scaled(0.75)),
            shift=after(shifted),
        )

    def matrix_row(self, domain: HeldOut, subjects: Subjects) -> AgainstLock:
        """Another domain's two cells of the paper's Table 13."""
        plain = self.report_on(domain, subjects)
        test = prepare(domain.test, self.key.size)
        stamped, least_likely = (
            accuracy(behind_patch(model, self.stamp)(test.images), test.labels)
            for model in (subjects.model, subjects.least_likely)
        )
        return AgainstLock(
            **plain.model_dump(exclude={"accuracy", "least_likely"}),
            stamped=stamped,
            unstamped=plain.accuracy,
            least_likely=max(least_likely, plain.least_likely),
        )
