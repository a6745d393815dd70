"""Fold BatchNorm, and rescale and permute the channels. The weights look new, and the function stays the same."""

import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx, nn
from torch.nn import functional as F

from ntlguard.attacks.base import Attack, Skipped, Thief
from ntlguard.models.evaluation import outputs

MOST_SCALE = 4
_POOLS = (nn.Identity, nn.MaxPool2d)
# These commute with a positive scale for each channel, and the smooth ones only with their order.
_HOMOGENEOUS = (*_POOLS, nn.ReLU, nn.LeakyReLU, nn.Dropout, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.Flatten)
_SMOOTH = (nn.GELU, nn.SiLU, nn.Hardswish, nn.ReLU6)
_FUNCTIONS = (F.relu, torch.relu, torch.flatten, "flatten", "relu")


@dataclass(eq=False)
class _Channels:
    """Those that must move together, as a residual stream's do."""

    producers: list[Any] = field(default_factory=list)
    norms: list[Any] = field(default_factory=list)
    consumers: list[Any] = field(default_factory=list)
    fixed: bool = False
    scalable: bool = True


@torch.no_grad()
def reparametrise(network: nn.Module) -> int:
    """In place. Returns how many sets of channels moved: those that only pass through layers that are known here."""
    graph, layers = fx.Tracer().trace(network), dict(network.named_modules())
    for node in graph.nodes:
        if node.op == "call_module" and type(layers[node.target]) is nn.BatchNorm2d:
            _fold(node, layers)
    movable = [group for group in _channels(graph, layers) if not group.fixed]
    for channels in movable:
        _move(channels)
    return len(movable)


def _fold(node: Any, layers: dict[str, Any]) -> None:
    """All but its sign, which does not pass through pooling, and its shift."""
    norm, node = layers[node.target], node.args[0]
    while node.op == "call_module" and isinstance(layers[node.target], _POOLS) and len(node.users) == 1:
        node = node.args[0]
    convolution = layers[node.target] if node.op == "call_module" else None
    if type(convolution) is nn.Conv2d and len(node.users) == 1 and norm.affine and norm.track_running_stats:
        scale = norm.weight.abs() / (norm.running_var + norm.eps).sqrt()
        for tensor in filter(torch.is_tensor, (convolution.weight, convolution.bias, norm.running_mean)):
            tensor *= scale.view(-1, *[1] * (tensor.ndim - 1))
        norm.weight.sign_()
        norm.running_var.fill_(1 - norm.eps)


def _channels(graph: fx.Graph, layers: dict[str, Any]) -> list[_Channels]:
    of: dict[fx.Node, _Channels] = {}
    for node in graph.nodes:
        layer, inputs = (
            layers[node.target] if node.op == "call_module" else None,
            [of[source] for source in node.all_input_nodes],
        )
        if type(layer) in (nn.Conv2d, nn.Linear) and getattr(layer, "groups", 1) == 1:
            inputs[0].consumers.append(layer)
            of[node] = _Channels(producers=[layer])
        elif node.target in (operator.add, operator.iadd) and len(inputs) == 2:
            of[node] = merged = _merged(*inputs)
            of = {tied: merged if channels in inputs else channels for tied, channels in of.items()}
        elif type(layer) is nn.BatchNorm2d and layer.affine:
            of[node] = inputs[0]
            inputs[0].norms.append(layer)
        elif len(inputs) == 1 and (isinstance(layer, _HOMOGENEOUS + _SMOOTH) or _passes_channels(node)):
            of[node] = inputs[0]
            inputs[0].scalable &= not isinstance(layer, _SMOOTH)
        else:
            of[node] = _Channels(fixed=True)
            for channels in inputs:
                channels.fixed = True
    return list(dict.fromkeys(of.values()))


def _passes_channels(node: fx.Node) -> bool:
    return node.op != "call_module" and (
        node.target in _FUNCTIONS or (node.target, node.args[1:]) == ("mean", ((2, 3),))
    )


def _merged(one: _Channels, other: _Channels) -> _Channels:
    if one is other:
        return one
    members = one.producers + other.producers, one.norms + other.norms, one.consumers + other.consumers
    return _Channels(*members, fixed=one.fixed or other.fixed, scalable=one.scalable and other.scalable)


def _move(channels: _Channels) -> None:
    first = channels.producers[0].weight
    order = torch.randperm(len(first)).to(first.device)
    scale = (MOST_SCALE ** ((2 * torch.rand(len(first)) - 1) * channels.scalable)).to(first.device)
    scaled = [
        parameter for layer in channels.producers for parameter in (layer.weight, layer.bias) if parameter is not None
    ]
    for tensor in (*scaled, *(statistic for norm in channels.norms for statistic in (norm.running_mean, norm.bias))):
        tensor.copy_((tensor * scale.view(-1, *[1] * (tensor.ndim - 1)))[order])
    for tensor in (statistic for norm in channels.norms for statistic in (norm.running_var, norm.weight)):
        tensor.copy_(tensor[order])
    for weight in (layer.weight for layer in channels.consumers):
        weight.copy_((weight.reshape(len(weight), len(order), -1) / scale[:, None])[:, order].view(weight.shape))


def attacks(thief: Thief) -> list[Attack | Skipped]:
    def attempt() -> nn.Module:
        model = thief.copy()
        if not reparametrise(model.network):
            raise ValueError("nothing moved")
        return model

    try:
        with torch.random.fork_rng([]):
            before, after = (
                outputs(network, thief.working[:8], thief.runtime.device) for network in (thief.model, attempt())
            )
        works = torch.allclose(before, after, rtol=1e-2, atol=1e-2)
    except Exception:  # Tracing a network can raise anything.
        works = False
    if not works:
        return [
            Skipped("reparametrise", "Its channels cannot be followed through this network. A thief could by hand.")
        ]
    title = "Fold BatchNorm, and rescale and permute the channels"
    return [Attack(name="reparametrise", title=title, attempts={f"by up to {MOST_SCALE} times": attempt})]
