"""Nothing that ships holds a key, or the unmarked value of a tensor that the release marks."""

import io
import json
import os
import pickle
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from small_models import layers

import ntlguard
from ntlguard.core.files import place_folder
from ntlguard.core.gitignore import keep_out_of_git
from ntlguard.formats.copies import WeightSearch
from ntlguard.vault.keys.key import read_key

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
FORMS = {
    "dictionary": lambda own: dict(own),
    "list": lambda own: list(own.values()),
    "flat": lambda own: torch.cat(
        [torch.zeros(7, dtype=own["l0.weight"].dtype), *(it.flatten() for it in own.values())]
    ),
    "shards": lambda own: [part.clone() for part in torch.cat([it.flatten() for it in own.values()]).chunk(7)],
    "stacked": lambda own: torch.stack(list(own.values())),
    "transposed": lambda own: {name: it.T.contiguous() for name, it in own.items()},
    "numpy": lambda own: {name: it.double().numpy() for name, it in own.items()},
    "numbers": lambda own: own["l2.weight"].tolist(),
    "saved": lambda own: saved(own),
    "int8": lambda own: {name: (it.float() * 30).round().to(torch.int8) for name, it in own.items()},
    "view": lambda own: torch.cat([it.flatten() for it in own.values()])[:3],
}


def saved(value):
    torch.save(value, content := io.BytesIO())
    return content.getvalue()


def shipped(place):
    return {path: path.read_bytes() for path in ([place] if place.is_file() else place.rglob("*")) if path.is_file()}


def assert_clean(place, own, key):
    """By brute force, and without the product's search: a row of each marked layer, in every dtype and spelling."""
    rows = [row for tensor in own.values() for row in (tensor[5], tensor[:, 5])]
    casts = [row.to(first).to(second) for row in rows for first in DTYPES for second in {first, torch.float64}]
    needles = [cast.contiguous().view(torch.uint8).numpy().tobytes() for cast in casts]
    needles += [needle.decode("latin-1").encode() for needle in needles]
    needles += [pickle.dumps(row.to(dtype).tolist(), 2)[10:200] for row in rows for dtype in DTYPES]
    needles += [(row.to(dtype).float() * 30).round().char().numpy().tobytes() for row in rows for dtype in DTYPES]
    needles.append(read_key(key).secret.get_secret_value().encode())
    assert [path for path, content in shipped(place).items() if any(needle in content for needle in needles)] == []


@settings(max_examples=30)
@given(
    form=st.sampled_from(sorted(FORMS)),
    dtype=st.sampled_from(DTYPES),
    names=st.lists(
        st.sampled_from(["optimizer", "ema", "state", "é", 3]) | st.text(max_size=6), min_size=1, max_size=3
    ),
    protocol=st.sampled_from([2, 4]),
    in_folder=st.booleans(),
)
def test_a_hidden_copy_is_marked_or_refused(form, dtype, names, protocol, in_folder):
    os.chdir(tempfile.mkdtemp(dir="."))
    own = layers()
    hidden = FORMS[form]({name: tensor.to(dtype, copy=True) for name, tensor in own.items()})
    for name in names:
        hidden = {name: hidden}
    Path("m").mkdir()
    model = Path("m/pytorch_model.bin")
    torch.save({"state_dict": own, "more": hidden}, model, pickle_protocol=protocol)
    try:
        made = ntlguard.mark(model.parent if in_folder else model)
    except ntlguard.InputError as error:
        assert "would ship unmarked" in error.cause and form not in ("dictionary", "list")
        assert os.listdir() == ["m"]
    else:
        marked = {name: own[name] for name in ("l1.weight", "l2.weight", "l3.weight")}
        for place in (made.model, ntlguard.issue(made.model, to="Acme").copies[0].file):
            assert_clean(place, marked, made.key)
    finally:
        os.chdir("..")


