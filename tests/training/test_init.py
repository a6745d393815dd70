"""`--init`: the user's own weights go in, and weights that the user's own code can load come out."""

import argparse
import copy
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from builders import settings_of
from PIL import Image

import ntlguard
from ntlguard.models.backbones import new_classifier
from ntlguard.models.description import ModelOverrides, describe
from ntlguard.models.load import load_model
from ntlguard.training.methods import METHODS

MARK = ("train", "--patch", 20, "--steps", 1, "--source")
SMALL = "\n".join(f"{phase}: {{allowed_batch: 2, blocked_batch: 2}}" for phase in ("disentangle", "distil"))


@pytest.fixture
def weights(unmarked):
    return safetensors.torch.load_file(unmarked.model)


@pytest.fixture
def few(digits):
    """Few enough held-out images for a network at 224 px."""
    np.savez("few.npz", **{name: array[:10] for name, array in digits.items()})
    Path("small.yaml").write_text(SMALL)
    return {"source": "few.npz", "config": "small.yaml", "patch": 20, "pattern": "grid", "steps": 2}


def renamed(tensors, prefix):
    return {prefix + name: tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    "save",
    [
        lambda it, path: safetensors.torch.save_file(it, path),
        lambda it, path: safetensors.torch.save_file(renamed(it, "module."), path),
        lambda it, path: torch.save(it, path),
        lambda it, path: torch.save(it, path, _use_new_zipfile_serialization=False),
        lambda it, path: torch.save({"state_dict": renamed(it, "module."), "args": argparse.Namespace(lr=1)}, path),
        lambda it, path: torch.save({"epoch": 3, "model": renamed(it, "_orig_mod.module.")}, path),
        lambda it, path: torch.save({name: t.double() for name, t in it.items() if "tracked" not in name}, path),
    ],
)
def test_ways_of_saving_weights(weights, unmarked, save):
    save(weights, "mine")
    found = load_model(Path("mine"), ModelOverrides(backbone="compact"), lambda: "0123456789")
    pixels = torch.rand(2, 3, 32, 32) * 255
    assert torch.equal(found(pixels), load_model(unmarked.model)(pixels))


@pytest.mark.parametrize(
    "backbone", ["compact", "vgg11", "timm:test_vit", "torchvision:resnet18", "torchvision:squeezenet1_1"]
)
def test_teacher_and_student_both_start_as_the_users_model(backbone):
    start = new_classifier(backbone, list(map(str, range(70))), 32, pretrained=False)
    settings = settings_of("keyed", "natural", init=True)
    method = METHODS["hntl"](copy.deepcopy(start), settings, trained=True)
    list(method.phases())
    pixels = torch.rand(2, 3, 32, 32) * 255
    for network in (method.baseline, method.student):
        assert torch.allclose(network.eval()(pixels), start(pixels), atol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "size", "build"),
    [
        ("torchvision:resnet18", 224, lambda: torchvision.models.resnet18(num_classes=10)),
        ("timm:test_vit", 224, lambda: timm.create_model("test_vit", num_classes=10, img_size=224)),
    ],
)
@pytest.mark.slow
def test_the_protected_weights_load_into_the_users_code(few, backbone, size, build):
    own = build()
    torch.save(own.state_dict(), "mine.pth")
    result = ntlguard.train(
        init="mine.pth", backbone=backbone, size=size, crop=0.875, mean=0.5, std="0.2,0.3,0.4", **few
    )
    protected = safetensors.torch.load_file(result.model)
    assert any(not torch.equal(protected[name], tensor) for name, tensor in own.named_parameters())
    own.load_state_dict(protected, strict=True)

    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)).resize((400, 300))
    model, steps = ntlguard.load(result.model), torchvision.transforms
    resize = steps.Resize(256, steps.InterpolationMode(model.preprocessing.interpolation))
    transform = steps.Compose([resize, steps.CenterCrop(224), steps.ToTensor(), steps.Normalize(0.5, (0.2, 0.3, 0.4))])
    assert torch.allclose(model(model.preprocess(picture)[None]), own.eval()(transform(picture)[None]), atol=0.02)


@pytest.mark.slow
def test_a_timm_folder_brings_its_own_description_and_exports_again(few):
    names = list("9876543210")
    config = {"input_size": (3, 32, 32), "crop_pct": 0.9, "mean": (0.1, 0.2, 0.3), "std": (0.4, 0.4, 0.4)}
    own = timm.create_model("test_resnet", num_classes=10, pretrained_cfg_overlay=config)
    timm.models._hub.save_for_hf(own, "mine", {"label_names": names}, safe_serialization=True)
    spec = load_model(ntlguard.train(init="mine", **few).model).spec
    found = spec.preprocessing
    assert (spec.classes, found.size, found.resize, found.mean) == (tuple(names), 32, 35, config["mean"])
    ntlguard.export("model.safetensors", format="timm", out="again")
    assert load_model(Path("again"), ModelOverrides(), list).spec == spec


def test_the_baseline_is_the_checkpoints_own_accuracy_in_its_own_class_order(weights, unmarked, source):
    flipped = {name: it.flip(0) if name.startswith("classifier") else it for name, it in weights.items()}
    torch.save(flipped, "mine.pth")
    flags = {"init": "mine.pth", "backbone": "compact", "patch": 20, "pattern": "grid", "steps": 1, "force": True}
    right = ntlguard.train(source, classes="9,8,7,6,5,4,3,2,1,0", size=16, **flags)
    assert (right.accuracy.baseline, right.warnings) == (unmarked.accuracy.allowed, [])
    assert load_model(right.model).spec.classes == tuple("9876543210")
    assert "another order" in ntlguard.train(source, size=16, **flags).warnings[0]


