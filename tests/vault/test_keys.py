"""Pattern version 1 is frozen. If a vector here fails, the code is wrong: never change the vector."""

import hashlib
import json
from pathlib import Path

import pytest
import torch
from fixed_keys import key_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ntlguard
from ntlguard.vault.keys.claim import make_claim
from ntlguard.vault.keys.key import read_key
from ntlguard.vault.keys.patterns import add_patch, grid, near_misses, ownership_tiles, random_tiles, render, stamp_tile

KEY = key_of(bytes(range(32)))


def signs(tile):
    return ["".join("+" if value > 0 else "-" for value in channel.flatten()) for channel in tile]


def by_the_rule(stream):
    draws = [int.from_bytes(stream[4 * i : 4 * i + 4], "big") for i in range(48)]
    lowest = [sorted(range(16), key=draws[start : start + 16].__getitem__)[:8] for start in (0, 16, 32)]
    return ["".join("+" if cell in chosen else "-" for cell in range(16)) for chosen in lowest]


def test_tile_vectors():
    tiles = ownership_tiles(KEY)
    assert tiles.shape == (512, 3, 4, 4)
    assert signs(tiles[0]) == ["--+--++-+-++-+-+", "---+++++++--+---", "----++--++++-++-"]
    assert signs(tiles[511]) == ["+++-+--+---+-++-", "-+--++--++-+--++", "-++-++---+--++-+"]


@pytest.mark.parametrize(
    ("size", "value", "digest"),
    [
        (16, 1, "d9059ce142b6825ce500a48f"),
        (28, 15, "6e39c4f953a4885eb946c22d"),
        (32, 20, "e11ea4394de97cef4dfdf155"),
        (64, 20, "a8b9d8059d8ac2e143bd1fd5"),
        (224, 255, "434279609128dcaf1e7d6b3e"),
    ],
)
def test_patched_image_vectors(size, value, digest):
    ramp = (torch.arange(3 * size * size) % 256).view(3, size, size).float()
    patched = add_patch(ramp, render(ownership_tiles(KEY)[:16], size, value))
    assert hashlib.sha256(patched.byte().numpy().tobytes()).hexdigest().startswith(digest)


@given(st.binary(min_size=32, max_size=32), st.integers(0, 511))
def test_tiles_follow_the_documented_rule(secret, number):
    stream = hashlib.shake_256(b"ntlguard/pattern/1/ownership\0" + secret).digest(512 * 192)[number * 192 :]
    assert signs(ownership_tiles(key_of(secret))[number]) == by_the_rule(stream)


@given(st.integers(16, 100), st.integers(1, 255))
def test_a_patch_has_rms_of_half_its_value(size, value):
    assert float(render(ownership_tiles(KEY)[0], size, value).square().mean().sqrt()) == pytest.approx(value / 2)


def test_stamp_vector():
    assert signs(stamp_tile(KEY)) == ["++--+-++--+--+-+", "--+-++-+--+-+++-", "++-+-++-+---+--+"]


@given(st.binary(min_size=32, max_size=32))
def test_the_stamp_follows_the_documented_rule(secret):
    stream = hashlib.shake_256(b"ntlguard/pattern/1/authorization\0" + secret).digest(192)
    assert signs(stamp_tile(key_of(secret))) == by_the_rule(stream)


@given(st.binary(min_size=32, max_size=32))
def test_a_near_miss_is_balanced_and_never_the_stamp(secret):
    tile = stamp_tile(key_of(secret))
    misses = near_misses(tile, 200)
    assert (misses.sum((2, 3)) == 0).all()
    assert (misses != tile).sum((2, 3)).unique().tolist() == [2, 4, 6]


def test_the_grid_is_the_papers():
    patch = grid(4, 20)
    assert patch[0].tolist() == [[20, 20, 20, 20], [20, 0, 20, 0], [20, 20, 20, 20], [20, 0, 20, 0]]
    assert not patch[1:].any()
    assert float(patch.square().mean().sqrt()) == 10


def test_decoys_are_balanced_like_marks():
    for tiles in (random_tiles(100, torch.device("cpu")), ownership_tiles(KEY)):
        assert (tiles.abs() == 1).all()
        assert not tiles.sum((2, 3)).any()


def test_a_key_does_not_print_its_secret():
    assert KEY.secret.get_secret_value() not in f"{KEY} {KEY!r} {KEY.model_dump()} {KEY.model_dump_json()}"


def test_a_claim_binds_the_key_and_the_model():
    keys = KEY, key_of(bytes(32)), KEY.model_copy(update={"patch": 21}), KEY.model_copy(update={"size": 64})
    assert len({make_claim(key, digit * 64).commitment for key in keys for digit in "ab"}) == 8


@pytest.mark.parametrize("change", [{"salt": "c" * 64}, {"tests": ["weights"]}, {"owner": "Eve"}, {"owner": None}])
def test_a_claim_binds_its_reference_its_tests_and_its_owner(change):
    claim = make_claim(KEY, "a" * 64, "b" * 64, ["weights", "scores"], "Zo\u00eb")
    assert claim.model_copy(update={"owner": "Zoe\u0308"}).is_opened_by(KEY)
    assert not claim.model_copy(update=change).is_opened_by(KEY)


def test_the_fields_of_key_version_1_are_frozen():
    """The checksum and every claim hash them all."""
    assert list(KEY.revealed()) == [
        "format_version",
        "purpose",
        "secret",
        "pattern",
        "pattern_version",
        "patch",
        "size",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_survives_an_editor(encoding):
    path = ntlguard.keygen("key.json").key
    key = read_key(path)
    text = json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert read_key(path) == key


def test_keygen_writes_a_key_and_a_preview_that_does_not_depend_on_it(cli):
    for name in ("one", "two"):
        torch.manual_seed(0)
        outcome = cli("keygen", "--out", f"{name}.json", "--patch", 30, "--size", 64, "--preview", f"{name}.png")
        assert outcome.code == 0
    one, two = read_key(Path("one.json")), read_key(Path("two.json"))
    assert (one.patch, one.size) == (30, 64)
    assert one != two
    assert one.secret.get_secret_value() not in outcome.out + outcome.err
    assert Path("one.png").read_bytes() == Path("two.png").read_bytes()
    assert Image.open("one.png").width > 500
