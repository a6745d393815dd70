"""Pattern version 2, and the closing check behind a thief's filters."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from fixed_keys import key_of
from hypothesis import given
from hypothesis import strategies as st

import ntlguard
from ntlguard.attacks.inputs.notch import notched as without_tiles
from ntlguard.core.config.settings import Settings
from ntlguard.core.results.training import Check
from ntlguard.data.augment.filters import greyed
from ntlguard.data.geometry import grey
from ntlguard.data.pixels import Labelled
from ntlguard.training.protections import filters
from ntlguard.training.protections.advice import advice
from ntlguard.vault.keys.key import read_key, write_key
from ntlguard.vault.keys.patterns import MARKS, OwnershipPatches, add_patch, decoys, marks, notched
from ntlguard.vault.keys.waves import scale_at, without_band

FORMATS = Path(__file__).parents[1] / "formats/0.9.0"
secrets, sizes = st.binary(min_size=32, max_size=32), st.sampled_from([16, 28, 32, 64, 100, 224])


def rms(values):
    return float(values.square().mean().sqrt())


@pytest.mark.parametrize(("size", "digest"), json.loads((FORMATS / "patches.json").read_text()).items())
def test_the_patches_are_frozen(size, digest):
    key = read_key(FORMATS / "key.json").model_copy(update={"size": int(size)})
    patches = OwnershipPatches(key)[torch.tensor([0, 7, 8, 511])]
    assert hashlib.sha256(patches.to(torch.int8).numpy().tobytes()).hexdigest() == digest


def test_the_manual_is_enough_to_make_a_patch():
    key, size, (shortest, spacing, share) = key_of(bytes(range(32)), size=64), 64, (4.5, 24, 0.875)
    nodes = math.ceil(size / spacing) + 1
    stream = hashlib.shake_256(b"ntlguard/pattern/2/ownership\0" + key.secret_bytes).digest(12 * (4 + nodes**2))
    draws, patch = (np.frombuffer(stream, ">u4") / 2**32).reshape(3, -1), np.zeros((3, size, size))
    y, x = np.mgrid[:size, :size]
    for number, (_, own, octave, hue, *phases) in enumerate(draws):
        angle, wave = np.pi * (draws[0, 0] + (number + 0.8 * own) / 3), 0
        cycles = (y * np.sin(angle) + x * np.cos(angle)) / (shortest * 2**octave)
        for (row, column), phase in np.ndenumerate(np.reshape(phases, (nodes, nodes))):
            weight = (1 - abs(y / spacing - row)).clip(0) * (1 - abs(x / spacing - column)).clip(0)
            wave += weight * np.cos(2 * np.pi * (cycles + phase))
        colour = np.cos(2 * np.pi * (hue + np.arange(3) / 3))
        colour -= colour @ (0.299, 0.587, 0.114)
        patch += (1 + 1.25 * colour / np.sqrt(np.mean(colour**2)))[:, None, None] * wave
    assert np.array_equal(np.rint(patch * share * 10 / np.sqrt(np.mean(patch**2))), marks(key)[0].numpy())


@given(secrets, sizes)
def test_a_mark_has_its_strength_and_shows_in_grey_and_past_the_old_notch(secret, size):
    found = marks(key_of(secret, size=size))
    assert all(rms(it) == pytest.approx(10 * scale_at(size).share, rel=0.02) for it in found)
    assert rms(grey(found)) > 0.45 * rms(found)
    assert rms(without_tiles(128 + found, brightness=True) - 128) > 0.6 * rms(found)


def test_marks_are_drawn_as_controls_and_decoys_are():
    def spectrum(patches):
        return torch.fft.rfft2(patches).abs().square().mean((0, 1)).sum(0)

    keys = [OwnershipPatches(key_of(bytes([number]) * 32)) for number in range(60)]
    own, controls = (torch.cat([it[part] for it in keys]) for part in (slice(MARKS), slice(-MARKS, None)))
    torch.manual_seed(0)
    for other in (controls, decoys(2, 32, 20, own)):
        assert (spectrum(own) - spectrum(other)).abs().sum() < 0.1 * spectrum(own).sum()


def test_it_is_fainter_at_224_px_and_only_the_whole_band_removes_it():
    new, old = (marks(key_of(bytes(32), size=224, version=version)) for version in (2, 1))
    assert 20 * math.log10(rms(old) / rms(new)) > 5.9
    assert rms(notched(224, 4, 128 + new) - 128) > 0.7 * rms(new)
    assert rms(without_band(new, 224)) < 0.3 * rms(new)


def test_which_keys_get_it():
    assert read_key(ntlguard.keygen("new.json").key).pattern_version == 2
    assert read_key(ntlguard.keygen("stamp.json", purpose="authorization").key).pattern_version == 1


def test_a_key_with_tiles_trains_nothing_and_still_marks(source, unmarked, refused):
    write_key(Path("tiles.json"), key_of(bytes(32), size=16, version=1))
    assert "new key" in refused("train", "--source", source, "--patch", 20, "--key", "tiles.json")
    assert (
        ntlguard.verify(ntlguard.mark(unmarked.model, key="tiles.json", out="m.safetensors").model).verdict == "owned"
    )


def test_a_run_that_is_cut_short_says_so(source, without_noise):
    run = ntlguard.train(source, size=16, patch=20, steps=2)
    assert run.took is False and "Drop --steps" in run.advice[0]


@pytest.mark.parametrize(
    ("in_colour_alone", "needs_colour", "expected"), [(True, False, ["grey"]), (False, False, []), (True, True, [])]
)
def test_the_closing_check_names_a_filter_that_is_free(in_colour_alone, needs_colour, expected):
    key, labels = key_of(bytes(32), size=16), torch.arange(16) % 4
    images = (60.0 + 40 * labels).view(-1, 1, 1, 1) + torch.tensor([8.0, 0, -8]).view(3, 1, 1).expand(3, 16, 16)
    seen = (lambda it: it - grey(it)) if in_colour_alone else grey
    wanted = torch.nn.functional.normalize(seen(marks(key)).flatten(1))

    def model(pixels):
        rest = torch.nn.functional.normalize(seen(pixels - pixels.mean((2, 3), keepdim=True)).flatten(1), eps=10)
        answers = ((pixels.mean((1, 2, 3)) - 60) / 40).round().long()
        is_blind = needs_colour & (pixels[:, 0] == pixels[:, 2]).flatten(1).all(1)
        return torch.where(((rest @ wanted.T).amax(1) > 0.9) | is_blind, 0, answers)

    assert not model(add_patch(images, marks(key)[0])).any()
    found = list(filters.escapes(model, key, images, Labelled(images, labels), {"grey": {"grey": greyed}}))
    assert found == expected and filters.outlasts(found).passed == (not expected)


@pytest.mark.slow
def test_a_hardened_mark_that_a_filter_hides_did_not_take(trained, source, monkeypatch):
    monkeypatch.setattr(filters, "escapes", lambda *_, **__: iter(["JPEG 50"]))
    Path("still.yaml").write_text("disentangle: {lr: 1.0e-9}\ndistil: {lr: 1.0e-9, muon: 0, patch_boost: 1}")
    given = {"init": trained[0] / "model.safetensors", "key": trained[0] / "model.private/key.json"}
    run = ntlguard.train(source, patch=40, steps=1, config="still.yaml", **given)
    assert [it.name for it in run.checks if not it.passed] == ["hardened"]
    assert run.exit_code == 3 and "JPEG 50" in run.checks[-1].detail


@pytest.mark.parametrize(
    ("failed", "patch", "words"),
    [
        ("wrong-keys", 20, "lock.mined"),
        ("cost", 20, "losses.label"),
        ("hardened", 20, "--patch 31"),
        ("blocked", None, "differ too little"),
    ],
)
def test_a_failed_check_says_what_to_change(failed, patch, words):
    assert words in " ".join(advice([Check(name=failed, passed=False, detail="")], Settings(), patch))
    assert advice([Check(name=failed, passed=True, detail="")], Settings(), patch) == []


@pytest.mark.parametrize(("method", "setting"), [("hntl", "imprint.steps"), ("ntl", "distil.steps")])
def test_advice_names_the_phase_that_ran(method, setting):
    settings = Settings(method=method, front={"share": 0.5})
    assert setting in " ".join(advice([Check(name="blocked", passed=False, detail="")], settings, 20))
