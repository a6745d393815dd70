"""A model that is no classifier, as something that runs with some of its tensors changed."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ntlguard.core.errors import InputError, NtlguardError, brief, is_out_of_memory
from ntlguard.core.progress import progress
from ntlguard.core.spec import Preprocessing
from ntlguard.formats.base import ModelFormat
from ntlguard.formats.tensors import with_twins
from ntlguard.models.classifier import Normalise
from ntlguard.models.evaluation import batch_size
from ntlguard.models.headless import Headless
from ntlguard.models.runtime import fp32_products
from ntlguard.runners.images import ImageSession
from ntlguard.runners.tasks import CountedTask

Forward = Callable[[Tensor], Any]
"""From a batch of pixels to whatever the model returns."""
Start = Callable[[Mapping[str, Tensor]], tuple[Forward, int]]
"""From changed tensors to the model with them, and the most images that it takes at once."""
_LARGEST_BATCH = 16


class Probe:
    def __init__(self, start: Start, preprocessing: Preprocessing, tasks: Sequence[CountedTask], path: Path) -> None:
        """It has the first of these tasks that can read its outputs."""
        self._start, self.preprocessing = start, preprocessing
        generator = torch.Generator().manual_seed(0)
        images = torch.randint(256, (1, 3, *preprocessing.shape), generator=generator, dtype=torch.uint8)
        try:
            outputs = start({})[0](images)
        except Exception as error:  # The network is its owner's code, or a library's.
            if isinstance(error, NtlguardError) or is_out_of_memory(error):
                raise
            raise InputError(f"{path}: it fails on an image ({brief(error)}).", "Give its --size.") from error
        for self.task in tasks:
            if reader := self.task.reader(outputs):
                self._read = reader
                return
        raise InputError(
            f"{path}: its outputs are not those of {' or '.join(task.called for task in tasks)} that ntlguard knows.",
            "Wrap it in a module that gives one of the forms in docs/marking.md, or mark it without --data.",
        )

    def outputs(self, changes: Mapping[str, Tensor], images: Tensor, label: str) -> Tensor:
        (forward, most), found = self._start(changes), []
        with progress(label, len(images), brief=True) as advance:
            for batch in images.split(most):
                found.append(self._read(forward(batch))[: len(batch)])
                advance(len(batch))
        return torch.cat(found)


def in_pytorch(model: Headless, stored: ModelFormat, device: torch.device) -> Start:
    normalise = Normalise(model.preprocessing).to(device)

    def start(changes: Mapping[str, Tensor]) -> tuple[Forward, int]:
        network = model.build({**stored.tensors, **with_twins(changes, stored.tensors)}).eval().to(device)

        @torch.no_grad()
        @fp32_products(device)
        def forward(batch: Tensor) -> Any:
            return getattr(network, "get_image_features", network)(normalise(batch.to(device).float()))

        return forward, min(_LARGEST_BATCH, batch_size(model.preprocessing.shape, device))

    return start


def in_its_session(stored: ModelFormat, preprocessing: Preprocessing) -> Start:
    def start(changes: Mapping[str, Tensor]) -> tuple[Forward, int]:
        started = stored.session(with_twins(changes, stored.tensors))
        assert started is not None
        session = ImageSession(started, stored.path)
        most = len(session.batches(torch.zeros(_LARGEST_BATCH, 3, 1, 1), preprocessing)[0])
        return lambda batch: session.run(batch, preprocessing)[: -1 if stored.head else None], most

    return start
