"""What to change when a protection did not take."""

from collections.abc import Iterator, Sequence

from ntlguard.core.config.settings import Settings
from ntlguard.core.results.training import Check
from ntlguard.training.methods import last_section

_TOO_ALIKE = (
    "The domains differ too little for this model to tell them apart once images are resized, compressed, blurred or "
    "sharpened. A lock (ntlguard authorize) needs no difference between domains."
)


def advice(checks: Sequence[Check], settings: Settings, patch: int | None) -> list[str]:
    """`patch` is the key's strength, where there is one. Empty if every check passed."""
    failed = {check.name for check in checks if not check.passed}
    return list(_remedies(failed, settings, patch)) if failed else []


def _remedies(failed: set[str], settings: Settings, patch: int | None) -> Iterator[str]:
    phase = last_section(settings)
    if failed & {"handling", "against"} and not patch:
        yield _TOO_ALIKE
        return
    # Training saw handled images, so domains that only sharpness tells apart fail one of these two.
    if failed & {"blocked", "cost"} and not (patch or settings.max_steps or "learned" in failed):
        yield _TOO_ALIKE
    if settings.method != "hntl":
        yield "Try --method hntl."
    if settings.max_steps:
        yield "Drop --steps, which cuts each phase short and allows no further rounds."
    else:
        yield f"Train for longer: double {phase}.steps, or raise stop.rounds, in a --config file."
    if "learned" in failed:
        yield "The model does not do its task. Compare --method supervised, and try a larger --backbone or --size."
    elif "cost" in failed:
        weight = "front.content" if phase == "imprint" else "losses.label"
        yield f"To lose less accuracy, double {weight} in a --config file, or give more images."
    if "wrong-keys" in failed:
        yield "To shut out wrong keys, double lock.mined and lock.near in a --config file."
    if "leakage" in failed:
        yield "To hide the class in the scores, double hardening.conceal in a --config file."
    if patch and patch < 255 and failed - {"learned", "cost", "leakage"}:
        stronger = min(255, patch * 3 // 2 + 1)
        yield f"Make the pattern easier to see: --patch {stronger}, with another --out and a new key."
