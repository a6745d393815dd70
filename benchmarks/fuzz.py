"""Fuzz one reader of model files with atheris (`pip install atheris`). Anything but a refusal is a crash.

    python benchmarks/fuzz.py gguf --minutes 20

Each input has 2 GB and 10 s. Its corpus stays in benchmarks/runs/, so a later run goes on from there.
"""

import argparse
import io
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from common import RUNS
from results import here, publish
from torch import nn

TESTS = Path(__file__).parents[1] / "tests"
HEADINGS = ["Reader", "Minutes", "Inputs", "Crashes, hangs or over 2 GB"]


class Target(NamedTuple):
    file: str
    forms: tuple[str, ...]
    """Words in the names of the conversions that give its seeds."""
    member: str | None = None
    """Where an input is also put into a sound archive, so that no checksum keeps it from the parser."""


TARGETS = {
    "safetensors": Target("m.safetensors", ("bitsandbytes",)),
    "pytorch": Target("m.pt", ("whole", "TorchScript, f"), "data.pkl"),
    "pt2": Target("m.pt2", (".pt2, floats",), "_weights_config.json"),
    "numpy": Target("m.npy", (".np",)),
    "onnx": Target("m.onnx", ("ONNX",)),
    "ort": Target("m.ort", (".ort",)),
    "keras": Target("m.h5", (".keras, floats", ".h5")),
    "tflite": Target("m.tflite", ()),
    "gguf": Target("m.gguf", ("GGUF",)),
    "openvino": Target("m.xml", ("OpenVINO, 16", "OpenVINO, 4", "OpenVINO, NF4")),
    "coreml": Target("m.mlmodel", ("Core ML", ".mlmodel")),
    "archives": Target("m.zip", ("GGUF, Q4",)),
}


def write_seeds(name: str, corpus: Path, beside: Path) -> None:
    """`beside` gets the files that a seed needs next to it."""
    sys.path.append(str(TESTS))
    from conversions import FOR_ANY_NETWORK, FOR_LINEAR_LAYERS, convert

    network = nn.Sequential(nn.Conv2d(3, 32, 1), nn.Flatten(), nn.Unflatten(1, (1, 32)), nn.Linear(32, 72))
    chosen = [
        own
        for form, own in (FOR_ANY_NETWORK | FOR_LINEAR_LAYERS).items()
        if any(word in form for word in TARGETS[name].forms)
    ]
    seeds = list(more_seeds(name, network))
    for conversion in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            file = convert(conversion, network, torch.rand(1, 3, 1, 1), Path(scratch, "m"))
            seeds.append(next(file.rglob("*.mlmodel"), file).read_bytes())
            for weights in Path(scratch).rglob("*.bin"):
                (beside / "weights").mkdir(parents=True, exist_ok=True)
                shutil.copy(weights, beside / ("m.bin" if name == "openvino" else "weights/weight.bin"))
    if member := TARGETS[name].member:
        (beside / "sound.zip").write_bytes(seeds[-len(chosen)])
        archives = [zipfile.ZipFile(io.BytesIO(seed)) for seed in seeds if seed.startswith(b"PK")]
        seeds += [archive.read(own) for archive in archives for own in archive.namelist() if own.endswith(member)]
    if name == "archives":
        seeds = list(packed(seeds[0]))
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)


def more_seeds(name: str, network: nn.Module) -> Iterator[bytes]:
    if name == "tflite":
        with tarfile.open(TESTS / "formats/tflite.tar.xz") as archive:
            yield from (archive.extractfile(member).read() for member in archive if member.name.endswith(".tflite"))
    weight = network[0].weight.detach()[:4, :, 0, 0]
    values = [
        {"model": {"a": weight}, "args": argparse.Namespace(rate=0.1), "history": np.ones((3, 3)), 3: {1, 2}},
        {"coo": weight.to_sparse(), "csr": weight.to_sparse_csr(), "view": weight[1:].T},
    ]
    for value in values * (name == "pytorch"):
        for options in ({}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}):
            torch.save(value, content := io.BytesIO(), **options)
            yield content.getvalue()


def packed(model: bytes) -> Iterator[bytes]:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("assets/m", model)
        archive.writestr("a.txt", "a")
    yield content.getvalue()
    for mode in ("w", "w:gz", "w:bz2", "w:xz"):
        with tarfile.open(fileobj=(outer := io.BytesIO()), mode=mode) as tar:
            member = tarfile.TarInfo("é" * 60)
            member.size = len(content.getvalue())
            tar.addfile(member, io.BytesIO(content.getvalue()))
        yield outer.getvalue()


def reader(name: str, folder: Path) -> Callable[[bytes], None]:
    import atheris

    with atheris.instrument_imports(include=["ntlguard.formats", "tarfile", "zipfile"]):
        from ntlguard.core.errors import InputError
        from ntlguard.formats import FORMATS
        from ntlguard.formats.mapped import bytes_of
        from ntlguard.formats.search import searching
        from ntlguard.formats.stored import format_of

        list(FORMATS.values())
    path, member = folder / TARGETS[name].file, TARGETS[name].member
    sound = zipfile.ZipFile(folder / "sound.zip") if member else None

    def inputs(data: bytes) -> Iterator[bytes]:
        yield data
        if sound and not data.startswith(b"PK"):
            with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
                for own in sound.namelist():
                    archive.writestr(own, data if own.endswith(member) else sound.read(own))
            yield content.getvalue()

    def read(data: bytes) -> None:
        for content in inputs(data):
            path.unlink(missing_ok=True)  # A file that is overwritten would be flushed to disk each time.
            path.write_bytes(content)
            with suppress(InputError):
                if name == "archives":
                    with searching(path):
                        continue
                for tensor in format_of(path)(path).weights(beside=True).values():
                    bytes_of(tensor)

    return read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=TARGETS)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    folder = RUNS.absolute() / "fuzz" / options.reader
    corpus = folder / "corpus"
    warnings.simplefilter("ignore")
    if options.child:
        import atheris

        import ntlguard

        limits = f"-max_total_time={60 * options.minutes:.0f} -rss_limit_mb=2048 -timeout=10 -print_final_stats=1"
        with ntlguard.quiet():
            atheris.Setup(
                [sys.argv[0], str(corpus), *limits.split(), f"-artifact_prefix={folder}/"],
                reader(options.reader, folder),
            )
            atheris.Fuzz()
    corpus.mkdir(parents=True, exist_ok=True)
    if not any(corpus.iterdir()):
        write_seeds(options.reader, corpus, folder)
    # libFuzzer ends the process, so it has one of its own.
    ran = subprocess.run([sys.executable, *sys.argv, "--child"], capture_output=True, text=True, errors="replace")
    if ran.returncode:
        sys.exit((ran.stderr[-1500:] + ran.stdout[-3000:]) or f"It ended with {ran.returncode}.")
    inputs = int(re.findall(r"executed_units: (\d+)", ran.stderr)[0])
    publish("fuzz", HEADINGS, [([options.reader, f"{options.minutes:g}", f"{inputs:,}", "none"], here())])


if __name__ == "__main__":
    main()
