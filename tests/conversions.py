"""Each deployment format, by its maker's own converter. The tests and benchmarks/formats.py share these.

A conversion takes a network, an example input and a path without a suffix. It returns the file that it wrote.
"""

import copy
import logging
import os
import sys
import warnings
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import nn

os.environ["KERAS_BACKEND"] = "torch"
sys.modules["openvino_telemetry"] = None


def convert(conversion, network, example, stem):
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            return conversion(copy.deepcopy(network).eval(), example, stem)
    finally:
        logging.disable(logging.NOTSET)


def whole(network, example, stem):
    torch.save(network, path := stem.with_suffix(".pt"))
    return path


def script(network, example, stem, frozen=False):
    traced = torch.jit.trace(network, example)
    (torch.jit.freeze(traced) if frozen else traced).save(path := stem.with_suffix(".pt"))
    return path


def script_int8(network, example, stem):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    observed = quantize_fx.prepare_fx(network, get_default_qconfig_mapping(torch.backends.quantized.engine), (example,))
    observed(example)
    return script(quantize_fx.convert_fx(observed), example, stem)


def exported(network, example, stem):
    torch.export.save(torch.export.export(network, (example,)), path := stem.with_suffix(".pt2"))
    return path


def torchao(bits, then, network, example, stem):
    from torchao.quantization import IntxWeightOnlyConfig, PerAxis, PerGroup, quantize_

    for kind, granularity in ((nn.Linear, PerGroup(32)), (nn.Conv2d, PerAxis(0))):
        config = IntxWeightOnlyConfig(weight_dtype=getattr(torch, f"int{bits}"), granularity=granularity)
        quantize_(network, config, lambda layer, _, kind=kind: isinstance(layer, kind))
    return then(network, example, stem)


def state_dict(network, example, stem):
    torch.save(network.state_dict(), path := stem.with_suffix(".pth"))
    return path


def bitsandbytes(kind, network, example, stem):
    """Every layer, as it saves a linear one."""
    from bitsandbytes.functional import quantize_4bit

    tensors = network.state_dict()
    for name, weight in [pair for pair in tensors.items() if pair[1].ndim > 1]:
        tensors[name], state = quantize_4bit(weight.flatten(1), quant_type=kind, compress_statistics=kind == "nf4")
        tensors |= {f"{name}.{part}": values.clone() for part, values in state.as_dict(packed=True).items()}
    safetensors.torch.save_file(tensors, path := stem.with_suffix(".safetensors"))
    return path


def arrays(save, network, example, stem):
    """In Flax's layout."""
    tensors = {name: _outputs_last(tensor) for name, tensor in network.state_dict().items()}
    path = stem.with_suffix(".npy" if save is np.save else ".npz")
    save(path, tensors) if save is np.save else save(path, **tensors)
    return path


def onnx(network, example, stem):
    torch.onnx.export(network, (example,), path := stem.with_suffix(".onnx"), dynamo=False, opset_version=20)
    return path


def optimised(suffix, first, network, example, stem):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = f"{stem}-optimised{suffix}", 3
    onnxruntime.InferenceSession(first(network, example, stem), options)
    return stem.with_name(f"{stem.name}-optimised{suffix}")


def onnx_static(bits, network, example, stem):
    from onnxruntime import quantization

    class Examples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    import onnx as library

    path = onnx(network, example, stem)
    batches = iter([{library.load(path).graph.input[0].name: example.numpy()}])
    kind = getattr(quantization.QuantType, f"QInt{bits}")
    quantization.quantize_static(path, path, Examples(), weight_type=kind, per_channel=True)
    return path


def onnx_blocks(network, example, stem, **options):
    import onnx as library
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(library.load(path := onnx(network, example, stem)), block_size=32, **options)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path), False)
    return path


def openvino(mode, network, example, stem):
    import openvino as library

    model = library.Core().read_model(onnx(network, example, stem))
    if mode:
        import nncf

        if mode == "static":
            model = nncf.quantize(model, nncf.Dataset([example.numpy()]))
        else:
            groups = {} if "8" in mode else {"group_size": 32, "all_layers": True}
            model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode(mode), **groups)
    library.save_model(model, path := stem.with_suffix(".xml"))
    return path


def core_ml(network, example, stem, steps=(), system="iOS16"):
    """Each step names one of its optimisers, with that one's settings."""
    import coremltools
    from coremltools.optimize import coreml

    model = _core_ml(network, example, minimum_deployment_target=getattr(coremltools.target, system))
    functions = {
        "LinearQuantizer": coreml.linear_quantize_weights,
        "Palettizer": coreml.palettize_weights,
        "MagnitudePruner": coreml.prune_weights,
    }
    for number, (name, settings) in enumerate(steps):
        config = coreml.OptimizationConfig(getattr(coreml, f"Op{name}Config")(**settings))
        model = functions[name](model, config, joint_compression=number > 0)
    model.save(str(path := stem.with_suffix(".mlpackage")))
    return path


def core_ml_network(bits, mode, network, example, stem):
    from coremltools.models import utils
    from coremltools.models.neural_network import quantization_utils

    spec = _core_ml(network, example, convert_to="neuralnetwork").get_spec()
    if bits < 32:
        spec = quantization_utils._quantize_spec_weights(spec, bits, mode)
    utils.save_spec(spec, str(path := stem.with_suffix(".mlmodel")))
    return path


def core_ml_compiled(network, example, stem):
    """Compiling needs macOS, and leaves this file as it is."""
    return next(core_ml(network, example, stem).rglob("weight.bin"))


