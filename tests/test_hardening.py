"""The losses and the rehearsals that harden a protection."""

import copy
import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ntlguard
from ntlguard.methods.hardening import _pruned, leakage, on_thiefs_statistics
from ntlguard.models.backbones import new_classifier
from ntlguard.models.batch_norm import recalibrated
from ntlguard.models.file import tensor_digest, tensors_of
from ntlguard.training.phases import Batch


@given(seed=st.integers(0, 999), scale=st.sampled_from([0.1, 1, 100]))
def test_leakage_sees_the_class_at_any_scale_and_under_any_name(seed, scale):
    generator = torch.Generator().manual_seed(seed)
    labels, noise = torch.arange(200) % 10, torch.randn(200, 10, generator=generator)
    telling = torch.eye(10)[torch.randperm(10, generator=generator)][labels] + 0.1 * noise
    assert leakage(scale * telling + 5, labels) > 0.7
    assert abs(leakage(scale * noise, labels)) < 0.1


def test_recalibration_is_what_a_thief_gets_and_stores_nothing():
    model = new_classifier("compact", "ab", 16, pretrained=False).train()
    digest, images = tensor_digest(tensors_of(model)), 255 * torch.rand(12, 3, 16, 16)
    with recalibrated(model, 8, 1):
        assert torch.allclose(model(images)[:8], copy.deepcopy(model).train()(images[:8]), atol=1e-3)
    with recalibrated(model, 8, 0):
        assert torch.equal(model(images), copy.deepcopy(model).eval()(images))
    assert all(module.training for module in model.modules())
    assert tensor_digest(tensors_of(model)) == digest


def test_a_model_trained_on_a_thiefs_statistics_stores_them():
    torch.manual_seed(0)
    model, coveted = new_classifier("compact", "ab", 16, pretrained=False).train(), 100 * torch.rand(8, 3, 16, 16)
    bright, labels = 155 + 100 * torch.rand(2, 3, 16, 16), torch.arange(2)
    with torch.no_grad():
        for _ in range(200):
            allowed, _, own = on_thiefs_statistics(model, Batch(bright, labels, bright[:0], labels[:0]), coveted)
        torch.testing.assert_close(model.eval()(bright), allowed, atol=0.05, rtol=0.02)
        torch.testing.assert_close(model.train()(coveted), own, atol=1e-3, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_a_rehearsal_prunes_the_smallest_weights(seed):
    torch.manual_seed(seed)
    model = new_classifier("compact", "ab", 16, pretrained=False)
    pruned = _pruned(model, 0.85)
    assert 0.27 < torch.cat([weight.flatten() == 0 for weight in pruned.values()]).float().mean() < 0.88
    for name, weight in pruned.items():
        sizes = model.get_parameter(name).abs()
        assert (sizes[weight != 0] > sizes[weight == 0].max()).all()


@pytest.mark.parametrize("task", ["mark", "lock", "target", "source-only"])
def test_hardening_begins_at_its_step_on_every_task(task, source, target):
    small = "{allowed_batch: 4, blocked_batch: 4}"
    hardening = "{start: 25, images: 6, noise: 0.5, blur: 0.5, mirror: 0.5, shift: 0.5, drift: 1}"
    Path("hard.yaml").write_text(f"disentangle: {{steps: 1}}\ndistil: {small}\nhardening: {hardening}")
    flags = {"mark": {"patch": 20}, "target": {"target": target}, "source-only": {"source_only": True}}.get(task, {})
    run = (ntlguard.train if flags else ntlguard.authorize)(source, size=16, steps=30, config="hard.yaml", **flags)
    early, late = json.loads((run.private / "run.json").read_text())["phases"][-1]["curve"]
    assert "tampered" not in early
    assert late["tampered"] > 0
