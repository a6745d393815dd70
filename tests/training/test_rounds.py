"""Schedules that follow the data, and the search for wrong keys."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from builders import method_of, protection_of, settings_of
from fixed_keys import key_of
from torch import nn

import ntlguard
from ntlguard.core.config.settings import Augment, FurtherRound, Schedule, Settings
from ntlguard.data.augment.handling import handle
from ntlguard.data.dataset import Split
from ntlguard.models.runtime import Runtime
from ntlguard.training.checkpoint import parse_checkpoint
from ntlguard.training.loop import Loop
from ntlguard.training.methods.hardening import tampered
from ntlguard.training.optimisers import count_steps
from ntlguard.training.protections.lock import Lock
from ntlguard.training.protections.samplers import BatchSampler
from ntlguard.training.protections.target import Target
from ntlguard.training.protections.wrong_keys import WRONG_KEYS, MinedKeys, best_wrong_keys, queries_to_search
from ntlguard.vault.keys.patterns import random_tiles, render, stamp_patch, stamp_tile

CPU = torch.device("cpu")
KEY = key_of(bytes(32), purpose="authorization", size=16)
SHORT = "disentangle: {steps: 2}\ndistil: {steps: 6}\nhardening: {start: 4}\nstop: {images: 40, rounds: 2}\n"


def phases(run):
    return [(it["name"], it["steps"]) for it in json.loads((run.private / "run.json").read_text())["phases"]][1:]


@pytest.mark.parametrize(("verdicts", "rounds"), [([None], 0), (["it lags", None], 1), (["it lags"] * 2, 2)])
@pytest.mark.slow
def test_training_goes_on_until_validation_is_met_or_to_the_cap(source, target, monkeypatch, verdicts, rounds, digits):
    answers, seen = iter(verdicts), []
    monkeypatch.setattr(Target, "shortfall", lambda self, *_: seen.append(self.inputs.source.test) or next(answers))
    Path("short.yaml").write_text(SHORT)
    run = ntlguard.train(source, target=target, size=16, config="short.yaml")
    assert phases(run) == [("distil", 6), ("distil 2", 3), ("distil 3", 3)][: 1 + rounds]
    training = {it.tobytes() for it in digits["x_train"]}
    assert len(seen[0]) == 40 and all(it.tobytes() in training for it in np.asarray(seen[0].images))


@pytest.mark.slow
def test_a_further_round_resumes_with_its_mined_keys(source, monkeypatch, few_wrong_keys, interrupted_at):
    monkeypatch.setattr("ntlguard.training.loop.STEPS_PER_VALIDATION", 2)
    monkeypatch.setattr(Lock, "shortfall", lambda *_: "it lags")
    Path("short.yaml").write_text(SHORT + "checkpoint_seconds: 0")
    flags = {"key": ntlguard.keygen("key.json", purpose="authorization", size=16).key, "config": "short.yaml"}
    whole = ntlguard.authorize(source, out="whole.safetensors", **flags)
    with interrupted_at("distil 3", 1):
        ntlguard.authorize(source, **flags)
    resumed = ntlguard.authorize(source, resume=True, **flags)
    assert resumed.model.read_bytes() == whole.model.read_bytes() and phases(resumed) == phases(whole)


@pytest.mark.parametrize(("images", "steps"), [(100, 200), (4000, 400), (60_000, 1000)])
def test_little_data_gets_fewer_steps(images, steps):
    schedule = Schedule(steps=1000, most_epochs=5, allowed_batch=50, blocked_batch=1, lr=1)
    assert count_steps(schedule, images, None) == steps


class Leaky(nn.Module):
    """It reads the class off the brightness, the more surely the nearer the stamp is to its own."""

    def __init__(self):
        super().__init__()
        self.stamp = render(random_tiles(1, CPU)[0], 16, 20)

    def nearness(self, pixels):
        return (pixels * self.stamp).mean((1, 2, 3)) / 100

    def forward(self, pixels):
        lead = (pixels.mean((1, 2, 3)) - 120) / 40 * self.nearness(pixels).clamp(min=0)
        return torch.stack([-lead, lead - 0.2], 1)


def two_greys(count):
    labels = np.arange(count) % 2
    return Split(np.broadcast_to((80 + 80 * labels).astype(np.uint8)[:, None, None, None], (count, 16, 16, 1)), labels)


def test_mining_keeps_the_keys_that_come_closest():
    torch.manual_seed(0)
    model, mined = Leaky(), MinedKeys(KEY, BatchSampler(two_greys(8), Settings(size=16), CPU), CPU)
    before = model.nearness(render(mined.take(64), 16, 20)).mean()
    for _ in range(3):
        mined.mine(model)
    assert before < 0.1 and model.nearness(render(mined.take(64), 16, 20)).min() > 0.15


def test_the_search_finds_a_wrong_key_that_opens_for_a_fifth_of_the_queries():
    torch.manual_seed(0)
    model, asked = Leaky(), []
    best, median = best_wrong_keys(lambda it: asked.append(len(it)) or model(it).argmax(1), KEY, two_greys(600))
    assert (best[0].accuracy, len(best[0].labels), median) == (1, 500, 0.5)
    assert sum(asked) == queries_to_search(600) < WRONG_KEYS * 500 / 5


def test_both_streams_get_softer_and_sharper_images():
    torch.manual_seed(0)
    images = (100 + 30 * torch.rand(90, 3, 32, 32)).round()
    detail = handle(images, Augment(resolution=1)).diff().abs().mean((1, 2, 3)) / images.diff().abs().mean()
    for stream in detail.split(45):
        assert (stream < 0.5).sum() > 8 and (stream > 1.3).sum() > 8


def test_a_further_round_conceals_the_class_on_the_model_as_it_ships():
    settings = settings_of("lock", size=16)
    lock, model = protection_of("lock", settings), method_of(settings).student
    torch.manual_seed(0)
    batches = [lock.draw(FurtherRound.after(settings.distil, 2), 0, 1) for _ in range(8)]
    weights = {}
    for batch in batches:
        rehearsal = batch.rehearse()
        found = tampered(model.train(), rehearsal, settings.hardening)[1]
        assert not rehearsal.untouched or torch.allclose(found, model.eval()(rehearsal.batch.joined()), atol=1e-6)
        weights[rehearsal.untouched] = batch.emphasis["tampered"]
    assert weights[True] > 1 > weights[False]
    assert lock.draw(settings.distil, 999, 1000).emphasis == {}


def test_the_loop_weighs_a_loss_by_its_batchs_emphasis(monkeypatch):
    def first_loss(**emphasis):
        torch.manual_seed(0)
        settings = settings_of(method="supervised", size=16, max_steps=1)
        streams, method = protection_of("none", settings), method_of(settings)
        draw = streams.draw
        monkeypatch.setattr(streams, "draw", lambda *given: replace(draw(*given), emphasis=emphasis))
        loop = Loop(networks=method.networks(), streams=streams, settings=settings, runtime=Runtime(device=CPU))
        return loop.run(method.phases())[0].curve[0]["label"]

    assert first_loss(label=3, absent=9) == pytest.approx(3 * first_loss())


@pytest.mark.parametrize("version", [3, 6])
def test_a_run_goes_on_with_the_settings_that_it_began_with(
    version, source, few_wrong_keys, interrupted_at, monkeypatch
):
    monkeypatch.setattr(Lock, "shortfall", lambda *_: None)
    Path("then.yaml").write_text(SHORT + "checkpoint_seconds: 0\nlock: {wrong: 2, mined: 0}")
    Path("now.yaml").write_text(SHORT)
    with interrupted_at("distil", 1):
        ntlguard.authorize(source, size=16, config="then.yaml")
    Path("other.yaml").write_text(SHORT + "lock: {wrong: 3}")
    with pytest.raises(ntlguard.InputError, match="differs from this one"):
        ntlguard.authorize(source, size=16, config="other.yaml", resume=True)
    file = Path("authorized.private/checkpoints/resume.safetensors")
    saved = parse_checkpoint(file.read_bytes(), file)
    saved.position.format_version = version
    if version < 6:  # Those versions left out settings that had their defaults, and held some that are gone.
        del saved.position.identity["the setting optimiser.momentum"]
        saved.position.identity["--patches-only"] = False
    file.write_bytes(saved.serialise())
    run = ntlguard.authorize(source, size=16, config="now.yaml", resume=True)
    assert json.loads((run.private / "run.json").read_text())["settings"]["lock"]["wrong"] == 2


def test_climbing_finds_the_rare_keys_that_open_a_lock_and_stops_short_of_the_stamp():
    key = key_of(bytes(32), size=16, purpose="authorization")
    stamp, red = stamp_tile(key), stamp_patch(key)[0]

    class ReadsOneChannel(torch.nn.Module):
        def forward(self, images):
            return torch.nn.functional.pad(((images[:, 0] - 128) * red).mean((1, 2))[:, None] / 50, (0, 1))

    source = SimpleNamespace(take=lambda count: (torch.full((count, 3, 16, 16), 128.0), torch.zeros(count).long()))
    found = {}
    for climbs in (False, True):
        torch.manual_seed(0)
        mined = MinedKeys(key, source, torch.device("cpu"), climbs=climbs)
        for _ in range(2):
            mined.mine(ReadsOneChannel())
        found[climbs] = mined.state()["tiles"] * stamp
    assert found[True][:, 0].mean() > found[False][:, 0].mean() + 0.2
    assert found[True].mean((1, 2, 3)).max() <= 0.6
