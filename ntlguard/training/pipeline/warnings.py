"""What a run is warned of before its first step. The result repeats it."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ntlguard.core.kinds import ProtectionKind
from ntlguard.data.classes import listing
from ntlguard.training.methods import last_section
from ntlguard.training.methods.base import Method
from ntlguard.training.optimisers import count_steps
from ntlguard.training.pipeline.plan import Plan
from ntlguard.training.protections.base import Protection


def warnings_about_run(plan: Plan, protection: Protection, method: Method, processes: int) -> Iterator[str]:
    source, settings = plan.source, plan.settings
    trained = protection.trained_labels().cpu().numpy()
    if untrained := _absent(source.classes, trained):
        harm = "may get worse at" if plan.start else "cannot learn"
        yield (
            f"{source.name} leaves {len(untrained):,} of its {len(source.classes):,} classes with no training image, "
            f"so the model {harm} them: {listing(untrained)}. Add images, or make your own split."
        )
    if protection.kind is not ProtectionKind.NONE and (unjudged := _absent(source.classes, source.test.labels)):
        yield (
            f"{source.name} leaves {len(unjudged):,} of its {len(source.classes):,} classes with no held-out image, "
            f"so the checks say nothing of them: {listing(unjudged)}."
        )
    if not method.protects or (start := settings.hardening.start) is None:
        return
    steps = count_steps(getattr(settings, last_section(settings)), protection.images, settings.max_steps, processes)
    if start >= steps:
        yield (
            f"The model is not hardened: hardening.start is {start:,}, and the last phase has only {steps:,} steps. "
            "Lower it in a --config file, or set it to null."
        )


def _absent(classes: Sequence[str], labels: NDArray[np.int64]) -> list[str]:
    return [classes[label] for label in np.setdiff1d(np.arange(len(classes)), labels)]
