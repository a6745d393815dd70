"""`mark` and `issue` write each form so that its own library loads and runs it."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from conversions import FOR_ANY_NETWORK, convert
from conversions import keras as to_keras
from releases import EXAMPLE
from torch.nn.utils import prune
from torch.utils.serialization import config

import ntlguard

pytestmark = [
    pytest.mark.xdist_group("conversions"),
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("no_plots", "seeded_keys"),
]


def run_keras(file):
    import keras

    model = keras.saving.load_model(file)
    return model([np.ones((1, *given.shape[1:]), "f") for given in model.inputs])[2].detach().flatten()


def run_gguf(file):
    import gguf

    return torch.cat([torch.tensor(tensor.data).float().flatten() for tensor in gguf.GGUFReader(file).tensors])


def run_tflite(file):
    from ai_edge_litert.interpreter import Interpreter

    return torch.tensor(*Interpreter(str(file)).get_signature_runner()(args_0=EXAMPLE.numpy()).values())


RUN = {
    "whole pickle, floats": lambda file: torch.load(file, weights_only=False)(EXAMPLE),
    "TorchScript, floats": lambda file: torch.jit.load(file)(EXAMPLE),
    "TorchScript, frozen": lambda file: torch.jit.load(file)(EXAMPLE),
    ".keras, floats": run_keras,
    ".h5, floats": run_keras,
    "GGUF, 16 bits": run_gguf,
}


def require_marked_and_issued(file, run):
    made = ntlguard.mark(file)
    copy = ntlguard.issue(made.model, to="Acme", out="copies").copies[0].file
    assert made.model.suffix == copy.suffix == file.suffix and copy.stat().st_size == file.stat().st_size
    assert 0 < (run(copy) - run(file)).norm() < 0.1 * run(file).norm()
    assert not zipfile.is_zipfile(copy) or zipfile.ZipFile(copy).testzip() is None
    assert [leak.customer for leak in ntlguard.verify(copy, key=made.key).leaked_by] == ["Acme"]
    assert ntlguard.verify(file, key=made.key).matches_unmarked
    return made


@pytest.mark.parametrize("name", RUN)
def test_a_marked_copy_runs_in_its_own_library(convolutional, name):
    require_marked_and_issued(convert(FOR_ANY_NETWORK[name], convolutional.original, EXAMPLE, Path("model")), RUN[name])


def test_a_tflite_file_is_marked_within_a_budget_and_runs(tflite_files, source):
    file = Path(shutil.copy(tflite_files / "copy-floats.tflite", "model.tflite"))
    assert "--data" in require_marked_and_issued(file, run_tflite).warnings[0]
    made = ntlguard.mark(file, data=source, task="embedding", budget=0.2, out="measured.tflite")
    assert 0 < made.changed_answers <= 0.2


def test_keras_weights_keep_the_ending_that_keras_needs_and_get_no_advice_to_run(convolutional):
    made = ntlguard.mark(to_keras(".weights.h5", None, convolutional.original, EXAMPLE, Path("model")))
    assert made.model.name == "marked.weights.h5" and "--data" not in f"{made.warnings} {made.left_out}"


def test_an_unmarked_copy_in_a_gguf_files_metadata_never_ships(linear, refused):
    import gguf

    writer, tensors = gguf.GGUFWriter("model.gguf", "test"), linear.original.state_dict()
    writer.add_array("backup", tensors["5.weight"][:8].flatten().tolist())
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.numpy())
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    assert "would ship unmarked" in refused("mark", "model.gguf")


def test_a_whole_pickle_has_the_names_of_its_state_dict(unmarked, source):
    torch.save({"epoch": 3, "model": ntlguard.load(unmarked.model).network}, "whole.pt")
    assert ntlguard.evaluate("whole.pt", backbone="compact", size=16, data=source).accuracy.top1 > 0.9


@pytest.mark.parametrize(
    "hook", [torch.nn.utils.weight_norm, lambda layer: prune.l1_unstructured(layer, "weight", 0.1)]
)
def test_a_module_with_a_computed_weight_is_marked(unmarked, source, hook):
    network = ntlguard.load(unmarked.model).network.requires_grad_()
    hook(network.features[3][0])
    made = ntlguard.mark(network, data=source, size=16, mean="0.485,0.456,0.406", std="0.229,0.224,0.225")
    assert made.changed_answers < 0.005 and ntlguard.verify(made.model, evidence="weights").verdict == "owned"


def test_torch_saves_options_are_kept(linear):
    with config.patch({"save.compute_crc32": False}):
        torch.save(linear.original.state_dict(), "model.pth")
    made = ntlguard.mark("model.pth")
    with config.patch({"load.calculate_storage_offsets": True}):
        mapped = torch.load(made.model, mmap=True)
    assert all(mapped[name].equal(tensor) for name, tensor in torch.load(made.model).items())


def test_a_checkpoint_that_was_zipped_again_is_marked(linear):
    torch.save(linear.original.state_dict(), "plain.pth")
    with zipfile.ZipFile("plain.pth") as old, zipfile.ZipFile("model.pth", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    made = ntlguard.mark("model.pth")
    assert torch.load(made.model, mmap=True).keys() == linear.original.state_dict().keys()
    assert ntlguard.verify(made.model).verdict == "owned"


def test_layers_that_interleave_in_one_storage_are_marked():
    whole = torch.randn(64, 3, 64, generator=torch.Generator().manual_seed(0))
    torch.save({f"{number}.weight": whole[:, number] for number in range(3)}, "model.pth")
    made = ntlguard.mark("model.pth")
    assert all(
        0 < (new - old).norm() < 2 for new, old in zip(torch.load(made.model).values(), whole.unbind(1), strict=True)
    )
