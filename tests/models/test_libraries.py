"""Folders and Hub ids of transformers and timm. Their preprocessing is read as those libraries read it."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from small_models import layers

import ntlguard
from ntlguard.core.hub import NotOnHub

NAMES = {number: f"digit {number}" for number in range(10)}
PICTURES = [
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)).resize(size)
    for size in ((83, 60), (60, 71), (90, 60))
]


def vit(**changes):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.ViTConfig(**{"image_size": 16, "patch_size": 8, "id2label": NAMES, **sizes, **changes})
    return transformers.ViTForImageClassification(config)


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], id2label=NAMES)
    return transformers.ResNetForImageClassification(config)


def saved(model, processor=None, **options):
    model.eval().save_pretrained("own", **options)
    (processor or transformers.ViTImageProcessor(size={"height": 16, "width": 16})).save_pretrained("own")
    return model


@pytest.mark.parametrize(
    "processor",
    [
        lambda: transformers.ViTImageProcessor(size={"height": 24, "width": 40}, image_mean=[0.1, 0.2, 0.3]),
        lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875),
        lambda: transformers.BitImageProcessor(size={"shortest_edge": 37}, crop_size=32, do_normalize=False),
        lambda: transformers.MobileViTImageProcessor(size={"shortest_edge": 36}, crop_size=32),
        lambda: transformers.EfficientNetImageProcessor(size={"height": 32, "width": 32}, resample=0),
        lambda: transformers.DeiTImageProcessor(size={"height": 41, "width": 41}, crop_size=32),
    ],
)
def test_an_image_processor_is_matched(processor):
    saved(resnet(), processor := processor())
    model = ntlguard.load("own")
    seen = []
    model.network.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model(torch.stack([model.preprocess(picture) for picture in PICTURES]))
    theirs = processor(PICTURES, return_tensors="pt").pixel_values
    assert seen[0].shape == theirs.shape and (seen[0] - theirs).abs().max() < 0.01 * (theirs.max() - theirs.min())


@pytest.mark.parametrize(
    "published",
    [
        {"input_size": [3, 32, 48], "crop_pct": 0.9},
        {"input_size": [3, 48, 32], "crop_mode": "squash", "interpolation": "bilinear"},
        {"input_size": [3, 32, 32], "mean": [0.1, 0.2, 0.3]},
        {"input_size": [1, 32, 32], "mean": [0.3], "std": [0.2], "crop_pct": 1},
    ],
)
def test_a_timm_folder_is_read_as_timm_reads_it(published):
    channels = {"in_chans": published["input_size"][0]}
    Path("own").mkdir()
    config = {"architecture": "test_resnet", "num_classes": 4, "model_args": channels, "pretrained_cfg": published}
    Path("own/config.json").write_text(json.dumps(config))
    safetensors.torch.save_model(timm.create_model("test_resnet", num_classes=4, **channels), "own/model.safetensors")
    own = timm.create_model("local-dir:own", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(own))
    theirs = torch.stack([transform(it.convert("L" if channels["in_chans"] == 1 else "RGB")) for it in PICTURES])
    model, seen = ntlguard.load("own"), []
    model.network.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model(torch.stack([model.preprocess(picture) for picture in PICTURES]))
    assert seen[0].shape == theirs.shape and (seen[0] - theirs).abs().max() < 0.04


def test_a_sharded_folder_is_read_and_marked_as_one(refused):
    own = saved(vit(), max_shard_size="20KB")
    inputs = transformers.AutoImageProcessor.from_pretrained("own")(PICTURES, return_tensors="pt")
    model = ntlguard.load("own")
    assert torch.allclose(model(torch.stack(list(map(model.preprocess, PICTURES)))), own(**inputs).logits, atol=0.01)
    assert model.classes == list(NAMES.values())
    made = ntlguard.mark("own", out="mine")
    assert sorted(it.name for it in made.model.iterdir()) == sorted(it.name for it in Path("own").iterdir())
    assert transformers.pipeline("image-classification", "mine")(PICTURES[0])[0]["label"] in NAMES.values()
    assert ntlguard.verify("mine").verdict == "owned"
    (shard := next(Path("own").glob("model-00002*"))).unlink()
    assert shard.name in refused("mark", "own")


def test_training_gives_a_folder_that_the_pipeline_loads(source, refused):
    own = saved(vit(id2label={number: str(number) for number in range(10)}))
    run = ntlguard.train(source, init="own", patch=20, steps=2, out="mine")
    loaded, report = transformers.AutoModelForImageClassification.from_pretrained("mine", output_loading_info=True)
    assert not any(report.values()) and not torch.equal(loaded.classifier.weight, own.classifier.weight)
    assert ntlguard.verify("mine", claim=run.claim, max_queries=1).claim.same_tensors
    assert ntlguard.inspect("mine", pictures=False).run.task == "ownership"
    assert ntlguard.train(source, init="own", patch=20, steps=2, out="mine", resume=True) == run
    flags = ("train", "--source", source, "--method", "supervised", "--steps", 1)
    assert "safetensors" in refused(*flags, "--init", "own", "--mean", 0.1, "--out", "other")
    assert "safetensors" in refused(*flags, "--out", "other")


@pytest.mark.slow
def test_a_trained_file_is_exported_as_a_folder(source):
    saved(vit(id2label={number: str(number) for number in range(10)}))
    run = ntlguard.train(source, init="own", method="supervised", steps=1)
    assert ntlguard.export(run.model, format="transformers", out="mine").check.same_labels == 16


def test_a_folder_never_names_code(refused):
    saved(vit())
    config = json.loads(Path("own/config.json").read_text())
    Path("own/evil.py").write_text("open('sprung', 'w')")
    code = {"auto_map": {"AutoConfig": "evil.Config"}, "_attn_implementation_internal": "somebody/kernel"}
    Path("own/config.json").write_text(json.dumps(config | code))
    assert ntlguard.load("own").network.config._attn_implementation in ("sdpa", "eager")
    Path("own/config.json").write_text(json.dumps(config | code | {"model_type": "evil"}))
    assert "never run" in refused("predict", "own", "own")
    assert not Path("sprung").exists()


def test_without_the_extra(refused, cli, source, monkeypatch):
    saved(vit())
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "'.[transformers]'" in refused("train", "--init", "own", "--source", source, "--patch", 20)
    made = cli("mark", "own", "--data", source, "--json").json
    assert made["evidence"] == ["weights"] and "'.[transformers]'" in made["warnings"][0]
    assert cli("verify", made["model"]).code == 0


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A Hub with one model, `somebody/vit`. Returns the files that were fetched."""
    saved(vit(), max_shard_size="20KB")
    Path("own/modeling.py").touch()
    Path("snapshot").mkdir()
    fetched = []

    def size(repository, name, revision=None):
        if repository != "somebody/vit" or not Path("own", name).exists():
            raise NotOnHub("404")
        return Path("own", name).stat().st_size

    def download(repository, name, revision):
        size(repository, name)
        fetched.append(name)
        return Path(shutil.copy(Path("own", name), tmp_path / "snapshot"))

    monkeypatch.setattr("ntlguard.formats.locate.hub_file", download)
    monkeypatch.setattr("ntlguard.formats.locate.hub_file_size", size)
    return fetched


