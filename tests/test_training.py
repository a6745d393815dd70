import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import ntlguard
from ntlguard.core.recipes import RECIPES, load_recipe
from ntlguard.methods import METHODS
from ntlguard.models.backbones import new_classifier
from ntlguard.models.file import read_model, serialise
from ntlguard.training.optimisers import count_steps


def record(result):
    return json.loads((result.private / "run.json").read_text())


def steps_for(method, task):
    if not METHODS[method].protects:
        return 75
    # In 150 steps a keyed mark has only half taken, and a CPU's rounding would decide the test.
    return 300 if task == "keyed" else 150


@pytest.mark.parametrize("task", ["keyed", "grid", "target"])
@pytest.mark.parametrize("method", ["hntl", "supervised"])
def test_hntl_blocks_and_plain_training_does_not(method, task, source, target, seeded_keys):
    flags = {"target": target} if task == "target" else {"patch": 60, "pattern": task}
    result = ntlguard.train(source, method=method, size=16, steps=steps_for(method, task), **flags)

    for phase in record(result)["phases"]:
        first, last = (sum(point.values()) - point["step"] for point in (phase["curve"][0], phase["curve"][-1]))
        assert last < first
    assert result.accuracy.baseline > 0.8
    assert result.accuracy.allowed > 0.7
    assert (result.accuracy.blocked < 0.35) == METHODS[method].protects
    assert METHODS[method].protects or result.exit_code == 3
    assert (result.key is None, result.claim is None) == (task == "target", task != "keyed")
    assert ntlguard.evaluate(result.model).accuracy.top1 == result.accuracy.allowed
    blocked = {"data": target} if task == "target" else {"key": result.key}
    assert ntlguard.evaluate(result.model, **blocked).accuracy.top1 == result.accuracy.blocked


@pytest.mark.parametrize("task", ["source-only", "lock"])
@pytest.mark.parametrize("method", ["hntl", "supervised"])
def test_the_same_holds_on_the_pool(method, task, source, seeded_keys):
    flags = {"method": method, "size": 16, "steps": steps_for(method, task)}
    if task == "lock":
        result = ntlguard.authorize(source, patch=60, **flags)
        allowed = result.accuracy.stamped
    else:
        result = ntlguard.train(source, source_only=True, **flags)
        allowed = result.accuracy.allowed

    assert allowed > 0.7
    assert {check.name: check.passed for check in result.checks}["blocked"] == METHODS[method].protects
    assert record(result)["pool"] == record(result)["settings"]["pool"]["operations"]


def test_the_same_seed_and_key_give_the_same_model(source):
    for name in ("one.json", "two.json"):
        ntlguard.keygen(name, size=16)

    def model(number, key, seed):
        out = f"{number}.safetensors"
        return ntlguard.train(source, key=key, seed=seed, steps=5, device="cpu", out=out).model.read_bytes()

    first = model(1, "one.json", 7)
    assert model(2, "one.json", 7) == first
    assert model(3, "one.json", 8) != first
    assert model(4, "two.json", 7) != first


def test_the_seed_never_feeds_a_key_and_force_keeps_it(source):
    def key(out):
        return ntlguard.train(source, patch=20, size=16, steps=1, seed=1, out=out, force=True).key.read_bytes()

    first = key("a.safetensors")
    assert key("b.safetensors") != first
    assert key("a.safetensors") == first


def test_earlier_claims_are_kept(source):
    claims = set()
    for seed in (1, 2):
        claims.add(ntlguard.train(source, patch=20, size=16, steps=1, seed=seed, force=True).claim.read_text())
    assert len(claims) == 2
    assert {path.read_text() for path in Path("model.private/claims").iterdir()} == claims


def test_test_images_do_not_reach_the_model(digits, source):
    np.savez("other.npz", **digits | {"x_test": 255 - digits["x_test"]})
    ntlguard.keygen("key.json", size=16)
    first = ntlguard.train(source, key="key.json", steps=5, device="cpu").model.read_bytes()
    assert ntlguard.train("other.npz", key="key.json", steps=5, device="cpu", force=True).model.read_bytes() == first