def test_a_wrong_normalisation_gets_a_warning_before_training(cli, unmarked, source):
    outcome = cli(*MARK, source, "--pattern", "grid", "--init", unmarked.model, "--mean", 0, "--std", 1)
    assert outcome.err.index("With --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225") < outcome.err.index("Training")
    assert "warning" in outcome.out


def test_stamped_files_pass_through_the_models_own_crop(unmarked, few):
    locked = ntlguard.authorize(few["source"], init=unmarked.model, crop=0.8, method="supervised", steps=1)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)).save("in.png")
    assert ntlguard.stamp("in.png", key=locked.key, model=locked.model, out="out").size == 20
    keyed, plain = ntlguard.load(locked.model, key=locked.key), ntlguard.load(locked.model)
    assert torch.equal(plain(plain.preprocess("out/in.png")[None]), keyed(keyed.preprocess("in.png")[None]))


@pytest.mark.parametrize(
    "content", ["cat\r\ndog\r\n\r\n", '["cat", "dog"]', '{"dog": 1, "cat": 0}', '{"1": "dog", "0": "cat"}']
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_of_classes(content, encoding):
    Path("names").write_text(content, encoding=encoding)
    assert describe(classes="names").classes == ("cat", "dog")


class Trap:
    def __reduce__(self):
        return Path("sprung").write_text, ("",)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (lambda it: it, "", "--backbone torchvision:resnet18"),
        (lambda it: it, "--backbone torchvision:resnet18", "conv1.weight is missing"),
        (lambda it: it | {"features.1.0.weight": torch.zeros(3)}, "--backbone compact", "is [3], not [64, 32, 3, 3]"),
        (lambda it: it | {"features.0.0.bias": torch.zeros(32)}, "--backbone compact", "bias is extra"),
        (
            lambda it: {n: t[:7] if "class" in n else t for n, t in it.items()},
            "--backbone compact",
            "7 classes, and the data has 10",
        ),
        (lambda it: it, "--backbone compact --classes a,b", "10 classes, and --classes has 2"),
        (lambda it: it, "--backbone compact --classes a,b,c,d,e,f,g,h,i,j", "lack 0, 1"),
        (lambda it: {"state_dict": it, "trap": Trap()}, "--backbone compact", "never loaded"),
        (lambda it: [1, 2], "--backbone compact", "no weights"),
    ],
)
def test_weights_that_cannot_be_used(refused, weights, source, content, flags, message):
    torch.save(content(weights), "mine.pth")
    error = refused(*MARK, source, "--init", "mine.pth", *flags.split())
    assert error.startswith("mine.pth") and message in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--init absent.pth", "no such file"),
        ("--mean 0.5", "--init"),
        ("--init mine.safetensors --mean 123,116,103", "from 0 to 1"),
        ("--init mine.safetensors --std 0", "--std"),
        ("--init mine.safetensors --crop 224", "--crop 0.875"),
        ("--init mine.safetensors --classes a,a", "different names"),
        ("--init mine.safetensors --out mine.safetensors --force", "never overwritten"),
        ("--init mine.safetensors --key large.json", "made for 64 px"),
        ("--backbone torchvision:resnet18", "--no-pretrained"),
        ("--backbone torchvision:resnet81", "Did you mean"),
    ],
)
def test_flags_that_cannot_be_used(refused, unmarked, source, flags, message):
    Path("mine.safetensors").write_bytes(unmarked.model.read_bytes())
    ntlguard.keygen("large.json", size=64)
    assert message in refused(*MARK, source, *flags.split())


@pytest.mark.slow
def test_data_with_some_of_the_models_classes_leaves_it_the_others(unmarked, digits, source):
    some = {part: digits[f"y_{part}"] < 5 for part in ("train", "test")}
    np.savez(
        "half.npz", **{f"{kind}_{part}": digits[f"{kind}_{part}"][it] for kind in "xy" for part, it in some.items()}
    )
    run = ntlguard.train("half.npz", init=unmarked.model, patch=20, pattern="grid", steps=60)
    assert "may get worse at them: 5, 6" in run.warnings[0]
    assert ntlguard.evaluate(run.model, data=source).accuracy.top1 > 0.8


def test_labels_of_other_classes_are_not_used(unmarked, digits):
    np.savez("other.npz", **digits | {"classes": list("abcdefghij")})
    run = ntlguard.train("other.npz", init=unmarked.model, method="supervised", steps=1)
    assert (run.accuracy.baseline, "stand in" in run.warnings[0]) == (1, True)


def test_a_timm_folder_of_a_changed_architecture(refused, source):
    Path("mine").mkdir()
    Path("mine/config.json").write_text(json.dumps({"architecture": "resnet18", "model_args": {"act_layer": "gelu"}}))
    assert "act_layer" in refused(*MARK, source, "--init", "mine")


@pytest.mark.parametrize("content", ['// exported\n["cat", "dog"]', '[\n"cat",\n"dog",\n]', '{"a": "b",\n"c": "d"}'])
def test_a_broken_json_file_of_classes_is_not_read_as_lines(content):
    Path("classes.json").write_text(content)
    with pytest.raises(ntlguard.InputError, match="not valid JSON"):
        ntlguard.train("digits", init="best.pth", classes="classes.json", patch=20)
