"""Source-only NTL's blocked stream: a conditional GAN, and copies of its generator that are pushed off the source."""

import copy
from collections.abc import Iterator
from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from ntlguard.core.config.settings import NtlSettings
from ntlguard.core.spec import ModelSpec
from ntlguard.data.augment.styles import blur
from ntlguard.data.geometry import quantise
from ntlguard.research.methods.ntl.mmd import mmd
from ntlguard.training.methods.decoder import Decoder
from ntlguard.training.methods.hntl.losses import kl_to_prior, sample
from ntlguard.training.phases import Batch, Phase, Update

NOISE = 64
# Any more, and the generator draws whatever sways the discriminator's class head, in place of the source's look.
CLASS_WEIGHT = 0.3
KL_WEIGHT = 0.01
GLANCE = 16
"""The side at which the VAE's encoder sees an image."""


class Generator(nn.Module):
    def __init__(self, spec: ModelSpec, width: int) -> None:
        super().__init__()
        self.label = nn.Embedding(len(spec.classes), NOISE)
        self.decoder = Decoder(spec.preprocessing.size, NOISE, width)

    def forward(self, labels: Tensor, noise: Tensor | None = None) -> Tensor:
        """Pixels, 0 to 255."""
        noise = torch.randn(len(labels), NOISE, device=labels.device) if noise is None else noise
        return 255 * self.decoder(self.label(labels), noise)


class Discriminator(nn.Module):
    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for inputs, outputs in pairwise((3, width // 8, width // 4, width // 2)):
            self.features.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), nn.GroupNorm(1, outputs), nn.LeakyReLU(0.2)])
        self.features.extend([nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * outputs, width), nn.LeakyReLU(0.2)])
        self.heads = nn.Linear(width, 1 + classes)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Features, how real each image looks (0 to 1), and class logits."""
        features = self.features(pixels / 127.5 - 1)
        scores = self.heads(features).float()
        return features, scores[:, 0], scores[:, 1:]


class _Game(nn.Module):
    def __init__(self, generator: Generator, discriminator: Discriminator) -> None:
        super().__init__()
        self.generator = generator
        self.discriminator = discriminator


class DiscriminatorLoss(_Game):
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            made = self.generator(batch.allowed_labels)
        _, real, logits = self.discriminator(batch.allowed)
        return {
            "tell": (real - 1).square().mean() + self.discriminator(made)[1].square().mean(),
            "class": F.cross_entropy(logits, batch.allowed_labels),
        }


class Imitate(_Game):
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        _, real, logits = self.discriminator(self.generator(batch.allowed_labels))
        error = F.cross_entropy(logits, batch.allowed_labels)
        return {"fool": (real - 1).square().mean(), "made_class": CLASS_WEIGHT * error}


class ImitateAndReconstruct(Imitate):
    """The generator is also a VAE's decoder, so it must be able to draw every image of the source."""

    def __init__(self, synthesiser: "Synthesiser", encoder: nn.Module) -> None:
        super().__init__(synthesiser.generator, synthesiser.discriminator)
        self.encoder, self.weight = encoder, synthesiser.settings.gan.reconstruction

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        mean, log_variance = self.encoder(batch.allowed / 127.5 - 1).float().chunk(2, 1)
        drawn = self.generator(batch.allowed_labels, sample(mean, log_variance))
        return super().forward(batch) | {
            "reconstruction": self.weight * F.mse_loss(drawn / 255, batch.allowed / 255),
            "kl": self.weight * KL_WEIGHT * kl_to_prior(mean, log_variance) / NOISE,
        }


def new_encoder(width: int) -> nn.Module:
    glance = nn.AdaptiveAvgPool2d(GLANCE), nn.Flatten()
    return nn.Sequential(*glance, nn.Linear(3 * GLANCE**2, width), nn.LeakyReLU(0.2), nn.Linear(width, 2 * NOISE))


class Synthesiser(nn.Module):
    """Called, it makes images of the given classes in styles beside the source's."""

    def __init__(self, spec: ModelSpec, settings: NtlSettings) -> None:
        super().__init__()
        self.settings = settings
        self.generator = Generator(spec, settings.gan.width)
        self.discriminator = Discriminator(len(spec.classes), settings.gan.width)
        self.encoder = new_encoder(2 * settings.gan.width) if settings.gan.reconstruction else None
        self.courses = list(product(settings.gan.distances, range(settings.gan.directions)))
        self.strays = nn.ModuleList(copy.deepcopy(self.generator) for _ in self.courses)

    def phases(self) -> Iterator[Phase]:
        generator, discriminator, schedule = self.generator, self.discriminator, self.settings.generate
        imitate = ImitateAndReconstruct(self, self.encoder) if self.encoder else Imitate(generator, discriminator)
        game = [
            Update(DiscriminatorLoss(generator, discriminator), list(discriminator.parameters())),
            Update(imitate, [*generator.parameters(), *(self.encoder.parameters() if self.encoder else ())]),
        ]
        yield Phase(name="generate", schedule=schedule, updates=game)
        for stray in self.strays:
            stray.load_state_dict(generator.state_dict())
        update = Update(Stray(self), list(self.strays.parameters()))
        yield Phase(name="stray", section="generate", schedule=schedule, updates=[update], frozen=[generator])

    def draw(self, course: int, labels: Tensor) -> Tensor:
        """Each direction holds a different share of every layer at the generator's own weights."""
        stray, share = self.strays[course], self.courses[course][1] / self.settings.gan.directions
        weights = {}
        for (name, own), start in zip(stray.named_parameters(), self.generator.parameters(), strict=True):
            held = int(share * len(own))
            weights[name] = torch.cat([start[:held], own[held:]])
        made, radius = functional_call(stray, weights, (labels,)), self.settings.gan.blur
        # As in the authors' code. Unblurred, the generator's chequered grain is all that a model learns to block.
        return blur(made, made.new_full((len(made),), radius)) if radius else made

    @torch.no_grad()
    def forward(self, labels: Tensor, step: int) -> Tensor:
        parts = enumerate(labels.tensor_split(len(self.courses)), step)
        made = torch.cat([self.draw(turn % len(self.courses), part) for turn, part in parts])
        # If all of them were soft, any image with crisp edges would count as allowed.
        gain = self.settings.gan.contrast ** torch.rand(len(made), 1, 1, 1, device=made.device)
        return quantise(127.5 + gain * (made - 127.5))


class Stray(nn.Module):
    """One copy per step moves to its distance from the source, in the discriminator's features, keeping the class."""

    def __init__(self, synthesiser: Synthesiser) -> None:
        super().__init__()
        self.synthesiser = synthesiser

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        synthesiser, labels = self.synthesiser, batch.allowed_labels
        course = batch.step % len(synthesiser.courses)
        features, _, logits = synthesiser.discriminator(synthesiser.draw(course, labels))
        distance = mmd(synthesiser.discriminator(batch.allowed)[0], features)
        return {
            "distance": -distance.clamp(max=synthesiser.courses[course][0]),
            "made_class": CLASS_WEIGHT * F.cross_entropy(logits, labels),
        }
