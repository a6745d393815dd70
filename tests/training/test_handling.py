"""A lock or a restriction that ordinary handling undoes did not take."""

from pathlib import Path

import numpy as np
import pytest
import torch

import ntlguard
from ntlguard.core.config.recipes import load_recipe
from ntlguard.data.pixels import Labelled
from ntlguard.training.protections import PROTECTIONS, handling

LABELS = torch.arange(64) % 4
FLAT = (60 + 40 * LABELS).view(-1, 1, 1, 1).expand(-1, 3, 32, 32)
GRAINY = Labelled((FLAT + 20 * (-1) ** torch.arange(32)).byte(), LABELS)
STILL = "disentangle: {lr: 1.0e-9}\ndistil: {lr: 1.0e-9}"


def reading(is_blocked):
    def model(images):
        images = images.float()
        return torch.where(is_blocked(images), 0, ((images.mean((1, 2, 3)) - 60) / 40).round().long())

    return model


def test_a_model_that_goes_by_sharpness_fails_and_the_handling_is_named():
    model = reading(lambda images: images.diff().abs().mean((1, 2, 3)) > 20)
    check = handling.stays_blocked(model, {"them": GRAINY}, "abcd")
    assert not model(GRAINY.images).any()
    assert not check.passed and "after a resize to 0.75 is 100.0%" in check.detail


def test_a_model_that_goes_by_something_else_passes():
    assert handling.stays_blocked(reading(lambda images: images.mean((1, 2, 3)) > 0), {"them": GRAINY}, "abcd").passed


@pytest.fixture
def handling_removes_the_tint(monkeypatch):
    Path("still.yaml").write_text(STILL)
    monkeypatch.setitem(handling.ORDINARY, "keeping red", lambda picture: picture.getchannel("R").convert("RGB"))


def test_such_a_restriction_did_not_take(restricted, source, target, handling_removes_the_tint, cli):
    assert restricted.took and restricted.checks[-1].name == "handling"
    flags = "--init", restricted.model, "--steps=1", "--config=still.yaml"
    outcome = cli("train", "--source", source, "--target", target, *flags)
    assert outcome.code == 3 and "after keeping red" in outcome.out and "differ too little" in outcome.out


def test_without_a_target_a_named_domain_fails_if_it_is_not_blocked_or_only_seems_so(
    restricted, source, target, handling_removes_the_tint, monkeypatch
):
    passed = ntlguard.train(source, init=restricted.model, target=target, steps=1, config="still.yaml").checks[2]
    monkeypatch.setattr("ntlguard.training.protections.source_only.SourceOnly.blocked_check", lambda *_: passed)
    np.savez("same.npz", **np.load(source))
    flags = {"source_only": True, "init": restricted.model, "drop_protection": True, "steps": 1, "config": "still.yaml"}
    assert ntlguard.train(source, out="a.safetensors", **flags).took
    for name in ("same.npz", target):
        run = ntlguard.train(source, against=name, out="a.safetensors", force=True, **flags)
        assert (run.took, run.checks[-1].name, "differ too little" in run.advice[0]) == (False, "against", True)
    assert "after keeping red" in run.checks[-1].detail


@pytest.mark.parametrize("task", ["target", "source-only", "lock"])
@pytest.mark.parametrize("size", [32, 64, 112])
@pytest.mark.parametrize("data", ["glyphs", "natural"])
def test_sharpness_is_no_cue_in_training_at_any_size(task, size, data):
    settings = load_recipe("fast", None, {"size": size}).resolve(PROTECTIONS[task].presets, data)
    assert settings.augment.jpeg and (settings.augment.resolution or settings.augment.resolution_before)
    assert task == "target" or not {"blur", "sharpen", "sharpness"} & set(settings.pool.operations)


def test_a_lock_is_checked_on_its_unstamped_images(locked):
    assert [check.passed for check in locked.checks if check.name == "handling"] == [True]
