"""Data as a CSV file, a list, Parquet or a zip file; and folders that are not laid out as expected."""

import csv
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import ntlguard
from ntlguard.core.framing import Framing
from ntlguard.data.dataset import NO_CLASSES
from ntlguard.data.framing import framed
from ntlguard.data.images import decode
from ntlguard.data.lookup import load_data, load_with_any_labels
from ntlguard.models.description import describe

TRAIN = ("train", "--method", "supervised", "--backbone", "compact", "--size", 16, "--steps", 1, "--source")
LABELS = ["cat", "sea lion", "bird, small", "Möwe"] * 6


def png(level):
    file = io.BytesIO()
    Image.new("RGB", (16, 16), (level,) * 3).save(file, "PNG")
    return file.getvalue()


def put(name, level):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(png(level))


@pytest.fixture
def photos():
    for number in range(len(LABELS)):
        put(f"set/my photos/img {number}.png", number)


def read(name):
    """Each image's class, by its grey level, in the training split and in the held-out one."""
    data = framed(load_with_any_labels(name, "--data"), Framing(size=16))
    levels = (np.asarray(split.images)[:, 0, 0, 0].tolist() for split in (data.train, data.test))
    return [
        {level: data.classes[it] for level, it in zip(next(levels), split.labels, strict=True)}
        for split in (data.train, data.test)
    ]


def whole(name):
    train, test = read(name)
    return [label for _, label in sorted((train | test).items())]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=80)
@given(
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], [["Photos (.png), May 2026"], []], [["sep=;"]]]),
    case=st.sampled_from([str, str.upper, None]),
    path=st.sampled_from(
        ["my photos/img {}.png", "my photos\\img {}.png", " MY PHOTOS/IMG {}.PNG", "set/my photos/img {}.png"]
    ),
    layout=st.sampled_from(["{path}|{label}", "{label}|{path}", "{row}|{path}|{label}|"]),
)
def test_ways_of_saving_a_table(photos, delimiter, encoding, ending, title, case, path, layout):
    rows = [
        layout.format(row=number, path=path.format(number), label=label.upper() if number > 19 else label).split("|")
        for number, label in enumerate(LABELS)
    ]
    headings = [case(layout.format(row="id", path="path", label="label")).split("|")] if case else []
    with open("set/labels.csv", "w", encoding=encoding, newline="") as file:
        table = [*title, *headings, *rows[:3], [], ["", ""], *rows[3:], ["Total", "24"]]
        csv.writer(file, delimiter=delimiter, lineterminator=ending).writerows(table)
    assert whole("set/labels.csv") == LABELS


def test_a_table_with_splits_and_numbers(photos):
    rows = [f"img {number}.png,{'Val' if number > 19 else 'train'},{number % 12}.0,Ann" for number in range(24)]
    Path("set/my photos.csv").write_text("\n".join(["file,split,class,author", *rows]))
    assert load_data("set/my photos.csv", "--data").classes == tuple(map(str, range(12)))
    assert read("set/my photos.csv")[1] == {20: "8", 21: "9", 22: "10", 23: "11"}


@pytest.mark.parametrize("line", ["my photos/img {}.png", "my photos/img {}.png,", "my photos/img {}.png,-1"])
def test_a_list_has_no_labels(photos, refused, line):
    Path("set/list.txt").write_text("\n".join(map(line.format, range(24))))
    assert whole("set/list.txt") == whole("set/my photos") == list(NO_CLASSES) * 24
    assert "have no labels" in refused(*TRAIN, "set/list.txt")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "path,label\nmy photos/img 0.png,a\nlost.png,b\n",
            "1 of its 2 files are missing, the first on line 3: lost.png",
        ),
        ("path,label,split\nmy photos/img 0.png,a,dev", "line 2 has the split 'dev'"),
        ("a,b\n1,2", "names no image file"),
        ("path,kind,author\nmy photos/img 0.png,a,b", "which column holds the labels (kind, author)"),
        ("PK\x03\x04", "Save the sheet as CSV"),
    ],
)
def test_faulty_tables(photos, refused, text, message):
    Path("set/labels.csv").write_text(text)
    assert message in refused(*TRAIN, "set/labels.csv")


