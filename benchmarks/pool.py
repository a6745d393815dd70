"""The share of training time that goes to restyling, in each phase of a run that does it. Keep the machine idle."""

import time
from unittest.mock import patch

import torch
from results import here, publish

import ntlguard
from ntlguard.core.config.recipes import load_recipe
from ntlguard.data.lookup import load_data
from ntlguard.models.backbones import new_classifier
from ntlguard.models.runtime import tune_process
from ntlguard.training.checkpoint import TrainerState
from ntlguard.training.loop import Loop
from ntlguard.training.methods import METHODS
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.restyled import RestyledSampler
from ntlguard.training.protections.streams import RunInputs
from ntlguard.training.world import World
from ntlguard.vault.keys.key import DEFAULT_PATCH, new_key

# Enough for several rounds of restyling, each of which serves many steps.
STEPS = {"mnist-m": 100, "cifar10": 24}
CPU = torch.device("cpu")


def measure(name: str, kind: str) -> list[str]:
    data = load_data(name, "data")
    settings = load_recipe("fast", None, {"max_steps": STEPS[name]}).resolve(PROTECTIONS[kind].presets, data.kind)
    student = new_classifier(settings.backbone, data.classes, settings.size, pretrained=settings.pretrained)
    key = new_key(purpose="authorization", pattern="keyed", patch=DEFAULT_PATCH, size=settings.size)
    runtime = student.source.runtime(CPU)
    protection = PROTECTIONS[kind](RunInputs(settings=settings, domains=[data], key=key), runtime)
    spent: list[float] = []
    take = RestyledSampler.take

    def timed(feed: RestyledSampler, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        started = time.perf_counter()
        taken = take(feed, count)
        spent.append(time.perf_counter() - started)
        return taken

    cells = [name, kind, settings.backbone]
    with patch.object(RestyledSampler, "take", timed):
        method = METHODS[settings.method].create(student, settings)
        for phase in method.phases():
            spent.clear()
            loop = Loop(
                networks=method.networks(),
                streams=protection,
                settings=settings,
                runtime=runtime,
                world=World(),
                position=TrainerState(identity={}),
                keep=lambda _: None,
            )
            seconds = loop.run([phase])[0].seconds
            cells.append(f"{sum(spent) / seconds:.1%} of {1000 * seconds / STEPS[name]:.0f} ms")
    return cells


if __name__ == "__main__":
    tune_process()
    with ntlguard.quiet():
        rows = [measure(name, kind) for name in STEPS for kind in ("source-only", "lock")]
    headings = ["Data", "Protection", "Backbone", "Share of a disentangle step", "Share of a distil step"]
    publish("pool", headings, [(row, here()) for row in rows], key=2)
