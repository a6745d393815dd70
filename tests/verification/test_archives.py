"""Models inside apps, archives and folders. An archive may come from anybody."""

import gzip
import io
import os
import random
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from conversions import FOR_ANY_NETWORK, convert
from hypothesis import given
from hypothesis import strategies as st
from releases import EXAMPLE, verdict_on

import ntlguard
from ntlguard.core.digests import digest_at
from ntlguard.data.cache import cache_folder

pytestmark = [pytest.mark.xdist_group("conversions"), pytest.mark.usefixtures("no_plots")]
JUNK = {"classes.dex": random.Random(0).randbytes(9000), "res/layout.xml": b"<net />", "a.pt.txt": b"gato\n" * 999}


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            archive.writestr(name, data)
    return content.getvalue()


def tarred(members, mode="w"):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def saved(name, content):
    Path(name).write_bytes(content)
    return name


@pytest.fixture
def leak(convolutional):
    return convolutional.file.read_bytes()


@pytest.fixture
def other(linear):
    return safetensors.torch.save(linear.original.state_dict())


@pytest.mark.parametrize(
    "pack", [zipped, tarred, lambda files: tarred(files, "w:gz"), lambda files: tarred(files, "w:xz")]
)
def test_a_model_is_found_by_its_content_beside_another(convolutional, leak, other, pack):
    found = verdict_on(saved("app.apk", pack(JUNK | {"a.safetensors": other, "assets/logo.png": leak})), convolutional)
    assert (found.verdict, found.member, found.leaked_by[0].customer) == ("owned", "assets/logo.png", "Acme")
    assert found.suspect_sha256 == digest_at(Path("app.apk")) and not list(cache_folder().glob("unpacked-*"))
    assert "assets/logo.png" in found.report.read_text() and "unpacked-" not in found.report.read_text()


def test_a_member_with_a_librarys_usual_name_is_named_by_its_file(convolutional, leak):
    for name in ("model.pth", "assets/pytorch_model.bin"):
        assert verdict_on(saved("app.apk", zipped({name: leak})), convolutional).member == name


def test_each_model_is_another_chance(convolutional, leak, other):
    alone, three = ({"m": leak} | dict.fromkeys(names, other) for names in ("", "ab"))
    logs = [verdict_on(saved("a.zip", zipped(files)), convolutional).evidence[0].log10_p for files in (alone, three)]
    assert logs[1] - logs[0] == pytest.approx(0.477, abs=1e-3)


def test_archives_inside_archives_and_folders(convolutional, leak, cli):
    Path("dump").mkdir()
    saved("dump/app.xapk", zipped({"base.apk": zipped({"assets/m.gz": gzip.compress(leak)})}))
    assert verdict_on("dump", convolutional).member == "app.xapk/base.apk/assets/m.gz"
    assert "base.apk/assets/m.gz" in cli("verify", "dump/app.xapk", "--key", convolutional.key).out
    assert verdict_on(saved("model.pth.gz", gzip.compress(leak)), convolutional).verdict == "owned"


@pytest.mark.parametrize("name", ["OpenVINO, 16 bits", "Core ML package, 16 bits"])
def test_a_model_of_several_files_is_one_member(convolutional, name):
    Path("Payload").mkdir()
    file = convert(FOR_ANY_NETWORK[name], convolutional.copy, EXAMPLE, Path("Payload/m"))
    Path("Payload/m.onnx").unlink(missing_ok=True)
    found = verdict_on(shutil.make_archive("app", "zip", ".", "Payload"), convolutional)
    assert (found.member, found.evidence[0].log10_p) == (str(file), verdict_on(file, convolutional).evidence[0].log10_p)


def test_a_decoy_at_the_top_of_a_folder_hides_nothing(convolutional, leak, other):
    Path("repo/.hidden").mkdir(parents=True)
    saved("repo/model.safetensors", other)
    torch.save({"epoch": 3}, "repo/training_args.bin")
    assert (verdict_on("repo", convolutional).verdict, verdict_on("repo", convolutional).member) == (
        "no-evidence",
        None,
    )
    saved("repo/.hidden/real", leak)
    assert verdict_on("repo", convolutional).member == ".hidden/real"


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_name_that_is_taken_or_impossible_hides_nothing(convolutional, leak, other):
    for members in (
        [("m", other), ("m", leak)],
        [("m", leak), ("m", other)],
        [("a", b""), ("a/m", leak)],
        [("x" * 999, leak)],
    ):
        assert verdict_on(saved("a.zip", zipped(members)), convolutional).verdict == "owned"


