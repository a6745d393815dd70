"""What ntlguard needs to know about a family of networks."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn

from ntlguard.core.errors import InputError, brief
from ntlguard.core.files import as_text, read_small
from ntlguard.core.framing import Shape, spelled_size
from ntlguard.core.spec import ModelSpec, Preprocessing
from ntlguard.formats.tensors import Tensors
from ntlguard.models.description import ModelOverrides, Triple
from ntlguard.models.runtime import Runtime, tune
from ntlguard.models.wiring import Wiring

Normalisation = tuple[Triple, Triple]


@dataclass(frozen=True)
class SavedFolder:
    """A model as its own library saves it."""

    weights: Path
    """A file, or the folder itself."""
    described: ModelOverrides
    require_stock: Callable[[nn.Module], None] = lambda _: None
    """Refuses the network that was built for it, if the folder asks for another."""


class ModelSource(Wiring, ABC):
    """Builds a family's networks, finds their logits and heads, and reads and writes them in the family's form."""

    names: ClassVar[tuple[str, ...]]
    """What `--backbone` takes: whole names, or a prefix as in `timm:NAME`."""
    example: ClassVar[str]
    """A small backbone that takes 32 px, for the contract tests."""
    traced: ClassVar[bool] = False
    """Whether only running a network shows its input, its logits and its head."""

    said = ModelOverrides()
    """All that is known of the network to build, for a family that needs more than a name and a side."""

    def given(self, said: ModelOverrides) -> Self:
        source = copy.copy(self)
        source.said = said
        return source

    def builds(self, backbone: str) -> bool:
        prefixes = tuple(name.partition(":")[0] + ":" for name in self.names if ":" in name)
        return backbone in self.names or backbone.startswith(prefixes)

    @abstractmethod
    def build(self, backbone: str, classes: int, size: int, origin: str) -> nn.Module:
        """A network with random weights. `origin` is the flag or file to blame. Nothing is downloaded."""

    @abstractmethod
    def published(self, backbone: str, origin: str) -> ModelOverrides:
        """The preprocessing that a user of this backbone is likeliest to have, less its crop."""

    def start(self, backbone: str, classes: int, size: int, *, pretrained: bool) -> tuple[nn.Module, Preprocessing]:
        """A network to train, with a fresh head, and the preprocessing that its weights expect."""
        return self.build(backbone, classes, size, "--backbone"), Preprocessing(size=size)

    def vary(self, network: nn.Module, tensors: Tensors) -> None:
        """Make the usual changes to a stock network that these tensors, which have its names, call for."""
        for name, layer in network.named_modules():
            if isinstance(layer, nn.Conv2d) and layer.in_channels == 3:
                given, grey = tensors.get(f"{name}.weight"), layer.weight.detach()[:, :1]
                if given is not None and given.shape == grey.shape:
                    layer.in_channels, layer.weight = 1, nn.Parameter(grey.clone())

    def hidden_normalisation(self, backbone: str, stated: Normalisation) -> Normalisation | None:
        """What `stated` amounts to, under an option of the network that its weights do not record."""
        return None

    def runtime(self, device: torch.device, precision: str = "auto") -> Runtime:
        return tune(device, precision, foreign=self.traced)

    def read_folder(self, folder: Path) -> SavedFolder | None:
        """None if the folder is not in this family's form."""
        return None

    def write_folder(self, network: nn.Module, spec: ModelSpec) -> dict[str, bytes] | None:
        """The files of that form, by name. None if the family has no such form."""
        return None


def config_in(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """The fields of its configuration, or none."""
    with suppress(InputError, ValueError, RecursionError):
        if isinstance(
            fields := json.loads(as_text(read_small(folder / name, "configuration"), folder / name)),
            dict,
        ):
            return fields
    return {}


def suffix(backbone: str) -> str:
    """The NAME of `timm:NAME`."""
    return backbone.partition(":")[2]


def architecture_of(backbone: str) -> str:
    """The tag after a dot names starting weights, which are no part of the architecture."""
    return backbone.partition(".")[0]


def wrong_size(origin: str, name: str, shape: int | Shape, error: Exception) -> InputError:
    return InputError(
        f"{origin}: {name} cannot take {spelled_size(shape)} px images ({brief(error)}).", "Use another --size."
    )
