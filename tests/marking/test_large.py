"""What only a large model meets, with the sizes at which that starts brought down."""

import hashlib
import io
import math
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pyrage
import pytest
import safetensors.torch
import torch
from conversions import convert
from conversions import onnx as to_onnx
from fixed_keys import key_of
from hypothesis import given
from hypothesis import strategies as st
from releases import EXAMPLE

import ntlguard
from ntlguard.formats.mapped import bytes_of
from ntlguard.vault.keys import leaks
from ntlguard.vault.keys.noise import BLOCK, FineNoise, Noise, SeekableNoise


@pytest.fixture
def large(monkeypatch, no_plots, seeded_keys):
    for name, value in {
        "formats.mapped.SMALLEST_MAPPED": 1,
        "formats.spool.MOST_IN_MEMORY": 0,
        "formats.spool.WORTH_THREADS": 0,
        "delivery.sealing.MOST_IN_MEMORY": 0,
        "evidence.weights.kind._LARGE": 1,
        "evidence.weights.embed.SLICE": 1000,
        "evidence.weights.detect.TWO_LOOKS": 1,
        "evidence.weights.detect._FIRST_LOOK": 2**15,
        "evidence.weights.detect._MOST_KEPT": 2**16,
        **{f"evidence.weights.{module}.SLAB": 2**14 for module in ("alignment", "detect", "residual")},
    }.items():
        monkeypatch.setattr(f"ntlguard.{name}", value)
    # Two workers, without PyTorch's own threads, which would spin beside the other tests.
    threads = SimpleNamespace(get_num_threads=lambda: 2, set_num_threads=lambda _: None)
    monkeypatch.setattr("ntlguard.formats.threads.torch", threads)


@pytest.fixture
def issued(large):
    torch.manual_seed(0)
    safetensors.torch.save_file(
        {f"{number}.weight": torch.randn(256, 256).bfloat16() for number in range(6)}, "m.safetensors"
    )
    ntlguard.mark("m.safetensors")
    return [ntlguard.issue("marked.safetensors", to=name, out="copies") for name in ("Bolt", "Acme")][1].copies[0].file


def verified(tensors):
    safetensors.torch.save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, "leak.safetensors")
    return ntlguard.verify("leak.safetensors", key="marked.private")


def test_the_first_look_settles_a_copy_and_both_looks_count(issued):
    found = ntlguard.verify(issued, key="marked.private")
    assert ([leak.customer for leak in found.leaked_by], found.coverage < 0.2) == (["Acme"], True)
    (row, *_), log10_e = found.evidence, 0.4342944819
    assert row.log10_p == pytest.approx(math.log10(2 * 3) - row.z**2 / 2 * log10_e, abs=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda tensor, original: torch.cat([original[:64], tensor[64:]]),
        lambda tensor, original: tensor[torch.randperm(256)] * torch.randn(256, 1),
        lambda tensor, original: torch.cat([torch.randn(64, 256), tensor[64:]]).T,
    ],
    ids=["first rows put back", "permuted", "first rows spoilt"],
)
def test_a_thief_who_dodges_the_first_look_meets_the_second(issued, change):
    original = safetensors.torch.load_file("m.safetensors")
    found = verified({name: change(own, original[name]) for name, own in safetensors.torch.load_file(issued).items()})
    assert ([leak.customer for leak in found.leaked_by], found.coverage > 0.7) == (["Acme"], True)


def test_innocents_get_the_whole_test_and_are_cleared(issued):
    original = safetensors.torch.load_file("m.safetensors")
    same, tuned = (
        verified(original),
        verified({name: own + 0.02 * torch.randn(256, 256) for name, own in original.items()}),
    )
    assert (same.matches_unmarked, same.coverage, tuned.verdict, tuned.coverage) == (True, 1, "no-evidence", 1)
    assert abs(tuned.evidence[0].z) < 5


def test_a_marked_model_and_a_copy_are_not_marked_again(issued, refused):
    assert "customer 'Acme'" in refused("mark", issued, "--out", "again.safetensors")
    assert "already marked" in refused(
        "mark", "marked.safetensors", "--key", "marked.private/key.json", "--out", "b.safetensors"
    )


