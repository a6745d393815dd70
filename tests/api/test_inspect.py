import json
import shutil
import stat
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ntlguard
from ntlguard.research.diagnostics import plots
from ntlguard.research.diagnostics.factors import without_patterns
from ntlguard.vault.keys.key import read_key
from ntlguard.vault.keys.patterns import marks, random_tiles, render

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture
def owner(trained):
    shutil.copytree(trained[0], ".", dirs_exist_ok=True)
    return Path("model.safetensors")


def test_a_run_gets_its_pictures_and_none_shows_a_mark(cli, owner, monkeypatch, seeded_keys):
    sheets, draw = [], plots.contact_sheet
    monkeypatch.setattr(plots, "contact_sheet", lambda rows, title: sheets.append(rows) or draw(rows, title))
    outcome = cli("inspect", owner, "--json")
    found = outcome.json
    assert (outcome.code, found["run"]["task"], found["key"]["pattern"]) == (0, "ownership", "keyed")
    assert found["model"]["tensor_digest"] == json.loads(Path("model.claim.json").read_text())["tensor_digest"]
    assert sorted(found["pictures"]) == ["cross-prediction", "style-pool", "swapped-styles", "tsne"]
    for file in map(Path, found["pictures"].values()):
        assert len(Image.open(file).getcolors(10**6)) > 50
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    heads = {(it["factor"], it["predicts"]): it["head"] for it in found["cross_prediction"]}
    assert heads["content", "class"] > 0.9 > 0.4 > heads["style", "class"]

    key = read_key(Path("model.private/key.json"))
    assert key.secret.get_secret_value() not in outcome.out + outcome.err
    # Under the real marks this comes to 0.6 or more, and under a decoy key to 0.5 at most.
    likeness = (
        torch.einsum("nchw,mchw->nm", torch.cat(list(sheets[0].values())), marks(key)) / marks(key)[0].square().sum()
    )
    assert likeness.sort(0).values[-1].median() < 0.55


@given(size=st.integers(16, 40), seed=st.integers(0, 99))
def test_no_patch_outlasts_the_filter(size, seed):
    torch.manual_seed(seed)
    images, patches = 255 * torch.rand(2, 3, size, size), render(random_tiles(2, torch.device("cpu")), size, 40)
    torch.testing.assert_close(without_patterns(images + patches), without_patterns(images), atol=1e-2, rtol=0)
    assert (without_patterns(images) - images).abs().mean() < 25


@pytest.mark.parametrize(("method", "pictures"), [("hntl-d2s", 4), ("ntl", 2)], ids=["with factors", "without factors"])
@pytest.mark.slow
def test_other_methods_on_a_target(method, pictures, source, target, cli):
    Path("few.yaml").write_text("max_held_out: 16")
    run = ntlguard.train(source, target=target, method=method, size=16, steps=1, config="few.yaml")
    result = ntlguard.inspect(run.model, out="pictures")
    assert (len(list(Path("pictures").iterdir())), len(result.notes)) == (pictures, int(pictures < 4))
    assert "--force" in cli("inspect", run.model, "--out", "pictures").err


def test_class_names_stay_text():
    picture = plots.tsne({"": torch.randn(8, 3)}, torch.arange(8) % 2, 4, ["$\\broken{$", "_猫\x1b"])
    assert picture.startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_model_is_described_without_its_folder_its_data_or_its_own_record(cli, owner, unmarked):
    shutil.copy(owner, "shipped.safetensors")
    alone = ntlguard.inspect("shipped.safetensors")
    assert (alone.run, alone.key, alone.pictures, alone.model.classes) == (None, None, {}, list("0123456789"))

    record = json.loads(Path("model.private/run.json").read_text())
    record["data"]["source"]["name"] = "gone.npz"
    Path("model.private/run.json").write_text(json.dumps(record))
    outcome = cli("inspect", owner)
    assert outcome.code == 0
    assert "There are no pictures. --data gone.npz" in outcome.out

    shutil.copy(unmarked.model, owner)
    assert ntlguard.inspect(owner).notes == ["model.private/run.json is the record of another model."]


@pytest.mark.parametrize(
    ("name", "kind"), [("key.json", "key"), ("authorization-key.json", "key"), ("compact.claim.json", "claim")]
)
def test_keys_and_claims_however_they_were_saved(cli, name, kind):
    text = (FORMATS / "v1" / name).read_text()
    Path("saved").write_text(text, encoding="utf-16", newline="\r\n")
    found, shown = cli("inspect", "saved", "--json"), cli("inspect", "saved")
    assert (found.json["kind"], shown.code) == (kind, 0)
    hidden = [json.loads(text)[field] for field in ("secret", "check") if kind == "key"]
    assert not any(value in found.out + shown.out for value in hidden)


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (b"{}", [], "no ntlguard model, key or claim"),
        (b"PK\x03\x04" + bytes(20), [], "damaged"),
        ((FORMATS / "v1/key.json").read_bytes()[:-20], [], "damaged"),
        ((FORMATS / "v1/key.json").read_bytes(), ["--data", "digits"], "--data: file is no model"),
    ],
    ids=["other", "pickle", "cut short", "needless flag"],
)
def test_bad_input(refused, content, flags, words):
    Path("file").write_bytes(content)
    assert words in refused("inspect", "file", *flags)