def keras(suffix, mode, network, example, stem):
    """Keras has no converter. Each layer is ported with its weights, and has an input of its own."""
    import keras as library

    inputs, outputs = [], []
    for own in (layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)):
        rows, columns, *kernel = own.weight.shape
        layer = (
            library.layers.Conv2D(rows, kernel, use_bias=False)
            if kernel
            else library.layers.Dense(rows, use_bias=False)
        )
        inputs.append(library.Input((*kernel, columns)))
        outputs.append(layer(inputs[-1]))
        layer.set_weights([_outputs_last(own.weight)])
    model, path = library.Model(inputs, outputs), stem.with_suffix(suffix)
    if mode:
        model.quantize(mode)
    (model.save_weights if suffix == ".weights.h5" else model.save)(path)
    return path


def gguf(kind, network, example, stem):
    import gguf as library

    writer, stored = library.GGUFWriter(path := stem.with_suffix(".gguf"), "test"), library.GGMLQuantizationType[kind]
    writer.add_array("tokenizer.ggml.tokens", ["a", "bc"])
    for name, tensor in network.state_dict().items():
        if tensor.ndim > 1 and tensor[0].numel() % library.GGML_QUANT_SIZES[stored][0] == 0:
            writer.add_tensor(name, library.quantize(tensor.flatten(1).numpy(), stored), raw_dtype=stored)
        else:
            writer.add_tensor(name, np.atleast_1d(tensor.float().numpy()))
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return path


def _core_ml(network, example, **options):
    import coremltools

    inputs = [coremltools.TensorType(shape=example.shape)]
    return coremltools.convert(torch.jit.trace(network, example), inputs=inputs, skip_model_load=True, **options)


def _outputs_last(tensor):
    return (tensor.permute(*range(2, tensor.ndim), 1, 0) if tensor.ndim > 1 else tensor).detach().contiguous().numpy()


_BLOCKS = "LinearQuantizer", {"dtype": "int4", "granularity": "per_block", "block_size": 32, "mode": "linear"}
_PALETTE = "Palettizer", {"mode": "uniform", "nbits": 4}
_GROUPED = "Palettizer", {"mode": "uniform", "nbits": 6, "granularity": "per_grouped_channel", "group_size": 8}
_PRUNED = "MagnitudePruner", {"target_sparsity": 0.5}

FOR_ANY_NETWORK = {
    "whole pickle, floats": whole,
    "TorchScript, floats": script,
    "TorchScript, frozen": partial(script, frozen=True),
    "TorchScript, 8 bits": script_int8,
    ".pt2, floats": exported,
    ".pt2, 4 bits by torchao": partial(torchao, 4, exported),
    "torchao, 8 bits": partial(torchao, 8, state_dict),
    "torchao, 4 bits": partial(torchao, 4, state_dict),
    "bitsandbytes, NF4": partial(bitsandbytes, "nf4"),
    "bitsandbytes, FP4": partial(bitsandbytes, "fp4"),
    ".npz, floats": partial(arrays, np.savez),
    ".npz, compressed": partial(arrays, np.savez_compressed),
    ".npy, a dictionary": partial(arrays, np.save),
    "ONNX, optimised": partial(optimised, ".onnx", onnx),
    "ONNX, 8 bits": partial(onnx_static, 8),
    "ONNX, 4 bits": partial(onnx_static, 4),
    ".ort, floats": partial(optimised, ".ort", onnx),
    ".ort, 8 bits": partial(optimised, ".ort", partial(onnx_static, 8)),
    "OpenVINO, 16 bits": partial(openvino, None),
    "OpenVINO, 8 bits": partial(openvino, "int8_asym"),
    "OpenVINO, 8 bits with activations": partial(openvino, "static"),
    "Core ML package, 16 bits": core_ml,
    "Core ML package, 8 bits": partial(core_ml, steps=[("LinearQuantizer", {"mode": "linear"})]),
    "Core ML package, 4-bit palettes": partial(core_ml, steps=[_PALETTE]),
    "Core ML package, half pruned": partial(core_ml, steps=[_PRUNED]),
    "Core ML package, 4-bit blocks": partial(core_ml, steps=[_BLOCKS], system="iOS18"),
    "Core ML package, pruned, 4-bit blocks": partial(core_ml, steps=[_PRUNED, _BLOCKS], system="iOS18"),
    "Core ML package, pruned, 6-bit palettes": partial(core_ml, steps=[_PRUNED, _GROUPED], system="iOS18"),
    "Core ML, its weight.bin alone": core_ml_compiled,
    ".mlmodel, floats": partial(core_ml_network, 32, ""),
    ".mlmodel, 8 bits": partial(core_ml_network, 8, "_linear_quantization"),
    ".mlmodel, 4-bit palettes": partial(core_ml_network, 4, "_lookup_table_quantization_linear"),
    ".keras, floats": partial(keras, ".keras", None),
    ".h5, floats": partial(keras, ".h5", None),
    "GGUF, 16 bits": partial(gguf, "F16"),
    "GGUF, Q8_0": partial(gguf, "Q8_0"),
    "GGUF, Q4_0": partial(gguf, "Q4_0"),
}
# These quantisers leave convolutions alone.
FOR_LINEAR_LAYERS = {
    "ONNX, MatMulNBits in 8 bits": partial(onnx_blocks, bits=8, is_symmetric=True),
    "ONNX, MatMulNBits in 4 bits": partial(onnx_blocks, bits=4, is_symmetric=False),
    ".ort, MatMulNBits in 4 bits": partial(optimised, ".ort", partial(onnx_blocks, bits=4, is_symmetric=True)),
    "OpenVINO, 4 bits": partial(openvino, "int4_asym"),
    "OpenVINO, NF4": partial(openvino, "nf4"),
    ".keras, 8 bits": partial(keras, ".keras", "int8"),
    ".keras, 4 bits": partial(keras, ".keras", "int4"),
}
