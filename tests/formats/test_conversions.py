"""A customer's copy is found in every form that it may leak in, and the same form of the original is cleared."""

from pathlib import Path

import pytest
import torch
from conversions import FOR_ANY_NETWORK, FOR_LINEAR_LAYERS, convert
from releases import EXAMPLE, verdict_on

import ntlguard

pytestmark = [pytest.mark.xdist_group("conversions"), pytest.mark.usefixtures("no_plots")]
# These import a compiler or a tracer that takes many seconds.
SLOW = ("OpenVINO, 8 bits with activations", "TorchScript, 8 bits", ".pt2, 4 bits by torchao")


def each(conversions):
    cases = (pytest.param(own, id=name, marks=[pytest.mark.slow] * (name in SLOW)) for name, own in conversions.items())
    return pytest.mark.parametrize("conversion", list(cases))


def require_told_apart(release, conversion):
    copy = verdict_on(convert(conversion, release.copy, EXAMPLE, Path("copy")), release)
    assert (copy.verdict, [leak.customer for leak in copy.leaked_by]) == ("owned", ["Acme"])
    assert copy.coverage > 0.95
    original = verdict_on(convert(conversion, release.original, EXAMPLE, Path("original")), release)
    assert (original.verdict, original.leaked_by) == ("no-evidence", [])


@each(FOR_ANY_NETWORK)
def test_a_convolutional_copy_names_its_customer(convolutional, conversion):
    require_told_apart(convolutional, conversion)


@each(FOR_LINEAR_LAYERS)
def test_a_copy_with_packed_linear_layers_names_its_customer(linear, conversion):
    require_told_apart(linear, conversion)


@pytest.mark.parametrize("form", ["floats", "8", "4", "4-bit-blocks"])
def test_a_copy_from_litert_torch_names_its_customer(tflite_files, form):
    found = ntlguard.verify(tflite_files / f"copy-{form}.tflite", key=tflite_files / "marked.private")
    assert (found.verdict, [leak.customer for leak in found.leaked_by], found.coverage) == ("owned", ["Acme"], 1)


@pytest.mark.parametrize("name", ["GGUF, Q4_0", "bitsandbytes, NF4", ".mlmodel, 8 bits", "OpenVINO, 16 bits"])
def test_a_model_that_is_decoded_and_unrelated_is_cleared(convolutional, linear, name):
    found = verdict_on(convert(FOR_ANY_NETWORK[name], linear.copy, EXAMPLE, Path("other")), convolutional)
    assert (found.verdict, found.coverage) == ("no-evidence", 0)


def test_an_openvino_graph_as_an_editor_on_windows_saves_it(convolutional, refused):
    file = convert(FOR_ANY_NETWORK["OpenVINO, 16 bits"], convolutional.copy, EXAMPLE, Path("copy"))
    file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    assert verdict_on(file, convolutional).verdict == "owned"
    file.with_suffix(".bin").unlink()
    assert "copy.bin, are not beside it" in refused("verify", file, "--key", convolutional.key)


def test_an_impossible_number_of_bits_is_refused(linear, refused):
    import onnx

    file = convert(FOR_LINEAR_LAYERS["ONNX, MatMulNBits in 8 bits"], linear.copy, EXAMPLE, Path("copy"))
    proto = onnx.load(file)
    next(field for node in proto.graph.node for field in node.attribute if field.name == "bits").i = 2**40
    onnx.save(proto, file)
    assert "bits each" in refused("verify", file, "--key", linear.key)


def test_a_bundle_replays_a_packed_copy(convolutional):
    leak = convert(FOR_ANY_NETWORK["GGUF, Q4_0"], convolutional.copy, EXAMPLE, Path("copy"))
    first = verdict_on(leak, convolutional, bundle="case.zip")
    again = verdict_on("case.zip", convolutional)
    assert (again.verdict, again.evidence[0].z, again.leaked_by) == ("owned", first.evidence[0].z, first.leaked_by)


@pytest.mark.parametrize("name", ["OpenVINO, 16 bits", ".npz, floats", ".ort, floats"])
def test_a_form_that_is_only_read_is_refused_by_mark(convolutional, refused, name):
    file = convert(FOR_ANY_NETWORK[name], convolutional.original, EXAMPLE, Path("model"))
    assert "Mark the model that it was made from" in refused("mark", file)


def test_quantised_gguf_is_refused_by_mark(linear, refused):
    file = convert(FOR_ANY_NETWORK["GGUF, Q8_0"], linear.original, EXAMPLE, Path("model"))
    assert "before it is quantised" in refused("mark", file)


@pytest.mark.parametrize(
    ("name", "extra"), [("GGUF, Q8_0", "gguf"), (".keras, floats", "keras"), (".mlmodel, floats", "coreml")]
)
def test_a_missing_reader_is_named_with_its_command(convolutional, refused, monkeypatch, name, extra):
    file = convert(FOR_ANY_NETWORK[name], convolutional.copy, EXAMPLE, Path("model"))
    monkeypatch.setattr("ntlguard.formats.refusals.find_spec", lambda _: None)
    assert f"pip install '.[{extra}]'" in refused("verify", file, "--key", convolutional.key)


@pytest.mark.parametrize(
    "name",
    ["GGUF, Q4_0", ".keras, floats", ".h5, floats", ".mlmodel, 8 bits", ".npz, floats", ".ort, floats", "ONNX, 4 bits"],
)
def test_a_file_that_is_cut_short_is_never_cleared(convolutional, cli, name):
    file = convert(FOR_ANY_NETWORK[name], convolutional.copy, EXAMPLE, Path("model"))
    whole = file.read_bytes()
    for share in (0.001, 0.1, 0.6):
        file.write_bytes(whole[: int(share * len(whole))])
        assert cli("verify", file, "--key", convolutional.key).code == 2


def test_a_graph_reads_no_file_outside_its_folder(convolutional, refused):
    import onnx

    Path("model").mkdir()
    proto = onnx.load(convert(FOR_ANY_NETWORK["ONNX, optimised"].args[1], convolutional.copy, EXAMPLE, Path("whole")))
    onnx.save(proto, "outside.onnx", save_as_external_data=True, location="secret.data")
    Path("model/link.data").symlink_to("../secret.data")
    for location in ("../secret.data", str(Path("secret.data").absolute()), "link.data"):
        for entry in (entry for tensor in proto.graph.initializer for entry in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        Path("model/model.onnx").write_bytes(proto.SerializeToString())
        assert "outside its own folder" in refused("verify", "model/model.onnx", "--key", convolutional.key)


def test_weights_that_an_hdf5_file_keeps_elsewhere_are_not_read_and_clear_nothing(convolutional):
    import h5py

    weight = convolutional.copy[3].weight.detach().numpy()
    weight.tofile("secret.bin")
    with h5py.File("model.h5", "w") as file:
        file.create_dataset("kernel", weight.shape, "f4", external=[("secret.bin", 0, weight.nbytes)])
        file["other"] = torch.randn(40, 40).numpy()
    assert verdict_on("model.h5", convolutional).verdict == "inconclusive"
