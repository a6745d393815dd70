"""The user's own architecture."""

from dataclasses import replace

from torch import nn

from ntlguard.core.errors import InputError
from ntlguard.core.spec import Preprocessing
from ntlguard.models.code import HOW_TO_NAME, OWN_CODE
from ntlguard.models.description import ModelOverrides
from ntlguard.models.sources.base import ModelSource


class PythonSource(ModelSource):
    names = ("py:FILE.py:FUNCTION",)
    example = "py:torchvision.models:SqueezeNet"
    traced = True

    def builds(self, backbone: str) -> bool:
        return backbone == OWN_CODE or super().builds(backbone)

    def build(self, backbone: str, classes: int, size: int, origin: str) -> nn.Module:
        if self.said.code is None:
            raise InputError(
                f"{origin}: its network is built by Python code, which only --backbone may name.", HOW_TO_NAME
            )
        return self.said.code.build(classes)

    def published(self, backbone: str, origin: str) -> ModelOverrides:
        """That of ToTensor alone. The size is found by running the network."""
        return ModelOverrides(mean=(0, 0, 0), std=(1, 1, 1), interpolation="bilinear")

    def start(self, backbone: str, classes: int, size: int, *, pretrained: bool) -> tuple[nn.Module, Preprocessing]:
        if pretrained and self.said.code:
            raise InputError(f"--backbone {self.said.code.name}: it has no published weights.", "Drop --pretrained.")
        said = replace(self.said, size=size).over(self.published(backbone, "--backbone"))
        return self.build(backbone, classes, size, "--backbone"), said.preprocessing()
