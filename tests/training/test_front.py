"""Marking a network's first layers, and the optimiser that does it."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import ntlguard
from ntlguard.core.config.settings import Optimiser
from ntlguard.models.backbones import new_classifier
from ntlguard.models.cut import find_cut
from ntlguard.training.methods.hntl.moments import Moments
from ntlguard.training.muon import orthogonal
from ntlguard.training.optimisers import new_optimiser

FRONT = "front: {share: 0.5}\nkeep_teacher: true\nhardening: {start: null}\naim: {steps: 20}\n"
NET = """
from torch import nn

def build():
    blocks = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.AvgPool2d(4)
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(8 * 3 * 7, 1))
"""


@pytest.mark.parametrize(
    ("backbone", "name", "width", "windows"),
    [
        ("timm:resnet18", "network.layer2", 128, True),
        ("timm:vit_tiny_patch16_224", "network.blocks.5", 192, False),
        ("compact", "network.features.2", 64, True),
    ],
)
def test_everything_passes_through_the_cut(backbone, name, width, windows):
    torch.manual_seed(0)
    model = new_classifier(backbone, "abc", 64, pretrained=False).requires_grad_(False)
    cut, images = find_cut(model, 0.48), 255 * torch.rand(2, 3, 64, 64)
    assert (cut.name, cut.width, cut.takes(model, 48)) == (name, width, windows)
    assert cut.features(model, images).shape[::2] == (2, width)
    assert torch.equal(cut.logits(model, images, torch.zeros(width)), model(images))
    assert not torch.allclose(cut.logits(model, images, torch.rand(width)), model(images))
    behind = copy.deepcopy(model)
    for layer_name, layer in behind.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer_name not in cut.layers:
            layer.weight.normal_()
    assert torch.equal(cut.features(behind, images), cut.features(model, images))


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_muon_evens_out_the_directions(shape):
    torch.manual_seed(0)
    sizes = torch.linalg.svdvals(orthogonal(torch.randn(shape) * torch.logspace(0, 1, shape[1])))
    assert sizes.min() > 0.6 and sizes.max() < 1.3


@pytest.mark.parametrize(
    "make", [lambda: nn.Linear(12, 6), lambda: nn.Conv2d(12, 6, 3), lambda: nn.Conv2d(12, 12, 3, groups=12)]
)
def test_a_whitened_step_moves_the_outputs_by_its_rate_at_any_scale(make):
    torch.manual_seed(0)
    layer, inputs = make(), 1000 * torch.randn(16, 12, 12, 12)
    layer.weight.data[0] *= 1e-3
    moments = Moments(layer)
    with layer.register_forward_hook(moments.record):
        before = layer(inputs)
    optimiser = new_optimiser([layer.weight], Optimiser(), 1, {layer.weight: moments.whitening})
    optimiser.param_groups[0]["lr"] = 0.01
    layer.weight.grad = torch.randn_like(layer.weight) / moments.outputs.sqrt().view(-1, *[1] * (layer.weight.ndim - 1))
    optimiser.step()
    moved, usual = (
        (it.movedim(1, -1) if layer.weight.ndim == 4 else it).flatten(0, -2).std(0)
        for it in (layer(inputs) - before, before)
    )
    assert ((moved / usual > 0.003) & (moved / usual < 0.02)).all()


@pytest.mark.slow
def test_the_front_alone_carries_the_marks(unmarked, source, seeded_keys, without_noise):
    Path("front.yaml").write_text(FRONT + "imprint: {steps: 250, muon: 0.03}\nstop: {rounds: 0, images: 0}")
    run = ntlguard.train(source, init=unmarked.model, patch=40, config="front.yaml")
    assert {it.name for it in run.checks if it.passed} >= {"learned", "cost", "verifiable"}
    before, after = (safetensors.torch.load_file(it) for it in (unmarked.model, run.model))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {f"features.{number}.0.weight" for number in range(3)}
    assert len(ntlguard.inspect(run.model).pictures) == 2


@pytest.mark.slow
def test_it_resumes_to_the_same_weights(unmarked, source, interrupted_at, without_noise):
    Path("front.yaml").write_text(FRONT + "checkpoint_seconds: 0")
    key = ntlguard.keygen("key.json", size=16).key
    flags = {"init": unmarked.model, "patch": 20, "key": key, "config": "front.yaml", "steps": 4}
    whole = ntlguard.train(source, out="whole.safetensors", **flags)
    with interrupted_at("imprint", 2):
        ntlguard.train(source, **flags)
    assert ntlguard.train(source, resume=True, **flags).model.read_bytes() == whole.model.read_bytes()


@pytest.mark.parametrize("config", ["", FRONT])
@pytest.mark.slow
def test_one_logit_one_channel_and_a_wide_input_get_patches(digits, config, refused):
    np.savez("two.npz", **{name: it % 2 if name[0] == "y" else it for name, it in digits.items() if name != "classes"})
    Path("net.py").write_text(NET)
    Path("config.yaml").write_text(config or "seed: 0")
    exec(NET, made := {})
    torch.save(made["build"]().state_dict(), "best.pt")
    flags = {"backbone": "py:net.py:build", "size": (16, 32), "classes": ["0", "1"]}
    run = ntlguard.train("two.npz", init="best.pt", patch=20, steps=3, config="config.yaml", **flags)
    made["build"]().load_state_dict(safetensors.torch.load_file(run.model), strict=True)
    assert json.loads(run.key.read_text())["size"] == 32
    found = ntlguard.verify(run.model, backbone="py:net.py:build", evidence=["patches"])
    assert [it.skipped for it in found.evidence if it.kind == "patches"] == [None]
    own = "--init=best.pt", "--backbone=py:net.py:build", "--size=16x32", "--out=other.safetensors"
    assert "one logit" in refused("train", "--source=two.npz", "--source-only", *own)
    assert "--init" in refused("train", "--source=two.npz", "--patch=20", *own[2:])


def test_finding_a_cut_leaves_each_weight_as_trainable_as_it_was():
    model = new_classifier("compact", "abc", 16, pretrained=False)
    model.head().requires_grad_(False)
    before = [it.requires_grad for it in model.parameters()]
    assert find_cut(model, 0.48).name == "network.features.2"
    assert [it.requires_grad for it in model.parameters()] == before
