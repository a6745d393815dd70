"""What ntlguard needs to know about a family of networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError, brief
from ntlguard.core.spec import ModelSpec, Preprocessing
from ntlguard.models.description import Description
from ntlguard.runtime import Runtime, tune


@dataclass(frozen=True)
class SavedFolder:
    """A model as its own library saves it."""

    weights: Path
    described: Description
    require_stock: Callable[[nn.Module], None]
    """Refuses the network that was built for it, if the folder asks for another."""


class ModelSource(ABC):
    """Builds a family's networks, finds their logits and heads, and reads and writes them in the family's form."""

    names: ClassVar[tuple[str, ...]]
    """What `--backbone` takes: whole names, or a prefix as in `timm:NAME`."""
    example: ClassVar[str]
    """A small backbone that takes 32 px, for the contract tests."""
    format_version: ClassVar[int] = 1
    """The oldest version of the model file whose readers can build it."""

    def builds(self, backbone: str) -> bool:
        prefixes = tuple(name.removesuffix("NAME") for name in self.names if name.endswith(":NAME"))
        return backbone in self.names or backbone.startswith(prefixes)

    @abstractmethod
    def build(self, backbone: str, classes: int, size: int, origin: str) -> nn.Module:
        """A network with random weights. `origin` is the flag or file to blame. Nothing is downloaded."""

    @abstractmethod
    def published(self, backbone: str, origin: str) -> Description:
        """The preprocessing that a user of this backbone is likeliest to have, less its crop."""

    def start(self, backbone: str, classes: int, size: int, *, pretrained: bool) -> tuple[nn.Module, Preprocessing]:
        """A network to train, with a fresh head, and the preprocessing that its weights expect."""
        return self.build(backbone, classes, size, "--backbone"), Preprocessing(size=size)

    def logits(self, network: nn.Module, inputs: Tensor) -> Tensor:
        outputs = network(inputs)
        # In training, Inception and GoogLeNet also return their auxiliary heads' logits.
        return outputs[0] if isinstance(outputs, tuple) else outputs

    def head(self, network: nn.Module, classes: int) -> nn.Linear | nn.Conv2d:
        """The last layer with an output for each class."""
        layers = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
        return [layer for layer in layers if len(layer.weight) == classes][-1]

    def embed(self, network: nn.Module, inputs: Tensor, classes: int) -> Tensor:
        """One feature vector per image: a linear head's input, or else the logits."""
        head, caught = self.head(network, classes), []
        with head.register_forward_pre_hook(lambda _, given: caught.append(given[0])):
            logits = self.logits(network, inputs)
        return caught[-1] if isinstance(head, nn.Linear) else logits.float()

    def runtime(self, device: torch.device, precision: str = "auto") -> Runtime:
        return tune(device, precision)

    def read_folder(self, folder: Path) -> SavedFolder | None:
        """None if the folder is not in this family's form."""
        return None

    def write_folder(self, network: nn.Module, spec: ModelSpec) -> dict[str, bytes] | None:
        """The files of that form, by name. None if the family has no such form."""
        return None


def suffix(backbone: str) -> str:
    """The NAME of `timm:NAME`."""
    return backbone.partition(":")[2]


def architecture_of(backbone: str) -> str:
    """The tag after a dot names starting weights, which are no part of the architecture."""
    return backbone.partition(".")[0]


def wrong_size(origin: str, name: str, size: int, error: Exception) -> InputError:
    return InputError(f"{origin}: {name} cannot take {size} px images ({brief(error)}).", "Use another --size.")
