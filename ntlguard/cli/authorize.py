"""`ntlguard authorize`."""

import shlex
from collections.abc import Iterator
from typing import Annotated

from typer import Option

import ntlguard
from ntlguard.cli import described, training
from ntlguard.cli.common import Device, Json, row, run, table


def authorize(
    domain: Annotated[str, Option(metavar="DATA", help="What the model should work on: a name, a folder or a file.")],
    patch: Annotated[int | None, Option(metavar="V", help="The stamp's strength, 1 to 255. Default: 20.")] = None,
    against: training.Against = None,
    method: training.Method = None,
    backbone: training.Backbone = None,
    pretrained: training.Pretrained = None,
    size: training.Size = None,
    steps: training.Steps = None,
    recipe: training.Recipe = "fast",
    config: training.Config = None,
    seed: training.Seed = None,
    device: Device = "auto",
    out: training.Out = "authorized.safetensors",
    key: Annotated[str | None, Option(metavar="FILE", help="Lock with this key instead of a new one.")] = None,
    force: training.Force = False,
    resume: training.Resume = False,
    init: training.Init = None,
    weights: described.Weights = None,
    mean: described.Mean = None,
    std: described.Std = None,
    crop: described.Crop = None,
    interpolation: described.Interpolation = None,
    classes: described.Classes = None,
    drop_protection: training.DropProtection = False,
    dry_run: training.DryRun = False,
    as_json: Json = False,
) -> None:
    """Train a model that works only for those who hold its key."""
    run(
        lambda: ntlguard.authorize(
            domain,
            patch=patch,
            against=against or (),
            method=method,
            backbone=backbone,
            pretrained=pretrained,
            size=size,
            steps=steps,
            recipe=recipe,
            config=config,
            seed=seed,
            device=device,
            out=out,
            key=key,
            force=force,
            resume=resume,
            dry_run=dry_run,
            init=init,
            weights=weights,
            mean=mean,
            std=std,
            crop=crop,
            interpolation=interpolation,
            classes=classes,
            drop_protection=drop_protection,
        ),
        training.or_plan(describe),
        as_json=as_json,
    )


def describe(result: "ntlguard.AuthorizeResult") -> Iterator[str]:
    from ntlguard.protections.wrong_keys import WRONG_KEYS

    accuracy, handling = result.accuracy, result.handling
    yield f"The lock {'took' if result.took else 'did NOT take'} ({result.seconds:.0f} s)."
    yield from training.failures(result)
    yield ""
    yield "Accuracy on held-out images. The model should work only on the first domain, stamped."
    cells = [(name, (it.stamped, it.unstamped, it.baseline, it.chance)) for name, it in result.against.items()]
    own = result.domain, (accuracy.stamped, accuracy.unstamped, accuracy.baseline, accuracy.chance)
    yield from table(("stamped", "unstamped", "baseline", "chance"), [own, *cells])
    yield from training.balanced(result, accuracy.stamped, accuracy.unstamped)
    yield ""
    yield "Without the key"
    yield row(
        "wrong keys", f"{accuracy.wrong_key_max:7.2%}  the best of {WRONG_KEYS}; median {accuracy.wrong_key_median:.2%}"
    )
    yield row("leakage", f"{accuracy.least_likely:7.2%}  unstamped, taking the least likely class")
    yield ""
    yield "With the key, if the stamped image is then handled"
    costs = {"JPEG 90": handling.jpeg_90, "JPEG 75": handling.jpeg_75, "0.75 resize": handling.resize}
    for name, left in (costs | {"1 px shift": handling.shift}).items():
        yield row(name, f"{left:7.2%}  {100 * (left - accuracy.stamped):+.2f} points")
    yield ""
    yield "Files"
    yield row("model", f"{result.model}  ({'ship this' if result.took else 'not protected'})")
    yield row("key", f"{result.key}  (give it to licensees only)")
    if result.report:
        yield row("report", result.report)
    yield row("private", f"{result.private}  (back it up; ship nothing else from it)")
    yield ""
    if result.took:
        command = shlex.join(["ntlguard", "predict", result.model.name, "IMAGES", "--key", result.key.name])
        yield f"A licensee runs: {command}"
    else:
        yield from result.advice
