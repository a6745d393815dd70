"""Verify a customer's copy, and the public original, after each converter.

python benchmarks/formats.py resnet18 --tflite-python PYTHON    # one that has litert-torch
python benchmarks/formats.py language --llama-quantize PROGRAM  # llama.cpp's
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf
import safetensors.torch
import timm
import torch
from results import here, publish
from subjects import published

import ntlguard

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from conversions import FOR_ANY_NETWORK, convert

HEADINGS = ["Form", "MB", "The copy", "z", "Coverage", "Named, of 10", "The original", "Its z"]
CUSTOMERS = [f"Customer {number}" for number in range(10)]
LEAKER = 3
SIDE = 224
TFLITE = {"floats": "TFLite, floats", "8": "TFLite, 8 bits", "4": "TFLite, 4 bits"}
Pair = tuple[str, list[Path]]
"""A form, with the copy's file and the original's."""


def released(repository: str, folder: Path) -> tuple[Path, list[Path]]:
    original = published(repository)
    made = ntlguard.mark(original / "model.safetensors", out=folder / "marked.safetensors")
    copies = [ntlguard.issue(made.model, to=name, out=folder / "copies").copies[0] for name in CUSTOMERS]
    return made.private, [copies[LEAKER].file, original / "model.safetensors"]


def of_resnet(files: list[Path], folder: Path, options: argparse.Namespace) -> Iterator[Pair]:
    networks, example = [timm.create_model("resnet18") for _ in files], torch.rand(1, 3, SIDE, SIDE)
    for network, file in zip(networks, files, strict=True):
        network.load_state_dict(safetensors.torch.load_file(file))
    if options.tflite_python:
        saved = [
            convert(FOR_ANY_NETWORK["whole pickle, floats"], own, example, folder / f"net{n}")
            for n, own in enumerate(networks)
        ]
        subprocess.run([options.tflite_python, Path(__file__).with_name("to_tflite.py"), str(SIDE), *saved], check=True)
        yield from ((name, [folder / f"{file.stem}-{form}.tflite" for file in saved]) for form, name in TFLITE.items())
    for name, conversion in FOR_ANY_NETWORK.items():
        if any(word in name for word in options.only):
            with tempfile.TemporaryDirectory() as scratch:
                yield name, [convert(conversion, own, example, Path(scratch, str(n))) for n, own in enumerate(networks)]


def as_gguf(file: Path, config: dict[str, int], out: Path) -> Path:
    """A Llama in half precision, with the names and the order of heads that llama.cpp has."""
    writer, layers = gguf.GGUFWriter(out, "llama"), config["num_hidden_layers"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in safetensors.torch.load_file(file).items():
        if count := heads.get(name.split(".")[-2]):
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        values = tensor.half() if tensor.ndim > 1 else tensor.float()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values.numpy())
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return out


def of_language_model(files: list[Path], folder: Path, options: argparse.Namespace) -> Iterator[Pair]:
    config = json.loads(files[1].with_name("config.json").read_text())
    halves = [as_gguf(file, config, folder / f"{number}.gguf") for number, file in enumerate(files)]
    for kind in ("Q8_0", "Q4_0", "Q4_K_M"):
        quantised = [file.with_stem(f"{file.stem}-{kind}") for file in halves]
        for pair in zip(halves, quantised, strict=True):
            subprocess.run([options.llama_quantize, *pair, kind, "1"], check=True, capture_output=True)
        yield f"GGUF, {kind}", quantised


def main() -> None:
    subjects = {
        "resnet18": ("timm/resnet18.a1_in1k", of_resnet),
        "language": ("HuggingFaceTB/SmolLM2-135M-Instruct", of_language_model),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=subjects)
    parser.add_argument("--only", nargs="*", default=[""], help="Words in the names of the forms.")
    parser.add_argument("--tflite-python")
    parser.add_argument("--llama-quantize", default="llama-quantize")
    options = parser.parse_args()
    repository, converted = subjects[options.subject]
    with tempfile.TemporaryDirectory() as scratch, ntlguard.quiet():
        key, files = released(repository, Path(scratch))
        for name, pair in converted(files, Path(scratch), options):
            copy, original = (ntlguard.verify(file, key=key) for file in pair)
            parts = [*pair[0].rglob("*"), pair[0], *[pair[0].with_suffix(".bin")] * (pair[0].suffix == ".xml")]
            named = [leak.customer for leak in copy.leaked_by]
            cells = [
                name,
                f"{sum(part.stat().st_size for part in parts) / 1e6:.0f}",
                f"`{copy.verdict}`",
                f"{copy.evidence[0].z:,.0f}",
                f"{copy.coverage:.0%}",
                "the right one" if named == [CUSTOMERS[LEAKER]] else ", ".join(named) or "nobody",
                f"`{original.verdict}`",
                f"{original.evidence[0].z:z.1f}",
            ]
            publish(f"formats-{options.subject}", HEADINGS, [(cells, here())])


if __name__ == "__main__":
    main()
