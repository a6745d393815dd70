"""Print a digest of the tensors after three steps of each kind of run and after `mark`, and a short audit's rows.

Run it on two checkouts, on one machine. If the outputs are equal, the change moves no published figure.
It uses the public API alone, so PYTHONPATH can point it at another release.
Each argument is a regular expression for the names of runs to leave out.
"""

import contextlib
import hashlib
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

import ntlguard

PHASES = ("disentangle", "distil", "supervised", "align", "ingredient", "generate")
RIVALS = ("hntl-d2s", "hntl-no-content", "hntl-no-style", "ntl", "cuti", "target-class", "supervised")
MARK, LOCK = {"key": "ownership.json"}, {"key": "authorization.json"}
GRID = {"patch": 20, "pattern": "grid"}
HARDENED = {"hardening": {"start": 1}}

Run = tuple[str, str, str, dict[str, Any], dict[str, Any]]
"""Its name, the function, the source, the flags, and the config file."""


def runs() -> Iterator[Run]:
    for source, other in (("usps", "mnist-m"), ("cifar10", "stl10")):
        yield f"{source}-plain", "train", source, {"method": "supervised", "size": 32}, {}
        kinds = {
            "mark": ("train", MARK),
            "grid": ("train", GRID),
            "target": ("train", {"target": other}),
            "source-only": ("train", {"source_only": True}),
            "lock": ("authorize", LOCK),
            "adapt": ("adapt", {"target": other, "soup": 2}),
        }
        for kind, (function, flags) in kinds.items():
            yield f"{source}-{kind}", function, source, flags, {}
            yield f"{source}-{kind}-hardened-fp32", function, source, flags, HARDENED | {"precision": "fp32"}
            yield f"{source}-{kind}-init", function, source, flags | {"init": f"{source}-plain.safetensors"}, HARDENED
    for method in RIVALS:
        yield f"{method}-target", "train", "usps", {"method": method, "target": "mnist-m"}, HARDENED
    yield "ntl-source-only", "train", "usps", {"method": "ntl", "source_only": True}, {}
    for method in ("dann", "erm"):
        yield method, "adapt", "usps", {"method": method, "target": "mnist-m", "shared_support": 0.7}, {}
    yield "auto", "adapt", "usps", {"target": "mnist-m", "target_labels": True, "direction": "auto"}, {}
    small = {phase: {"steps": 3, "allowed_batch": 8, "blocked_batch": 8} for phase in PHASES}
    yield "paper", "train", "usps", MARK | {"recipe": "paper", "pretrained": False}, small
    for backbone in ("torchvision:resnet18", "torchvision:squeezenet1_1", "timm:test_vit"):
        flags = GRID | {"backbone": backbone, "pretrained": False}
        yield backbone.replace(":", "-"), "train", "usps", flags, small


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def tensors_in(file: Path) -> str:
    tensors = sorted(load_file(file).items())
    return digest(
        b"".join(name.encode() + tensor.flatten().view(torch.uint8).numpy().tobytes() for name, tensor in tensors)
    )


def fixed_key(purpose: str, size: int) -> Path:
    """With the checksum that docs/files.md defines. An ownership key has the waves."""
    fields = {
        "format_version": 1,
        "purpose": purpose,
        "secret": "5a" * 32,
        "pattern": "keyed",
        "patch": 20,
        "size": size,
    }
    fields["pattern_version"] = 2 if purpose == "ownership" else 1
    canonical = json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
    file = Path(f"{purpose}.json")
    file.write_text(json.dumps(fields | {"check": digest(b"ntlguard/key-checksum\0" + canonical)}))
    return file


def main() -> None:
    fixed_key("ownership", 32), fixed_key("authorization", 32)
    for name, function, source, flags, config in runs():
        if any(re.search(pattern, name) for pattern in sys.argv[1:]):
            continue
        brief = {phase: {"steps": 3} for phase in PHASES} | {"max_held_out": 16, "max_images": 200}
        Path("config.yaml").write_text(json.dumps(brief | config))
        result = getattr(ntlguard, function)(source, out=f"{name}.safetensors", config="config.yaml", **flags)
        print(name, *map(tensors_in, [result.model, *result.private.glob("checkpoints/stage1.*")]), flush=True)
    able = ntlguard.train("usps", method="supervised", size=16, steps=60, out="able.safetensors")
    for name, flags in {"without-data": {}, "with-data": {"data": "usps", "budget": 0.02}}.items():
        marked = ntlguard.mark(able.model, key=fixed_key("ownership", 16), out=f"{name}.safetensors", **flags)
        copy = ntlguard.issue(marked.model, to="Acme", out=name).copies[0]
        print("mark", name, *marked.evidence, tensors_in(marked.model), tensors_in(copy.file), flush=True)
    licence = {"target": "mnist", "key": fixed_key("authorization", 16)}
    for model, flags in ((able.model, licence), (marked.model, {"attacks": ["jpeg", "prune", "finetune"]})):
        for row in ntlguard.audit(model, suite="standard-v2", quick=True, steps=3, **flags).attacks:
            print("audit", row.name, row.setting, row.recovered, f"{row.clean_accuracy:.4f}", row.z, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), ntlguard.quiet():
        main()
