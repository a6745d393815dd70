"""torchvision's classifiers."""

import warnings
from typing import Any

from torch import Tensor, nn

from ntlguard.core.errors import InputError, suggest
from ntlguard.core.spec import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from ntlguard.formats.tensors import Tensors
from ntlguard.models.description import ModelOverrides, as_triple
from ntlguard.models.sources.base import ModelSource, Normalisation, suffix, wrong_size

_AUXILIARY = {"AuxLogits": "fc", "aux1": "fc2", "aux2": "fc2"}
"""Inception's and GoogLeNet's, each with its last layer."""


class TorchvisionSource(ModelSource):
    names = ("torchvision:NAME",)
    example = "torchvision:squeezenet1_1"

    def build(self, backbone: str, classes: int, size: int, origin: str) -> nn.Module:
        from torchvision import models

        if (name := suffix(backbone)) not in (known := models.list_models(models)):
            raise InputError(
                f"{origin}: torchvision has no classifier '{name}'.{suggest(name, known)}",
                "torchvision.models.list_models() gives the names.",
            )
        sized: dict[str, dict[str, object]] = {"vit": {"image_size": size}, "maxvit": {"input_size": (size, size)}}
        try:
            with warnings.catch_warnings(action="ignore"):
                return models.get_model(name, num_classes=classes, **sized.get(name.partition("_")[0], {}))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise wrong_size(origin, name, size, error) from error

    def published(self, backbone: str, origin: str) -> ModelOverrides:
        return ModelOverrides(size=224, interpolation="bilinear")

    def vary(self, network: Any, tensors: Tensors) -> None:
        """Fine-tuning drops the auxiliary heads, or leaves them with ImageNet's classes."""
        super().vary(network, tensors)
        for name, last in _AUXILIARY.items():
            if (branch := getattr(network, name, None)) is not None:
                if (weight := tensors.get(f"{name}.{last}.weight")) is None:
                    setattr(network, name, None)
                elif weight.ndim == 2:
                    setattr(branch, last, nn.Linear(weight.shape[1], len(weight)))

    def logits(self, network: nn.Module, inputs: Tensor) -> Tensor:
        if not hasattr(network, "aux_logits"):
            return network(inputs)
        # No loss reads the auxiliary heads, and they need a large input. This flag governs only whether they run.
        training, network.training = network.training, False
        try:
            return network(inputs)
        finally:
            network.training = training

    def hidden_normalisation(self, backbone: str, stated: Normalisation) -> Normalisation | None:
        """`transform_input`, which published weights switch on, takes ImageNet's normalisation to -1 to 1."""
        if suffix(backbone) not in ("googlenet", "inception_v3"):
            return None
        channels = list(zip(*stated, IMAGENET_MEAN, IMAGENET_STD, strict=True))
        mean = [
            own_mean + (0.5 - usual_mean) * own_std / usual_std for own_mean, own_std, usual_mean, usual_std in channels
        ]
        std = [0.5 * own_std / usual_std for _, own_std, _, usual_std in channels]
        return as_triple([round(channel, 6) for channel in mean]), as_triple([round(channel, 6) for channel in std])

    def start(self, backbone: str, classes: int, size: int, *, pretrained: bool) -> tuple[nn.Module, Preprocessing]:
        built = super().start(backbone, classes, size, pretrained=pretrained)
        if pretrained:
            raise InputError(
                f"--backbone {backbone}: torchvision's published weights are pickles, so they are not fetched.",
                "Give your own with --init, use a timm: backbone, or add --no-pretrained.",
            )
        return built
