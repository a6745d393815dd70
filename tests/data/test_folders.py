"""Folders of class folders, and their cache."""

import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

import ntlguard
from ntlguard.core.framing import Framing
from ntlguard.data import cache
from ntlguard.data.framing import fit, frame, framed, with_margin
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare

TRAIN = ("train", "--method", "supervised", "--backbone", "compact", "--size", 16, "--steps", 1, "--source")


def picture(seed, shape=(16, 16, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def put(name, seed=0, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture(seed)).save(name, **options)


def fill(*folders, each=2):
    for number in range(each * len(folders)):
        put(f"{folders[number // each]}/{number}.png", number)


def load(folder="data", size=16):
    return framed(load_data(folder, "--source"), Framing(size=size))


def names(data, split):
    return [data.classes[label] for label in split.labels]


def test_a_folder_trains_the_same_model_as_its_arrays(digits):
    order = {part: np.argsort(digits[f"y_{part}"][:60], kind="stable") for part in ("train", "test")}
    arrays = {f"{kind}_{part}": digits[f"{kind}_{part}"][order[part]] for kind in "xy" for part in order}
    np.savez("same.npz", **arrays)
    for part in order:
        for number, (image, label) in enumerate(zip(arrays[f"x_{part}"], arrays[f"y_{part}"], strict=True)):
            Path(f"data/{part}/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"data/{part}/{label}/{number:03}.png")
    runs = [ntlguard.train(it, method="supervised", steps=3, out=f"{it}.safetensors") for it in ("data", "same.npz")]
    assert runs[0].model.read_bytes() == runs[1].model.read_bytes()
    assert ntlguard.evaluate(runs[0].model).accuracy.top1 == runs[1].accuracy.allowed


def test_one_picture_saved_in_many_ways_is_one_tensor():
    fill("data/train/a", "data/train/b")
    grey = Image.fromarray(picture(99, (30, 20)))
    exif = Image.Exif()
    exif[0x0112] = 6
    Path("data/val/a").mkdir(parents=True)
    for name, mode in {"a.PNG": "L", "b.bmp": "RGB", "猫.tiff": "CMYK", "d.png": "P", "e.webp": "RGBA"}.items():
        grey.convert(mode).save(f"data/val/a/{name}", lossless=True)
    grey.rotate(90, expand=True).save("data/val/a/turned.png", exif=exif)
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save("data/val/a/deep.png")
    for litter in (".DS_Store", "val/a/._a.png", "val/a/Thumbs.db", "val/a/x.txt", "train/__MACOSX/a/1.png"):
        Path("data", litter).parent.mkdir(parents=True, exist_ok=True)
        Path("data", litter).touch()
    put("data/train/.ipynb_checkpoints/1.png")
    data = load()
    images = np.asarray(data.test.images)
    assert (data.classes, len(images)) == (("a", "b"), 7)
    assert (images == fit(np.asarray(grey.convert("RGB")), Framing(size=16))).all()


def test_a_missing_class_shifts_no_label_and_numbers_stay_names():
    fill(*(f"data/train/{number}" for number in range(12)), "data/val/11", "data/val/2", each=1)
    data = load()
    assert data.classes == tuple(sorted(map(str, range(12))))
    assert names(data, data.test) == ["11", "2"]
    assert load_data("data", "--source").kind == "natural"


def test_both_spellings_of_an_accent_are_one_class():
    fill("data/train/été", "data/train/hiver", unicodedata.normalize("NFD", "data/val/été"))
    data = load()
    assert (len(data.classes), names(data, data.test)) == (2, ["été", "été"])


@pytest.mark.parametrize(
    ("folders", "held_out"),
    [
        (["Train/a", "Train/b", "Valid/b"], "b"),
        (["train/a", "train/b", "val/b", "test/a"], "a"),
        (["train/a", "train/b", "val/b", "test"], "b"),
        (["val/a"], "a"),
    ],
)
def test_which_folder_is_held_out(folders, held_out):
    fill(*(f"data/{folder}" for folder in folders))
    data = load()
    assert names(data, data.test) == [held_out] * 2


def test_an_unsplit_folder_is_split_by_content():
    fill("data/bus", "data/train", each=40)
    first = load()
    assert first.classes == ("bus", "train")
    assert 8 <= len(first.test) <= 24 and len(first.train) + len(first.test) == 80
    for file in list(Path("data").rglob("*.png")):
        Image.open(file).save(file.with_name(f"{999 - int(file.stem)}.bmp"))
        file.unlink()
    before, after = ({image.tobytes() for image in np.asarray(data.test.images)} for data in (first, load()))
    assert before == after


def test_names_resolve_to_folders_in_the_data_folder(tmp_path, monkeypatch):
    fill("sets/visda-val/train/a", "sets/visda-val/train/b", "sets/visda-val/val/a")
    monkeypatch.setenv("NTLGUARD_DATA", str(tmp_path / "sets"))
    assert load("VV").classes == ("a", "b")
    shutil.make_archive("sets/photos/pacs112-art", "zip", "sets/visda-val")
    assert load("pacs112-art").classes == ("a", "b")


def test_images_in_both_splits_get_a_warning(cli):
    fill("data/train/a", "data/train/b", "data/val/a")
    assert "also stand" not in cli(*TRAIN, "data").err
    put("data/val/b/copy.bmp", 2)
    warning = next(line for line in cli(*TRAIN, "data", "--force").err.splitlines() if "also stand" in line)
    assert "1 of the 3" in warning and "copy.bmp" in warning


def test_every_unreadable_file_is_named_before_training(refused, monkeypatch):
    fill("data/train/a", "data/train/b", "data/val/a")
    Path("data/train/a/empty.jpg").touch()
    Path("data/val/a/cut.png").write_bytes(Path("data/train/a/0.png").read_bytes()[:200])
    Image.new("1", (9000, 9000)).save("data/train/b/huge.png")
    for _ in ("fresh", "cached"):
        error = refused(*TRAIN, "data")
        assert all(name in error for name in ("empty.jpg", "cut.png", "huge.png (over 64 million"))


def test_a_long_list_of_unreadable_files_is_whole(cli):
    fill("data/train/a", "data/train/b", "data/val/a")
    for number in range(70):
        Path(f"data/train/a/bad{number}.png").touch()
    outcome = cli(*TRAIN, "data")
    assert outcome.code == 2
    assert all(f"bad{number}.png" in outcome.err for number in range(70))


@pytest.mark.parametrize(
    ("folders", "empty", "message"),
    [
        (["train/a", "val/a"], None, "one class"),
        (["train/a", "val/a", "val/b"], None, "one class"),
        (["train/a", "train/b"], "val/a", "val: it is empty"),
        (["val/a", "val/b"], "train", "train: it is empty"),
        (["val/a", "val/b"], None, "training split is empty"),
        (["train", "val"], None, "in no class folder"),
        (["."], None, "in no class folder"),
    ],
)
def test_faulty_layouts(refused, folders, empty, message):
    fill(*(f"data/{folder}" for folder in folders))
    Path("data", empty or ".").mkdir(parents=True, exist_ok=True)
    error = refused(*TRAIN, "data")
    assert message in error and "data" in error


@pytest.mark.parametrize(("limit", "message"), [("MAX_CLASSES", "3 classes"), ("MAX_FOLDER_IMAGES", "over 2")])
def test_folders_past_a_limit(refused, monkeypatch, limit, message):
    fill("data/a", "data/b", "data/c")
    monkeypatch.setattr(f"ntlguard.data.layout.{limit}", 2)
    assert message in refused(*TRAIN, "data")


def test_only_changed_files_are_decoded_again(monkeypatch):
    fill("data/train/a", "data/train/b", "data/val/a")
    decoded, decode = [], cache.decode
    monkeypatch.setattr(cache, "decode", lambda path: decoded.append(path.name) or decode(path))
    load()
    assert len(decoded) == 6
    load()
    assert len(decoded) == 6
    before = os.stat("data/train/b/2.png")
    put("data/train/b/2.png", 50)
    os.utime("data/train/b/2.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat("data/train/b/2.png").st_size == before.st_size
    put("data/train/a/new.png", 51)
    Path("data/train/a/0.png").unlink()
    images = np.asarray(load().train.images)
    assert sorted(decoded[6:]) == ["2.png", "new.png"]
    assert np.array_equal(images, [picture(seed) for seed in (1, 51, 50, 3)])


def test_a_cache_that_was_cut_short_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("NTLGUARD_CACHE", str(tmp_path / "cache"))
    fill("data/train/a", "data/train/b", "data/val/a")
    expected = np.asarray(load().train.images)
    for file in tmp_path.rglob("*.pixels"):
        os.truncate(file, 800)
    assert np.array_equal(load().train.images, expected)


def test_large_selections_stay_on_the_disk(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES_IN_MEMORY", 0)
    fill("data/train/a", "data/train/b", "data/val/a")
    assert isinstance(cache.blank(2, 3), np.memmap)
    assert np.array_equal(prepare(load().test, 16).images.permute(0, 2, 3, 1), [picture(4), picture(5)])


def test_a_cache_that_does_not_fit_is_refused(refused, monkeypatch):
    fill("data/train/a", "data/train/b", "data/val/a")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(9, 9, 0))
    assert "NTLGUARD_CACHE" in refused(*TRAIN, "data", code=5)


@given(st.integers(20, 90), st.integers(20, 90), st.integers(16, 24), st.integers(0, 9))
def test_framing_is_torchvisions_resize_and_crop(height, width, size, margin):
    image = Image.fromarray(picture(0, (height, width, 3)))
    framing = Framing(size=size, resize=size + margin, keep_aspect=True, interpolation="bilinear")
    theirs = np.asarray(transforms.CenterCrop(size)(transforms.Resize(size + margin)(image)))
    ours = fit(np.asarray(image), framing)
    assert np.abs(ours.astype(int) - theirs).max() <= 1
    planes = torch.tensor(ours).permute(2, 0, 1)[None].float()
    assert torch.equal(frame(with_margin(planes, framing), framing), planes)


def test_the_automatic_split_leaves_each_class_of_two_images_one_to_train_on(cli):
    fill(*(f"data/c{number}" for number in range(100)))
    data = load()
    assert len(set(data.train.labels)) == 100
    assert (len(data.train) + len(data.test), len(data.test) > 20) == (200, True)
    fill(*(f"single/c{number}" for number in range(30)), each=1)
    lost = 30 - len(load("single").train)
    assert f"leaves {lost} of its 30 classes with no training image" in cli(*TRAIN, "single").out
