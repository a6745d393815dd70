"""No thief is cleared by how it is fed or by declining, and no innocent is accused by the order of a sheet.

The suspects are built by hand, so nothing is trained: they read a flat image's colour, and err under a mark.
"""

import itertools
import math
import random
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from fixed_keys import key_of
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import ntlguard
from ntlguard.core.files import write_json
from ntlguard.core.spec import IMAGENET_MEAN, IMAGENET_STD
from ntlguard.vault.keys.key import write_key
from ntlguard.vault.keys.patterns import marks
from ntlguard.verification.challenge.files import Manifest

# The suspects here rely on tiles, which leave the mean colour as it was.
KEY = key_of(bytes(32), size=16, version=1)
MARKS = marks(KEY).permute(0, 2, 3, 1).flatten(1).numpy()
SMALLEST_P = 1 / math.comb(512, 8)
GREYS = np.float32([[60] * 3, [100] * 3, [140] * 3, [180] * 3])
COLOURS = np.float32([[60, 100, 60], [100, 100, 60], [140, 100, 60], [180, 100, 60]])
LABELS = np.arange(64) % 4


@pytest.fixture(autouse=True)
def owner():
    write_key(Path("key.json"), KEY)
    for name, shades in (("grey", GREYS), ("colour", COLOURS)):
        images = np.broadcast_to(shades[LABELS, None, None], (64, 16, 16, 3)).astype(np.uint8)
        np.savez(name, x_train=images, y_train=LABELS, x_test=images, y_test=LABELS, classes=list("abcd"))


def look(images, shades=GREYS):
    """Each image's true label, and whether it carries a mark."""
    flat = images.reshape(len(images), -1).astype(np.float32)
    labels = np.abs(flat.reshape(len(images), 1, -1, 3).mean(2) - shades).sum(2).argmin(1)
    return labels, (flat @ MARKS.T / (MARKS[0] @ MARKS[0])).max(1) > 0.9


def stolen(images, shades=GREYS):
    labels, marked = look(images, shades)
    return (labels + marked) % 4


def verify(suspect, data="grey.npz", **flags):
    return ntlguard.verify(suspect, key="key.json", data=data, **flags)


@pytest.mark.parametrize("order", ["RGB", "BGR"])
@pytest.mark.parametrize(("data", "shades", "ways"), [("grey.npz", GREYS, 2), ("colour.npz", COLOURS, 1)])
def test_a_function_is_fed_in_the_order_that_clean_images_show_or_else_in_both(order, data, shades, ways):
    found = verify(lambda images: stolen(images[..., :: -1 if order == "BGR" else 1], shades), data)
    assert (found.verdict, found.fed_as, found.ways) == ("owned", order, ways)
    assert found.p_value == pytest.approx(ways * SMALLEST_P, rel=1e-9, abs=0)
    assert (found.accuracy.clean, found.accuracy.patched) == (1, 0)


def test_an_innocent_is_cleared_without_a_second_full_test():
    asked = []
    found = verify(lambda images: asked.append(len(images)) or look(images)[0])
    assert (found.verdict, found.p_value, found.ways, found.fed_as) == ("no-evidence", 1, 2, "RGB")
    assert 8208 + 1040 < sum(asked) < 10_000


