"""A mark, a lock, a restriction, an audit and a mark at 224 px on a GPU, each checked against the CPU.

It needs one data file and no network. It goes on after a failure, and exits with 1 if there was any.
"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from results import here, publish

import ntlguard
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.models.runtime import fp32_products, pick_device, tune_process

HEADINGS = ["Job", "Seconds", "Peak GPU GB", "Result", "Logits differ from the CPU's by", "Agrees with the CPU"]
TOLERANCE = 1e-3
Outcome = tuple[str, float | None, bool]
"""The result in words, the largest difference as a share of the largest logit, and whether all else agrees."""


def difference(model: Path, key: Path | None, data: str, device: torch.device) -> float:
    on_cpu, there = (ntlguard.load(model, key=key, device=str(it)) for it in ("cpu", device))
    images = prepare(load_data(data, "--data").test.sample(32), on_cpu.preprocessing.size).images
    with torch.no_grad(), fp32_products(device):
        expected = on_cpu(images)
        return float((there(images.to(device)).cpu() - expected).abs().max() / expected.abs().max())


def jobs(data: str, device: torch.device, steps: int | None, folder: Path) -> dict[str, Callable[[], Outcome]]:
    marked, flags = folder / "marked.safetensors", {"device": str(device), "steps": steps}
    (few := folder / "few.yaml").write_text("max_images: 4000\nmax_held_out: 200")

    def said(run: ntlguard.TrainResult | ntlguard.AuthorizeResult) -> str:
        shares = f"{run.balanced.allowed:.1%} allowed, {run.balanced.blocked:.1%} blocked"
        return f"{'took' if run.took else '**did not take**'}: {shares}"

    def mark(out: Path, evidence: tuple[str, ...], **more: object) -> Outcome:
        run = ntlguard.train(data, patch=20, out=out, **flags | more)
        found, on_cpu = (
            [it.verdict for it in ntlguard.verify(out, evidence=evidence, device=place).evidence]
            for place in (str(device), "cpu")
        )
        return said(run), difference(out, None, data, device), found == on_cpu

    def lock() -> Outcome:
        run = ntlguard.authorize(data, out=folder / "locked.safetensors", **flags)
        on_cpu = ntlguard.evaluate(run.model, key=run.key, device="cpu").accuracy.top1
        return said(run), difference(run.model, run.key, data, device), abs(on_cpu - run.accuracy.stamped) < 0.002

    def restriction() -> Outcome:
        run = ntlguard.train(data, source_only=True, out=folder / "restricted.safetensors", **flags)
        on_cpu = ntlguard.evaluate(run.model, device="cpu").accuracy.top1
        return said(run), difference(run.model, None, data, device), abs(on_cpu - run.accuracy.allowed) < 0.002

    def audit() -> Outcome:
        found = ntlguard.audit(marked, quick=True, **flags)
        on_cpu = ntlguard.audit(marked, quick=True, attacks=["mirror"], device="cpu")
        return f"{len(found.attacks)} attacks", None, found.exit_code == on_cpu.exit_code

    large = {"backbone": "timm:resnet18", "pretrained": False, "size": 224, "config": few, "steps": steps or 1000}
    return {
        "train --patch 20": partial(mark, marked, ()),
        "authorize": lock,
        "train --source-only": restriction,
        "audit --quick": audit,
        # On a CPU the patch test alone would take minutes at this size.
        "train --patch 20, ResNet-18 at 224 px": partial(mark, folder / "large.safetensors", ("weights",), **large),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="mnist", help="A name, or an .npz file.")
    parser.add_argument("--device", default="cuda", help="On any other, it is a rehearsal, and writes no figures.")
    parser.add_argument("--steps", type=int, help="Cap each training. That too writes no figures.")
    parser.add_argument("--jobs", nargs="+", type=int, help="Only these, counted from 1.")
    given = parser.parse_args()
    device, failed = pick_device(given.device), False
    tune_process()
    is_gpu = device.type == "cuda"
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, job) in enumerate(jobs(given.data, device, given.steps, Path(folder)).items(), 1):
            if given.jobs and number not in given.jobs:
                continue
            if is_gpu:
                torch.cuda.reset_peak_memory_stats(device)
            started = time.perf_counter()
            try:
                result, apart, agrees = job()
            except Exception:
                traceback.print_exc()
                result, apart, agrees = "**failed**", None, False
            agrees = agrees and (apart or 0) <= TOLERANCE
            failed = failed or not agrees or "**" in result
            peak = f"{torch.cuda.max_memory_allocated(device) / 1e9:.1f}" if is_gpu else ""
            cells = [f"`{name}`", f"{time.perf_counter() - started:.0f}", peak, result]
            cells += ["" if apart is None else f"{apart:.0e}", "yes" if agrees else "**no**"]
            if is_gpu and not given.steps:
                publish("gpu", HEADINGS, [(cells, here() | {"hardware": torch.cuda.get_device_name(device)})])
            else:
                print(*cells, sep=" | ", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
