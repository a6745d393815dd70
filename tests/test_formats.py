"""Files that a release wrote must open in every later one. Add a folder per format version, and never change one.

The models' weights repeat, so that they compress to a few kilobytes.
"""

import hashlib
import json
import lzma
from pathlib import Path

import pytest
import torch

import ntlguard
from ntlguard.keys.key import read_key
from ntlguard.keys.patterns import add_patch, ownership_tiles, render, stamp_patch
from ntlguard.models.file import read_model

RAMP = (torch.arange(3 * 32 * 32) * 7 % 256).view(1, 3, 32, 32).float()
WIDE = (torch.arange(3 * 45 * 70) * 7 % 256).view(1, 3, 45, 70).byte()


def each_folder_with(name):
    folders = sorted(path.parent for path in Path(__file__).parent.glob(f"formats/v*/{name}"))
    assert folders
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def unpacked(folder, name):
    path = Path(f"{name}.safetensors")
    path.write_bytes(lzma.decompress((folder / f"{path}.xz").read_bytes()))
    return path


@each_folder_with("expected.json")
def test_models_give_the_same_logits(folder):
    for name, logits in expected(folder)["logits"].items():
        model = read_model(unpacked(folder, name))
        assert list(model.spec.classes) == expected(folder)["classes"]
        assert model(RAMP)[0].tolist() == pytest.approx(logits, rel=1e-3, abs=1e-3)
    for name, logits in expected(folder).get("wide_logits", {}).items():
        assert ntlguard.load(f"{name}.safetensors")(WIDE)[0].tolist() == pytest.approx(logits, rel=5e-3, abs=5e-3)


@each_folder_with("key.json")
def test_the_key_gives_the_same_patches(folder):
    key = read_key(folder / "key.json")
    patched = add_patch(RAMP, render(ownership_tiles(key), key.size, key.patch))
    assert hashlib.sha256(patched.byte().numpy().tobytes()).hexdigest() == expected(folder)["patched_sha256"]


@each_folder_with("authorization-key.json")
def test_the_authorization_key_gives_the_same_stamp(folder):
    stamped = add_patch(RAMP, stamp_patch(read_key(folder / "authorization-key.json")))
    assert hashlib.sha256(stamped.byte().numpy().tobytes()).hexdigest() == expected(folder)["stamped_sha256"]


@each_folder_with("compact.claim.json")
def test_the_key_opens_the_claim(folder, source):
    model = unpacked(folder, "compact")
    result = ntlguard.verify(model, key=folder / "key.json", data=source, claim=folder / "compact.claim.json")
    assert result.claim.same_tensors
