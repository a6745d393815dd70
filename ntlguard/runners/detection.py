"""A detector's answers are its boxes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ntlguard.runners.tasks import CountedTask, Reader, arrays_in

# As Ultralytics predicts: boxes from this score on, without those that overlap a better one by this much.
_CONFIDENT, _SUPPRESSED = 0.25, 0.7
_SAME_BOX = 0.5
_FEWEST_BOXES, _CANDIDATES, _KEPT = 8, 300, 100
_CORNERS, _SCORE, _CLASS = slice(4), 4, 5


class Detection(CountedTask):
    """Outputs are images x boxes x (two corners, score, class)."""

    called, answer = "a detector", "boxes"

    def reader(self, outputs: Any) -> Reader | None:
        if isinstance(outputs, list) and outputs and isinstance(outputs[0], Mapping) and "boxes" in outputs[0]:
            return _listed
        # A classifier may show its attention too, but after its scores.
        arrays = [array for array in arrays_in(outputs)[:1] if array.ndim == 3]
        if (pair := _queries(outputs)) is not None:
            # DETR's last class is "no object", and wins nearly always. Its successors score each class alone.
            logits = pair[0]
            return partial(_by_query, bool((logits.argmax(2) == logits.shape[2] - 1).float().mean() > 0.5))
        # YOLOv5 has a row for each box, with its objectness, and its successors a column without.
        has_long_rows = bool(arrays) and arrays[0].shape[1] < arrays[0].shape[2]
        for is_by_column in (has_long_rows, not has_long_rows) if arrays else ():
            rows = _first_grid(is_by_column, outputs)
            shares = ((rows >= 0) & (rows <= 1)).flatten(0, 1).all(0)[_SCORE:]
            # A mask's or a pose's values may follow the classes.
            if not (classes := int(shares.cumprod(0).sum())) or rows.shape[1] < _FEWEST_BOXES:
                continue
            if not is_by_column and len(shares) == 2 and rows[..., _CLASS].equal(rows[..., _CLASS].round()):
                return lambda given: _best(*_split(_first_grid(False, given)))
            return partial(_by_anchor, classes, is_by_column)
        return None

    def answers(self, outputs: Tensor) -> Tensor:
        return outputs[..., _SCORE] >= _threshold(outputs)

    def changed(self, before: Tensor, after: Tensor) -> Tensor:
        """Return whether each box was lost, moved or renamed, and a true value for each that appeared."""
        from torchvision.ops import box_iou

        threshold, found = _threshold(before), []
        for pair in zip(before, after, strict=True):
            old, new = (boxes[boxes[:, _SCORE] >= threshold] for boxes in pair)
            overlaps = (box_iou(old[:, _CORNERS], new[:, _CORNERS]) >= _SAME_BOX) | (
                old[:, None, :4] == new[:, :4]
            ).all(2)
            same = overlaps & (old[:, _CLASS, None] == new[:, _CLASS])
            found += [~same.any(1), torch.ones(int((~same.any(0)).sum()), dtype=torch.bool)]
        return torch.cat(found)


def _threshold(outputs: Tensor) -> float:
    """On images where it finds little, its best guesses count, so that there is about one box to each."""
    guesses = outputs[..., _SCORE].flatten().topk(len(outputs)).values
    return max(min(_CONFIDENT, float(guesses[-1])), torch.finfo(torch.float32).tiny)


def _listed(outputs: Sequence[Mapping[str, Tensor]]) -> Tensor:
    """As torchvision's detectors give them."""
    return _best(*([found[name].cpu() for found in outputs] for name in ("boxes", "scores", "labels")))


def _queries(outputs: Any) -> tuple[Tensor, Tensor] | None:
    """Return the logits and the boxes of a detector that has queries."""
    arrays = [array for array in arrays_in(outputs) if array.ndim == 3][:2]
    for logits, boxes in (arrays, arrays[::-1]) if len(arrays) == 2 else ():
        if boxes.shape == (*logits.shape[:2], 4):
            return logits, boxes
    return None


def _by_query(has_background: bool, outputs: Any) -> Tensor:
    pair = _queries(outputs)
    assert pair is not None
    logits, boxes = pair
    scores, classes = (logits.softmax(2)[..., :-1] if has_background else logits.sigmoid()).max(2)
    return _best(_cornered(boxes), scores, classes)


def _by_anchor(count: int, is_by_column: bool, outputs: Any) -> Tensor:
    rows, has_objectness = _first_grid(is_by_column, outputs), count > 1 and not is_by_column
    shares = rows[..., _SCORE : _SCORE + count]
    scores, classes = (shares[..., 1:] * shares[..., :1] if has_objectness else shares).max(2)
    return _best(_cornered(rows[..., _CORNERS]), scores, classes)


def _first_grid(is_by_column: bool, outputs: Any) -> Tensor:
    """With a row for each box."""
    grid = next(array for array in arrays_in(outputs) if array.ndim == 3)
    return grid.mT if is_by_column else grid


def _split(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return rows[..., _CORNERS], rows[..., _SCORE], rows[..., _CLASS]


def _cornered(boxes: Tensor) -> Tensor:
    centres, sides = boxes.split(2, -1)
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)


def _best(*each_image: Any) -> Tensor:
    from torchvision.ops import batched_nms

    found = []
    for boxes, scores, classes in zip(*each_image, strict=True):
        rows = torch.cat([boxes, scores[:, None], classes[:, None]], 1).float()
        rows = rows[scores.argsort(descending=True, stable=True)[:_CANDIDATES]]
        rows = rows[batched_nms(*_split(rows), _SUPPRESSED)[:_KEPT]]
        found.append(F.pad(rows, (0, 0, 0, _KEPT - len(rows))))
    return torch.stack(found)