@settings(max_examples=15)
@given(
    name=st.sampled_from(["best", "LICENSE", "notes.txt", "w.json", "spiece.model", "1_Pooling/model.safetensors"]),
    form=st.sampled_from(["saved", "raw", "text", "key", "secret", "zipped"]),
)
def test_a_folder_ships_no_hidden_file(name, form):
    os.chdir(tempfile.mkdtemp(dir="."))
    own, key = layers(), ntlguard.keygen("key.json").key
    Path("m/1_Pooling").mkdir(parents=True)
    save_file(own, "m/model.safetensors")
    Path("m/modules.json").write_text('[{"path": "1_Pooling"}]')
    with zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("weights", own["l2.weight"].numpy().tobytes())
    content = {
        "saved": saved(own),
        "raw": b"abc" + own["l2.weight"].half().numpy().tobytes(),
        "text": json.dumps(own["l2.weight"].tolist()).encode(),
        "key": key.read_bytes(),
        "secret": b"remember " + read_key(key).secret.get_secret_value().encode(),
        "zipped": zipped.getvalue(),
    }[form]
    Path("m", name).write_bytes(content)
    try:
        made = ntlguard.mark("m", key=key)
    except ntlguard.InputError:
        assert not Path("marked").exists()
    else:
        assert sorted(path.name for path in shipped(made.model)) == ["model.safetensors", "modules.json"]
    finally:
        os.chdir("..")


@pytest.mark.parametrize("optimiser", [torch.optim.AdamW, torch.optim.SGD])
def test_a_checkpoint_with_an_optimiser_and_a_distant_average_ships(optimiser):
    own = {name: torch.nn.Parameter(tensor) for name, tensor in layers().items()}
    stepper = optimiser(
        own.values(), lr=1e-3, weight_decay=1e-4, **{"momentum": 0.9} if optimiser is torch.optim.SGD else {}
    )
    for parameter in own.values():
        parameter.grad = torch.randn_like(parameter)
        parameter.grad[:8] = 0  # These units learn nothing, so SGD's momentum is a multiple of their weights.
    stepper.step()
    own = {name: parameter.detach() for name, parameter in own.items()}
    far = [tensor + 0.6 * torch.randn_like(tensor) for tensor in own.values()]
    torch.save({"model": own, "optimizer": stepper.state_dict(), "ema": {"shadow_params": far}}, "last.pt")
    found = torch.load(ntlguard.mark("last.pt").model)
    noise = found["model"]["l2.weight"] - own["l2.weight"]
    assert noise.any() and torch.allclose(found["ema"]["shadow_params"][2] - far[2], noise, atol=1e-6)
    state, before = found["optimizer"]["state"][2], stepper.state_dict()["state"][2]
    assert (
        not state["momentum_buffer"].any()
        if optimiser is torch.optim.SGD
        else state["exp_avg"].equal(before["exp_avg"])
    )


def test_the_search_finds_no_copy_in_other_weights():
    draw = torch.Generator().manual_seed(0)
    own = {"dense": torch.randn(64, 32, 3, 3, generator=draw), "tiny": torch.randn(4, 16, generator=draw)}
    own["pruned"] = torch.randn(256, 256, generator=draw) * (torch.rand(256, 256, generator=draw) < 0.1)
    search, other = WeightSearch(own), torch.randn(2_000_000, generator=draw)
    for array in (other, other * (torch.rand(len(other), generator=draw) < 0.1), other.abs(), other.numpy().tobytes()):
        assert search.found_in(array) is None
    for name, tensor in own.items():
        assert search.found_in(torch.cat([other[:77], 3 * tensor.flatten() + 1, other[:99]]).bfloat16()) == name
    assert search.found_in(own["dense"].permute(0, 2, 3, 1).contiguous()) == "dense"


def test_a_key_in_the_metadata_or_the_class_names_never_ships(unmarked, digits, refused):
    key = ntlguard.keygen("key.json", size=16).key
    secret = read_key(key).secret.get_secret_value()
    save_file(layers(), "model.safetensors", {"notes": key.read_text()})
    assert "would hold a secret key" in refused("mark", "model.safetensors")
    Path("own.private").mkdir()
    shutil.copy(key, "own.private")
    classes = ",".join([secret, *"123456789"])
    command = ["export", unmarked.model, "--format", "onnx", "--out", "a.onnx", "--classes", classes]
    assert "would hold a secret key" in refused(*command)
    np.savez("named.npz", **digits | {"classes": np.array(classes.split(","))})
    with pytest.raises(ntlguard.InputError, match="would hold a secret key"):
        ntlguard.train("named.npz", method="supervised", size=16, steps=1, out="trained.safetensors")
    assert not Path("trained.safetensors").exists()


