"""Fuzz the reader of torch.save files with atheris (`pip install atheris`). Anything but a refusal is a crash.

    python benchmarks/fuzz_checkpoints.py CORPUS -max_total_time=3600

Each input has 2 GB and 10 s. It is read as a whole file, and as the pickle inside a sound archive.
"""

import io
import sys
import tempfile
import warnings
import zipfile
from argparse import Namespace
from pathlib import Path

import atheris
import numpy as np
import torch

with atheris.instrument_imports(include=["ntlguard.formats"]):
    from ntlguard.core.errors import InputError
    from ntlguard.core.progress import quiet
    from ntlguard.formats.pytorch import PyTorchFile
    from ntlguard.formats.tensors import tensor_digest


def saved(value: object, **options: object) -> bytes:
    content = io.BytesIO()
    torch.save(value, content, **options)
    return content.getvalue()


def seeds() -> list[bytes]:
    layer = torch.nn.Linear(4, 4)
    weight = layer.weight.detach()
    values = [
        layer.state_dict(),
        {"model": dict(layer.named_parameters()), "args": Namespace(rate=0.1), "history": np.ones(9), 3: {1, 2}},
        {"coo": weight.to_sparse(), "csr": weight.to_sparse_csr(), "view": weight[1:].T},
        {"small": weight.to(torch.float8_e4m3fn), "whole": layer},
    ]
    archives = [saved(value, pickle_protocol=protocol) for value in values for protocol in (2, 4)]
    pickles = [zipfile.ZipFile(io.BytesIO(archive)).read("archive/data.pkl") for archive in archives]
    return [*archives, *pickles, *(saved(value, _use_new_zipfile_serialization=False) for value in values[:3])]


def archived(pickled: bytes) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("archive/data.pkl", pickled)
        for number in range(6):
            archive.writestr(f"archive/data/{number}", np.arange(32).repeat(number + 1).clip(0, 3).tobytes())
    return content.getvalue()


def main() -> None:
    warnings.simplefilter("ignore")
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    with tempfile.TemporaryDirectory() as scratch, quiet():
        path = Path(scratch, "model.pt")

        def read(data: bytes) -> None:
            for content in (data, archived(data)):
                path.write_bytes(content)
                try:
                    tensor_digest(PyTorchFile(path).tensors)
                except InputError:
                    continue

        atheris.Setup([*sys.argv, "-rss_limit_mb=2048", "-timeout=10"], read)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
