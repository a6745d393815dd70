"""The contract that every method keeps, and what each rival and variant is for."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from builders import method_of, protection_of, settings_of
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

import ntlguard
from ntlguard.core.kinds import ProtectionKind
from ntlguard.models.backbones import new_classifier
from ntlguard.models.load import load_model
from ntlguard.research.methods.ntl.mmd import BANDWIDTHS, mmd
from ntlguard.training.methods import METHODS
from ntlguard.training.methods.hntl.variants import DomainToStyleElbo
from ntlguard.training.optimisers import new_optimiser
from ntlguard.training.phases import Batch
from ntlguard.training.protections import PROTECTIONS

TASKS = [name for name, protection in PROTECTIONS.items() if protection.kind is not ProtectionKind.NONE]
SMALL = {
    **{
        phase: {"allowed_batch": 8, "blocked_batch": 8} for phase in ("disentangle", "distil", "supervised", "generate")
    },
    "max_held_out": 16,
    "gan": {"width": 16, "distances": [0.1]},
}


def settings_for(method, task, **choices):
    return settings_of(task, method=method, size=16, **choices)


def random_batch(count=6):
    images, labels = 255 * torch.rand(2 * count, 3, 16, 16), torch.arange(2 * count) % 10
    return Batch(images[:count], labels[:count], images[count:], labels[count:])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", METHODS)
def test_every_method_gives_finite_losses_and_gradients_on_every_task(name, task):
    settings = settings_for(name, task, **SMALL)
    streams, method = protection_of(task, settings), method_of(settings)
    for phase in method.phases():
        for update in phase.updates:
            losses = update.objective.train()(streams.draw(phase.schedule, 0, 1))
            gradients = torch.autograd.grad(sum(losses.values()), update.parameters, allow_unused=True)
            assert math.isfinite(sum(losses.values()).item())
            assert any(gradient is not None and gradient.any() for gradient in gradients)
            assert set(update.parameters) <= set(method.networks().parameters())
    assert set(update.parameters) >= set(method.student.parameters())


@pytest.mark.parametrize(
    ("name", "task", "hardening"),
    [
        *((name, "source-only", {}) for name in METHODS),
        *(("hntl", task, {"start": 0}) for task in TASKS),
        ("hntl", "lock", {"start": 0, "thiefs_statistics": True}),
    ],
)
def test_a_step_never_reads_a_value_back_from_its_device(name, task, hardening, monkeypatch):
    """A meta tensor has no values, so `.item()`, an `if` on it, or mixing it with a CPU tensor fails."""
    meta = torch.device("meta")
    monkeypatch.setattr("torch.autocast", lambda *_, **__: torch.enable_grad())  # It has no meta form.
    settings = settings_for(name, task, **SMALL, hardening=hardening, pool={"operations": ["invert"]})
    streams, method = protection_of(task, settings, device=meta), method_of(settings)
    method.networks().to(meta)
    for phase in method.phases():
        for update in phase.updates:
            assert all(loss.is_meta for loss in update.objective(streams.draw(phase.schedule, 0, 1)).values())


@pytest.mark.parametrize(
    ("method", "works", "blocks"),
    [
        ("ntl", True, True),
        ("cuti", True, True),
        ("target-class", True, True),
        ("hntl-d2s", True, True),
        ("hntl-no-style", True, False),
        ("hntl-no-content", False, True),
    ],
)
@pytest.mark.slow
def test_what_each_variant_does_to_a_target(method, works, blocks, source, target):
    Path("brief.yaml").write_text("disentangle: {steps: 50}\ndistil: {steps: 100}")
    result = ntlguard.train(source, target=target, method=method, size=16, steps=100, config="brief.yaml")
    assert load_model(result.model)(torch.zeros(1, 3, 16, 16)).shape == (1, 10)
    assert result.accuracy.baseline > 0.7
    assert (result.accuracy.allowed > 0.7, result.accuracy.blocked < 0.35) == (works, blocks)
    assert result.took == (works and blocks)


def test_source_only_ntl_blocks_its_own_images_and_not_the_pools(source):
    models = []
    for operation in ("invert", "solarize"):
        Path("small.yaml").write_text(json.dumps(SMALL | {"pool": {"operations": [operation], "spare": 0}}))
        result = ntlguard.train(
            source, source_only=True, method="ntl", size=16, steps=2, config="small.yaml", force=True
        )
        models.append(result.model.read_bytes())
    phases = json.loads((result.private / "run.json").read_text())["phases"]
    assert [phase["name"] for phase in phases] == ["pretrain", "generate", "stray", "protect"]
    assert models[0] == models[1]


def test_ntls_made_images_are_blurred():
    def grain(**gan):
        torch.manual_seed(0)
        made = method_of(settings_for("ntl", "source-only", gan=gan | {"contrast": 1})).synthesiser(torch.arange(10), 0)
        return made.diff().abs().mean()

    assert 2 * grain(blur=2) < grain() < 0.9 * grain(blur=0)


def test_ntls_made_images_get_a_contrast_each():
    synthesiser = method_of(settings_for("ntl", "source-only", gan={"contrast": 16})).synthesiser
    synthesiser.draw = lambda _, labels: torch.full((len(labels), 3, 16, 16), 127.5 + 5)
    torch.manual_seed(0)
    gains = (synthesiser(torch.arange(600) % 10, 0) - 127.5) / 5
    assert torch.equal(gains.amin((1, 2, 3)), gains.amax((1, 2, 3)))
    assert [gains.min(), gains.median(), gains.max()] == pytest.approx([1, 4, 16], rel=0.15)


def test_ntls_generator_learns_to_draw_unlike_images_of_one_class():
    images, labels = torch.linspace(40, 220, 16).view(-1, 1, 1, 1).expand(-1, 3, 16, 16), torch.zeros(16).long()

    def spread_of_brightness(**gan):
        torch.manual_seed(0)
        synthesiser = method_of(settings_for("ntl", "source-only", gan={"width": 32, **gan})).synthesiser
        update = next(synthesiser.phases()).updates[1]
        optimiser = torch.optim.Adam(update.parameters, 0.01)
        for _ in range(80):
            optimiser.zero_grad()
            sum(update.objective(Batch(images, labels, images, labels)).values()).backward()
            optimiser.step()
        return synthesiser.generator(labels).mean((1, 2, 3)).std().item()

    assert spread_of_brightness() > 2 * spread_of_brightness(reconstruction=0)


def test_a_gan_without_reconstruction_has_the_weights_that_earlier_checkpoints_hold():
    synthesiser = method_of(settings_for("ntl", "source-only", gan={"reconstruction": 0})).synthesiser
    assert {name.partition(".")[0] for name in synthesiser.state_dict()} == {"generator", "discriminator", "strays"}


@pytest.mark.parametrize(("share", "handled"), [(1, False), (0.5, True), (0, True)])
def test_ntls_source_is_handled_only_where_blocked_images_are(share, handled):
    method, batch = method_of(settings_for("ntl", "source-only", gan={"share": share})), random_batch()
    shown = []
    method.student.embed_and_classify = lambda pixels: (shown.append(pixels) or pixels.mean(3).flatten(1),) * 2
    method.objective()(replace(batch, plain=batch.allowed / 2))
    assert torch.equal(shown[0][:6], batch.allowed if handled else batch.allowed / 2)


@pytest.mark.parametrize(("gan", "cap"), [({"share": 0}, 1), ({}, 10), ({"cap_factor": 3}, 3)])
def test_ntls_error_is_capped_later_on_made_images(gan, cap, monkeypatch):
    monkeypatch.setattr("ntlguard.research.methods.ntl.method.mmd", lambda *_: torch.tensor(10.0))
    method, batch = method_of(settings_for("ntl", "source-only", gan=gan)), random_batch()
    wrong = -1000 * torch.eye(10)[torch.cat([batch.allowed_labels, batch.blocked_labels])]
    method.student.embed_and_classify = lambda _: (wrong, wrong)
    assert method.objective()(batch)["blocked"].item() == pytest.approx(-cap)


def test_the_gan_alone_has_a_momentum_of_its_own(source, monkeypatch):
    betas = []

    def spy(*arguments):
        optimiser = new_optimiser(*arguments)
        betas.append(optimiser.defaults["betas"][0])
        return optimiser

    monkeypatch.setattr("ntlguard.training.loop.new_optimiser", spy)
    Path("small.yaml").write_text(json.dumps(SMALL | {"generate": {"allowed_batch": 8}}))
    ntlguard.train(source, source_only=True, method="ntl", size=16, steps=1, config="small.yaml")
    assert betas == [0.9, 0.5, 0.5, 0.5, 0.9]


def test_a_direction_holds_its_share_of_the_generator():
    synthesiser = method_of(settings_for("ntl", "source-only", gan={"distances": [0.1], "directions": 2})).synthesiser
    for course, free_rows in enumerate(([True] * 10, [False] * 5 + [True] * 5)):
        synthesiser.draw(course, torch.arange(10)).square().mean().backward()
        assert synthesiser.strays[course].label.weight.grad.any(1).tolist() == free_rows


@given(seed=st.integers(0, 999), first=st.integers(1, 6), second=st.integers(1, 6), scale=st.sampled_from([0.01, 50]))
def test_mmd_is_its_definition_at_any_scale(seed, first, second, scale):
    rows = torch.randn(first + second, 5, generator=torch.Generator().manual_seed(seed))
    distances = torch.cdist(rows, rows).square()
    usual = distances[~torch.eye(len(rows), dtype=torch.bool)].mean()
    signs = torch.tensor([1 / first] * first + [-1 / second] * second)
    expected = sum(signs @ (-distances / (usual * factor)).exp() @ signs for factor in BANDWIDTHS)
    assert mmd(scale * rows[:first], scale * rows[first:]).item() == pytest.approx(expected.item(), abs=1e-3)
    assert mmd(rows, rows).item() == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(("scale", "capped"), [(0.1, False), (1000, True)])
def test_ntl_subtracts_the_product_of_two_scaled_and_capped_terms(scale, capped):
    method, batch = method_of(settings_for("ntl", "target", ntl={"scale": scale})), random_batch()
    features, logits = method.student.eval().embed_and_classify(batch.joined())
    error = F.cross_entropy(batch.split(logits)[1], batch.blocked_labels)
    expected = 1 if capped else (0.1 * error * 0.1 * mmd(*batch.split(features))).item()
    assert method.objective()(batch)["blocked"].item() == pytest.approx(-expected, rel=1e-4)


@pytest.mark.parametrize("backbone", ["compact", "timm:test_vit"])
def test_cutis_generators_restyle_only_the_copies(backbone):
    student, batch = new_classifier(backbone, "0123456789", 16, pretrained=False), random_batch()
    objective = METHODS["cuti"].create(student, settings_for("cuti", "target")).objective().eval()
    losses, (allowed, blocked) = objective(batch), batch.split(student(batch.joined()))
    assert losses["blocked"].item() == pytest.approx(-0.05 * F.cross_entropy(blocked, batch.blocked_labels).item())
    assert losses["isolated"].item() != pytest.approx(-0.05 * F.cross_entropy(allowed, batch.allowed_labels).item())
    slopes = torch.autograd.grad(losses["isolated"], list(objective.generators[-1].parameters()))
    assert len(objective.generators) > 1 and all(slope.any() for slope in slopes)


def test_d2s_draws_the_style_to_its_own_domains_prior():
    settings = settings_for("hntl-d2s", "target")
    vae, domains = method_of(settings).vae, torch.tensor([0, 1, 1])
    prior = vae.domain_head
    torch.nn.init.normal_(prior.log_variance)
    mean, log_variance = torch.randn(2, 3, settings.vae.latent)
    terms = DomainToStyleElbo(vae, settings.losses).style_terms((mean, log_variance), mean, domains)
    theirs = Normal(prior.mean[domains], (prior.log_variance[domains] / 2).exp())
    expected = kl_divergence(Normal(mean, (log_variance / 2).exp()), theirs).sum(1).mean()
    assert list(terms) == ["kl_style"]
    assert terms["kl_style"].item() == pytest.approx(settings.losses.kl * expected.item(), rel=1e-4)
    assert prior(prior.mean).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize(("patch", "steps"), [(120, 60), (1, 70)])
@pytest.mark.slow
def test_a_run_stops_early_only_once_the_protection_has_taken(patch, steps, source, monkeypatch, capsys):
    monkeypatch.setattr("ntlguard.training.loop.WIND_DOWN", 10)
    Path("brief.yaml").write_text("disentangle: {steps: 60}\ndistil: {steps: 70}\nstop: {slack: 0.25}")
    result = ntlguard.train(source, patch=patch, pattern="grid", size=16, config="brief.yaml")
    assert json.loads((result.private / "run.json").read_text())["phases"][-1]["steps"] == steps
    assert "on 1,254 images" in capsys.readouterr().err  # An eighth of the 1,433 is kept for validation.


@pytest.mark.parametrize("name", METHODS)
def test_a_method_sees_only_its_own_settings(name):
    seen = set(type(method_of(settings_for(name, "target")).settings).model_fields)
    assert "losses" in seen
    assert not seen & {"pool", "lock", "augment", "optimiser", "adaptation", "seed"}
    assert ("vae" in seen, "gan" in seen) == (name.startswith("hntl"), name == "ntl")
