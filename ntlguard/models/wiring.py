"""Where a network's logits come out, and which layer is its head."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

Head = nn.Linear | nn.Conv2d
_MAIN = ("logits", "logit", "out", "output", "main", "pred", "preds", "scores")


class Wiring:
    """That of a stock network: it returns its logits first, and its head is its last layer."""

    gives_features = False
    """Whether its outputs look like an embedding, and not like scores."""

    def logits(self, network: nn.Module, inputs: Tensor) -> Tensor:
        outputs = network(inputs)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    def head(self, network: nn.Module, classes: int) -> Head | None:
        return next(
            (
                module
                for module in reversed(list(network.modules()))
                if isinstance(module, Head) and len(module.weight) == classes
            ),
            None,
        )

    def embed(self, network: nn.Module, inputs: Tensor, classes: int) -> Tensor:
        """One feature vector per image: a linear head's input, or else the logits."""
        head, caught = self.head(network, classes), []
        if not isinstance(head, nn.Linear):
            return self.logits(network, inputs).float()
        with head.register_forward_pre_hook(lambda _, given: caught.append(given[0])):
            logits = self.logits(network, inputs)
        return caught[-1] if caught[-1].shape[:-1] == (len(inputs),) else logits.float()

    def by_class(self, network: nn.Module, inputs: Tensor) -> Tensor:
        """A logit for each class. A network with only one gives the second class's lead over the first."""
        logits = self.logits(network, inputs)
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


@dataclass(frozen=True, kw_only=True)
class TracedWiring(Wiring):
    """Found by running the network."""

    outputs: int
    head_name: str | None
    direct: bool
    """Whether the network returns its head's output, at most through a softmax or a sigmoid."""
    place: int
    """Otherwise, which of the tensors that it returns holds the scores."""
    place_in_training: int
    probabilities: bool
    gives_features: bool = False

    def logits(self, network: nn.Module, inputs: Tensor) -> Tensor:
        # Hand-written code calls .view, which needs the usual layout. For one channel, only a copy is sure to have it.
        inputs = inputs.clone(memory_format=torch.contiguous_format)
        if self.direct and (head := self.head(network, self.outputs)) is not None:
            caught = []
            with head.register_forward_hook(lambda _, given, output: caught.append(output.clone())):
                network(inputs)
            return caught[-1].reshape(-1, self.outputs)
        returned = list(_tensors_in(network(inputs)))
        scores = returned[self.place_in_training if network.training else self.place][1].reshape(-1, self.outputs)
        if not self.probabilities:
            return scores
        return scores.float().logit(1e-7) if self.outputs == 1 else scores.float().clamp(min=1e-37).log()

    def head(self, network: Any, classes: int) -> Head | None:
        return None if self.head_name is None else network.get_submodule(self.head_name)


def trace(network: nn.Module, shape: tuple[int, ...], classes: int | None = None) -> TracedWiring:
    """`shape` is one image's, and `classes` a hint. It raises what the network raises, or ValueError."""
    with torch.random.fork_rng([]), torch.enable_grad():
        inputs = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
        found = _traced(network.eval().requires_grad_(), inputs, classes)
        if not found.direct:
            with suppress(Exception):  # Only training needs this to work, and checks for itself.
                found = replace(
                    found, place_in_training=_traced(copy.deepcopy(network).train(), inputs, found.outputs).place
                )
    return found


def _traced(network: nn.Module, inputs: Tensor, classes: int | None) -> TracedWiring:
    ran: list[tuple[str, Tensor, Tensor]] = []

    def record(name: str, layer: Head, given: object, output: Tensor) -> None:
        ran.append((name, layer.weight, output.detach().clone()))

    with ExitStack() as stack:
        for name, layer in network.named_modules():
            if isinstance(layer, Head):
                stack.enter_context(layer.register_forward_hook(partial(record, name)))
        returned = list(_tensors_in(network(inputs)))
    rows = {
        place: output.reshape(len(inputs), -1)
        for place, (_, output) in enumerate(returned)
        if output.is_floating_point() and output.shape[:1] == (len(inputs),) and output.squeeze().ndim <= 2
    }
    if not rows:
        raise ValueError("it returns no row of scores for each image")
    behind = {place: _ancestors(scores) for place, scores in rows.items()}

    def rank(place: int) -> tuple[bool, bool, bool, int]:
        """An auxiliary head branches off early, and features come before the logits."""
        name, width = returned[place][0], rows[place].shape[1]
        return name in _MAIN, "aux" not in name, classes in (width, max(width, 2)), len(behind[place])

    place = max(rows, key=rank)
    scores, outputs = rows[place].detach(), rows[place].shape[1]
    heads = [
        module
        for module in ran
        if len(module[1]) == outputs and (id(module[1]) in behind[place] or not module[1].is_leaf or not behind[place])
    ]
    name, _, own = heads[-1] if heads else (None, None, scores[:0])
    # A convolution with a bias may be pooled into scores. One without feeds a normalisation, and is no head.
    layer = network.get_submodule(name) if name is not None else None
    is_head = own.numel() == scores.numel() or (isinstance(layer, nn.Conv2d) and layer.bias is not None)
    own = own.reshape(scores.shape) if own.numel() == scores.numel() else torch.full_like(scores, torch.nan)
    endings = own, own.sigmoid(), *((own.softmax(1), own.log_softmax(1)) if outputs > 1 else ())
    sums_to_one = bool((scores >= 0).all()) and torch.allclose(scores.sum(1), torch.ones(()), atol=1e-3)
    return TracedWiring(
        outputs=outputs,
        head_name=name,
        direct=any(torch.allclose(scores, ending, atol=1e-6) for ending in endings),
        gives_features=not sums_to_one and (not is_head or scores.norm(dim=1).allclose(torch.ones(()), 1e-4)),
        place=place,
        place_in_training=place,
        probabilities=sums_to_one if outputs > 1 else "Sigmoid" in type(returned[place][1].grad_fn).__name__,
    )


def _tensors_in(value: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name.casefold(), value
    elif isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
        for inner in value:
            yield from _tensors_in(inner, name)
    else:
        fields = (
            value if isinstance(value, Mapping) else getattr(value, "_asdict", lambda: getattr(value, "__dict__", {}))()
        )
        for key, inner in fields.items():
            yield from _tensors_in(inner, str(key))


def _ancestors(tensor: Tensor) -> set[int]:
    """The identities of the parameters that it was computed from."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