def parquet(name, levels, labels, names=None):
    table = pyarrow.table({"img": [{"bytes": png(it), "path": "../x.png"} for it in levels], "label": labels})
    features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)} if names else {}), name
    )


def test_parquet_as_the_hub_stores_it(refused):
    for name, levels, labels in (
        ("train-0", [0, 1], [0, 1]),
        ("train-1", [2], [1]),
        ("validation-0", [3], [0]),
        ("test-0", [4], [-1]),
    ):
        parquet(f"hub/data/{name}.parquet", levels, labels, ["dog", "cat"])
    assert load_data("hub", "--data").classes == ("dog", "cat")
    assert read("hub") == [{0: "dog", 1: "cat", 2: "cat"}, {3: "dog"}]
    parquet("one.parquet", range(24), LABELS)
    assert whole("one.parquet") == LABELS
    parquet("one.parquet", range(3), [-1] * 3)
    assert whole("one.parquet") == list(NO_CLASSES) * 3
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a"]}), "text.parquet")
    Path("cut.parquet").write_bytes(Path("one.parquet").read_bytes()[:99])
    assert "holds image files" in refused(*TRAIN, "text.parquet") and "damaged" in refused(*TRAIN, "cut.parquet")


def zipped(members):
    with zipfile.ZipFile("photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return "photos.zip"


def test_a_zip_reads_as_its_folder_and_a_change_is_noticed():
    members = {
        f"photos/{'val' if number > 19 else 'train'}/{label}/{number}.png": png(number)
        for number, label in enumerate(LABELS)
    }
    assert read(zipped(members | {"__MACOSX/photos/._1.png": b"", "readme.txt": b""}))[1] == dict(
        enumerate(LABELS[20:], 20)
    )
    assert whole(zipped({"a\\1.png": png(0), "b\\2.png": png(1)})) == ["a", "b"]


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "/tmp/out.png", "C:\\out.png", "..\\out.txt"])
def test_a_zip_with_a_path_outside_itself(refused, name):
    assert "outside itself" in refused(*TRAIN, zipped({"a/1.png": png(0), name: png(1)}))


def test_other_faulty_zips(refused, monkeypatch):
    assert "photos.zip/a/bad.png" in refused(*TRAIN, zipped({"a/bad.png": b"x", "b/1.png": png(1)}))
    Path("cut.zip").write_bytes(Path("photos.zip").read_bytes()[:50])
    assert "zip file is damaged" in refused(*TRAIN, "cut.zip")
    monkeypatch.setattr("ntlguard.data.forms.unpacked.MAX_DATA_BYTES", 10**5)
    assert "unpacks to over" in refused(*TRAIN, zipped({"a/1.png": bytes(10**6)}))


@pytest.mark.parametrize(
    "folders",
    [
        ["seg_train/seg_train/a", "seg_train/seg_train/b", "seg_test/seg_test/a", "seg_test/seg_test/b"],
        ["train/a", "train/b", "val/a", "val/b", "test/unknown"],
    ],
)
def test_splits_by_other_names_and_test_images_without_labels(folders):
    for level, folder in enumerate(folders):
        put(f"data/{folder}/1.png", level)
    assert read("data") == [{0: "a", 1: "b"}, {2: "a", 3: "b"}]


def test_a_run_names_its_classes_and_doubts_odd_ones(cli, refused):
    for level, folder in enumerate(["2025/a", "2025/b", "2026/a", "2026/b"] * 5):
        put(f"data/{folder}/{level}.png", level)
    said = cli(*TRAIN, "data").err
    assert "The 2 classes are 2025, 2026." in said and "each holds a, b" in said
    images = np.zeros((4, 8, 8), np.uint8)
    np.savez("hidden.npz", x_train=images, y_train=[0, 1, 0, 1], x_test=images, y_test=[-1] * 4)
    assert "y_test has the label -1" in refused(*TRAIN, "hidden.npz", "--force")


@pytest.mark.parametrize(("classes", "each"), [("0123456789", 1), ("37", 40), ("3", 30)])
def test_mark_and_verify_take_some_classes_or_one_image_of_each(unmarked, digits, classes, each):
    for name in classes:
        Path("some", name).mkdir(parents=True)
        for number, image in enumerate(digits["x_train"][digits["y_train"] == int(name)][:each]):
            Image.fromarray(image).save(f"some/{name}/{number}.png")
    made = ntlguard.mark(unmarked.model, data="some")
    assert (made.changed_answers, ntlguard.verify(made.model, data="some").verdict) == (0, "owned")


