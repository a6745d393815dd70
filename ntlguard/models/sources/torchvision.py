"""torchvision's classifiers."""

import warnings

from torch import nn

from ntlguard.core.errors import InputError, suggest
from ntlguard.core.spec import Preprocessing
from ntlguard.models.description import Description
from ntlguard.models.sources.base import ModelSource, suffix, wrong_size


class TorchvisionSource(ModelSource):
    names = ("torchvision:NAME",)
    example = "torchvision:squeezenet1_1"
    format_version = 2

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

    def published(self, backbone: str, origin: str) -> Description:
        return Description(size=224, interpolation="bilinear")

    def start(self, backbone: str, classes: int, size: int, *, pretrained: bool) -> tuple[nn.Module, Preprocessing]:
        built = super().start(backbone, classes, size, pretrained=pretrained)
        if pretrained:
            raise InputError(
                f"--backbone {backbone}: torchvision's published weights are pickles, so they are not fetched.",
                "Give your own with --init, use a timm: backbone, or add --no-pretrained.",
            )
        return built