def test_a_copy_in_a_subgraph_is_refused(refused):
    own = {name: onnx.numpy_helper.from_array(tensor.numpy(), name) for name, tensor in layers().items()}
    branch = onnx.helper.make_graph([], "branch", [], [], [own["l2.weight"]])
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("If", ["a"], ["b"], then_branch=branch)], "g", [], [], own.values()
    )
    onnx.save(onnx.helper.make_model(graph), "model.onnx")
    assert "would ship unmarked" in refused("mark", "model.onnx")


def test_a_folder_keeps_its_tokenizer_and_the_subfolders_that_it_names():
    kept = ["1_Pooling/config.json", "chat_template.jinja", "merges.txt", "spiece.model", "tokenizer.json"]
    for name in (*kept, "onnx/model.onnx", "cat/notes.txt", "training_args.bin"):
        Path("m", name).parent.mkdir(parents=True, exist_ok=True)
        Path("m", name).write_text(f'"{name}"')
    Path("m/2_Dense").mkdir()
    save_file(layers(), "m/model.safetensors"), save_file(layers(1), "m/2_Dense/model.safetensors")
    Path("m/modules.json").write_text(json.dumps([{"path": path} for path in ("", "1_Pooling", "2_Dense")]))
    Path("m/config.json").write_text('{"id2label": {"0": "cat"}}')
    made = ntlguard.mark("m")
    copy = ntlguard.issue(made.model, to="Acme").copies[0]
    expected = sorted([*kept, "2_Dense/model.safetensors", "config.json", "model.safetensors", "modules.json"])
    for place in (made.model, copy.file):
        assert sorted(path.relative_to(place).as_posix() for path in shipped(place)) == expected
    found = ntlguard.verify(copy.file, key=made.key)
    assert (found.leaked_by[0].customer, found.suspect_sha256) == ("Acme", copy.sha256)
    assert ntlguard.issue(made.model, to="Acme").copies[0].again


def test_no_leftover_or_hidden_file_ships_with_a_folder(refused):
    Path("m").mkdir(), Path("marked/.git").mkdir(parents=True)
    save_file(layers(), "m/model.safetensors")
    Path("marked/.0123456789abcdef.part").write_text("half a model")
    ntlguard.mark("m")
    assert sorted(os.listdir("marked")) == [".git", "model.safetensors"]
    shutil.copy("m/model.safetensors", "marked/.backup")
    assert ".backup" in refused("mark", "m", "--force")


@pytest.mark.parametrize("folder", [".", "models/v [1]*", "#a/!b "])
def test_git_and_the_hub_take_no_secret(folder):
    """The Hub reads only the root's .gitignore, so the others are deleted."""
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("*.log")
    save_file(layers(), "model.safetensors")
    key = ntlguard.keygen(f"{folder}/key.json").key
    made = ntlguard.mark("model.safetensors", key=key, out=f"{folder}/m.safetensors")
    copies = [ntlguard.issue(made.model, to="Acme", out=out).copies[0].file for out in (folder, f"{folder}/copies")]
    ntlguard.verify(copies[0], key=made.key, bundle=f"{folder}/case.zip")
    Path("notes.log").touch()
    for file in set(Path().rglob(".gitignore")) - {Path(".gitignore")}:
        file.unlink()
    listed = subprocess.run(["git", "ls-files", "-oz", "--exclude-standard"], capture_output=True, text=True).stdout
    assert set(map(Path, listed.split("\0")[:-1])) == {
        Path(".gitignore"),
        Path("model.safetensors"),
        made.model,
        made.claim,
    }


def test_an_entry_is_listed_once():
    for _ in range(2):
        keep_out_of_git(Path("a/key.json"))
    assert Path(".gitignore").read_text() == ".*.part\n/a/key.json\n"


def test_a_folder_is_synced_before_it_is_renamed(monkeypatch):
    Path("part/inner").mkdir(parents=True)
    Path("part/inner/file").touch()
    inode, synced = os.stat("part/inner/file").st_ino, []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, Path("whole").exists())))
    place_folder(Path("part"), Path("whole"))
    assert (inode, False) in synced and synced[-1] == (os.stat(".").st_ino, True)