def test_a_protection_that_did_not_take_is_saved_and_exits_3(cli, source):
    outcome = cli("train", "--source", source, "--patch", 1, "--size", 16, "--steps", 20)
    assert outcome.code == 3
    assert "did NOT take" in outcome.out
    assert "Back it up" in outcome.err
    assert json.loads(Path("model.private/key.json").read_text())["secret"] not in outcome.out + outcome.err
    assert Path("model.safetensors").exists()


def test_a_diverged_run_writes_no_model(cli, source):
    Path("wild.yaml").write_text("optimiser: {name: sgd}\ndistil: {lr: 1e12}")
    outcome = cli("train", "--source", source, "--patch", 20, "--steps", 10, "--config", "wild.yaml", "--json")
    assert outcome.code == 3
    assert "diverged" in outcome.json["error"]
    assert [path.name for path in Path().glob("model.*")] == ["model.private"]


def test_flags_beat_the_config_file_which_beats_the_recipe(source):
    Path("mine.yaml").write_text("size: 24\nseed: 5\nsupervised:\n  lr: 1e-3\n", encoding="utf-8-sig", newline="\r\n")
    settings = record(ntlguard.train(source, method="supervised", size=16, steps=1, config="mine.yaml"))["settings"]
    assert (settings["size"], settings["seed"], settings["supervised"]["lr"]) == (16, 5, 0.001)
    assert settings["backbone"] == "compact"


def test_fast_is_budgeted_in_steps_and_paper_in_epochs():
    fast, paper = (load_recipe(name, None, {}).resolve(data="glyphs", task="grid").distil for name in RECIPES)
    assert count_steps(fast, 60_000, None) == count_steps(fast, 8000, None)
    assert (count_steps(paper, 8000, None), count_steps(paper, 8000, 7)) == (1875, 7)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("data", ["glyphs", "natural"])
@pytest.mark.parametrize("task", ["target", "source-only", "lock"])
def test_a_restriction_or_a_lock_never_repels(recipe, data, task):
    assert load_recipe(recipe, None, {}).resolve(data=data, task=task).losses.repel == 0


def test_the_paper_recipe_runs(source):
    Path("small.yaml").write_text(
        "\n".join(f"{p}: {{allowed_batch: 4, blocked_batch: 4}}" for p in ("disentangle", "distil"))
    )
    result = ntlguard.train(
        source, patch=20, pattern="grid", recipe="paper", config="small.yaml", pretrained=False, steps=2
    )
    assert read_model(result.model).spec.architecture == "vgg11"
    assert ntlguard.verify(result.model).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("backbone", "size"), [("vgg11", 32), ("vgg13", 64), ("vgg19", 32), ("timm:resnet18", 64), ("timm:test_vit", 32)]
)
def test_a_saved_backbone_gives_the_same_logits(backbone, size):
    model = new_classifier(backbone, ["cat", "<b>dog</b>", "猫"], size, pretrained=False)
    Path("model.safetensors").write_bytes(serialise(model))
    loaded, pixels = read_model(Path("model.safetensors")), torch.rand(2, 3, size, size) * 255
    assert loaded.spec == model.spec
    assert torch.equal(loaded(pixels), model(pixels))


@pytest.mark.parametrize(
    ("backbone", "repository", "tensor"),
    [
        ("timm:resnet18.a1_in1k", "timm/resnet18.a1_in1k", "conv1.weight"),
        ("vgg11", "timm/vgg11.tv_in1k", "features.18.weight"),
    ],
)
def test_published_weights_are_loaded(backbone, repository, tensor, monkeypatch):
    with torch.device("meta"):
        shapes = timm.create_model(repository.removeprefix("timm/")).state_dict()
    published = {name: torch.rand(t.shape).to(t.dtype) for name, t in shapes.items() if "pre_logits" not in name}
    safetensors.torch.save_file(published, "published.safetensors")
    monkeypatch.setattr("ntlguard.models.backbones._hub_weights", {repository: "published.safetensors"}.get)
    network = new_classifier(backbone, "abc", 32, pretrained=True).network
    assert torch.equal(network.state_dict()[tensor], published[tensor])