@pytest.mark.parametrize(
    "unread",
    [
        lambda leak: {"model.pth": leak[:-5000]},
        lambda leak: {"model.tflite": bytes(byte ^ 0x5A for byte in leak[:9000])},
        lambda leak: {"m.mlmodelc/model.espresso.weights": leak[100:9000]},
        lambda leak: {"inner.zip": zipped({"m": leak[:9000]}, zipfile.ZIP_BZIP2)},
        lambda leak: {"inner.zip": zipped({"m": leak, "../x": b""})},
        lambda leak: {"1": zipped({"2": zipped({"3": zipped({"4": zipped({"m": leak})})})})},
    ],
    ids=["cut short", "encrypted", "another format", "another compression", "refused", "too deep"],
)
def test_what_could_not_be_read_is_not_cleared(convolutional, leak, other, unread, refused):
    found = verdict_on(saved("a.zip", zipped(unread(leak) | {"b": other})), convolutional)
    assert (found.verdict, "a.zip/" in found.reason, "unpacked-" in found.reason) == ("inconclusive", True, False)
    assert refused("verify", saved("b.zip", zipped(unread(leak))), "--key", convolutional.key).startswith("b.zip/")


def test_an_archive_with_other_models_is_cleared_and_one_with_none_is_refused(convolutional, other, refused):
    assert verdict_on(saved("a.whl", zipped(JUNK | {"a": other, "b": other})), convolutional).verdict == "no-evidence"
    assert "holds no model" in refused("verify", saved("b.whl", zipped(JUNK)), "--key", convolutional.key)
    assert "only 'verify' searches" in refused("mark", "a.whl")


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../x", "a/../../../x", "/x", "..\\x", "C:\\x"])
def test_a_member_that_leads_outside_is_refused(convolutional, leak, refused, pack, name):
    before = set(cache_folder().rglob("*"))
    message = refused("verify", saved("a", pack({"m": leak, name: b"1"})), "--key", convolutional.key)
    assert "would be written outside" in message and set(cache_folder().rglob("*")) == before


def test_a_link_in_a_tar_file_is_not_followed(convolutional, refused):
    with tarfile.open("a.tar", "w") as archive:
        link = tarfile.TarInfo("model.pth")
        link.type, link.linkname = tarfile.SYMTYPE, str(convolutional.file)
        archive.addfile(link)
    assert "holds no model" in refused("verify", "a.tar", "--key", convolutional.key)


def test_bombs_and_crowds_are_refused(convolutional, refused, monkeypatch):
    monkeypatch.setattr("ntlguard.formats.refusals.ANY_FILE_BYTES", 1000)
    zeros = bytes(2**23)
    for bomb in (zipped({"a": zeros}), gzip.compress(zeros), tarred({"a": zeros}, "w:bz2")):
        assert "more than the limit" in refused("verify", saved("bomb", bomb), "--key", convolutional.key)
    monkeypatch.setattr("ntlguard.formats.archives.MAX_MEMBERS", 2)
    assert "over 2 members" in refused("verify", saved("crowd", zipped(JUNK)), "--key", convolutional.key)


def test_a_private_folder_inside_an_archive_is_not_used(convolutional, leak):
    planted = {"m.pth": leak, "m.private/run.json": b"{", "m.private/claims/a.json": b"{"}
    assert verdict_on(saved("a.zip", zipped(planted)), convolutional).verdict == "owned"


def test_a_bundle_records_the_member_that_matched(convolutional, leak, other):
    first = verdict_on(saved("a.zip", zipped({"a": other, "m": leak})), convolutional, bundle="case.zip")
    again = verdict_on("case.zip", convolutional)
    assert (again.member, again.evidence[0].log10_p) == ("m", first.evidence[0].log10_p)


@given(st.sampled_from([zipped, tarred, lambda files: tarred(files, "w:gz")]), st.randoms(use_true_random=False))
def test_a_damaged_archive_is_searched_or_refused(convolutional, pack, draw):
    content = bytearray(pack({"a/b": zipped({"c": b"1"}), "d": b"2"}))
    for _ in range(3):
        content[draw.randrange(min(len(content), 1600))] = draw.randrange(256)
    with pytest.raises(ntlguard.InputError, match=r"^a\.zip"):
        verdict_on(saved("a.zip", content), convolutional)
    assert os.listdir() == ["a.zip"]
