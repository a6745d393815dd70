"""Time `mark` without data and `verify` on a copy's tensors, from the program's start to its exit."""

import tempfile
from pathlib import Path

import safetensors.torch
from common import result_of
from results import here, publish
from subjects import published

MODELS = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "google/vit-base-patch16-224")
HEADINGS = ["Model", "File", "`mark`", "Its memory", "`verify`", "Its memory", "Verdict", "`verify` on noise"]


def main() -> None:
    for repository in MODELS:
        file = published(repository) / "model.safetensors"
        with tempfile.TemporaryDirectory() as folder:
            made = result_of("mark", str(file), "--out", f"{folder}/marked.safetensors")
            found = result_of("verify", made["model"])
            # The slowest case: nothing matches, so every pair of tensors is tried.
            unrelated = {name: it.float().normal_() for name, it in safetensors.torch.load_file(file).items()}
            safetensors.torch.save_file(unrelated, Path(folder, "other.safetensors"))
            missed = result_of("verify", f"{folder}/other.safetensors", "--key", made["key"])
        figures = [cell for it in (made, found) for cell in (f"{it['wall_seconds']:.1f} s", f"{it['peak_gb']:.1f} GB")]
        cells = [f"`{repository}`", f"{file.stat().st_size / 1e6:.0f} MB", *figures, f"`{found['verdict']}`"]
        publish("mark-speed", HEADINGS, [([*cells, f"{missed['wall_seconds']:.1f} s"], here())])


if __name__ == "__main__":
    main()
