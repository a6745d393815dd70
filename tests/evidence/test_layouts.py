"""Tensors are matched by content: under any order of their axes, packed in any usual way, or folded together."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from ntlguard.evidence.reference import Reference, ReferenceMetadata
from ntlguard.evidence.weights.detect import WeightsEvidence, residuals
from ntlguard.evidence.weights.embed import noised
from ntlguard.formats.packed import bit_fields, dequantised
from ntlguard.vault.keys.noise import Noise

NOISE = Noise(b"the owner's")


def z_of(change, *shapes):
    """Of the marked tensors after this change, and of the unmarked ones."""
    torch.manual_seed(0)
    tensors = {str(number): torch.randn(shape) for number, shape in enumerate(shapes)}
    reference = Reference(about=ReferenceMetadata(marked=tuple(tensors)), tensors=tensors)
    versions = noised(reference, NOISE, 0.02), tensors
    marked, unmarked = (
        WeightsEvidence.of(residuals({"a": change(*own.values())}, reference), NOISE).z for own in versions
    )
    assert abs(unmarked) < 5
    return marked


@given(st.sampled_from([(32, 32, 3, 3), (48, 24, 2, 5), (64, 64, 1, 1)]), st.permutations(range(4)), st.integers(0, 3))
def test_any_order_of_the_axes_with_any_of_them_merged(shape, order, merged):
    assert z_of(lambda kernel: kernel.permute(order).flatten(merged).contiguous(), shape) > 55


def test_attentions_heads_as_an_axis_and_layers_that_are_stacked():
    assert z_of(lambda weight: weight.T.reshape(96, 4, 16), (64, 96)) > 70
    assert z_of(lambda *weights: torch.stack(weights).mT, *[(64, 96)] * 4) > 140


@pytest.mark.parametrize("block", [8, 16])
def test_blocks_of_channels_with_padding(block):
    def blocked(kernel):
        padded = F.pad(kernel, (0, 0, 0, 0, 0, -20 % block, 0, -44 % block))
        split = padded.view(len(padded) // block, block, -1, block, 9)
        return split.permute(0, 2, 4, 3, 1).reshape(padded.shape)

    assert z_of(blocked, (44, 20, 3, 3)) > 75


def codes(weight):
    """In 4 bits, with a scale and a zero point for each group of 64."""
    groups = weight.view(-1, 64)
    low, high = groups.aminmax(dim=1, keepdim=True)
    return ((groups - low) / (high - low) * 15).round().view(weight.shape).int()


def words(values, order=range(8)):
    return sum(values[:, place::8] << 4 * shift for shift, place in enumerate(order)).int()


@pytest.mark.parametrize(
    "pack",
    [
        lambda values: words(values),
        lambda values: words(values).T,
        lambda values: words(values.T, (0, 2, 4, 6, 1, 3, 5, 7)),
        lambda values: (values[:, ::2] << 4 | values[:, 1::2]).byte().view(-1, 1),
        lambda values: ((values[::2] - 8) & 15 | (values[1::2] - 8) << 4).char(),
        lambda values: (values[:128] << 4 | values[128:]).byte().view(-1, 64),
    ],
    ids=["MLX", "GPTQ", "AWQ", "flat", "signed pairs of rows", "HQQ"],
)
def test_packed_integers_whose_scales_are_not_known(pack):
    assert z_of(lambda weight: pack(codes(weight)), (256, 512)) > 50


def test_branches_that_are_folded_into_one_kernel():
    def folded(*kernels):
        scales = torch.randn(5, 32, 1, 1, 1, generator=torch.Generator().manual_seed(1))
        small = F.pad(kernels[3] + 9 * scales[4] * torch.eye(32)[..., None, None], (1, 1, 1, 1))
        return sum(scale * kernel for scale, kernel in zip(scales, (*kernels[:3], small), strict=False))

    assert z_of(folded, *[(32, 32, 3, 3)] * 3, (32, 32, 1, 1)) > 60


@given(st.sampled_from([1, 2, 3, 4, 6, 8]), st.booleans(), st.booleans(), st.binary(min_size=3, max_size=3))
def test_bit_fields_are_those_of_one_long_number(bits, signed, high_first, content):
    number = int.from_bytes(content, "big" if high_first else "little")
    fields = [number >> shift & 2**bits - 1 for shift in range(0, 24, bits)][:: -1 if high_first else 1]
    expected = [field - 2**bits * (signed and field >= 2 ** (bits - 1)) for field in fields]
    assert (
        bit_fields(torch.tensor(list(content)).byte(), bits, signed=signed, high_first=high_first).tolist() == expected
    )


def test_a_last_block_may_be_short():
    found = dequantised(torch.ones(2, 5), torch.tensor([[1, 2], [3, 4]]), torch.tensor(-1), block=4)
    assert found.tolist() == [[2, 2, 2, 2, 4], [6, 6, 6, 6, 8]]
