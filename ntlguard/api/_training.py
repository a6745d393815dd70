"""From the flags of a command that trains, to the options of its run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ntlguard.api._shared import from_flags
from ntlguard.api.flags.shared import TrainingFlags
from ntlguard.core.config.presets import Preset
from ntlguard.core.files import write_json
from ntlguard.models.description import ModelOverrides
from ntlguard.training.pipeline.request import Options


def training_options(flags: TrainingFlags, described: ModelOverrides, **more: Any) -> Options:
    return from_flags(Options, flags, backbone=described.backbone, described=described, **more)


@contextmanager
def config_file(settings: Preset) -> Iterator[Path]:
    """Hold these settings in a temporary file, for `config`."""
    with tempfile.TemporaryDirectory() as scratch:
        write_json(file := Path(scratch, "config.yaml"), settings)
        yield file
