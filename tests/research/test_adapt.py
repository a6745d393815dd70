"""`adapt`, its methods and its measurements."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import protection_of, settings_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ntlguard
from ntlguard.data.dataset import Dataset, Split
from ntlguard.data.lookup import load_data
from ntlguard.models.backbones import new_classifier
from ntlguard.models.load import load_model
from ntlguard.research.domain_gap import class_spread, proxy_divergence
from ntlguard.research.methods.adaptation import ADAPTERS
from ntlguard.training.loop import Loop
from ntlguard.training.methods.adversarial import towards_anchor, towards_each_other
from ntlguard.training.methods.consistency import Consistency
from ntlguard.training.methods.risks import Risk, SmoothRisk, gradient_variances
from ntlguard.training.phases import ANCHOR, Batch
from ntlguard.training.pipeline.plan import split_support

BRIEF = {"size": 16, "steps": 2, "device": "cpu", "force": True}
CPU = torch.device("cpu")


def saved(name, digits, **changes):
    np.savez(name, **{key: value for key, value in (digits | changes).items() if value is not None})
    return name


@pytest.fixture
def faint(digits):
    """A domain on which a model of the plain digits fails."""
    return saved("faint.npz", digits, **{part: 150 + digits[part] // 3 for part in ("x_train", "x_test")})


@pytest.mark.slow
def test_nci_adapts_without_labels(cli, source, faint):
    outcome = cli("adapt", "--source", source, "--target", faint, "--size", 16, "--steps", 80, "--json")
    result = outcome.json
    assert outcome.code == 0
    assert result["accuracy"]["target"] > result["accuracy"]["before"] + 0.2
    assert result["divergence"]["before"] > 1.8
    assert result["direction"] == str(Path(faint).absolute())
    assert ntlguard.evaluate(result["model"], data=faint).accuracy.top1 == result["accuracy"]["target"]
    assert f"{result['accuracy']['target']:.1%}" in Path(result["report"]).read_text()


@pytest.mark.parametrize("method", ["nci", "dann", "erm", "sdat-nci"])
@pytest.mark.slow
def test_what_each_method_reads_of_the_target(method, digits, source):
    # After two steps, a model may give one answer to all, and the one from before would be kept.
    Path("unguarded.yaml").write_text("{}" if method == "erm" else "adaptation: {least_spread: 0}")

    def model(labels=False, **changes):
        target = saved("target.npz", digits, **changes)
        return ntlguard.adapt(
            source, target=target, method=method, target_labels=labels, config="unguarded.yaml", **BRIEF
        ).model.read_bytes()

    plain = model()
    assert model(y_train=digits["y_train"][::-1], x_test=255 - digits["x_test"]) == plain
    assert (model(x_train=255 - digits["x_train"]) == plain) == (method == "erm")
    assert model(labels=True) != plain


@pytest.mark.parametrize("method", ADAPTERS)
def test_every_method_learns_and_never_reads_a_value_back(method, source, monkeypatch):
    settings = settings_of("adapt", size=16, method=method, align={"allowed_batch": 8, "blocked_batch": 4})
    monkeypatch.setattr("ntlguard.training.methods.consistency.CONFIDENCE", 0)  # An untrained model has none.
    monkeypatch.setattr("torch.autocast", lambda *_, **__: torch.enable_grad())  # It has no meta form.
    for device in (CPU, torch.device("meta")):
        streams = protection_of("adapt", settings, *[load_data(source, "")] * 3, device=device)
        adapter = streams.new_method(streams.inputs, new_classifier("compact", "0123456789", 16, pretrained=False))
        adapter.networks().to(device)
        update = list(adapter.phases())[1].updates[0]
        losses = update.objective.train()(replace(streams.draw(settings.align, 0, 1), elapsed=1))
        assert ("adversary" in losses, "fishr" in losses) == (method not in ("erm", "fishr"), "fishr" in method)
        for loss in losses.values():
            slope = torch.autograd.grad(loss, update.parameters[0], retain_graph=True)[0]
            assert slope.is_meta or slope.any()


@given(seed=st.integers(0, 99), count=st.integers(2, 9))
def test_fishrs_variances_are_those_of_single_images_gradients(seed, count):
    torch.manual_seed(seed)
    head, features, labels = torch.nn.Linear(4, 3), torch.randn(count + 2, 4), torch.randint(3, (count + 2,))
    losses = torch.nn.functional.cross_entropy(head(features), labels, reduction="none")
    each = [torch.column_stack(torch.autograd.grad(it, [*head.parameters()], retain_graph=True)) for it in losses]
    found = gradient_variances(features, head(features), labels, (torch.arange(count + 2) < count)[None].float())
    assert torch.allclose(found[0], torch.stack(each[:count]).var(0, correction=0), atol=1e-5)


def test_sdat_takes_its_loss_uphill():
    model = new_classifier("compact", "ab", 16, pretrained=False).train()
    batch = Batch(*[255 * torch.rand(4, 3, 16, 16), torch.arange(4) % 2] * 2)
    here, still, uphill = (it(batch)["label"] for it in (Risk(model, 0), *(SmoothRisk(model, 0, r) for r in (0, 0.05))))
    assert here == still < uphill


@pytest.mark.slow
def test_fishr_resumes_with_its_running_variances(source, target, faint, monkeypatch):
    flags, run_phase = {"target": target, "method": "fishr-nci", **BRIEF, "steps": 3}, Loop._run_phase
    whole = ntlguard.adapt([source, faint], **flags)
    with monkeypatch.context() as pressed, pytest.raises(KeyboardInterrupt):
        pressed.setattr(Loop, "_run_phase", lambda loop, it, _: run_phase(loop, it, lambda: it.name == "align"))
        ntlguard.adapt([source, faint], out="again.safetensors", **flags)
    again = ntlguard.adapt([source, faint], out="again.safetensors", resume=True, **flags)
    assert (again.model.read_bytes(), again.direction) == (whole.model.read_bytes(), str(target))


def test_a_target_may_have_no_labels_at_all(cli, digits, source):
    Path("photos").mkdir()
    for number, image in enumerate(digits["x_train"][:40]):
        Image.fromarray(image).save(f"photos/{number}.png")
    outcome = cli("adapt", "--source", source, "--target", "photos", "--size", 16, "--steps", 1)
    assert (outcome.code, "unknown" in outcome.out) == (0, True)
    bare = saved("bare.npz", digits, y_train=None, y_test=None, classes=None)
    assert ntlguard.adapt(source, target=bare, **BRIEF).accuracy.target is None


def test_the_spread_counts_equally_common_classes():
    assert [class_spread(torch.tensor(it)) for it in ([4, 4], [0, 2, 5] * 3)] == pytest.approx([1, 3])


def test_after_a_collapse_the_model_from_before_is_kept(cli, unmarked, source, target, monkeypatch):
    run_phase = Loop._run_phase

    def collapsing(loop, phase, interrupted):
        run_phase(loop, phase, interrupted)
        loop.networks["student"].head().bias.data[3] += 100

    monkeypatch.setattr(Loop, "_run_phase", collapsing)
    outcome = cli(
        "adapt",
        "--source",
        source,
        "--target",
        target,
        "--init",
        unmarked.model,
        "--steps",
        1,
        "--out",
        "a.safetensors",
    )
    assert "NOT adapted" in outcome.out and "the model from before was kept" in outcome.out
    before, after = (load_model(Path(it)).state_dict() for it in (unmarked.model, "a.safetensors"))
    assert all(torch.equal(before[name], after[name]) for name in before)
    Path("off.yaml").write_text("adaptation: {least_spread: 0}")
    result = ntlguard.adapt(source, target=target, init=unmarked.model, steps=1, config="off.yaml")
    assert (result.collapsed, result.spread.after) == (False, 1)


@pytest.mark.parametrize(("say", "guess", "taught"), [(0, 3, 0), (4, 3, 2), (0, 0.1, None)])
def test_a_distorted_view_is_taught_the_confident_guess_in_which_the_guide_has_its_say(say, guess, taught):
    images, distorted = torch.tensor([[0.0, 0, 3]]), torch.zeros(1, 3, requires_grad=True)
    consistency = Consistency(torch.nn.Identity(), 3, weight=1, say=say, smoothing=0)
    consistency(Batch(*[images] * 4), torch.tensor([[guess, 0.0, 0]]), distorted).backward()
    assert (distorted.grad[0] < 0).tolist() == [number == taught for number in range(3)]


def test_only_the_other_domains_move_under_nci():
    domains = torch.tensor([ANCHOR, 1, 2])
    for deception, anchor_moves in ((towards_anchor, False), (towards_each_other, True)):
        guesses = torch.zeros(3, 3, requires_grad=True)
        deception(guesses, domains).backward()
        assert bool(guesses.grad[0].any()) == anchor_moves
        assert (guesses.grad[1:, ANCHOR] < 0).all()


def shaded(shade, count=10):
    split = Split(np.full((count, 16, 16, 1), shade, np.uint8), np.arange(count) % 2)
    return Dataset(name=str(shade), classes=("a", "b"), train=split, test=split)


@pytest.mark.parametrize("anchor", range(4))
def test_a_batch_names_each_images_domain(anchor):
    settings = settings_of("adapt", size=16)
    task = protection_of("adapt", settings, *map(shaded, range(4)), anchor=anchor)
    batch = task.draw(settings.align, 0, 1)
    shades = batch.without_context(batch.joined())[:, 0, 0, 0].long()
    assert torch.equal(batch.domains == ANCHOR, shades == anchor)
    assert len(set(zip(shades.tolist(), batch.domains.tolist(), strict=True))) == len(batch.domains.unique()) == 4
    assert sorted(shades.bincount().tolist()) == [10, 11, 11, 24]


@given(sources=st.integers(1, 5), percent=st.integers(1, 100), seed=st.integers(0, 99))
def test_the_shared_support_split(sources, percent, seed):
    numbered = Split(np.zeros((600, 1, 1, 1), np.uint8), np.arange(600))
    domain = Dataset(name="", classes=(), train=numbered, test=numbered)
    *kept, shared = (set(it.train.labels) for it in split_support([domain] * (sources + 1), percent / 100, seed))
    assert len(shared) == pytest.approx(6 * percent, abs=1)
    assert all(shared <= one for one in kept)
    assert sum(len(one - shared) for one in kept) == len(set.union(*kept) - shared) == 600 - len(shared)
    assert max(map(len, kept)) - min(map(len, kept)) <= 2


def test_only_the_first_source_complements_the_shared_half():
    kept = split_support([shaded(0, 100)] * 4, 0.5, 0, complement=0.25)
    assert [len(it.train) for it in kept] == [75, 50, 50, 50]


def test_the_divergence_runs_from_alike_to_apart(source):
    model, digits = new_classifier("compact", "ab", 16, pretrained=False), load_data(source, "--source")
    assert proxy_divergence(model, [digits], digits, CPU) < 0.3
    assert proxy_divergence(model, [digits], shaded(200), CPU) == 2


def test_the_direction_follows_standalone_accuracy(digits, source):
    noise = saved("noise.npz", digits, y_train=np.random.default_rng(0).permutation(digits["y_train"]))
    Path("short.yaml").write_text("supervised: {steps: 30, allowed_batch: 16}\nalign: {steps: 1}")
    result = ntlguard.adapt(source, target=noise, target_labels=True, direction="auto", size=16, config="short.yaml")
    assert result.direction == str(source) == max(result.standalone, key=result.standalone.get)


@pytest.mark.slow
def test_a_soup_is_the_mean_of_its_ingredients_and_resumes(source, target, faint, monkeypatch):
    ends, run_phase = [], Loop._run_phase
    flags = {"target": target, "soup": 3, "shared_support": 0.7, **BRIEF}

    def watched(loop, phase, interrupted):
        run_phase(loop, phase, interrupted)
        ends.append(loop.networks["student"].head().weight.detach().clone())

    monkeypatch.setattr(Loop, "_run_phase", watched)
    whole = ntlguard.adapt([source, faint], **flags)
    assert torch.allclose(load_model(whole.model).head().weight, torch.stack(ends[2:]).mean(0), atol=1e-6)
    assert not torch.equal(ends[2], ends[3])
    sizes = json.loads((whole.private / "run.json").read_text())["data"]
    assert [round(it["train"] / 1433, 2) for it in sizes.values()] == [0.85, 0.85, 0.7]

    def stopped(loop, phase, interrupted):
        run_phase(loop, phase, lambda: phase.name == "ingredient 2")

    monkeypatch.setattr(Loop, "_run_phase", stopped)
    with pytest.raises(KeyboardInterrupt):
        ntlguard.adapt([source, faint], out="again.safetensors", **flags)
    monkeypatch.setattr(Loop, "_run_phase", run_phase)
    again = ntlguard.adapt([source, faint], out="again.safetensors", resume=True, **flags)
    assert again.model.read_bytes() == whole.model.read_bytes()


def test_the_owners_model_is_what_came_before(unmarked, source, faint):
    result = ntlguard.adapt(source, target=faint, init=unmarked.model, steps=1)
    assert result.accuracy.before == ntlguard.evaluate(unmarked.model, data=faint).accuracy.top1


@pytest.mark.parametrize("backbone", ["timm:test_vit", "torchvision:squeezenet1_1", "vgg11"])
def test_features_are_caught_before_any_kind_of_head(backbone):
    model, pixels = new_classifier(backbone, "abc", 32, pretrained=False), 255 * torch.rand(2, 3, 32, 32)
    features, logits = model.embed_and_classify(pixels)
    assert features.shape == (2, model.head().weight.shape[1])
    assert torch.equal(logits, model(pixels))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--method", "hntl"], "nci, dann, erm"),
        (["--direction", "auto"], "--target-labels"),
        (["--direction", "usps"], "none of this run's domains"),
        (["--direction", "digits", "--method", "dann"], "only nci"),
        (["--method", "fishr"], "a second --source"),
        (["--soup", 0], "--soup"),
        (["--shared-support", 1.5], "--shared-support"),
        (["--source", "digits"], "same data"),
    ],
)
def test_bad_flags(flags, words, refused, target):
    assert words in refused("adapt", "--source", "digits", "--target", target, *flags)
