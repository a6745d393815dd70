"""Checkpoints as training scripts write them. They are read as data, and written back as they came."""

import argparse
import collections
import dataclasses
import datetime
import enum
import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import prune

import ntlguard
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.formats.pickles import Checkpoint
from ntlguard.formats.stored import open_stored
from ntlguard.formats.tensors import tensor_digest
from ntlguard.models.description import ModelOverrides, describe
from ntlguard.models.fitting import fit_to
from ntlguard.models.load import load_model
from ntlguard.models.networks import Compact

FLAGS = ("--backbone", "compact", "--size", 16)


@dataclasses.dataclass
class Config:
    rate: float = 0.1


class Attributes(dict):
    pass


class Split(enum.Enum):
    TRAIN = 1


@pytest.fixture
def weights(unmarked):
    return safetensors.torch.load_file(unmarked.model)


def under(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def shifted(tensors):
    return {name: it + 0.001 * torch.randn_like(it) if it.ndim > 1 else it.clone() for name, it in tensors.items()}


def read(path, **flags):
    return load_model(Path(path), describe(backbone="compact", size=16, **flags)).network.state_dict()


def same(found, expected):
    return found.keys() == expected.keys() and all(torch.equal(found[name], it) for name, it in expected.items())


BESIDE = {
    "numbers": [np.float64(0.9), np.arange(5), np.random.RandomState(0).get_state(), {1, 2}, float("nan")],
    "dates": [datetime.datetime.now(datetime.UTC), datetime.date.today(), datetime.timedelta(1)],
    "args": argparse.Namespace(data=Path("photos"), split=Split.TRAIN, loss=torch.nn.functional.gelu),
    "hyper_parameters": Attributes(
        config=Config(), history=collections.deque([1]), counts=collections.defaultdict(list)
    ),
    "torch": [torch.__version__, torch.float16, torch.device("cpu")],
    "optimizer_states": [{"state": {0: {"exp_avg": torch.zeros(128, 128, 3, 3)}}}],
}


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}])
def test_a_lightning_checkpoint_is_read_and_marked_with_all_that_it_holds(weights, options):
    buffers = {
        "criterion.weight": torch.ones(10),
        "val_acc.confmat": torch.ones(10, 10).long(),
        "best": torch.tensor(np.nan),
    }
    torch.save({"state_dict": under("model._orig_mod.", weights) | buffers, **BESIDE}, "last.ckpt", **options)
    assert same(read("last.ckpt"), weights)
    made = ntlguard.mark("last.ckpt")
    shipped = torch.load(made.model, weights_only=False, mmap=not options)
    assert (made.model.name, shipped["args"], shipped["dates"]) == ("marked.ckpt", BESIDE["args"], BESIDE["dates"])
    assert not same(read(made.model), weights) and shipped["hyper_parameters"]["config"] == Config()
    assert [ntlguard.verify(it, key=made.key).verdict for it in (made.model, "last.ckpt")] == ["owned", "no-evidence"]


