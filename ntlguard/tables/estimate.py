"""How long a run will take, from a few steps of its backbone on this machine."""

from dataclasses import dataclass, field

import torch

from ntlguard.core.progress import quiet
from ntlguard.core.settings import Schedule, Settings
from ntlguard.methods import ADAPTERS, METHODS
from ntlguard.methods.supervised import supervised_phase
from ntlguard.models.backbones import new_classifier
from ntlguard.runtime import seeded, tune
from ntlguard.tables.jobs import TRAINING_IMAGES, Job
from ntlguard.training.loop import Loop
from ntlguard.training.optimisers import count_steps
from ntlguard.training.phases import Batch

_TIMED_IMAGES = 32
_TIMED_STEPS = 3
# A real step also runs a teacher, a decoder or a discriminator.
_OVERHEAD = {"small": 1.15, "backbone": 1.6}
# Scoring, as the number of training images that take as long. A lock tries 100 wrong keys.
_SCORING = {"lock": 20_000}
_USUAL_SCORING = 3000


@dataclass
class _Noise:
    size: int
    device: torch.device
    images: int = _TIMED_IMAGES

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        pixels = 255 * torch.rand(self.images, 3, self.size, self.size, device=self.device)
        labels = torch.arange(self.images, device=self.device) % 2
        return Batch(pixels, labels, pixels[:0], labels[:0])

    def state(self) -> dict[str, torch.Tensor]:
        return {}

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        """No checkpoint is taken."""


@dataclass
class Estimator:
    device: torch.device
    _rates: dict[tuple[str, int], float] = field(default_factory=dict)

    def seconds(self, job: Job) -> float:
        settings = job.settings
        network = settings.backbone, settings.size
        with seeded(0, self.device), quiet():
            if network not in self._rates:
                self._rates[network] = self._seconds_per_image(settings)
            images = _OVERHEAD[settings.vae.style_encoder] * _images_seen(job)
        return self._rates[network] * (images + _SCORING.get(job.run.task, _USUAL_SCORING))

    def _seconds_per_image(self, settings: Settings) -> float:
        model = new_classifier(settings.backbone, "ab", settings.size, pretrained=False)
        runtime = tune(self.device, settings.backbone, settings.precision)
        for steps in (1, min(_TIMED_STEPS, settings.max_steps or _TIMED_STEPS)):  # The first only warms up.
            pace = settings.model_copy(update={"max_steps": steps})
            loop = Loop(networks=model, streams=_Noise(settings.size, self.device), settings=pace, runtime=runtime)
            (record,) = loop.run([supervised_phase(model, settings)])
        return record.seconds / (record.steps * _TIMED_IMAGES)


def _images_seen(job: Job) -> int:
    """The method is asked for its phases, on a small stand-in for the student."""
    settings = job.settings
    student = new_classifier("compact", "ab", settings.size, pretrained=False)
    if job.run.task == "adapt":
        phases = ADAPTERS[settings.method](student, settings, trained=False, domains=len(job.run.data)).phases()
    else:
        phases = METHODS[settings.method](student, settings).phases()
    schedules = [phase.schedule for phase in phases]
    images = settings.max_images or TRAINING_IMAGES
    return sum(count_steps(it, images, settings.max_steps) * (it.allowed_batch + it.blocked_batch) for it in schedules)
