"""A model that runs in its format's own runtime."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.core.errors import InputError
from ntlguard.core.spec import ModelSpec
from ntlguard.formats.base import ModelFormat
from ntlguard.formats.tensors import with_twins
from ntlguard.runners.base import Outputs, Runner
from ntlguard.runners.images import ImageSession


class SessionRunner(Runner):
    def __init__(self, spec: ModelSpec, stored: ModelFormat) -> None:
        self.spec, self.tensors, self.head, self._stored = spec, stored.tensors, stored.head, stored
        self.gives_features = stored.gives_features

    def skeleton(self) -> bytes | None:
        return self._stored.skeleton()

    def with_changes(self, changes: Mapping[str, Tensor]) -> Callable[[Tensor], Outputs]:
        stored, preprocessing = self._stored, self.spec.preprocessing
        started = stored.session(with_twins(changes, self.tensors))
        assert started is not None
        session = ImageSession(started, stored.path)
        outputs = len(self.tensors[self.head]) if self.head else len(self.spec.classes)

        def one(batch: Tensor) -> Outputs:
            given = session.run(batch, preprocessing)
            features = given.pop() if self.head else np.zeros((session.rows(batch), 1))
            fitting = (output for output in given if np.size(output) == session.rows(batch) * outputs)
            scores = next((output for output in fitting if np.asarray(output).dtype.kind == "f"), None)
            if scores is None or features.ndim not in (2, 4):
                raise InputError(
                    f"{stored.path}: it gives no score for each output of its last layer.", "Mark it without --data."
                )
            logits = torch.tensor(scores).float().view(-1, outputs)
            if outputs == 1:
                logits = F.pad(logits.logit(1e-7) if stored.ends_in_sigmoid else logits, (1, 0))
            elif (logits >= 0).all() and torch.allclose(logits.sum(1), torch.ones(()), atol=1e-2):  # A softmax.
                logits = logits.clamp(min=1e-37).log()
            pooled = torch.tensor(features).float().reshape(len(logits), features.shape[1], -1).mean(2)
            return Outputs(pooled[: len(batch)], logits[: len(batch)])

        return lambda images: Outputs.join(list(map(one, session.batches(images, preprocessing))))
