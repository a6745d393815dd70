"""The networks of models/networks.py."""

from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.spec import Preprocessing
from ntlguard.models.description import ModelOverrides
from ntlguard.models.networks import VGG_STAGES, VGG_STRIDE, Compact, Vgg
from ntlguard.models.runtime import Runtime, tune
from ntlguard.models.sources import hub
from ntlguard.models.sources.base import ModelSource


class _OwnSource(ModelSource):
    def published(self, backbone: str, origin: str) -> ModelOverrides:
        return ModelOverrides(size=VGG_STRIDE)

    def embed(self, network: Any, inputs: Tensor, classes: int) -> Tensor:
        return network.features(inputs).mean((2, 3))


class CompactSource(_OwnSource):
    names = ("compact",)
    example = "compact"

    def build(self, backbone: str, classes: int, size: int, origin: str) -> nn.Module:
        return Compact(classes)


class VggSource(_OwnSource):
    names = tuple(VGG_STAGES)
    example = "vgg11"

    def build(self, backbone: str, classes: int, size: int, origin: str) -> Vgg:
        if size < VGG_STRIDE:
            raise InputError(f"{origin}: {backbone} cannot take {size} px images.", f"Use --size {VGG_STRIDE} or more.")
        return Vgg(backbone, classes, size)

    def start(self, backbone: str, classes: int, size: int, *, pretrained: bool) -> tuple[nn.Module, Preprocessing]:
        network = self.build(backbone, classes, size, "--backbone")
        if pretrained:
            # Read tensor by tensor: the file's own head has 120 million parameters.
            with hub.fetching(backbone), safe_open(hub.published_weights(f"timm/{backbone}.tv_in1k"), "pt") as file:
                features = network.features
                features.load_state_dict({key: file.get_tensor(f"features.{key}") for key in features.state_dict()})
        return network, Preprocessing(size=size)

    def runtime(self, device: torch.device, precision: str = "auto") -> Runtime:
        # On a CPU, VGG's wide layers on tiny maps run slower in channels_last and in bf16.
        return tune(device, precision, plain=device.type == "cpu")
