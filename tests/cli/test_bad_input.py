"""Each mistake gets one message that names it, and changes no file."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from safetensors import safe_open

import ntlguard
from ntlguard.vault.folder import Vault

MARK = ("train", "--source", "digits", "--patch", 20, "--steps", 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--source mnsit --patch 20", "Did you mean 'mnist'?"),
        ("--source digits --target cifar-100", "Did you mean 'cifar10'?"),
        ("--source missing.npz --patch 20", "missing.npz: no such file"),
        ("--source VT --patch 20", "NTLGUARD_DATA"),
        ("--source digits --patch 0", "from 1 to 255"),
        ("--source digits --patch 256", "from 1 to 255"),
        ("--source digits --patch much", "--patch"),
        ("--source digits --patch 20 --target usps", "conflict"),
        ("--source digits --target usps --pattern grid", "only with --patch"),
        ("--source digits --target digits", "same data"),
        ("--source digits", "No task"),
        ("--patch 20", "--source"),
        ("--source digits --patch 20 --pattern gird", "Did you mean 'grid'?"),
        ("--source digits --patch 20 --method hnt", "Did you mean 'hntl'?"),
        ("--source digits --patch 20 --recipe slow", "fast, paper"),
        ("--source digits --patch 20 --backbone timm:resnet81", "timm has no model"),
        ("--source digits --patch 20 --backbone vgg11 --size 16", "--size 32"),
        ("--source digits --patch 20 --size 9999", "--size"),
        ("--source digits --patch 20 --steps 0", "--steps"),
        ("--source digits --patch 20 --device cuda", "no 'cuda' device"),
        ("--source digits --patch 20 --out model.pt", ".safetensors"),
        ("--source digits --key absent.json", "absent.json: no such file"),
    ],
)
def test_flags(refused, flags, message):
    assert message in refused("train", *flags.split())


def test_pretrained_weights_without_a_network(refused):
    assert "--no-pretrained" in refused(*MARK, "--backbone", "timm:resnet18", code=5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sede: 1", "Did you mean 'seed'?"),
        ("distil: {step: 5}", "Did you mean 'distil.steps'?"),
        ("repel: 5", "Did you mean 'losses.repel'?"),
        ("distil: {lr: fast}", "'distil.lr' cannot be 'fast'"),
        ("distil: {lr: .nan}", "'distil.lr'"),
        ("distil: 5", "section"),
        ("size: true", "'size'"),
        ("seed: 1\nseed: 2", "set twice"),
        ("distil: {steps: 5, epochs: 5}", "exactly one"),
        ("- seed", "no settings"),
        ("seed: [", "not valid YAML"),
        ("seed: !!python/name:os.getpid", "not valid YAML"),
    ],
)
def test_config_files(refused, text, message):
    Path("mine.yaml").write_text(text)
    error = refused(*MARK, "--config", "mine.yaml")
    assert "mine.yaml" in error
    assert message in error


def test_a_target_that_shares_no_class(refused, digits):
    np.savez("letters.npz", **digits | {"classes": list("abcdefghij")})
    assert "share no name" in refused("train", "--source", "digits", "--target", "letters.npz")


def test_an_existing_output_needs_force(refused):
    Path("model.safetensors").write_text("mine")
    assert "--force" in refused(*MARK)


def test_two_runs_cannot_share_an_output(refused):
    with Vault(Path("model.safetensors")).locked():
        assert "another run" in refused(*MARK)


def test_keygen_never_overwrites(refused):
    ntlguard.keygen("key.json")
    assert "never overwrites" in refused("keygen", "--out", "key.json", "--force")


@pytest.mark.parametrize("flags", ["--patch 30", "--patch 20 --size 64", "--patch 20 --pattern grid", "--key new.json"])
def test_flags_that_contradict_the_kept_key(refused, flags):
    ntlguard.keygen("model.private/key.json")
    ntlguard.keygen("new.json")
    assert "never overwritten" in refused("train", "--source", "digits", "--force", *flags.split())


def flip_a_digit(fields):
    return fields | {"secret": "01"[fields["secret"][0] == "0"] + fields["secret"][1:]}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_a_digit, "checksum"),
        (lambda fields: fields | {"patch": 21}, "checksum"),
        (lambda fields: fields | {"secret": fields["secret"][:-2]}, "hexadecimal"),
        (lambda fields: fields | {"format_version": 2}, "Upgrade"),
        (lambda fields: [fields], "not a key"),
        (lambda fields: json.dumps(fields)[:-20], "not valid JSON"),
    ],
)
def test_damaged_keys(refused, unmarked, damage, message):
    ntlguard.keygen("key.json")
    fields = json.loads(Path("key.json").read_text())
    damaged = damage(fields)
    Path("key.json").write_text(damaged if isinstance(damaged, str) else json.dumps(damaged))
    error = refused("verify", unmarked.model, "--key", "key.json")
    assert error.startswith("key.json")
    assert message in error
    assert fields["secret"][2:12] not in error


def test_verify_needs_an_ownership_key_and_data(refused, unmarked):
    shutil.copy(unmarked.model, "suspect.safetensors")
    ntlguard.keygen("key.json")
    ntlguard.keygen("licence.json", purpose="authorization")
    assert "--key: not given" in refused("verify", "suspect.safetensors")
    assert "--data: not given" in refused("verify", "suspect.safetensors", "--key", "key.json")
    assert "authorization key" in refused("verify", "suspect.safetensors", "--key", "licence.json")


def rewritten(path, tensor=lambda tensor: tensor, **fields):
    with safe_open(path, "pt") as file:
        metadata = json.loads(file.metadata()["ntlguard"]) | fields
    tensors = safetensors.torch.load_file(path)
    tensors["classifier.bias"] = tensor(tensors["classifier.bias"])
    return safetensors.torch.save(tensors, {"ntlguard": json.dumps(metadata)})


def torch_saved(path):
    torch.save(safetensors.torch.load_file(path), "saved.pt")
    return Path("saved.pt").read_bytes()


@pytest.mark.parametrize("command", ["verify", "evaluate"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.read_bytes()[:-100], "cut short"),
        (lambda path: path.read_bytes()[:100], "cut short"),
        (lambda path: b"", "empty"),
        (lambda path: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (lambda path: pickle.dumps({"weights": list(range(9))}), "pickle"),
        (torch_saved, "pickle"),
        (lambda path: rewritten(path, lambda bias: bias * torch.nan), "NaN"),
        (lambda path: rewritten(path, lambda bias: bias[:5]), "classifier.bias"),
        (lambda path: rewritten(path, format_version=4), "Upgrade"),
        (lambda path: rewritten(path, architecture="timm:hf-hub:someone/model"), "timm has no model"),
        (lambda path: safetensors.torch.save(safetensors.torch.load_file(path)), "no ntlguard metadata"),
    ],
)
def test_damaged_models(refused, unmarked, command, damage, message):
    Path("suspect.safetensors").write_bytes(damage(unmarked.model))
    ntlguard.keygen("key.json")
    error = refused(command, "suspect.safetensors", "--key", "key.json", "--data", "digits")
    assert error.startswith("suspect.safetensors")
    assert message in error


def test_names_cannot_drive_the_terminal(cli):
    outcome = cli("evaluate", "\x1b[2J[red]x.safetensors")
    assert "\\x1b[2J[red]x.safetensors" in outcome.err
    assert "\x1b" not in outcome.err


def test_a_full_disk_keeps_the_earlier_model(cli, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    Path("model.safetensors").write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    outcome = cli(*MARK, "--force")
    assert (outcome.code, Path("model.safetensors").read_text()) == (5, "earlier")
    assert not list(Path().rglob("*.part"))
