"""H-NTL's disentanglement VAE (the paper's Tables 5 to 7)."""

import copy
import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.core.settings import Vae
from ntlguard.models.classifier import Classifier, Normalise, Preprocessing
from ntlguard.models.networks import conv_block


class SmallTrunk(nn.Module):
    """Style is mostly colour and texture, which three narrow convolutions see."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        blocks = (conv_block(inputs, outputs, stride=2) for inputs, outputs in pairwise((3, 16, 32, 32)))
        self.layers = nn.Sequential(Normalise(preprocessing), *blocks)

    def embed(self, pixels: Tensor) -> Tensor:
        return self.layers(pixels).mean((2, 3))


class Encoder(nn.Module):
    """A Gaussian posterior over one factor."""

    def __init__(self, trunk: Classifier | SmallTrunk, size: int, settings: Vae) -> None:
        super().__init__()
        self.trunk = trunk
        with torch.no_grad():
            width = trunk.eval().embed(torch.zeros(1, 3, size, size)).shape[1]
        self.mean = nn.Linear(width, settings.latent)
        self.log_variance = nn.Linear(width, settings.latent)
        nn.init.zeros_(self.log_variance.weight)
        nn.init.constant_(self.log_variance.bias, settings.initial_log_variance)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk.embed(pixels)
        return self.mean(features).float(), self.log_variance(features).float()


class Decoder(nn.Module):
    """Doubles a 2 x 2 map until it covers the image. At width 256 and 32 or 64 px this is Table 7."""

    def __init__(self, size: int, settings: Vae) -> None:
        super().__init__()
        self.size = size
        doublings = math.ceil(math.log2(size / 2))
        widths = [settings.decoder_width >> min(level, 3) for level in range(doublings + 1)]
        self.layers = nn.Sequential(nn.Linear(2 * settings.latent, 4 * widths[0]), nn.Unflatten(1, (-1, 2, 2)))
        for inputs, outputs in pairwise(widths):
            self.layers.extend([nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, 1), nn.BatchNorm2d(outputs)])
            self.layers.append(nn.LeakyReLU(inplace=True))
        self.layers.append(nn.Conv2d(widths[-1], 3, 1))

    def forward(self, content: Tensor, style: Tensor) -> Tensor:
        """Images in 0 to 1."""
        images = self.layers(torch.cat([content, style], 1)).float().sigmoid()
        return images if images.shape[-1] == self.size else F.interpolate(images, self.size, mode="bilinear")


class DisentanglementVae(nn.Module):
    """Its encoders start as copies of `start`. Called, it classifies by the content factor: the unprotected model."""

    def __init__(self, start: Classifier, settings: Vae) -> None:
        super().__init__()
        preprocessing = start.spec.preprocessing
        style = SmallTrunk(preprocessing) if settings.style_encoder == "small" else copy.deepcopy(start)
        self.content = Encoder(copy.deepcopy(start), preprocessing.size, settings)
        self.style = Encoder(style, preprocessing.size, settings)
        self.decoder = Decoder(preprocessing.size, settings)
        self.class_head = nn.Linear(settings.latent, len(start.spec.classes))
        self.domain_head = nn.Linear(settings.latent, 2)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.class_head(self.content(pixels)[0]).float()

    def style_logits(self, pixels: Tensor) -> Tensor:
        """The class head on the style factor, as the prose under equation 6 has it."""
        return self.class_head(self.style(pixels)[0]).float()

    @torch.no_grad()
    def start_student(self, student: Classifier) -> None:
        """Give the student the content encoder's features and, where its head is linear, the same logits."""
        student.load_state_dict(self.content.trunk.state_dict())
        head, mean = student.linear_head(), self.content.mean
        if head is not None and head.bias is not None and head.in_features == mean.in_features:
            head.weight.copy_(self.class_head.weight @ mean.weight)
            head.bias.copy_(self.class_head(mean.bias))