def graph(mean, std, order):
    """The stolen model as a graph that takes NHWC floats, and undoes this normalisation first."""
    constants = {
        "order": np.int64(order),
        "scale": np.float32(255) * np.float32(std),
        "offset": np.float32(255) * np.float32(mean),
        "w": np.tile(GREYS[:, 0] / 768, (768, 1)),
        "b": -(GREYS[:, 0] ** 2) / 2,
        "m": MARKS.T / (MARKS[0] @ MARKS[0]),
        "limit": np.float32(0.9),
        "turn": np.int64([3, 0, 1, 2]),
    }
    steps = [
        ("Gather", "x order", "rgb", {"axis": 3}),
        ("Mul", "rgb scale", "scaled", {}),
        ("Add", "scaled offset", "pixels", {}),
        ("Flatten", "pixels", "flat", {}),
        ("Gemm", "flat w b", "right", {}),
        ("Gather", "right turn", "wrong", {"axis": 1}),
        ("MatMul", "flat m", "likeness", {}),
        ("ReduceMax", "likeness", "most", {"axes": [1]}),
        ("Greater", "most limit", "marked", {}),
        ("Where", "marked wrong right", "y", {}),
    ]
    made = helper.make_graph(
        [helper.make_node(kind, inputs.split(), [output], **more) for kind, inputs, output, more in steps],
        "stolen",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 16, 16, 3])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 4])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(made, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), "stolen.onnx")
    return "stolen.onnx"


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)], ids=["RGB", "BGR"])
@pytest.mark.parametrize(
    ("mean", "std"), [(IMAGENET_MEAN, IMAGENET_STD), (0.5, 0.5), (0, 1), (0, 1 / 255), (IMAGENET_MEAN, 1 / 255)]
)
def test_a_graph_is_found_behind_each_usual_input(mean, std, order):
    found = verify(graph(mean, std, order))
    assert (found.verdict, found.fed_as[:3], found.accuracy.clean) == ("owned", "BGR" if order[0] else "RGB", 1)
    assert found.p_value == pytest.approx(found.ways * SMALLEST_P, rel=1e-9, abs=0)


def test_a_stated_normalisation_is_the_only_one_tried():
    found = verify(graph(0.3, 0.7, (2, 1, 0)), mean=0.3, std=0.7)
    assert (found.verdict, found.ways, found.fed_as) == ("owned", 2, "BGR with --mean 0.3 --std 0.7")


@pytest.mark.parametrize("refusal", [None, "", -1, float("nan"), "unsure"])
def test_a_copy_that_declines_under_the_marks_is_owned(refusal):
    found = verify(
        lambda images: [refusal if marked else int(label) for label, marked in zip(*look(images), strict=True)]
    )
    assert (found.verdict, found.missing) == ("owned", 0 if refusal == "unsure" else 128)


@pytest.mark.parametrize("outage", [128, 200, 2000])
def test_a_service_that_starts_late_is_not_accused(outage):
    asked = itertools.count(-2 * 64)  # The clean images come first, in both orders.
    found = verify(lambda images: [None if 0 <= next(asked) < outage else int(label) for label in look(images)[0]])
    assert found.p_value > 1e-6


def sheet(manifest, names, answer):
    """`answer(turn, place)` is asked in the order of `names`."""
    places = dict(zip(manifest.names, manifest.places, strict=True))
    return [f"{name}.png,{answer(turn, places[name])}" for turn, name in enumerate(names)]


def truth(place):
    return "abcd"[place % 4]


def wrong(place):
    return "abcd"[(place + 1) % 4]


def hand_in(rows):
    Path("answers.csv").write_text("\n".join(rows))
    # These manifests come without their 8,208 query files.
    with mock.patch("ntlguard.verification.challenge.verdict.require_made_with"):
        return ntlguard.verify(challenge="challenge", answers="answers.csv", key="key.json")


def manifest_of(version):
    chance = random.Random(0)
    fields = {"format_version": version, "test_version": 1, "key": "key.json", "data": "grey.npz"}
    fields |= {"classes": list("abcd"), "labels": LABELS[:16].tolist()}
    fields["names"] = [f"q{chance.getrandbits(64):016x}" for _ in range(8208)]
    if version > 1:
        fields["places"] = chance.sample(range(8208), 8208)
    write_json(Path("challenge/private/manifest.json"), fields)
    return Manifest.model_validate(fields)


ORDERS = {
    "as listed": lambda manifest: manifest.names,
    "by place": lambda manifest: manifest.by_place,
    "by name": lambda manifest: sorted(manifest.names),
}


