"""The share of training time that goes to restyling, in each phase of each task that does it. Keep the machine idle."""

import time
from unittest.mock import patch

import torch
from common import print_table

import ntlguard
from ntlguard.config.recipes import load_recipe
from ntlguard.data.lookup import load_data
from ntlguard.keys.key import DEFAULT_PATCH, new_key
from ntlguard.methods import METHODS
from ntlguard.models.backbones import new_classifier
from ntlguard.protections.restyled import RestyledSampler
from ntlguard.runtime import tune, tune_process
from ntlguard.training.checkpoint import Position
from ntlguard.training.loop import Loop
from ntlguard.training.world import World

# Enough for several rounds of restyling, each of which serves many steps.
STEPS = {"mnist-m": 100, "cifar10": 24}
CPU = torch.device("cpu")


def measure(name: str, kind: str) -> list[str]:
    data = load_data(name, "data")
    settings = load_recipe("fast", None, {"max_steps": STEPS[name]}).resolve(data=data.kind, task=kind)
    student = new_classifier(settings.backbone, data.classes, settings.size, pretrained=settings.pretrained)
    key = new_key(purpose="authorization", pattern="keyed", patch=DEFAULT_PATCH, size=settings.size)
    task = AuthorizationTask(data, key, settings, CPU) if kind == "lock" else SourceOnlyTask(data, settings, CPU)
    spent: list[float] = []
    take = RestyledSampler.take

    def timed(feed: RestyledSampler, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        started = time.perf_counter()
        taken = take(feed, count)
        spent.append(time.perf_counter() - started)
        return taken

    cells = [name, kind, settings.backbone]
    with patch.object(RestyledSampler, "take", timed):
        method = METHODS[settings.method](student, settings)
        for phase in method.phases():
            spent.clear()
            loop = Loop(
                networks=method.networks(),
                streams=task,
                settings=settings,
                runtime=tune(CPU, settings.backbone),
                world=World(),
                position=Position(identity={}),
                keep=lambda _: None,
            )
            seconds = loop.run([phase])[0].seconds
            cells.append(f"{sum(spent) / seconds:.1%} of {1000 * seconds / STEPS[name]:.0f} ms")
    return cells


if __name__ == "__main__":
    tune_process()
    with ntlguard.quiet():
        rows = [measure(name, kind) for name in STEPS for kind in ("source-only", "lock")]
    print_table(["Data", "Task", "Backbone", "A disentangle step", "A distil step"], rows)