def test_a_hub_id_is_fetched_without_its_code(hub, cli, refused, monkeypatch):
    assert cli("mark", "somebody/vit", "--out", "mine").code == 0
    assert set(hub) == {it.name for it in Path("own").iterdir()} - {"modeling.py"}
    assert cli("verify", "hf-hub:somebody/vit@main", "--key", "mine.private").code == 3
    assert "no such file or folder, and the Hugging Face Hub" in refused("mark", "somebody/else")
    next(Path("snapshot").glob("model-00001*")).unlink()
    monkeypatch.setattr("ntlguard.formats.refusals.MAX_MODEL_BYTES", 10)
    assert "past the limits" in refused("mark", "somebody/vit")


def test_a_hub_that_may_not_be_asked(refused):
    assert "no such file or folder, and the Hugging Face Hub" in refused("mark", "somebody/vit")


def test_tensors_that_the_library_splits_as_it_loads_them(source):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    config = transformers.Dinov2Config(**sizes, use_swiglu_ffn=True, num_labels=10, initializer_range=0.3)
    own, inputs = saved(transformers.Dinov2ForImageClassification(config)), torch.randint(256, (2, 3, 16, 16)) / 255
    assert torch.allclose(ntlguard.load("own")(inputs), own(2 * inputs - 1).logits, atol=1e-4)
    ntlguard.train(source, init="own", method="supervised", steps=1, out="mine")
    again = transformers.AutoModelForImageClassification.from_pretrained("mine")
    assert torch.allclose(ntlguard.load("mine")(inputs), again(2 * inputs - 1).logits, atol=1e-4)


def test_a_text_model_from_the_hub_keeps_its_tokenizer_and_then_needs_no_network(hub, monkeypatch):
    shutil.rmtree("own"), Path("own").mkdir()
    names = ["config.json", "merges.txt", "tokenizer_config.json", "vocab.json"]
    for name in names:
        Path("own", name).write_text("{}")
    torch.save(layers(), "own/pytorch_model.bin")

    def unreachable(*arguments):
        raise ConnectionError("503")

    for out in ("first", "second"):
        assert {it.name for it in ntlguard.mark("somebody/vit", out=out).model.iterdir()} == {
            *names,
            "pytorch_model.bin",
        }
        monkeypatch.setattr("ntlguard.formats.locate.hub_file_size", unreachable)