def test_a_checkpoint_and_its_average_are_streamed_and_sealed(large, linear):
    state = linear.original.state_dict()
    torch.save({"model": state, "ema": {name: tensor.half() for name, tensor in state.items()}}, "m.pth")
    identity = pyrage.x25519.Identity.generate()
    made = ntlguard.issue(ntlguard.mark("m.pth").model, to="Acme", seal=str(identity.to_public()), out="copies")
    Path("open.pth").write_bytes(pyrage.decrypt(made.copies[0].file.read_bytes(), [identity]))
    assert torch.load("open.pth")["ema"].keys() == state.keys()
    assert ntlguard.verify("open.pth", key="marked.private", weights="ema").leaked_by[0].customer == "Acme"


def test_an_onnx_model_past_one_files_limit_keeps_its_data_beside_it(large, linear, monkeypatch):
    import onnxruntime

    monkeypatch.setattr("ntlguard.formats.onnx_file.MAX_ONNX_BYTES", 1000)
    made = ntlguard.mark(convert(to_onnx, linear.original, EXAMPLE, Path("model")))
    first, again = (ntlguard.issue(made.model, to="Acme", out="copies").copies[0] for _ in range(2))
    assert sorted(path.name for path in Path("copies").iterdir()) == ["acme.onnx", "acme.onnx.data"]
    assert again.sha256 == first.sha256 and first.file.stat().st_size < 20_000
    session = onnxruntime.InferenceSession(first.file)
    scores = session.run(None, {session.get_inputs()[0].name: EXAMPLE.numpy()})[0]
    assert torch.allclose(torch.tensor(scores), linear.original(EXAMPLE), atol=0.01)
    assert ntlguard.verify("copies", key=made.key).leaked_by[0].customer == "Acme"
    identity = pyrage.x25519.Identity.generate()
    sealed = ntlguard.issue(made.model, to="Bolt", seal=str(identity.to_public()), out="copies").copies[0].file
    with tarfile.open(fileobj=io.BytesIO(pyrage.decrypt(sealed.read_bytes(), [identity]))) as archive:
        assert (sealed.name, archive.getnames()) == ("bolt.onnx.tar.age", ["bolt.onnx", "bolt.onnx.data"])


def test_running_out_of_memory_is_no_damage_and_no_bug(linear, refused, monkeypatch):
    for error in (MemoryError(), RuntimeError("can't start new thread"), OSError(12, "Cannot allocate memory")):

        def fail(*arguments, error=error):
            raise error

        monkeypatch.setattr("ntlguard.formats.pytorch.map_file", fail)
        assert "out of memory" in refused("verify", linear.file, "--key", linear.key, code=5)


@given(
    st.integers(0, 2 * BLOCK),
    st.integers(1, BLOCK + 9),
    st.sampled_from([None, SeekableNoise, FineNoise]),
    st.booleans(),
)
def test_any_stretch_of_the_noise_is_that_part_of_the_whole(start, count, generator, is_customers):
    noise = Noise(b"seed").of_customer("Acme") if is_customers else Noise(b"seed")
    noise = noise.drawn_by(generator) if generator else noise
    assert noise.stretch("weights", "a", start, count).equal(noise.draw("weights", "a", start + count + 5)[start:-5])


def test_the_seekable_noise_is_frozen_and_differs_by_name_and_customer():
    own = Noise(bytes(32)).drawn_by(SeekableNoise)
    drawn = [
        own.draw("weights", "a", 10**5),
        own.draw("weights", "b", 10**5),
        own.of_customer("Acme").draw("weights", "a", 10**5),
    ]
    assert torch.stack(drawn).cov().allclose(torch.eye(3), atol=0.02)
    assert (
        hashlib.sha256(bytes_of(torch.stack(drawn))).hexdigest()
        == "939d46522e810f19a341b409a6a78f1248dcfda2c123fe1aad9a378d3039c524"
    )


@given(st.integers(0, 20_000), st.integers(0, 6), st.randoms(use_true_random=True))
def test_a_key_is_found_wherever_it_lies_among_weights(place, spelling, draw):
    key = key_of(bytes(range(7, 39)), size=32)
    secrets = [*leaks._spellings(key.secret_bytes), b'"secret": "' + b"aB3" * 21 + b'f"']
    weights = draw.randbytes(20_000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(leaks, "_BLOCK", 4096)
        assert leaks.holds_key([weights, weights[:place] + secrets[spelling] + weights[place:]], [key])
        assert not leaks.holds_key([weights, weights], [key])
