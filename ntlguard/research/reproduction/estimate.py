"""How long a run will take, from a few steps of its backbone on this machine."""

import time
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from ntlguard.core.config.settings import Schedule, Settings
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.progress import quiet
from ntlguard.data.dataset import Dataset, Split
from ntlguard.models.backbones import new_classifier
from ntlguard.models.runtime import seeded
from ntlguard.research.reproduction.jobs import TRAINING_IMAGES, Job
from ntlguard.research.reproduction.store import Store
from ntlguard.training.loop import Loop
from ntlguard.training.methods.hntl.method import Hntl
from ntlguard.training.methods.supervised import supervised_phase
from ntlguard.training.optimisers import count_steps
from ntlguard.training.phases import Batch
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.streams import RunInputs

_TIMED_IMAGES = 64
_TIMED_STEPS = 5
# H-NTL's steps also run a style encoder, and a teacher or a decoder.
_OVERHEAD = {"small": 1.35, "backbone": 1.6}
# Scoring, as the number of training images that take as long. A lock tries 100 wrong keys.
_SCORING = {ProtectionKind.LOCK: 6000}
_USUAL_SCORING = 3000


@dataclass
class _Noise:
    size: int
    device: torch.device
    images: int = _TIMED_IMAGES
    drawn: list[float] = field(default_factory=list)

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        pixels = 255 * torch.rand(self.images, 3, self.size, self.size, device=self.device)
        labels = torch.arange(self.images, device=self.device) % 2
        self.mark()
        return Batch(pixels, labels, pixels[:0], labels[:0])

    def mark(self) -> None:
        torch.zeros((), device=self.device).item()  # Waits for the work that a GPU has queued.
        self.drawn.append(time.perf_counter())

    def state(self) -> dict[str, torch.Tensor]:
        return {}

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        """No checkpoint is taken."""


@dataclass
class Estimator:
    device: torch.device
    store: Store
    _rates: dict[tuple[str, int], float] = field(default_factory=dict)

    def total(self, jobs: Iterable[Job]) -> float:
        """A first phase that several of them share is counted once."""
        seconds, coming = 0.0, set[Path | None]()
        for job in jobs:
            seconds += self.seconds(job, coming)
            coming.add(self.store.first_phase_of(job))
        return seconds

    def seconds(self, job: Job, coming: Container[Path | None] = ()) -> float:
        """`coming` are the first phases that earlier jobs will have left."""
        settings, shared = job.settings, self.store.first_phase_of(job)
        network = settings.backbone, settings.size
        begun = shared is not None and (shared in coming or shared.exists())
        with seeded(0, self.device), quiet():
            if network not in self._rates:
                self._rates[network] = self._seconds_per_image(settings)
            images = sum(_work_by_phase(job)[begun:])
        return self._rates[network] * (images + _SCORING.get(PROTECTIONS[job.run.task].kind, _USUAL_SCORING))

    def _seconds_per_image(self, settings: Settings) -> float:
        model = new_classifier(settings.backbone, "ab", settings.size, pretrained=False)
        runtime = model.source.runtime(self.device, settings.precision)
        pace = settings.model_copy(update={"max_steps": min(_TIMED_STEPS, settings.max_steps or _TIMED_STEPS)})
        noise = _Noise(settings.size, self.device)
        Loop(networks=model, streams=noise, settings=pace, runtime=runtime).run([supervised_phase(model, settings)])
        noise.mark()
        # The first steps claim their memory, and can take several times as long as the later ones.
        return min(end - start for start, end in pairwise(noise.drawn)) / noise.images


def _work_by_phase(job: Job) -> list[float]:
    """In images of plain training. The method is asked for its phases, on a small stand-in for the student."""
    settings = job.settings
    if job.run.modality:
        schedule = settings.supervised
        return [count_steps(schedule, 1, settings.max_steps) * (schedule.allowed_batch + schedule.blocked_batch)]
    student = new_classifier("compact", "ab", settings.size, pretrained=False)
    protection, empty = PROTECTIONS[job.run.task], Split(np.empty((0, 1, 1, 1), np.uint8), np.empty(0, np.int64))
    domains = [Dataset(name=name, classes=(), train=empty, test=empty) for name in job.run.data]
    method = protection.new_method(RunInputs(settings=settings, domains=domains), student)
    overhead = _OVERHEAD[settings.vae.style_encoder] if isinstance(method, Hntl) else 1
    images = settings.max_images or TRAINING_IMAGES
    return [
        overhead * count_steps(schedule, images, settings.max_steps) * (schedule.allowed_batch + schedule.blocked_batch)
        for schedule in (phase.schedule for phase in method.phases())
    ]
