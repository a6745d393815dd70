"""H-NTL's Algorithm 1 as the paper has it, in plain fp32 PyTorch: the yardstick for step.py. Nothing here is tuned."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ntlguard.models.classifier import Classifier

LATENT = 256


class Encoder(nn.Module):
    """Table 5: a whole backbone, for the style as well as for the content."""

    def __init__(self, backbone: Classifier) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(backbone)
        self.mean, self.log_variance = nn.LazyLinear(LATENT), nn.LazyLinear(LATENT)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone.embed(pixels)
        return self.mean(features), self.log_variance(features)


def decoder(size: int) -> nn.Sequential:
    """Table 7."""
    widths = [256, 128, 64, 32, 32, 32][: size.bit_length() - 1]
    layers = nn.Sequential(nn.Linear(2 * LATENT, 4 * widths[0]), nn.Unflatten(1, (-1, 2, 2)))
    for inputs, outputs in pairwise(widths):
        layers.extend([nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, 1), nn.BatchNorm2d(outputs), nn.LeakyReLU()])
    return layers.extend([nn.Conv2d(widths[-1], 3, 1), nn.Sigmoid()])


class Literal:
    def __init__(self, student: Classifier) -> None:
        size, classes = student.spec.preprocessing.size, len(student.spec.classes)
        self.student = student
        self.content, self.style, self.decoder = Encoder(student), Encoder(student), decoder(size)
        self.class_head, self.domain_head = nn.Linear(LATENT, classes), nn.Linear(LATENT, 2)
        self.vae = nn.ModuleList([self.content, self.style, self.decoder, self.class_head, self.domain_head])
        for encoder in (self.content, self.style):
            encoder(torch.zeros(2, 3, size, size))  # Gives the lazy layers their shapes.
        self.optimisers = [torch.optim.SGD(module.parameters(), 0.001) for module in (self.vae, student)]

    def disentangle(self, source: Tensor, target: Tensor, labels: Tensor) -> None:
        """Line 3: equation 4."""
        self.vae.train()
        pixels = torch.cat([source, target])
        domains = (torch.arange(len(pixels)) >= len(source)).long()
        posteriors = self.content(pixels), self.style(pixels)
        content, style = (mean + torch.randn_like(mean) * (spread / 2).exp() for mean, spread in posteriors)
        kl = sum((mean.square() + spread.exp() - spread - 1).sum(1).mean() / 2 for mean, spread in posteriors)
        heads = F.cross_entropy(self.class_head(content), labels) + F.cross_entropy(self.domain_head(style), domains)
        drawn = self.decoder(torch.cat([content, style], 1))
        self._descend(0, 0.001 * kl + heads + 0.1 * F.mse_loss(drawn, pixels / 255))

    def distil(self, source: Tensor, target: Tensor, labels: Tensor) -> None:
        """Line 6: equation 7."""
        self.vae.eval()
        self.student.train()
        with torch.no_grad():
            content, style = self.class_head(self.content(source)[0]), self.class_head(self.style(target)[0])
        self._descend(1, F.mse_loss(self.student(source), content) + F.mse_loss(self.student(target), style))

    def _descend(self, stage: int, loss: Tensor) -> None:
        self.optimisers[stage].zero_grad()
        loss.backward()
        self.optimisers[stage].step()
