"""Time one H-NTL step against a literal Algorithm 1, and find its share outside the networks. Keep the machine idle."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from algorithm1 import Literal
from results import here, publish

from ntlguard.core.config.recipes import load_recipe
from ntlguard.core.config.settings import Settings
from ntlguard.core.framing import Framing
from ntlguard.core.progress import quiet
from ntlguard.data.dataset import Dataset
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.models.backbones import new_classifier
from ntlguard.models.runtime import tune, tune_process
from ntlguard.training.loop import Loop
from ntlguard.training.methods.hntl.method import Hntl
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.streams import RunInputs
from ntlguard.vault.keys.key import new_key

CPU = torch.device("cpu")
STEPS = {"mnist": 40, "cifar10": 12}
WARM_UP = 3
ROUNDS = 5


@dataclass
class Stopwatch:
    seconds: float = 0

    def start(self, *_: Any) -> None:
        self.seconds -= time.perf_counter()

    def stop(self, *_: Any) -> None:
        self.seconds += time.perf_counter()


@contextmanager
def inside_networks(method: Hntl) -> Iterator[Stopwatch]:
    """Their forward passes, and every backward pass. The losses' forward passes count as outside."""
    watch, backward = Stopwatch(), torch.Tensor.backward

    def timed_backward(loss: torch.Tensor) -> None:
        watch.start()
        backward(loss)
        watch.stop()

    with ExitStack() as stack:
        stack.enter_context(patch.object(torch.Tensor, "backward", timed_backward))
        for network in (method.student, method.vae.content, method.vae.style, method.vae.decoder):
            stack.enter_context(network.register_forward_pre_hook(watch.start))
            stack.enter_context(network.register_forward_hook(watch.stop))
        yield watch


def prepared(name: str, pattern: str) -> tuple[Dataset, Settings]:
    found = load_data(name, "--source")
    recipe = load_recipe("fast", None, {})
    settings = recipe.resolve(PROTECTIONS[pattern].presets, found.kind)
    if settings.hardening.start:  # So that the steps that are timed are hardened ones.
        settings = recipe.with_choices(hardening={"start": 0}).resolve(PROTECTIONS[pattern].presets, found.kind)
    return framed(found, Framing(size=settings.size)), settings


def ours(name: str, pattern: str) -> dict[str, tuple[float, float]]:
    """By phase: seconds per step, and the share of them outside the networks."""
    data, settings = prepared(name, pattern)
    key, runtime = new_key(purpose="ownership", pattern=pattern, patch=20, size=settings.size), tune(CPU)
    protection = PROTECTIONS[pattern](RunInputs(settings=settings, domains=[data], key=key), runtime)
    method = Hntl(new_classifier(settings.backbone, data.classes, settings.size, pretrained=False), settings)
    found = {}
    for phase in method.phases():
        for steps in (WARM_UP, STEPS[name]):
            pace = settings.model_copy(update={"max_steps": steps})
            loop = Loop(networks=method.networks(), streams=protection, settings=pace, runtime=runtime)
            with quiet(), inside_networks(method) as watch:
                (record,) = loop.run([phase])
        found[phase.name] = record.seconds / steps, 1 - watch.seconds / record.seconds
    return found


def literal(name: str) -> dict[str, float]:
    """Its batches are made beforehand, so it pays for no augmentation."""
    data, settings = prepared(name, "grid")
    algorithm = Literal(new_classifier(settings.backbone, data.classes, settings.size, pretrained=False))
    found = {}
    for phase in ("disentangle", "distil"):
        sizes = getattr(settings, phase).allowed_batch, getattr(settings, phase).blocked_batch
        batch = [255 * torch.rand(count, 3, settings.size, settings.size) for count in sizes]
        labels = torch.randint(len(data.classes), (sum(sizes),))
        for steps in (WARM_UP, STEPS[name]):
            started = time.perf_counter()
            for _ in range(steps):
                getattr(algorithm, phase)(*batch, labels)
        found[phase] = (time.perf_counter() - started) / steps
    return found


def report() -> None:
    """Each side has its own process, because `tune_process` is ours and cannot be undone.

    They take turns, so that a machine whose speed drifts slows both alike. Every figure is the median of the rounds.
    """
    spawn, table = get_context("spawn"), []
    with spawn.Pool(1) as plain, spawn.Pool(1, tune_process) as tuned:
        for name in STEPS:
            figures = defaultdict(list)
            for _ in range(ROUNDS):
                yardstick = plain.apply(literal, [name])
                grid, keyed = (tuned.apply(ours, [name, pattern]) for pattern in ("grid", "keyed"))
                for phase, (seconds, outside) in grid.items():
                    faster = yardstick[phase] / seconds
                    figures[phase].append((1000 * yardstick[phase], 1000 * seconds, faster, outside, keyed[phase][1]))
            for phase, rounds in figures.items():
                theirs, own, faster, *shares = zip(*rounds, strict=True)
                times = f"{median(theirs):.0f} ms", f"{median(own):.0f} ms"
                ratio = f"{median(faster):.1f} ({min(faster):.1f} to {max(faster):.1f})"
                table.append([name, phase, *times, ratio, *(f"{median(share):.1%}" for share in shares)])
    headings = ["Data", "Phase", "Literal", "ntlguard", "Times faster", "Outside the networks", "For a hardened mark"]
    publish("step", headings, [(cells, here()) for cells in table], key=2)


if __name__ == "__main__":
    report()
