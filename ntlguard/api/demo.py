"""The whole story on data that needs no download."""

import time

from ntlguard.api.outputs import require_outputs_free
from ntlguard.api.train import train
from ntlguard.api.verify import verify
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.progress import note
from ntlguard.core.results import DemoResult
from ntlguard.core.workspace import Workspace

MARKED_STEPS = 700
UNMARKED_STEPS = 200


def demo(*, out: PathLike = "ntlguard-demo", device: str = "auto", force: bool = False) -> DemoResult:
    """Mark a model of scikit-learn's digits, train an unmarked one, and put both to the ownership test."""
    started = time.monotonic()
    folder = as_path(out)
    mine, other = folder / "marked.safetensors", folder / "unmarked.safetensors"
    for model in (mine, other):
        require_outputs_free(Workspace(model), force=force)

    note("[1/4] You train a model, and mark it with a secret key.")
    marked = train("digits", patch=20, steps=MARKED_STEPS, out=mine, device=device, force=force)
    note("[2/4] Somebody else trains their own model on the same images.")
    unmarked = train("digits", method="supervised", steps=UNMARKED_STEPS, out=other, device=device, force=force)
    note("[3/4] You test a copy of your model.")
    verify_marked = verify(mine, key=marked.key, data="digits", claim=marked.claim, device=device)
    note("[4/4] You test theirs.")
    verify_unmarked = verify(other, key=marked.key, data="digits", device=device)
    return DemoResult(
        out=folder,
        seconds=time.monotonic() - started,
        marked=marked,
        unmarked=unmarked,
        verify_marked=verify_marked,
        verify_unmarked=verify_unmarked,
    )
