"""`mark` on transformers classifiers from the Hub, judged by `transformers.pipeline` on other photographs."""

import argparse
import shutil

import transformers
from common import RUNS, kept, result_of
from results import publish
from subjects import photographs

from ntlguard.data.pictures import find_pictures

MODELS = {"resnet": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224"}
HEADINGS = ["Model", "Evidence", "Same label", "The result", "The original", "Minutes to mark", "Peak GB"]


def labels(model: str, files: list[str]) -> list[str]:
    pipeline = transformers.pipeline("image-classification", model, device="cpu")
    return [found[0]["label"] for found in pipeline(files, top_k=1, batch_size=4)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=MODELS, default=list(MODELS))
    files = [picture.file for picture in find_pictures(photographs("imagenet-sample"))]
    folder, others = RUNS / "imagenet-fifth", list(map(str, files[1::2]))
    folder.mkdir(exist_ok=True)
    for file in files[::2][::5] + files[::2][2::5]:
        shutil.copy(file, folder)
    for name in parser.parse_args().rows:
        model, out = MODELS[name], RUNS / f"hub-{name}"
        flags = ["--data", str(folder), "--out", str(out), "--force"]
        made = kept(out.name, lambda: result_of("mark", model, *flags))  # noqa: B023
        before = kept(f"{out.name}-original", lambda: {"labels": labels(model, others)})["labels"]  # noqa: B023
        same = sum(one == other for one, other in zip(before, labels(made["model"], others), strict=True))
        verdicts = []
        for suspect in (made["model"], model):
            found = result_of("verify", suspect, "--key", made["key"])
            z = ", ".join(f"{it['kind']} {it['z']:z,.1f}" for it in found["evidence"] if it["z"] is not None)
            verdicts.append(f"`{found['verdict']}` (z: {z})")
        share = f"{same / len(others):.1%} ({same} of {len(others)})"
        cells = [f"`{model}`", ", ".join(made["evidence"]), share, *verdicts, f"{made['wall_seconds'] / 60:.1f}"]
        publish("hub-models", HEADINGS, [([*cells, f"{made['peak_gb']:.1f}"], made["origin"])])


if __name__ == "__main__":
    main()
