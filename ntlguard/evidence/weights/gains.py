"""How strongly each tensor takes the noise, where there is no data to measure that on."""

import math

from ntlguard.core.spec import ModelSpec
from ntlguard.evidence.reference import FORMAT_VERSION, Reference, ReferenceMetadata
from ntlguard.evidence.weights.adapters import adapters_in
from ntlguard.evidence.weights.layers import head_of, large_layers, layers_to_mark
from ntlguard.formats.tensors import Tensors

# What an attack leaves of z grows with the strength times the root of the number of weights.
_CAUTIOUS, _CAUTIOUS_RANGE = 12, (0.003, 0.02)
# Noise in a small tensor changes as many answers as in a large one, and proves less.
_IN_SMALL = 0.5
# At the cautious strength. The head's shows through 8 bits, and an adapter is a small part of its merged model.
_IN_HEAD, _IN_ADAPTER = 0.005, 0.05


def plan_noise(tensors: Tensors, head: str | None, spec: ModelSpec | None) -> ReferenceMetadata:
    adapters, head = adapters_in(tensors), head or head_of(tensors)
    factors = [name for pair in adapters for name in pair]
    marked, large = tuple(sorted({*layers_to_mark(tensors, head), *factors})), large_layers(tensors, head)
    least, cautious = min((tensors[name].numel() for name in large), default=1), _cautious(tensors, large)
    gains = {name: _IN_SMALL * math.sqrt(min(1, tensors[name].numel() / least)) for name in marked if name not in large}
    head = head if head in marked and head not in factors else None
    gains |= dict.fromkeys(factors, _IN_ADAPTER / cautious) | ({head: _IN_HEAD / cautious} if head else {})
    return ReferenceMetadata(
        format_version=FORMAT_VERSION, marked=marked, spec=spec, gains=gains, head=head, adapters=adapters
    )


def cautious_strength(reference: Reference) -> float:
    return _cautious(reference.tensors, large_layers(reference.tensors, reference.about.head))


def _cautious(tensors: Tensors, large: tuple[str, ...]) -> float:
    count = max(1, sum(tensors[name].numel() for name in large))
    return min(max(_CAUTIOUS / math.sqrt(count), _CAUTIOUS_RANGE[0]), _CAUTIOUS_RANGE[1])
