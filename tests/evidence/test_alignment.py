"""Whatever leaves a network's function as it was leaves the verdict as it was."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from ntlguard.attacks.weights.quantise import rounded
from ntlguard.attacks.weights.reparametrise import reparametrise
from ntlguard.evidence.reference import Reference, ReferenceMetadata
from ntlguard.evidence.weights.detect import WeightsEvidence, residuals
from ntlguard.evidence.weights.embed import noised
from ntlguard.evidence.weights.layers import large_layers, likeliest_head
from ntlguard.formats.tensors import tensors_of
from ntlguard.models.pruning import pruned
from ntlguard.vault.keys.noise import Noise

NOISE = Noise(b"the owner's")


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.inner = nn.Sequential(*block(width, 20), nn.Conv2d(20, width, 3, padding=1), nn.BatchNorm2d(width))

    def forward(self, values):
        return torch.relu(values + self.inner(values))


def block(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()


NETWORKS = {
    "dense": lambda: nn.Sequential(
        nn.Flatten(),
        nn.Linear(48, 40),
        nn.ReLU(),
        nn.Linear(40, 56),
        nn.GELU(),
        nn.Linear(56, 32),
        nn.ReLU(),
        nn.Linear(32, 5),
    ),
    "flattening": lambda: nn.Sequential(
        *block(3, 12), *block(12, 16), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(64, 40), nn.ReLU(), nn.Linear(40, 5)
    ),
    "residual": lambda: nn.Sequential(
        *block(3, 16), Residual(16), Residual(16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)
    ),
}


def marked(kind, seed=0):
    """The reference, and the network before and after."""
    torch.manual_seed(seed)
    original = NETWORKS[kind]().eval()
    for norm in (it for it in original.modules() if isinstance(it, nn.BatchNorm2d)):
        norm.weight.data.normal_()
        norm.running_var.uniform_(0.2, 3)
        norm.running_mean.normal_()
    tensors, network = tensors_of(original), copy.deepcopy(original)
    reference = Reference(about=ReferenceMetadata(marked=large_layers(tensors)), tensors=tensors)
    network.load_state_dict(noised(reference, NOISE, 0.02), strict=False)
    return reference, original, network


def z_of(tensors, reference):
    shuffled = [list(tensors.values())[it] for it in torch.randperm(len(tensors))]
    return WeightsEvidence.of(residuals({str(at): it for at, it in enumerate(shuffled)}, reference), NOISE).z


@settings(max_examples=30)
@given(st.sampled_from(list(NETWORKS)), st.integers(0, 10**6), st.integers(1, 3))
def test_folding_rescaling_and_permuting_change_no_verdict(kind, seed, times):
    reference, original, network = marked(kind, seed)
    images, as_it_is = torch.randn(4, 3, 4, 4), z_of(tensors_of(network), reference)
    before = network(images)
    for model in (original, network) * times:
        assert reparametrise(model) >= 3
    assert torch.allclose(network(images), before, atol=1e-3)
    assert all(
        not torch.allclose(tensors_of(network)[it], reference.tensors[it], atol=0.02) for it in reference.about.marked
    )
    assert z_of(tensors_of(network), reference) > 0.9 * as_it_is > 40
    assert abs(z_of(tensors_of(original), reference)) < 4


def each_weight(change):
    return lambda tensors: {name: change(it) if it.ndim > 1 else it for name, it in tensors.items()}


def as_bytes(weight):
    return ((weight - weight.min()) / (weight.max() - weight.min()) * 255).round().byte()


@pytest.mark.parametrize(
    "change",
    [
        each_weight(lambda it: it.T if it.ndim == 2 else it.permute(2, 3, 1, 0)),
        each_weight(as_bytes),
        each_weight(lambda it: it.bfloat16()),
        each_weight(lambda it: it[..., None, None] if it.ndim == 2 else it),
        each_weight(lambda it: it * torch.randn(len(it), *[1] * (it.ndim - 1)).sign()),
        lambda tensors: tensors | {"junk": torch.full((40, 64), torch.nan), "mask": torch.full((9, 9), -torch.inf)},
    ],
    ids=["Keras layout", "bytes with a zero point", "bfloat16", "linear as 1 x 1", "signs", "not finite"],
)
def test_other_ways_of_storing_the_same_weights(change):
    reference, original, network = marked("flattening")
    assert z_of(change(tensors_of(network)), reference) > 40
    assert abs(z_of(change(tensors_of(original)), reference)) < 4


def test_the_original_as_a_decoy_hides_nothing():
    reference, _, network = marked("residual")
    reparametrise(network)
    decoys = {f"decoy {name}": it + 1e-4 * torch.randn(it.shape) for name, it in reference.tensors.items()}
    assert z_of(tensors_of(network) | decoys, reference) > 40


def test_pruned_rounded_and_removed_channels():
    reference, _, network = marked("flattening")
    assert z_of(pruned(network, 0.8, per_layer=True), reference) > 20
    assert z_of(tensors_of(rounded(copy.deepcopy(network), 4, per_row=True)), reference) > 10
    regrown = {name: it + 0.003 * torch.randn(it.shape) for name, it in pruned(network, 0.6, per_layer=True).items()}
    assert z_of(regrown, reference) > 7
    tensors = tensors_of(network)
    narrower = {"0": tensors["0.weight"][:9], "3": tensors["3.weight"][2:, :9], "8": tensors["8.weight"][:, 8:]}
    assert z_of(narrower, reference) > 40


@pytest.mark.parametrize("fused", ["suspect", "reference"])
def test_queries_keys_and_values_may_be_fused_or_split(fused):
    torch.manual_seed(0)
    tensors = {"qkv": torch.randn(96, 32)} if fused == "reference" else {name: torch.randn(32, 32) for name in "qkv"}
    reference = Reference(about=ReferenceMetadata(marked=tuple(tensors)), tensors=tensors)
    whole = torch.cat(list(noised(reference, NOISE, 0.02).values()))
    suspect = {"all": whole.T} if fused == "suspect" else dict(zip("abc", whole.chunk(3), strict=True))
    assert z_of(suspect, reference) > 0.9 * 3072**0.5


def test_the_first_layer_the_head_and_all_that_is_no_layer_are_spared():
    torch.manual_seed(0)
    shapes = {
        "a": (64, 3, 7, 7),
        "b": (64, 64, 3, 3),
        "c": (256, 64),
        "d": (64, 256),
        "e": (1000, 64),
        "f.bias": (64, 64),
    }
    tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
    tensors |= {
        "g": -100 * torch.eye(64).repeat(4, 1, 1),
        "h": torch.randn(1, 197, 64),
        "i": torch.randint(99, (64, 64)),
    }
    assert (likeliest_head(tensors), large_layers(tensors)) == ("e", ("b", "c", "d"))