@pytest.mark.slow
def test_patches_are_tested_on_images_without_labels(trained, unmarked, digits):
    Path("flat").mkdir()
    for number in np.argsort(digits["y_test"])[::3]:
        Image.fromarray(digits["x_test"][number]).save(f"flat/{digits['y_test'][number]}-{number}.png")
    flags = {"key": trained[0] / "model.private", "data": "flat", "evidence": "patches"}
    found = [ntlguard.verify(it, **flags) for it in (trained[0] / "model.safetensors", unmarked.model)]
    assert [(it.verdict, it.accuracy) for it in found] == [("owned", None), ("no-evidence", None)]


def test_odd_image_files():
    picture = Image.fromarray(np.arange(96, dtype=np.uint8).reshape(8, 12)).convert("RGB")
    picture.save("profile.png", icc_profile=np.random.default_rng(0).bytes(1_200_000))
    picture.save("new.avif", quality=100)
    # Orientation 6, and a resolution that is text.
    tags = b"\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00\x01\x1a\x00\x02\x00\x00\x00\x03ab\x00\x00"
    picture.save("mistyped.jpg", quality=100, exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + tags + bytes(4))
    Image.fromarray(np.float32(picture)[..., 0] / 93).save("float.tif")
    assert np.array_equal(decode(Path("profile.png")), picture)
    assert np.abs(decode(Path("new.avif")) - np.int64(picture)).max() <= 3
    assert np.abs(decode(Path("mistyped.jpg")) - np.rot90(np.int64(picture), -1)).max() <= 3
    assert np.abs(decode(Path("float.tif")) - np.minimum(255, np.int64(picture) * 255 / 93)).max() <= 1


@pytest.mark.parametrize(("white", "warned"), [(255, True), (4095, True), (65535, False)])
def test_16_bit_files_that_use_few_of_them_get_a_warning(cli, unmarked, white, warned):
    Image.fromarray(np.linspace(0, white, 256).reshape(16, 16).astype(np.uint16)).save("deep.png")
    assert ("nearly black" in cli("predict", unmarked.model, "deep.png").err) == warned


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("niño\nseñal\n".encode("cp1252"), ("niño", "señal")),
        (b'{"dog": "1", "cat": "0"}', ("cat", "dog")),
        (b'{"id2label": {"0": "cat", "1": "dog"}}', ("cat", "dog")),
        (b'[\n"cat",\n"dog",\n]', None),
        (b'{\n"secret": "abc",\n"size": 32\n}', None),
    ],
)
def test_a_file_of_classes_is_never_misread(content, names):
    Path("classes").write_bytes(content)
    if names:
        assert describe(classes="classes").classes == names
    else:
        with pytest.raises(ntlguard.InputError, match="JSON"):
            describe(classes="classes")


@pytest.mark.slow
def test_a_name_that_the_terminal_cannot_show(unmarked, monkeypatch):
    put("猫.png", 0)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    ran = subprocess.run([sys.executable, "-m", "ntlguard", "predict", unmarked.model, "猫.png"], capture_output=True)
    assert (ran.returncode, b"\\u732b.png" in ran.stdout) == (0, True)


def test_a_disk_without_modes_gets_a_warning(cli, unmarked, monkeypatch):
    def refuse(*arguments):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(Path, "chmod", refuse)
    outcome = cli("mark", unmarked.model)
    assert (outcome.code, "other users may be able to read" in outcome.err) == (0, True)


def test_only_one_configuration_and_the_usual_splits_are_read(refused):
    for name, levels, labels in (("train-0", [0, 1], [0, 1]), ("test-0", [2], [1]), ("unlabeled-0", [3], [-1])):
        parquet(f"hub/cropped/{name}.parquet", levels, labels, ["dog", "cat"])
    assert read("hub") == [{0: "dog", 1: "cat"}, {2: "cat"}]
    parquet("hub/sketches/train-0.parquet", [4, 5], [0, 1], ["dog", "cat"])
    assert "several configurations (cropped, sketches)" in refused(*TRAIN, "hub")