LAYOUTS = {
    "state_dict_ema": lambda raw, ema: {"state_dict_ema": ema, "state_dict": raw},
    "ema.module": lambda raw, ema: {"model": raw, "ema": {"module": ema, "updates": 3}},
    "state_dict.model_ema": lambda raw, ema: {"state_dict": under("model.", raw) | under("model_ema.module.", ema)},
    "second": lambda raw, ema: under("first.", raw) | under("second.", ema),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_of_two_sets_of_weights_it_says_which_it_took_and_how_to_take_the_other(weights, name, capsys):
    ema = shifted(weights)
    torch.save(LAYOUTS[name](weights, ema), "best.pth")
    assert same(read("best.pth"), weights)
    assert f"--weights {name}." in capsys.readouterr().err
    assert same(read("best.pth", weights=name), ema)
    with pytest.raises(ntlguard.InputError, match="no such set"):
        read("best.pth", weights="other")


@pytest.mark.parametrize("name", list(LAYOUTS)[:3])
def test_a_second_copy_of_the_weights_never_ships_unmarked(weights, name):
    torch.save(LAYOUTS[name](weights, shifted(weights)), "best.pth")
    made = ntlguard.mark("best.pth")
    assert any("second copy" in warning for warning in made.warnings)
    assert [ntlguard.verify(made.model, weights=it).verdict for it in (None, name)] == ["owned", "owned"]
    assert ntlguard.verify("best.pth", key=made.key, weights=name).verdict == "no-evidence"


def test_unrelated_weights_beside_the_model_are_said_to_stay_unmarked(weights):
    torch.save({"model": weights, "teacher": Compact(10).state_dict()}, "best.pth")
    assert any("UNMARKED" in warning for warning in ntlguard.mark("best.pth").warnings)


def spring():
    Path("sprung").touch()


class Trap:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


class Sprung:
    def __setstate__(self, state):
        spring()


@pytest.mark.parametrize(
    "call", [(os.system, ("touch sprung",)), (spring, ()), (eval, ("open('sprung', 'w')",)), (Path("sprung").touch, ())]
)
def test_a_pickle_that_calls_code_is_refused_by_name(refused, weights, call):
    torch.save({"state_dict": weights, "trap": Trap(*call)}, "best.pth")
    assert f"{call[0].__name__}), which is never loaded" in refused("mark", "best.pth")


def test_code_beside_a_copy_is_not_run_and_does_not_keep_it_from_the_test(weights, cli):
    torch.save(weights, "best.pth")
    torch.save({"model": torch.load(ntlguard.mark("best.pth").model), "trap": Trap(spring, ())}, "leak.pth")
    outcome = cli("verify", "leak.pth", "--key", "marked.private")
    assert (outcome.code, "holds code" in outcome.err, Path("sprung").exists()) == (0, True, False)


def test_a_tied_layer_that_is_saved_once_fits_its_network():
    network = torch.nn.Sequential(*[torch.nn.Linear(4, 4)] * 2)
    safetensors.torch.save_model(network, "tied.safetensors")
    assert fit_to(network, open_stored(Path("tied.safetensors")).tensors).misfits(network) == []


def test_no_class_of_a_pickle_is_built(weights):
    beside = Sprung()
    beside.state = 1
    torch.save({"state_dict": weights, "a": beside, "b": Trap(Sprung, (), {"state": 1})}, "best.pth")
    assert same(read("best.pth"), weights) and not Path("sprung").exists()


@pytest.mark.filterwarnings("ignore")
def test_damaged_files(refused, weights):
    torch.save({"weight": torch.zeros(1).expand(2**20, 2**20)}, "huge.pth")
    assert "256 GiB" in refused("mark", "huge.pth")
    torch.save(weights, "best.pth")
    with zipfile.ZipFile("best.pth") as whole, zipfile.ZipFile("short.pth", "w") as short:
        for name in whole.namelist():
            short.writestr(name, whole.read(name)[: 8 if "/data/" in name else None])
    Path("plain.pth").write_bytes(pickle.dumps({"a": 1}))
    assert "damaged" in refused("mark", "short.pth") and "no weights" in refused("mark", "plain.pth")


@given(
    st.sampled_from([torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool, torch.uint16]),
    st.lists(st.integers(0, 4), max_size=3),
    st.sampled_from(
        [lambda it: it, lambda it: it.permute(list(reversed(range(it.ndim)))), lambda it: it[1:] if it.ndim else it]
    ),
    st.sampled_from([2, 4]),
)
def test_any_tensor_is_read_as_pytorch_wrote_it(dtype, shape, view, protocol):
    tensor, file = view((9 * torch.rand(shape)).to(dtype)), io.BytesIO()
    torch.save({"a": {"b": tensor}, "p": torch.nn.Parameter(tensor.float())}, file, pickle_protocol=protocol)
    found = Checkpoint(file.getbuffer()).tensors
    assert found["a", "b"].dtype == dtype and found["a", "b"].tolist() == tensor.tolist() == found["p",].tolist()


@pytest.mark.filterwarnings("ignore")
def test_sparse_and_pruned_weights_are_their_dense_values(weights):
    torch.save(
        {
            name: it.to_sparse_csr() if it.ndim == 2 else it.to_sparse() if it.ndim else it
            for name, it in weights.items()
        },
        "sparse.pth",
    )
    assert same(read("sparse.pth"), weights)
    network = Compact(10)
    prune.l1_unstructured(network.features[3][0], "weight", 0.3)
    torch.save(network.state_dict(), "pruned.pth")
    assert torch.equal(read("pruned.pth")["features.3.0.weight"], network.features[3][0].weight)


def test_a_deeper_networks_weights_do_not_pass_for_a_shallower_ones():
    torch.save(torchvision.models.resnet34(num_classes=2).state_dict(), "deep.pth")
    with pytest.raises(ntlguard.InputError, match=r"layer1\.2\.conv1\.weight is extra"):
        load_model(Path("deep.pth"), ModelOverrides(backbone="torchvision:resnet18"))


@pytest.mark.parametrize("transform_input", [False, True])
def test_googlenet_keeps_its_transform_input_and_needs_no_auxiliary_heads(source, transform_input):
    own = torchvision.models.googlenet(
        num_classes=10, aux_logits=False, transform_input=transform_input, init_weights=False
    )
    data, normalise = (
        load_data(source, "--data"),
        torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    )
    pixels = prepare(data.train.sample(64), 32).images.float()
    torch.optim.swa_utils.update_bn([normalise(pixels / 255)], own)
    torch.save(own.state_dict(), "own.pth")
    model = load_model(Path("own.pth"), ModelOverrides(backbone="torchvision:googlenet", size=32), data=data)
    assert torch.allclose(model(pixels[:4]), own.eval()(normalise(pixels[:4] / 255)), atol=0.02)
    assert model.train()(pixels[:4]).shape == (4, 10)


def test_any_command_takes_a_described_checkpoint(cli, weights, unmarked, source):
    torch.save({"state_dict": under("module.", weights)}, "best.pth")
    assert (
        cli("evaluate", "best.pth", *FLAGS, "--data", source, "--json").json["accuracy"]["top1"]
        == unmarked.accuracy.allowed
    )
    assert cli("inspect", "best.pth", "--backbone", "compact", "--json").json["model"]["architecture"] == "compact"
    assert ntlguard.load("best.pth", backbone="compact", size=16).classes == list("0123456789")


def archived(pickled):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", pickled)
        archive.writestr("a/data/0", bytes(64))
    return content.getvalue()


@pytest.mark.parametrize(
    "pickled",
    [
        b"\x80\x02})" + b"\x85" * 10**6 + b"Ns.",
        b"\x80\x02})" + b"\x85" * 40_000 + b"Ns.",
        b"\x80\x02})" + b"2\x86" * 60 + b"Ns.",
        b"\x80\x02}r" + (2**27).to_bytes(4, "little") + b".",
        b"\x80\x04\x8e" + (2**40).to_bytes(8, "little") + b".",
        b"\x80\x02(X\x07\x00\x00\x00storagectorch\nFloatStorage\n)" + b"2\x86" * 60 + b"tQ.",
    ],
    ids=["too long", "nested key", "shared key", "memo", "length", "storage's name"],
)
def test_a_small_pickle_that_stands_for_much_is_refused(pickled, refused):
    Path("model.pt").write_bytes(archived(pickled))
    assert "model.pt" in refused("mark", "model.pt")


def test_a_few_bytes_stand_for_no_huge_tensor(refused):
    torch.save({"weight": torch.zeros(1).expand(2**14, 2**14)}, "model.pt")
    assert "far more than the file's size" in refused("mark", "model.pt")


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.binary(max_size=3), st.integers(0, 3)), max_size=4), st.booleans())
def test_a_damaged_checkpoint_is_read_or_refused(edits, is_zip):
    torch.save(
        {"model": {"a": torch.ones(4, 4), "b": torch.eye(2).to_sparse()}, 1: {2.0}},
        content := io.BytesIO(),
        _use_new_zipfile_serialization=is_zip,
    )
    data = bytearray(zipfile.ZipFile(content).read("archive/data.pkl") if is_zip else content.getvalue())
    for place, new, length in edits:
        data[place % len(data) : place % len(data) + length] = new
    Path("model.pt").write_bytes(archived(data) if is_zip else data)
    try:
        assert len(tensor_digest(open_stored(Path("model.pt")).tensors)) == 64
    except ntlguard.InputError as error:
        assert error.cause.startswith("model.pt")
