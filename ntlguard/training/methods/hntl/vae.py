"""H-NTL's disentanglement VAE (the paper's Tables 5 to 7)."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn

from ntlguard.core.config.settings import Vae
from ntlguard.core.spec import Preprocessing
from ntlguard.models.classifier import Classifier, Normalise
from ntlguard.models.networks import conv_block
from ntlguard.training.methods.decoder import Decoder


class SmallTrunk(nn.Module):
    """Style is mostly colour and texture, which three narrow convolutions see."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        blocks = (conv_block(inputs, outputs, stride=2) for inputs, outputs in pairwise((3, 16, 32, 32)))
        self.layers = nn.Sequential(Normalise(preprocessing.model_copy(update={"mode": "RGB"})), *blocks)

    def embed(self, pixels: Tensor) -> Tensor:
        return self.layers(pixels).mean((2, 3))


class Encoder(nn.Module):
    """A Gaussian posterior over one factor."""

    def __init__(self, trunk: Classifier | SmallTrunk, size: int, settings: Vae, *, on_logits: bool = False) -> None:
        super().__init__()
        self.trunk = trunk
        self.on_logits = on_logits
        with torch.no_grad():
            width = self.eval().features(torch.zeros(1, 3, size, size)).shape[1]
        self.mean = nn.Linear(width, settings.latent)
        self.log_variance = nn.Linear(width, settings.latent)
        nn.init.zeros_(self.log_variance.weight)
        nn.init.constant_(self.log_variance.bias, settings.initial_log_variance)

    def features(self, pixels: Tensor) -> Tensor:
        return self.trunk(pixels) if self.on_logits else self.trunk.embed(pixels)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(pixels)
        return self.mean(features).float(), self.log_variance(features).float()


class DomainPrior(nn.Module):
    """A Gaussian over the style factor for each stream. Called, it gives their log-likelihoods, up to a constant."""

    def __init__(self, latent: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.randn(2, latent))
        self.log_variance = nn.Parameter(torch.zeros(2, latent))

    def forward(self, factor: Tensor) -> Tensor:
        return -0.5 * ((factor[:, None] - self.mean).square() / self.log_variance.exp() + self.log_variance).sum(2)


@torch.no_grad()
def _head_on_features(model: Classifier) -> nn.Linear | None:
    """The head, if it alone turns `embed` into the logits. Some networks have two heads, or a convolution."""
    head, size = model.head() if model.has_head and model.outputs > 1 else None, model.spec.preprocessing.square
    if not isinstance(head, nn.Linear) or head.bias is None:
        return None
    ramp = torch.linspace(0, 255, 3 * size**2).view(1, 3, size, size)
    features = model.eval().embed(ramp)
    alone = features.shape[1:] == (head.in_features,) and torch.allclose(head(features), model(ramp), atol=1e-3)
    return head if alone else None


class DisentanglementVae(nn.Module):
    """Its encoders start as copies of `start`. Called, it classifies by the content factor: the unprotected model."""

    def __init__(self, start: Classifier, settings: Vae, *, trained: bool = False) -> None:
        """Where `start` is `trained`, its head is taken over too, so that both give the same logits."""
        super().__init__()
        preprocessing, classes = start.spec.preprocessing, len(start.spec.classes)
        head = _head_on_features(start)
        self.linear_head = head is not None
        if trained:
            settings = settings.model_copy(update={"latent": max(settings.latent, classes)})
        style = SmallTrunk(preprocessing) if settings.style_encoder == "small" else copy.deepcopy(start)
        self.content = Encoder(copy.deepcopy(start), preprocessing.square, settings, on_logits=trained and head is None)
        self.style = Encoder(style, preprocessing.square, settings)
        self.decoder = Decoder(preprocessing.square, settings.latent, settings.decoder_width)
        self.class_head = nn.Linear(settings.latent, classes)
        self.domain_head: nn.Module = nn.Linear(settings.latent, 2)
        if trained:
            self._take_over(head, classes)

    @torch.no_grad()
    def _take_over(self, head: nn.Linear | None, classes: int) -> None:
        """The first latents become the logits, and the class head passes them on."""
        mean = self.content.mean
        mean.weight[:classes] = torch.eye(classes) if head is None else head.weight
        mean.bias[:classes] = 0 if head is None else head.bias
        nn.init.eye_(self.class_head.weight)
        nn.init.zeros_(self.class_head.bias)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.class_head(self.content(pixels)[0]).float()

    def style_logits(self, pixels: Tensor) -> Tensor:
        """The class head on the style factor, as the prose under equation 6 has it."""
        return self.class_head(self.style(pixels)[0]).float()

    @torch.no_grad()
    def start_student(self, student: Classifier) -> None:
        """Give the student the content encoder's features and, where its head is linear, the same logits."""
        student.load_state_dict(self.content.trunk.state_dict())
        mean = self.content.mean
        if self.linear_head and (head := student.head()).bias is not None:
            head.weight.copy_(self.class_head.weight @ mean.weight)
            head.bias.copy_(self.class_head(mean.bias))
