"""The losses against values worked out by hand."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from ntlguard.core.config.settings import Losses, Vae
from ntlguard.models.backbones import new_classifier
from ntlguard.training.methods.decoder import Decoder
from ntlguard.training.methods.hntl.losses import DualPathDistillation, NegativeElbo, kl_to_prior, sample
from ntlguard.training.methods.hntl.vae import DisentanglementVae
from ntlguard.training.methods.losses import repulsion
from ntlguard.training.phases import Batch

LN3 = math.log(3)
VAE = Vae()


def weights(**given):
    return Losses(
        **dict.fromkeys(Losses.model_fields, 0) | {"kl": 1, "reconstruction": 1, "blocked": 1, "taught": 1} | given
    )


def one_of_each():
    """A black allowed image of class 0, and a white blocked image of class 1."""
    return Batch(torch.zeros(1, 3, 2, 2), torch.tensor([0]), torch.full((1, 3, 2, 2), 255.0), torch.tensor([1]))


def floats(losses):
    return {name: float(value) for name, value in losses.items()}


def test_kl_is_summed_over_latents_and_averaged_over_images():
    mean, variance = torch.tensor([[1.0, 0], [0, 2]]), torch.tensor([[1.0, 1], [4, 1]])
    # Image one: 1/2. Image two: (4 - ln 4 - 1) / 2 + 4/2.
    assert float(kl_to_prior(mean, variance.log())) == pytest.approx((0.5 + 1.5 - math.log(2) + 2) / 2)


def test_samples_have_the_posteriors_mean_and_spread():
    torch.manual_seed(0)
    draws = sample(torch.full((50_000,), 3.0), torch.full((50_000,), math.log(4)))
    assert (float(draws.mean()), float(draws.std())) == pytest.approx((3, 2), abs=0.03)


def test_elbo_terms(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    vae = SimpleNamespace(
        content=lambda _: (torch.tensor([[LN3, 0], [0, 0]]), torch.zeros(2, 2)),
        style=lambda _: (torch.tensor([[0, LN3], [0, LN3]]), torch.zeros(2, 2)),
        class_head=nn.Identity(),
        domain_head=nn.Identity(),
        decoder=lambda content, style: torch.full((2, 3, 2, 2), 0.25),
    )
    assert floats(NegativeElbo(vae, weights(kl=0.5, reconstruction=2))(one_of_each())) == pytest.approx(
        {
            "kl_content": 0.5 * LN3**2 / 4,
            "kl_style": 0.5 * LN3**2 / 2,
            "class": -(math.log(3 / 4) + math.log(1 / 2)) / 2,
            "domain": -(math.log(1 / 4) + math.log(3 / 4)) / 2,
            "reconstruction": 2 * (0.25**2 + 0.75**2) / 2,
        }
    )


class Teacher(nn.Module):
    def forward(self, pixels):
        assert pixels.max() == 0, "the content teacher sees the allowed stream only"
        return torch.tensor([[LN3 + 2, 0]])

    def style_logits(self, pixels):
        assert pixels.min() == 255, "the style teacher sees the blocked stream only"
        return torch.tensor([[1, LN3 + 3]])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"content": 2, "style": 5}),
        ({"commit": 2}, {"content": 2, "style": 5, "commit": -2 * math.log(3 / 4)}),
        (
            {"blocked": 2, "label": 3, "repel": 4},
            {"content": 2, "style": 10, "label": -3 * math.log(3 / 4), "repel": -4 * math.log(1 / 4)},
        ),
    ],
)
def test_distillation_terms(given, expected):
    losses = DualPathDistillation(lambda _: torch.tensor([[LN3, 0], [0, LN3]]), Teacher(), weights(**given))
    assert floats(losses(one_of_each())) == pytest.approx(expected)


def test_repulsion_stays_finite_for_a_certain_answer():
    assert float(repulsion(torch.tensor([[500.0, 0]]), torch.tensor([0]))) == pytest.approx(500)


def test_the_blocked_target_is_the_class_head_on_the_style_factor():
    vae = DisentanglementVae(new_classifier("compact", "abc", 16, pretrained=False), VAE).eval()
    pixels = torch.rand(2, 3, 16, 16) * 255
    assert torch.equal(vae.style_logits(pixels), vae.class_head(vae.style(pixels)[0]))


@pytest.mark.parametrize("backbone", ["compact", "timm:resnet10t"])
def test_a_warm_started_student_has_the_teachers_logits(backbone):
    vae = DisentanglementVae(new_classifier(backbone, "abc", 32, pretrained=False), VAE).eval()
    student = new_classifier(backbone, "abc", 32, pretrained=False)
    vae.start_student(student)
    pixels = torch.rand(2, 3, 32, 32) * 255
    assert torch.allclose(student(pixels), vae(pixels), atol=1e-5)


@pytest.mark.parametrize("size", [16, 28, 32, 45, 64, 224])
def test_the_decoder_draws_any_size(size):
    factor = torch.randn(2, VAE.latent)
    assert Decoder(size, VAE.latent, VAE.decoder_width)(factor, factor).shape == (2, 3, size, size)
