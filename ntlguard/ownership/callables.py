"""A Python function, or a module, as a suspect."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.models.evaluation import Predictor, batch_size
from ntlguard.ownership.vocabulary import Position, Vocabulary

Function = Callable[[Any], Any]


def asking(function: Function, classes: Sequence[str]) -> Predictor:
    """A function gets N x H x W x 3 uint8 arrays. A module gets N x 3 x H x W floats from 0 to 1."""
    vocabulary = Vocabulary(classes)

    @torch.no_grad()
    def answer(images: Tensor) -> Tensor:
        numbers: list[int] = []
        for batch in images.split(batch_size(images.shape[-1])):
            numbers += map(vocabulary.number, labels_in(_call(function, batch), len(batch), "the suspect"))
        return torch.tensor(numbers)

    return answer


def _call(function: Function, batch: Tensor) -> Any:
    if not isinstance(function, nn.Module):
        return function(batch.byte().permute(0, 2, 3, 1).numpy().copy())
    modes = {module: module.training for module in function.modules()}
    try:
        # In training mode, BatchNorm would learn from the queries.
        return function.eval()((batch / 255).to(next(function.parameters(), batch).device))
    finally:
        for module, mode in modes.items():
            module.training = mode


def labels_in(output: Any, count: int, origin: str) -> list[object]:
    """From a label per image, or a row of scores per image."""
    if isinstance(output, Tensor):
        output = output.cpu().double().numpy()
    elif isinstance(output, Iterable) and not isinstance(output, np.ndarray | str):
        output = np.array([one.tolist() if isinstance(one, Tensor) else one for one in output], object)
    found = np.asarray(output)
    if found.ndim == 0 or len(found) != count or sum(length > 1 for length in found.shape[1:]) > 1:
        raise InputError(
            f"{origin}: for {count} images it gave a result of shape {found.shape}. "
            "It should give a label, or a row of scores, for each image."
        )
    rows = found.reshape(count, -1)
    if rows.shape[1] > 1:
        scores = rows.astype(float)
        return [None if np.isnan(row).any() else Position(row.argmax()) for row in scores]
    if any(isinstance(label, float) and label % 1 > 0 for label in rows[:, 0].tolist()):
        raise InputError(
            f"{origin}: it gives one score for each image, and no label. Test it through a Python function that "
            "applies its threshold."
        )
    return rows[:, 0].tolist()
