"""From the flags of a command that trains, to the options of its run."""

from typing import Any

from ntlguard.api._shared import values_for
from ntlguard.api.flags.shared import TrainingFlags
from ntlguard.models.description import ModelOverrides
from ntlguard.training.pipeline.request import Options


def training_options(flags: TrainingFlags, described: ModelOverrides, **more: Any) -> Options:
    own: dict[str, Any] = {"backbone": described.backbone, "described": described}
    return Options(**values_for(Options, flags) | own | more)
