"""An archive for an outside expert gives the same verdict again, and no other."""

import contextlib
import hashlib
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from serving import scorer, serving

import ntlguard
from ntlguard.vault.keys.key import read_key
from ntlguard.vault.keys.noise import Noise
from ntlguard.verification.bundle.format import MAC, mac

KEY = "marked.private"


def essence(result):
    return result.model_dump(include={"verdict", "p_value", "evidence", "leaked_by", "accuracy", "asked", "effect"})


def members(path="case.zip"):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(changes, *, tidy=False):
    """With `tidy`, the key's holder makes the manifest and its MAC fit."""
    files = {name: it for name, it in (members() | changes).items() if it is not None}
    if tidy:
        manifest = json.loads(files["bundle.json"])
        manifest["files"] = {name: hashlib.sha256(files[name]).hexdigest() for name in manifest["files"]}
        files["bundle.json"] = json.dumps(manifest).encode()
        files[MAC] = mac(read_key(Path(KEY, "key.json")), files["bundle.json"])
    with zipfile.ZipFile("other.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return "other.zip"


@pytest.fixture
def leaked(vendor):
    ntlguard.issue("marked.safetensors", to="Honest & Co")
    return ntlguard.issue("marked.safetensors", to="Leaky").copies[0].file


def test_a_file_is_judged_again_without_the_suspect_or_the_data(leaked, source, authority, tmp_path_factory):
    with serving(authority.reply) as (address, _):
        date = ntlguard.timestamp("marked.claim.json", tsa=address).timestamp
    first = ntlguard.verify(leaked, key=KEY, data=shutil.copy(source, "own.npz"), bundle="case.zip")
    files, key = members(), read_key(Path(KEY, "key.json"))
    assert json.loads(files["bundle.json"])["digests"]["file"] == hashlib.sha256(leaked.read_bytes()).hexdigest()
    assert {"README.txt", "report.html", "claim.json", "claim.tsr", "answers.jsonl"} < files.keys()
    seed = Noise.of(key, json.loads(files["claim.json"])["salt"]).seed
    secrets = (key.secret_bytes, key.secret_bytes.hex().encode(), seed, seed.hex().encode(), b"Honest")
    assert not any(secret in content for content in files.values() for secret in secrets)
    ntlguard.issue("marked.safetensors", to="A later one")
    vault = shutil.move(KEY, tmp_path_factory.mktemp("expert") / "theirs")
    for path in (leaked, "own.npz", "marked.safetensors", "marked.claim.json", "marked.claim.tsr"):
        os.remove(path)
    again = ntlguard.verify("case.zip", key=vault, tsa_root=authority.root)
    assert essence(again) == essence(first) and again.leaked_by[0].customer == "Leaky"
    assert (again.claim.timestamp, again.replayed, again.warnings) == (date, True, [])
    Path(vault, "ledger.jsonl").unlink()
    blind = ntlguard.verify("case.zip", key=vault, tsa_root=authority.root)
    assert (blind.verdict, blind.leaked_by) == ("owned", []) and "cannot be named" in blind.warnings[0]


@pytest.mark.slow
def test_a_service_that_varies_and_has_a_token(trained, monkeypatch):
    answer, key = scorer(trained[0] / "model.safetensors"), trained[0] / "model.private"
    monkeypatch.setenv("NTLGUARD_TOKEN", "open-sesame")
    with serving(lambda it: int(answer(it.body).argmax()) if len(requests) % 97 else None) as (address, requests):
        first = ntlguard.verify(address + "?key={token}", key=key, bundle="case.zip")
    files = members()
    assert {it.body for it in requests} == {it for name, it in files.items() if name.startswith("queries/")}
    assert not any(b"open-sesame" in content for content in files.values())
    assert first.verdict == "owned" and essence(ntlguard.verify("case.zip", key=key)) == essence(first)


@pytest.mark.slow
def test_a_function_that_fails_late(trained):
    model, key, asked = ntlguard.load(trained[0] / "model.safetensors"), trained[0] / "model.private", []

    def labels(images):
        asked.extend(images)
        assert len(asked) < 8300
        return model(torch.tensor(images).permute(0, 3, 1, 2)).argmax(1)

    first = ntlguard.verify(labels, key=key, bundle="case.zip")
    assert first.missing and essence(ntlguard.verify("case.zip", key=key)) == essence(first)


def test_an_innocent_stays_innocent_whatever_the_bundle_says(leaked, unmarked):
    assert ntlguard.verify(unmarked.model, key=KEY, max_queries=300, bundle="case.zip").verdict == "no-evidence"
    lie = members()["bundle.json"].replace(b"no-evidence", b"owned")
    found = ntlguard.verify(rewritten({"bundle.json": lie}, tidy=True), key=KEY)
    assert found.verdict == "no-evidence" and "do NOT give" in found.warnings[0]


def test_bad_bundles_and_flags(leaked, refused, unmarked, tmp_path, tmp_path_factory):
    ntlguard.verify(leaked, key=KEY, bundle="case.zip")
    files = members()
    one, two, *_ = (name for name in files if name.startswith("queries/"))
    for changes, tidy, words in (
        ({"answers.jsonl": files["answers.jsonl"][:-9]}, False, "not the file"),
        ({"answers.jsonl": files["answers.jsonl"][:-9]}, True, "cannot be read"),
        ({"suspect.safetensors": unmarked.model.read_bytes()}, True, "another digest"),
        ({"claim.json": files["claim.json"].replace(b"Alice", b"Eve")}, True, "not the claim"),
        ({one: files[two]}, False, "not the picture"),
        ({one: b"junk"}, False, "altered"),
        ({"report.html": None}, False, "lacks report.html"),
        ({"bundle.json": b'{"format_version": 99}'}, False, "Upgrade"),
    ):
        assert words in refused("verify", rewritten(changes, tidy=tidy), "--key", KEY)
    Path("other.zip").write_bytes(Path("case.zip").read_bytes()[:5000])
    assert "cut short" in refused("verify", "other.zip", "--key", KEY)
    assert "holds no key" in refused("verify", "case.zip")
    assert "fixed" in refused("verify", "case.zip", "--key", KEY, "--data", "digits")
    assert "another key" in refused("verify", "case.zip", "--key", ntlguard.keygen("other.json").key)
    alone = shutil.copy(f"{KEY}/key.json", tmp_path_factory.mktemp("alone"))
    with contextlib.chdir(Path(alone).parent):
        assert "private folder" in refused("verify", shutil.copy(tmp_path / "case.zip", "."), "--key", alone)
    assert "--force" in refused("verify", leaked, "--key", KEY, "--bundle", "case.zip")
    assert "no bundle" in refused("verify", leaked, "--key", KEY, "--bundle", f"{KEY}/key.json", "--force")
    assert "--data" in refused("verify", leaked, "--key", KEY, "--bundle", "new.zip", "--data", "missing/")


def test_a_full_disk_loses_the_bundle_and_not_the_verdict(leaked, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full)
    found = ntlguard.verify(leaked, key=KEY, bundle="out/case.zip")
    assert (found.verdict, found.bundle, os.listdir("out")) == ("owned", None, []) and "NO bundle" in found.warnings[0]
