"""A place in a network through which everything passes. The layers before it are the front."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ntlguard.models.classifier import Classifier

Layer = nn.Conv2d | nn.Linear


class _Reached(Exception):
    """Ends a forward pass at the cut."""


@dataclass(frozen=True, kw_only=True)
class Cut:
    name: str
    """Of the module whose output it is."""
    layers: tuple[str, ...]
    """The front's convolutions and linear layers."""
    width: int
    channels_first: bool

    def features(self, model: Classifier, pixels: Tensor) -> Tensor:
        """N x places x `width`. The rest of the network is not run."""

        def stop(layer: nn.Module, given: object, output: Any) -> None:
            raise _Reached(_first(output))

        try:
            with model.get_submodule(self.name).register_forward_hook(stop):
                model(pixels)
        except _Reached as reached:
            found = reached.args[0].movedim(1, -1) if self.channels_first else reached.args[0]
            return found.reshape(len(pixels), -1, self.width).float()
        raise AssertionError("the forward pass went round the cut")

    def logits(self, model: Classifier, pixels: Tensor, offset: Tensor) -> Tensor:
        """With `offset` added at every place of the cut."""

        def moved(features: Tensor) -> Tensor:
            return features + offset.view(-1, *[1] * (features.ndim - 2) * self.channels_first).to(features.dtype)

        return _changed(model, self.name, moved, pixels)

    def changing(self, model: Classifier, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
        """While it is open, the features pass through `change` as N x places x `width`."""

        def changed(features: Tensor) -> Tensor:
            last = features.movedim(1, -1) if self.channels_first else features
            last = change(last.reshape(len(last), -1, self.width)).reshape(last.shape)
            return last.movedim(-1, 1) if self.channels_first else last

        return _changing(model, self.name, changed)

    def takes(self, model: Classifier, side: int) -> bool:
        """Whether the front runs on images of this side. Most transformers take only their own."""
        try:
            with torch.no_grad():
                self.features(model, _blank(model, side))
        except Exception:  # The user's code can raise anything.
            return False
        return True


def find_cut(model: Classifier, share: float) -> Cut:
    """The one nearest to this share of the layers. `model` is left in evaluation mode."""
    ran: list[str] = []
    calls: Counter[str] = Counter()
    found: dict[str, tuple[int, torch.Size]] = {}
    pixels = _blank(model, model.spec.preprocessing.square)

    def record(name: str, module: nn.Module, given: object, output: Any) -> None:
        calls[name] += 1
        if isinstance(module, Layer) and isinstance(module.weight, nn.Parameter) and name not in ran:
            ran.append(name)
        if ran and isinstance(first := _first(output), Tensor) and first.ndim > 1 and len(first) == len(pixels):
            found[name] = len(ran), first.shape

    model.eval()
    with ExitStack() as stack, torch.no_grad():
        for name, module in model.named_modules():
            stack.enter_context(module.register_forward_hook(partial(record, name)))
        model(pixels)
    # Of those after equally many layers, the last comes after their activation.
    names = sorted(found, key=lambda name: -abs(found[name][0] - share * len(ran)))[::-1]
    # With gradients for the pixels alone, logits that still need one have come round the cut.
    with ExitStack() as stack, torch.enable_grad():
        for parameter in model.parameters():
            stack.callback(parameter.requires_grad_, parameter.requires_grad)
        model.requires_grad_(False)
        pixels.requires_grad_()
        name = next(
            name
            for name in names
            if calls[name] == 1 and not _changed(model, name, Tensor.detach, pixels).requires_grad
        )
    count, shape = found[name]
    widths = {len(model.get_parameter(f"{layer}.weight")) for layer in ran[:count]}
    first = len(shape) == 4 and (shape[1] in widths or shape[-1] not in widths)
    return Cut(name=name, layers=tuple(ran[:count]), width=shape[1 if first else -1], channels_first=first)


def _blank(model: Classifier, side: int) -> Tensor:
    return torch.zeros(1, 3, side, side, device=next(model.parameters()).device)


def _first(output: Any) -> Any:
    return output[0] if type(output) is tuple else output


def _changing(model: Classifier, name: str, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
    def replace(layer: nn.Module, given: object, output: Any) -> Any:
        return (change(output[0]), *output[1:]) if type(output) is tuple else change(output)

    return model.get_submodule(name).register_forward_hook(replace)


def _changed(model: Classifier, name: str, change: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    with _changing(model, name, change):
        return model(pixels)
