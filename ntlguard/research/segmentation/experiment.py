"""Train a U-Net for one modality, alone or with NCI from the others, or for all of them at once."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from ntlguard.core.config.settings import Alignment, LoopSettings, Schedule, Settings
from ntlguard.models.evaluation import outputs
from ntlguard.models.runtime import Runtime, seeded
from ntlguard.research.segmentation.mcubes import CLASSES, MODALITIES, UNLABELLED, Scenes
from ntlguard.research.segmentation.unet import WIDTHS, UNet
from ntlguard.training.loop import Loop
from ntlguard.training.methods.adversarial import towards_anchor
from ntlguard.training.phases import ANCHOR, Batch, Phase, Update

ORACLE = "oracle"
"""In place of a modality's name: all of them, stacked as channels."""


def shown(pixels: Tensor, modality: str) -> Tensor:
    return pixels.flatten(1, 2) if modality == ORACLE else pixels[:, list(MODALITIES).index(modality)]


@dataclass
class SceneStreams:
    """The allowed stream is the modality that the model is for. Under NCI, the other is those scenes in the rest."""

    scenes: Scenes
    modality: str
    with_others: bool
    device: torch.device

    @property
    def images(self) -> int:
        return len(self.scenes)

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        chosen = torch.randint(self.images, (schedule.allowed_batch,))
        pixels, labels = self.scenes.pixels[chosen].to(self.device).float(), self.scenes.labels[chosen].to(self.device)
        names = [self.modality, *(name for name in MODALITIES if self.with_others and name != self.modality)]
        images, labels = torch.cat([shown(pixels, name) for name in names]), labels.long().repeat(len(names), 1, 1)
        domains, count = (ANCHOR + torch.arange(len(names), device=self.device)), len(chosen)
        return Batch(images[:count], labels[:count], images[count:], labels[count:], domains.repeat_interleave(count))

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        """No checkpoint is taken."""


class Segmenting(nn.Module):
    """With several modalities in a batch, a discriminator tells them apart at each place of the U-Net's features."""

    def __init__(self, network: UNet, settings: Alignment) -> None:
        super().__init__()
        self.network, self.weight = network, settings.adversary
        self.discriminator = nn.Sequential(
            nn.Linear(WIDTHS[-1], settings.width), nn.ReLU(), nn.Linear(settings.width, len(MODALITIES))
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        features, logits = self.network(batch.joined())
        labels = torch.cat([batch.allowed_labels, batch.blocked_labels])
        errors = F.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
        losses = {"label": errors / (labels != UNLABELLED).sum().clamp(min=1)}
        if batch.domains is None or not len(batch.blocked):
            return losses
        places, domains = features.movedim(1, -1).flatten(0, 2), batch.domains.repeat_interleave(features[0, 0].numel())
        held = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        deceived = towards_anchor(functional_call(self.discriminator, held, (places,)).float(), domains)
        return losses | {
            "adversary": min(1, 2 * batch.elapsed) * self.weight * deceived,
            "discriminator": F.cross_entropy(self.discriminator(places.detach()).float(), domains),
        }


def mean_iou(answers: Tensor, labels: Tensor) -> float:
    """Over the materials that the labels hold. Unlabelled pixels count for nothing."""
    known = labels != UNLABELLED
    confusion = (labels[known].long() * CLASSES + answers[known]).bincount(minlength=CLASSES**2).view(CLASSES, CLASSES)
    hits, truths = confusion.diagonal(), confusion.sum(1)
    return float((hits / (truths + confusion.sum(0) - hits))[truths > 0].mean())


def segment(train: Scenes, test: Scenes, modality: str, settings: Settings, runtime: Runtime) -> float:
    """Return the mean intersection over union on `test`. `settings.method` is nci, or erm for no other modality."""
    with seeded(settings.seed, runtime.device):
        network = UNet(shown(train.pixels[:1], modality).shape[1], CLASSES)
        objective = Segmenting(network, settings.adaptation)
        streams = SceneStreams(train, modality, settings.method == "nci", runtime.device)
        update = Update(objective, list(objective.parameters()))
        loop = Loop(networks=objective, streams=streams, settings=settings.only(LoopSettings), runtime=runtime)
        loop.run([Phase(name="supervised", schedule=settings.supervised, updates=[update])])
    answers = outputs(lambda pixels: network(pixels)[1].argmax(1).byte(), shown(test.pixels, modality), runtime.device)
    return mean_iou(answers, test.labels)
