"""The two-sided tests: their bound, and the thieves with a public base whom they catch."""

import math
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import ntlguard
from ntlguard.attacks.weights.spectrum import Tail, reshaped
from ntlguard.evidence.reference import Reference, ReferenceMetadata
from ntlguard.evidence.squares import clearest_subset
from ntlguard.evidence.tracing import Tracer
from ntlguard.evidence.weights import bands
from ntlguard.evidence.weights.bands import split_up, two_sided
from ntlguard.evidence.weights.detect import WeightsEvidence, residuals, weigh
from ntlguard.evidence.weights.embed import noised
from ntlguard.evidence.weights.gains import plan_noise
from ntlguard.evidence.weights.noise import against_the_signs, noise_for, row_sizes, unit_noise
from ntlguard.evidence.weights.shaping import Shaping
from ntlguard.vault.keys.noise import BLOCK, FineNoise, Noise, Stretch

NOISE = Noise(bytes(32))


@pytest.fixture(scope="module")
def shaped():
    """Its shaping is as awkward as a claimant could make it: both parts of one tensor's noise point the same way."""
    torch.manual_seed(0)
    tensors = {"a": torch.randn(24, 4, 3, 3), "b": torch.randn(40, 24), "fc.weight": torch.randn(3, 40)}
    shaping = {
        "a": Shaping.of(torch.linalg.qr(torch.randn(2, 19, 19)).Q, torch.rand(38) ** 4 * 30),
        "b": Shaping.of(torch.eye(24)[None], torch.ones(24)),
    }
    return Reference(about=plan_noise(tensors, "fc.weight", None), tensors=tensors, shaping=shaping)


def innocents(reference):
    """They know the reference, the shaping and the code."""
    torch.manual_seed(1)
    own, guess = reference.tensors, noised(reference, Noise(b"a guess"), 0.02)
    one_weight = {name: tensor.clone() for name, tensor in own.items()}
    one_weight["b"][0, 0] += 5
    tuned = {name: tensor + 0.1 * torch.randn_like(tensor) for name, tensor in own.items()}
    return {
        "a guess at the key": guess,
        "one weight carries all": one_weight,
        "a change of rank 1": {"b": own["b"] + 0.1 * torch.randn(40, 1) * torch.randn(24)},
        "a model, its average and its last state": {
            f"{name}.{number}": tensor + 1e-3 * number * torch.randn_like(tensor)
            for name, tensor in tuned.items()
            for number in range(4)
        },
    }


@pytest.mark.parametrize("work", [2**34, 0], ids=["split", "whole"])
def test_the_bound_holds_against_suspects_that_know_the_shaping(shaped, monkeypatch, work):
    monkeypatch.setattr(bands, "_MOST_WORK", work)
    draw = random.Random(0).randbytes
    for trick, suspect in innocents(shaped).items():
        parts = list(split_up(residuals(suspect, shaped)))
        assert len({part.place for part in parts}) == len(parts) > 0
        z = torch.tensor([two_sided(parts, FineNoise(draw(32))).z for _ in range(150)])
        for t in (1, 2, 4):  # There are two tests.
            assert (z >= math.sqrt(2 * t)).float().mean() <= 2 * math.exp(-t), trick


def test_each_test_is_a_projection_of_as_many_dimensions_as_it_counts(shaped):
    """That is all which the bound needs. It fails if two parts overlap, or if a part is counted short."""
    for suspect in innocents(shaped).values():
        for part in (part for part in split_up(residuals(suspect, shaped)) if part.values.numel() <= 120):
            shape = len(part.split.left), part.split.right.shape[1]
            units = torch.eye(math.prod(shape), dtype=torch.float64).view(-1, *shape)
            for found in zip(*(bands._onto(part.split, unit) for unit in units), strict=True):
                matrix = torch.stack([projection.values().flatten() for projection in found])
                assert matrix.allclose(matrix @ matrix.T, atol=1e-4)
                assert sum(projection.square for projection in found) == pytest.approx(found[0].dimensions)


@given(st.integers(1, 10**6), st.floats(1, 1e4))
def test_one_part_gets_the_z_of_its_bound(count, t):
    square = torch.tensor([count + 2 * math.sqrt(count * t) + 2 * t], dtype=torch.float64)
    assert clearest_subset(square, torch.tensor([count])) == (pytest.approx(math.sqrt(2 * t)), [0])


def test_choosing_among_parts_is_paid_for():
    alone = clearest_subset(torch.tensor([150.0]), torch.ones(1))[0]
    among, chosen = clearest_subset(torch.tensor([0.0] * 99 + [150]), torch.ones(100))
    assert (among**2 / 2, chosen) == (pytest.approx(alone**2 / 2 - 2 * math.log(100)), [99])


