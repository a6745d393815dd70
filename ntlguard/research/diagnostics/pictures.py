"""The paper's diagnostics for one run, on held-out images."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from ntlguard.core.config.settings import Settings
from ntlguard.core.errors import InputError
from ntlguard.core.results.inspection import Prediction
from ntlguard.data.augment.pool import OPERATIONS
from ntlguard.data.dataset import Dataset
from ntlguard.data.pixels import prepare
from ntlguard.formats.safetensors_file import read_safetensors
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import outputs
from ntlguard.models.runtime import Runtime
from ntlguard.research.diagnostics import factors, plots
from ntlguard.training.methods import METHODS
from ntlguard.training.methods.hntl.vae import DisentanglementVae
from ntlguard.training.phases import Batch
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.streams import RunInputs
from ntlguard.vault.keys.key import Key, new_key
from ntlguard.vault.keys.waves import without_band

PICTURES = ("cross-prediction", "tsne", "swapped-styles", "style-pool")
IMAGES_PER_STREAM = 400
FEWEST_IMAGES = 8
_PICTURED = 8


@dataclass(kw_only=True)
class Diagnosis:
    model: Classifier
    settings: Settings
    protection: type[Protection]
    key: Key | None
    source: Dataset
    target: Dataset | None
    pool: list[str] | None
    """The members that the run drew. None: it used no pool."""
    stage1: Path
    device: torch.device
    cross_prediction: list[Prediction] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def pictures(self) -> Iterator[tuple[str, bytes]]:
        batch, before = self._streams(self.key), self._before_protection()
        if isinstance(before, DisentanglementVae):
            self.cross_prediction = factors.cross_prediction(before, batch, self.device)
            yield "cross-prediction", plots.cross_prediction(self.cross_prediction)
            yield "swapped-styles", self._swapped_styles(before)
        elif not self.notes:
            self.notes.append("This method has no content and style factors, so there are no pictures of them.")
        yield "tsne", self._tsne(batch, before)
        yield "style-pool", self._style_pool()

    def _streams(self, key: Key | None, count: int = IMAGES_PER_STREAM) -> Batch:
        """The protection's own streams, made of held-out images with no augmentation."""
        still = self.settings.augment.model_copy(update={"shift": 0.0, "mirror": False, "decoys": 0.0})
        pool = self.settings.pool.model_copy(update={"operations": self.pool, "size": None} if self.pool else {})
        settings = self.settings.model_copy(update={"augment": still, "pool": pool})
        domains = [_only_held_out(data) for data in (self.source, self.target) if data]
        made = self.protection(
            RunInputs(settings=settings, domains=domains, key=key), Runtime(device=torch.device("cpu"))
        )
        # Where both streams draw on the source, each gets its own half, or a probe would meet an image twice.
        count = min(count, len(self.target.test), made.images) if self.target else min(count, made.images // 2)
        return made.compose(settings.distil.model_copy(update={"allowed_batch": count, "blocked_batch": count}), 1)

    def _before_protection(self) -> nn.Module | None:
        method = METHODS.get(self.settings.method)
        if method is None or not method.protects:
            return None
        problem = "it does not fit the model"
        try:
            tensors = read_safetensors(self.stage1)[1]
            for trained in (False, True):  # A run from --init has another shape.
                with suppress(RuntimeError):
                    baseline = method.create(self.model, self.settings, trained=trained).baseline
                    baseline.load_state_dict(tensors)
                    return baseline.to(self.device).eval()
        except InputError:
            problem = "it is missing or damaged"
        self.notes.append(f"There are no pictures of the first phase, {self.stage1}: {problem}.")
        return None

    def _tsne(self, batch: Batch, before: nn.Module | None) -> bytes:
        def embedded(model: Classifier) -> Tensor:
            model.to(self.device).eval()
            return outputs(lambda pixels: model.embed_and_classify(pixels)[0], batch.joined(), self.device)

        features = {}
        if isinstance(before, DisentanglementVae):
            features["Before protection: the content factor"] = factors.factor(
                before.content, batch.joined(), self.device
            )
        elif isinstance(before, Classifier):
            features["Before protection"] = embedded(before)
        features["The model's features"] = embedded(self.model)
        labels = torch.cat([batch.allowed_labels, batch.blocked_labels])
        return plots.tsne(features, labels, len(batch.allowed), self.model.spec.classes)

    def _swapped_styles(self, vae: DisentanglementVae) -> bytes:
        key, title = self.key, "Reconstructions, and the same with the styles swapped"
        secret = key is not None and key.pattern == "keyed"
        if key and secret:
            key = new_key(
                purpose=key.purpose, pattern=key.pattern, patch=key.patch, size=key.size, version=key.pattern_version
            )
            title += "\nThe patches are decoys, and all patterns are filtered out of the reconstructions"
        batch = self._streams(key, _PICTURED)
        drawn = factors.swapped_styles(vae, batch.allowed, batch.blocked, self.device)
        if key and secret:
            drawn = factors.without_patterns(drawn) if key.pattern_version == 1 else without_band(drawn, key.size)
        rows = {
            "allowed": batch.allowed,
            "allowed content, allowed style": drawn[0, 0],
            "allowed content, blocked style": drawn[0, 1],
            "blocked": batch.blocked,
            "blocked content, blocked style": drawn[1, 1],
            "blocked content, allowed style": drawn[1, 0],
        }
        return plots.contact_sheet(rows, title)

    def _style_pool(self) -> bytes:
        images = prepare(self.source.test.round_robin(_PICTURED), self.settings.size).images.float()
        rows = {"the source": images} | {
            name: OPERATIONS[name](images) for name in self.pool or self.settings.pool.operations
        }
        return plots.contact_sheet(rows, "The style pool" + ("" if self.pool else " (this run did not use it)"))


def _only_held_out(data: Dataset) -> Dataset:
    sample = data.test.sample(2 * IMAGES_PER_STREAM)
    return replace(data, train=sample, test=sample)
