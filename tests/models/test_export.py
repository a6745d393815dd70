import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image

import ntlguard
from ntlguard.models.backbones import new_classifier
from ntlguard.models.classifier import Classifier
from ntlguard.models.export import FORMATS, onnx
from ntlguard.models.export.folder import folder_files
from ntlguard.models.file import serialise

CLASSES = ["cat", "<b>dog</b>", "猫"]


def untrained(backbone, size=32):
    Path("model.safetensors").write_bytes(serialise(new_classifier(backbone, CLASSES, size, pretrained=False)))
    return "model.safetensors"


@pytest.mark.slow
def test_a_licensee_runs_the_onnx_export_on_stamped_files(locked, digits, cli):
    outcome = cli("export", locked.model, "--format", "onnx", "--out", "shipped.onnx", "--json")
    assert (outcome.code, outcome.json["check"]["same_labels"]) == (0, 16)
    assert outcome.err == "Checking the export in a process without ntlguard.\n"
    assert [path.name for path in Path().iterdir()] == ["shipped.onnx"]
    content = Path("shipped.onnx").read_bytes()
    secret = json.loads(locked.key.read_text())["secret"]
    private = [secret[:12], sys.prefix, str(Path(ntlguard.__file__).parent), str(locked.model.parent), "stack_trace"]
    assert [text for text in private if text.encode() in content] == []

    for number, image in enumerate(digits["x_test"]):
        Image.fromarray(image).save(f"{number:03}.png")
    stamped = ntlguard.stamp(sorted(Path().glob("*.png")), key=locked.key, out="stamped").files
    session = onnxruntime.InferenceSession("shipped.onnx")
    spec = json.loads(session.get_modelmeta().custom_metadata_map["ntlguard"])
    pixels = np.stack([np.asarray(Image.open(file.stamped)) for file in stamped])
    batch = ((pixels / 255 - spec["preprocessing"]["mean"]) / spec["preprocessing"]["std"]).transpose(0, 3, 1, 2)
    answers = np.array(spec["classes"])[session.run(None, {"images": batch.astype(np.float32)})[0].argmax(1)]
    assert (answers == digits["y_test"].astype(str)).mean() == locked.accuracy.stamped


@pytest.mark.parametrize(("backbone", "size"), [("timm:resnet18", 64), ("timm:test_vit", 32)])
@pytest.mark.slow
def test_a_timm_folder_keeps_the_head_and_the_preprocessing(backbone, size):
    ntlguard.export(untrained(backbone, size), format="timm", out="my folder")
    assert sorted(path.name for path in Path("my folder").iterdir()) == ["config.json", "model.safetensors"]
    theirs, ours = timm.create_model("local-dir:my folder", pretrained=True).eval(), ntlguard.load("model.safetensors")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    picture = Image.linear_gradient("L").rotate(90).resize((150, 90)).convert("RGB")
    assert theirs.pretrained_cfg["label_names"] == CLASSES
    assert torch.allclose(theirs(transform(picture)[None]), ours(ours.preprocess(picture)[None]), atol=0.01)


@pytest.mark.slow
def test_the_check_catches_an_export_that_answers_differently(monkeypatch, refused):
    def with_other_mean(classifier):
        preprocessing = classifier.spec.preprocessing.model_copy(update={"mean": (0.1, 0.1, 0.1)})
        spec = classifier.spec.model_copy(update={"preprocessing": preprocessing})
        return folder_files("timm", Classifier(classifier.network, spec))

    monkeypatch.setitem(FORMATS, "timm", replace(FORMATS["timm"], files=with_other_mean))
    assert "logits differ" in refused("export", untrained("timm:test_vit"), "--format", "timm", "--out", "out")


@pytest.mark.slow
def test_the_check_catches_an_export_that_does_not_run(monkeypatch, refused):
    monkeypatch.setitem(FORMATS, "onnx", replace(FORMATS["onnx"], files=lambda _: {"model.onnx": b"nonsense"}))
    assert "does not run" in refused("export", untrained("compact"), "--format", "onnx", "--out", "out.onnx")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["timm", "--out", "out"], "Use --format onnx"),
        (["timm", "--out", ".", "--force"], "other files"),
        (["timm", "--out", "old.onnx"], "this is a file"),
        (["onnx", "--out", "old.onnx"], "--force"),
        (["onnx", "--out", "model.safetensors", "--force"], "ends in .onnx"),
        (["onxx", "--out", "out.onnx"], "Did you mean 'onnx'"),
    ],
)
def test_bad_input(arguments, cause, refused):
    Path("old.onnx").write_text("an earlier export")
    assert cause in refused("export", untrained("compact"), "--format", *arguments)


def test_an_export_never_replaces_its_model(refused):
    assert "the model itself" in refused(
        "export", untrained("timm:test_vit"), "--format", "timm", "--out", ".", "--force"
    )


def test_onnx_needs_its_extra_and_a_model_that_fits(monkeypatch, refused):
    command = "export", untrained("compact"), "--format", "onnx", "--out", "out.onnx"
    monkeypatch.setattr(onnx, "MAX_ONNX_BYTES", 1000)
    assert "more than one ONNX file holds" in refused(*command)
    monkeypatch.setattr(onnx, "find_spec", lambda name: None)
    assert "onnx extra" in refused(*command)


@pytest.mark.parametrize("suffix", ["npy", "onnx"])
def test_a_stamp_is_a_secret_file_of_its_own(unmarked, refused, suffix):
    """At an odd strength, every pixel is rounded."""
    key = ntlguard.keygen("key.json", purpose="authorization", size=16, patch=21).key
    made = ntlguard.export(unmarked.model, format="stamp", key=key, out=f"stamp.{suffix}")
    assert made.out.stat().st_mode & 0o077 == 0 and made.out.stat().st_size < 10_000
    pixels, model = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8), ntlguard.load(unmarked.model)
    if suffix == "npy":
        stamped = np.clip(np.floor(pixels + np.load(made.out) + 0.5), 0, 255).astype(np.uint8)
        logits = model(torch.tensor(stamped).permute(0, 3, 1, 2))
    else:
        logits = model.network(torch.tensor(onnxruntime.InferenceSession(made.out).run(None, {"pixels": pixels})[0]))
    expected = ntlguard.load(unmarked.model, key=key)(torch.tensor(pixels).permute(0, 3, 1, 2))
    assert torch.allclose(logits, expected, atol=1e-4)
    assert "never holds" in refused("export", unmarked.model, "--format", "onnx", "--key", key, "--out", "m.onnx")
    assert "--key" in refused("export", unmarked.model, "--format", "stamp", "--out", "other.npy")
    assert ".npy" in refused("export", unmarked.model, "--format", "stamp", "--key", key, "--out", key, "--force")