def test_a_shaping_whose_rows_would_share_signs_is_refused():
    with pytest.raises(ValueError, match="do not fit"):
        Shaping(torch.ones(1, 4, 4), torch.ones(4, 1, 1))


def test_r_is_the_transpose_of_the_noise(shaped):
    """Otherwise the test would look for the noise in the wrong place."""
    noise = noise_for(shaped, NOISE)
    for name in ("a", "b"):
        some, rows = torch.randn_like(shaped.tensors[name][5:]), slice(5, None)
        added = unit_noise(shaped, NOISE, name, rows).flatten(1) / row_sizes(shaped.tensors[name][rows])
        parts = against_the_signs(shaped, name, 5, some)
        dots = (part.flatten() @ noise.stretch("weights", *Stretch.of(place), part.numel()) for place, part in parts)
        assert float(sum(dots)) == pytest.approx(float(added.flatten() @ some.flatten().double()), rel=1e-3)


@pytest.fixture(scope="module")
def tuned():
    """A base, and a fine-tune of it whose change has a steep spectrum."""
    torch.manual_seed(0)
    base = {f"{number}.weight": torch.randn(64, 576) for number in range(4)}
    steep = torch.arange(1, 65) ** -2.0
    return base, {name: own + 0.02 * torch.randn(64, 64) * steep @ torch.randn(64, 576) for name, own in base.items()}


def cancelled(marked, base, tail, linear_z):
    def stolen(gain):
        torch.manual_seed(0)
        return {name: reshaped(marked[name], base[name], 0.25, tail._replace(gain=gain)) for name in marked}

    return stolen(brentq(lambda gain: linear_z(stolen(gain)), -3, 0, xtol=2e-3))


@pytest.mark.parametrize("version", [3, 5])
@pytest.mark.parametrize("tail", [Tail(), Tail(is_flat=True), Tail(drowned_in=0.1)], ids=["negated", "flat", "drowned"])
def test_a_thief_who_cancels_the_linear_z_is_caught(tuned, version, tail):
    base, own = tuned
    reference = Reference(about=ReferenceMetadata(format_version=version, marked=tuple(own)), tensors=own)
    noise = noise_for(reference, NOISE)
    stolen = cancelled(
        noised(reference, NOISE, 0.02), base, tail, lambda some: WeightsEvidence.of(residuals(some, reference), noise).z
    )
    found = weigh(stolen, reference, NOISE)
    assert abs(found.z) < 2 and found.proves
    assert weigh(stolen, reference, Noise(b"another")).p_value > 0.01


def test_that_thief_is_named_and_the_report_says_how(cli, tuned, seeded_keys, no_plots):
    base, own = tuned
    safetensors.torch.save_file(own, "mine.safetensors")
    made = ntlguard.mark("mine.safetensors")
    copies = {name: ntlguard.issue(made.model, to=name).copies[0].file for name in ("Acme", "Bolt", "Crane")}

    def verified(tensors):
        safetensors.torch.save_file(tensors, "leak.safetensors")
        return ntlguard.verify("leak.safetensors", key=made.key)

    leak = safetensors.torch.load_file(copies["Bolt"])
    found = verified(cancelled(leak, base, Tail(), lambda some: verified(some).evidence[0].z))
    assert (found.verdict, [leak.customer for leak in found.leaked_by]) == ("owned", ["Bolt"])
    assert abs(found.evidence[0].z) < 2 < 50 < found.evidence[0].z_bands
    assert "in bands" in cli("verify", "leak.safetensors", "--key", made.key, "--report", "page.html").out
    assert "or its opposite" in Path("page.html").read_text()


def test_a_customer_who_turns_half_their_noise_round_is_named():
    tracer, own = Tracer({"salt": ["a", "b"]}), NOISE.of_customer("b").draw("weights", "w", 2, BLOCK)
    residual = own * torch.tensor([[1], [-1]]) + 10 * torch.randn(2, BLOCK, generator=torch.Generator().manual_seed(0))
    tracer.look("weights", 1, [("w", residual)], SimpleNamespace(salt="salt"), NOISE, two_sided=True)
    assert [leak.customer for leak in tracer.leaks] == ["b"]


def test_a_projection_of_the_rows_hides_nothing_within_their_span(tuned):
    torch.manual_seed(0)
    own = {"a": tuned[1]["0.weight"].view(64, 64, 3, 3)}
    reference = Reference(about=ReferenceMetadata(format_version=5, marked=("a",)), tensors=own)
    kept = torch.linalg.qr(torch.randn(576, 200)).Q

    def z(tensors):
        projected = (tensors["a"].flatten(1) @ kept @ kept.T).view(64, 64, 3, 3)
        return weigh({"a": projected * (0.5 + torch.rand(64, 1, 1))}, reference, NOISE).z

    assert abs(z(own)) < 4 < 30 < z(noised(reference, NOISE, 0.005))
