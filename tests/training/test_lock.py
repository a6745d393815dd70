"""One real lock, and what its vendor and its licensees then see."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import protection_of, settings_of
from fixed_keys import key_of
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import ntlguard
from ntlguard.cli.authorize import describe
from ntlguard.core.config.settings import BLIND_TO_SHARPNESS
from ntlguard.data.dataset import Dataset, Split
from ntlguard.data.pictures import find_pictures, read_pictures
from ntlguard.models.key_check import acts_like_a_wrong_key
from ntlguard.models.load import load_model
from ntlguard.vault.folder import Vault
from ntlguard.vault.keys.key import read_key, write_key
from ntlguard.vault.keys.patterns import stamp_patch, stamp_tile


@pytest.fixture
def vendor(locked):
    shutil.copytree(locked.model.parent, ".", dirs_exist_ok=True)


@pytest.fixture
def photos(digits):
    """The held-out digits as files, in a folder per class."""
    for number, (image, label) in enumerate(zip(digits["x_test"], digits["y_test"], strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{number}.{'png' if number % 2 else 'BMP'}")
    return Path("photos")


def share_right(outcome):
    assert outcome.code == 0, outcome.err
    return np.mean([Path(found["file"]).parent.name == found["label"] for found in outcome.json["predictions"]])


def test_only_the_key_opens_the_model(locked):
    accuracy = locked.accuracy
    assert (locked.took, locked.exit_code) == (True, 0)
    assert min(accuracy.stamped, accuracy.baseline, locked.handling.jpeg_90) > 0.9
    assert max(accuracy.unstamped, accuracy.wrong_key_max, accuracy.least_likely) < 0.3
    assert accuracy.wrong_key_median <= accuracy.wrong_key_max
    assert Vault(locked.model).record().pool == list(BLIND_TO_SHARPNESS)
    assert not list(locked.model.parent.glob("*.claim.json"))


def test_the_matrix_agrees_with_evaluate(locked, target):
    cells = locked.against[str(target)]
    assert ntlguard.evaluate(locked.model, key=locked.key).accuracy.top1 == locked.accuracy.stamped
    assert ntlguard.evaluate(locked.model).accuracy.top1 == locked.accuracy.unstamped
    assert ntlguard.evaluate(locked.model, data=target, key=locked.key).accuracy.top1 == cells.stamped
    assert ntlguard.evaluate(locked.model, data=target).accuracy.top1 == cells.unstamped
    assert cells.stamped < 0.5 < cells.baseline
    line = next(line for line in describe(locked) if str(target) in line)
    assert line.split()[:2] == [f"{cells.stamped:.2%}", f"{cells.unstamped:.2%}"]


def test_a_model_with_no_protection_fails_the_checks(cli, source, unmarked, seeded_keys, few_wrong_keys):
    outcome = cli(
        "authorize", "--domain", source, "--method", "supervised", "--init", unmarked.model, "--steps", 1, "--json"
    )
    failed = [check["name"] for check in outcome.json["checks"] if not check["passed"]]
    assert (outcome.code, failed, outcome.json["model"]) == (3, ["blocked", "wrong-keys"], "authorized.safetensors")
    assert outcome.json["accuracy"]["wrong_key_median"] > 0.8


def test_the_streams_hold_what_the_recipe_says():
    torch.manual_seed(0)
    flat = Split(np.full((20, 16, 16, 3), 60, np.uint8), np.arange(20) % 2)
    flags = {
        "lock": {"unstamped": 1, "wrong": 1, "mined": 1, "near": 3, "restyled": 0, "restyled_stamped": 4},
        "pool": {"operations": ["invert"], "stacked": 0},
        "distil": {"blocked_batch": 100},
    }
    settings = settings_of("lock", **flags)
    key = key_of(bytes(32), purpose="authorization")
    data = Dataset(name="flat", classes=("a", "b"), train=flat, test=flat)
    batch = protection_of("lock", settings, data).compose(settings.distil, 1)

    assert (batch.allowed == 60 + stamp_patch(key)).all()
    level = batch.blocked.mean((1, 2, 3))
    signs = (batch.blocked - level[:, None, None, None])[..., :16:4, :16:4].sign()
    likeness = (signs * stamp_tile(key)).mean((1, 2, 3))
    assert (level[:60] == 60).all()
    assert (level[60:] > 150).all()
    assert (signs[:10] == 0).all()
    assert likeness[10:30].abs().mean() < 0.2
    assert ((likeness[30:60] >= 0.25) & (likeness[30:60] <= 0.75)).all()
    assert (likeness[60:] == 1).all()


def test_predict_needs_the_key(vendor, locked, photos, cli):
    command = "predict", "authorized.safetensors", photos, "--json"
    assert share_right(cli(*command, "--key", "authorized.private/key.json")) == locked.accuracy.stamped
    without = cli(*command)
    assert share_right(without) == locked.accuracy.unstamped
    assert "No --key was given" in without.err


def test_stamped_files_work_without_the_key(locked, photos, cli):
    before = {path: path.read_bytes() for path in photos.rglob("*.*")}
    assert cli("stamp", photos, "--key", locked.key, "--out", "stamped", "--json").json["images"] == 100
    assert sorted(Path("stamped").rglob("*.*")) == sorted(
        Path("stamped", path.relative_to(photos)).with_suffix(".png") for path in before
    )
    assert share_right(cli("predict", locked.model, "stamped", "--json")) == locked.accuracy.stamped
    assert {path: path.read_bytes() for path in photos.rglob("*.*")} == before


def test_stamp_is_lossless_and_drops_no_file(locked):
    for name in ("one/a.png", "one/a.bmp", "two/a.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (50, 20), (100, 100, 100)).save(name)
    result = ntlguard.stamp(["one", "two", "two/a.png"], key=locked.key, out="out")
    assert [str(file.stamped) for file in result.files] == ["out/one/a.bmp.png", "out/one/a.png", "out/two/a.png"]
    expected = (100 + stamp_patch(read_key(locked.key))).permute(1, 2, 0).numpy()
    assert np.array_equal(np.asarray(Image.open("out/two/a.png")), expected)


def test_load_gives_a_module_that_takes_files_bytes_and_floats(locked, digits, photos):
    model = ntlguard.load(locked.model, key=locked.key)
    assert isinstance(model, torch.nn.Module)
    assert (model.training, model.classes, model.preprocessing.size) == (False, list("0123456789"), locked.size)
    raw = torch.from_numpy(digits["x_test"])[:, None]
    files = sorted(photos.rglob("*.*"), key=lambda path: int(path.stem))
    pictures = [Image.fromarray(image) for image in digits["x_test"]]
    for batch in (raw, raw / 255, *(torch.stack([*map(model.preprocess, some)]) for some in (files, pictures))):
        assert (model(batch).argmax(1).numpy() == digits["y_test"]).mean() == locked.accuracy.stamped
    plain = ntlguard.load(locked.model)
    assert (plain(raw).argmax(1).numpy() == digits["y_test"]).mean() == locked.accuracy.unstamped
    assert model.state_dict().keys() == plain.state_dict().keys()
    assert read_key(locked.key).secret.get_secret_value().encode() not in pickle.dumps(model)
    for wrong, cause in ((raw[0], "Give a batch"), (raw.float(), "from 0 to 1"), (raw / 127.5 - 1, "normalise")):
        with pytest.raises(ntlguard.InputError, match=cause):
            model(wrong)


def test_nothing_gives_the_lock_or_its_secret_away(vendor, locked, photos, cli, unmarked):
    key = Path("authorized.private/key.json")
    secret = json.loads(key.read_text())["secret"]
    outputs = [locked.model_dump_json(), *describe(locked)]
    for command in (
        ("stamp", photos, "--out", "out"),
        ("predict", locked.model, photos),
        ("predict", locked.model, key),
        ("evaluate", locked.model),
        ("verify", locked.model),
    ):
        outcome = cli(*command, "--key", key, "--json")
        outputs += [outcome.out, outcome.err]
    assert secret[:12] not in "".join(outputs)
    assert [path for path in Path().rglob("*.*") if path.is_file() and secret[:12].encode() in path.read_bytes()] == [
        key
    ]
    with safe_open(locked.model, "pt") as ours, safe_open(unmarked.model, "pt") as plain:
        assert (ours.metadata(), ours.keys()) == (plain.metadata(), plain.keys())


def test_names_stay_text(locked, cli):
    Image.new("L", (8, 8)).save("[red]\x1b[2J.png")
    assert cli("predict", locked.model, ".", "--key", locked.key).out.endswith("  [red]\\x1b[2J.png\n")


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_a_key_of_another_size_is_refused(command, locked, photos, refused):
    ntlguard.keygen("large.json", purpose="authorization", size=64)
    message = refused(command, locked.model, *([photos] if command == "predict" else []), "--key", "large.json")
    assert "large.json: it is for 64 px" in message


def test_a_key_of_the_wrong_purpose_is_refused(vendor, locked, photos, refused):
    ntlguard.keygen("owner.json")
    for command in (
        ("predict", locked.model, photos),
        ("stamp", photos, "--out", "out"),
        ("authorize", "--domain", "digits", "--out", "new.safetensors"),
    ):
        assert "owner.json: this is an ownership key" in refused(*command, "--key", "owner.json")
    assert "an authorization key" in refused("train", "--source", "digits", "--key", locked.key)
    assert "another --out" in refused(
        "train", "--source", "digits", "--patch", 20, "--out", locked.model.name, "--force"
    )
    assert "made for size 16" in refused("authorize", "--domain", "digits", "--size", 32, "--force")
    assert "evaluate --key" in refused("verify", "authorized.safetensors")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["photos", "--out", "photos"], "inside the input"),
        (["photos", "--out", "photos/0/new"], "inside the input"),
        (["photos", "--out", "link/new"], "inside the input"),
        (["photos/0/a.png", "--out", "photos/0", "--force"], "is an input"),
        (["photos/0/a.png", "--out", "link/0", "--force"], "is an input"),
        (["photos/0", "photos/1", "--out", "photos", "--force"], "is an input"),
        (["photos/0/a.png", "photos/1/a.png", "--out", "out"], "would both be written"),
        (["photos/0/a.png", "--out", "photos/1"], "--force"),
        (["photos", "--out", "photos/0/a.png"], "this is a file"),
        (["nowhere", "--out", "out"], "no such file"),
        (["empty", "--out", "out"], "holds no images"),
    ],
)
def test_stamp_never_touches_its_input(arguments, cause, locked, photos, refused):
    for folder in "01":
        Image.new("L", (8, 8)).save(photos / folder / "a.png")
    Path("link").symlink_to(photos)
    Path("empty").mkdir()
    assert cause in refused("stamp", *arguments, "--key", locked.key)


def test_every_unreadable_image_is_named_and_nothing_is_written(locked, photos, refused):
    (photos / "empty.jpg").touch()
    (photos / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (photos / "cut.png").write_bytes(next(photos.rglob("1.png")).read_bytes()[:60])
    for command in (("stamp", photos, "--out", "out"), ("predict", locked.model, photos)):
        message = refused(*command, "--key", locked.key)
        assert all(name in message for name in ("empty.jpg", "phone.HEIC", "cut.png"))


def test_a_wrong_key_gives_no_labels(locked, photos, refused, cli):
    """At a licensee's, with no private folder near."""
    shutil.copy(locked.model, "bought.safetensors")
    write_key(other := Path("other.json"), key_of(bytes(range(32)), size=16, patch=40, purpose="authorization"))
    one = next(photos.rglob("*.png"))
    for command in (
        ("predict", "bought.safetensors", one),
        ("stamp", one, "--model", "bought.safetensors", "--out", "s"),
    ):
        assert "does not open" in refused(*command, "--key", other)
    with pytest.raises(ntlguard.InputError, match="does not open"):
        ntlguard.load("bought.safetensors", key=other)
    # In half precision the check value is gone, and the answers show it instead.
    with safe_open("bought.safetensors", "pt") as file:
        save_file(
            {name: it.half() for name, it in load_file(locked.model).items()}, "half.safetensors", file.metadata()
        )
    assert "does not open" in refused("predict", "half.safetensors", photos, "--key", other)
    for folder in sorted(photos.iterdir()):
        assert cli("predict", "half.safetensors", folder, "--key", locked.key).code == 0


def test_the_answers_give_away_each_of_many_wrong_keys(locked, photos):
    model, cpu = load_model(locked.model), torch.device("cpu")
    images = read_pictures(find_pictures([photos]), model.spec.preprocessing)[::9]
    keys = [key_of(bytes([number]) * 32, size=16, patch=40, purpose="authorization") for number in range(20)]
    assert all(acts_like_a_wrong_key(model, key, stamp_patch(key), images, cpu) for key in keys)


def test_an_early_lock_knows_its_key_by_its_private_folder(private_folders):
    other = ntlguard.keygen("other.json", purpose="authorization", size=16).key
    assert ntlguard.load("locked.safetensors", key="locked.private/key.json").stamp is not None
    with pytest.raises(ntlguard.InputError, match="does not open"):
        ntlguard.load("locked.safetensors", key=other)