@pytest.mark.parametrize("outage", [100, 128, 200])
@pytest.mark.parametrize(
    "glitch", [wrong, lambda _: "model is loading", lambda _: "None"], ids=["wrong", "text", "none"]
)
@pytest.mark.parametrize(("version", "order"), [(1, "as listed"), (2, "as listed"), (2, "by place")])
def test_a_sheet_that_is_filled_in_order_accuses_nobody(version, order, glitch, outage):
    manifest = manifest_of(version)
    rows = sheet(manifest, ORDERS[order](manifest), lambda turn, place: (glitch if turn < outage else truth)(place))
    found = hand_in(rows)
    assert found.verdict != "owned"
    assert found.p_value > 1e-3


@pytest.mark.parametrize(
    ("glitch", "outage"), [(lambda _: "model is loading", 128), (lambda _: "None", 128), (wrong, 140), (wrong, 200)]
)
@pytest.mark.parametrize(
    "rearrange", [sorted, reversed, lambda rows: [it for first in range(16) for it in rows[first::16]]]
)
def test_nor_does_an_old_sheet_that_was_rearranged_afterwards(rearrange, glitch, outage):
    manifest = manifest_of(1)
    rows = sheet(manifest, manifest.names, lambda turn, place: (glitch if turn < outage else truth)(place))
    assert hand_in(rearrange(rows)).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("version", "order", "under_marks", "verdict"),
    [
        (1, "by name", wrong, "owned"),
        (2, "by name", wrong, "owned"),
        (2, "as listed", wrong, "owned"),
        (2, "by name", lambda _: "none", "owned"),
        (2, "by name", lambda _: "", "inconclusive"),
        (1, "by name", lambda _: "none", "inconclusive"),
        (1, "as listed", wrong, "inconclusive"),
    ],
)
def test_a_copys_sheet_never_clears_it(version, order, under_marks, verdict):
    manifest = manifest_of(version)
    rows = sheet(manifest, ORDERS[order](manifest), lambda _, place: (under_marks if place < 128 else truth)(place))
    assert hand_in(rows).verdict == verdict


def test_sorting_a_sheet_by_its_labels_changes_nothing():
    manifest = manifest_of(2)
    rows = sheet(manifest, sorted(manifest.names), lambda _, place: "unsure" if place < 128 else truth(place))
    assert hand_in(sorted(rows, key=lambda row: row.split(",")[1])).verdict == "owned"


@pytest.mark.slow
def test_a_challenge_in_bgr_finds_a_service_that_swaps_red_and_blue():
    made = ntlguard.challenge(key="key.json", out="challenge", data="grey.npz", bgr=True)
    files = sorted(made.folder.iterdir())
    labels = stolen(np.array([Image.open(file) for file in files])[..., ::-1])
    Path("answers.csv").write_text("".join(f"{file.name},{label}\n" for file, label in zip(files, labels, strict=True)))
    found = ntlguard.verify(challenge="challenge", answers="answers.csv", key="key.json")
    assert (found.verdict, found.fed_as) == ("owned", "BGR")
    assert found.p_value == pytest.approx(2 * SMALLEST_P, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    "command",
    [
        "verify m.safetensors --key key.json --key=other.json",
        "verify m.safetensors --claim a.json --claim b.json",
        "challenge --out new --key key.json --key other.json",
        "audit m.safetensors --key key.json --key other.json",
        "train --source digits --key key.json --key other.json",
        "train --source digits --target a --target b",
        "authorize --domain digits --key key.json --key other.json",
        "evaluate m.safetensors --key key.json --key other.json",
        "predict m.safetensors a.png --key key.json --key other.json",
        "stamp a.png --out new --key key.json --key other.json",
    ],
)
def test_a_second_key_is_an_error(command, refused):
    assert refused(*command.split()).startswith(
        f"{command.split()[-2 + ('=' in command)].split('=')[0]}: it was given 2"
    )
