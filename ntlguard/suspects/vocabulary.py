"""A suspect's answers, in whatever words it uses, as numbers."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.data.classes import canonical, whole_number
from ntlguard.suspects.answers import Answer, Unreadable, read_answer
from ntlguard.suspects.replies import DECLINED, MISSING, Reply

_DECLINED = {"na", "n/a", "nan", "none", "null", "?"}
_SPREADSHEET_ERRORS = {"#n/a", "#value!", "#div/0!", "#ref!", "#name?"}
_CONFIDENCE = r"(?:\d*[.,]\d+(?:e-\d+)?\s*%?|\d+\s*%)"
_WITH_CONFIDENCE = re.compile(
    rf"(.+?)\s*(?:[(\[]\s*(?:\w+\s*[=:]\s*)?(?:{_CONFIDENCE}|[01])\s*[)\]]|[\s:=|]\s*{_CONFIDENCE})", re.IGNORECASE
)
_NUMBERED = re.compile(r"(?:label|class) (\d{1,6})")
_LONGEST_LABEL = 300
# Scores get a column for each word, and a suspect may never repeat one.
_MOST_NEW_COLUMNS = 1000
_FORMS = "Have it give a label, a row of scores, or labels with their scores, for each image."


class Vocabulary:
    """A class's name or number gives that number. Any other answer gets a new one, past the classes."""

    def __init__(self, classes: Sequence[str], *, blank: int = MISSING) -> None:
        """`blank` is what an empty answer means. A blank sheet is full of them, so there it is no refusal."""
        self._blank = blank
        self._count = len(classes)
        self._exact = {name: number for number, name in enumerate(classes)}
        # ImageNet's names are lists, of which a service may show the first.
        self._known = {_word(name.partition(",")[0]): number for name, number in self._exact.items()}
        self._known |= {_word(name): number for name, number in self._exact.items()}
        # With classes named 1, 2 and 3, reading 0 as a place would merge it with 1.
        self._numbers_are_names = any(isinstance(_word(name), int) for name in classes)
        self._new: dict[str | int, int] = {}
        self._gives_logits = False

    def knows(self, answer: str) -> bool:
        word = _word(answer)
        return word in self._known or (isinstance(word, int) and 0 <= word < self._count)

    def bare(self, text: str) -> str:
        """Without the confidence in 'cat (0.93)' or 'cat: 93%'."""
        found = None if self.knows(text) else _WITH_CONFIDENCE.fullmatch(text[:_LONGEST_LABEL])
        return found[1] if found else text

    def number(self, answer: object) -> int:
        text = self.bare(str(answer).strip())
        if text in self._exact:
            return self._exact[text]
        word = _word(text)
        if word in self._known:
            return self._known[word]
        if word == "":
            return self._blank
        if word in _SPREADSHEET_ERRORS:
            return MISSING
        if word in _DECLINED or (isinstance(word, int) and word < 0):
            return DECLINED
        if isinstance(word, int) and word < self._count and not self._numbers_are_names:
            return word
        if (numbered := _NUMBERED.fullmatch(str(word))) and int(numbered[1]) < self._count:
            return int(numbered[1])
        return self._new.setdefault(word, self._count + len(self._new))

    def read(self, given: Any) -> Answer:
        """One image's. May be `Unreadable`."""
        answer = read_answer(given, self._count, self.knows)
        if _is_score(answer.label) and self._count != 2:
            raise Unreadable("one score for each image, and no label")
        return answer

    def reply(self, output: Any, count: int, origin: str) -> Reply:
        """What a function or a graph returned for `count` images."""
        rows = self._per_image(output, count)
        if isinstance(rows, np.ndarray) and rows.ndim > 1 and len(rows) == count:
            if sum(length > 1 for length in rows.shape[1:]) > 1:
                raise InputError(f"{origin}: for {count} images it gave a result of shape {rows.shape}.", _FORMS)
            rows = rows.reshape(count, -1)
            if rows.dtype.kind == "f" and rows.shape[1] > 1:
                return Reply.of_scores(torch.from_numpy(rows.astype(float)))
        if len(rows) != count:
            raise InputError(f"{origin}: for {count} images it gave {len(rows)} results.", _FORMS)
        try:
            return self.reply_of(list(map(self.read, rows)))
        except Unreadable as what:
            raise InputError(f"{origin}: it gives {what}.", _FORMS) from None

    def reply_of(self, answers: Sequence[Answer | None]) -> Reply:
        """None is a query that failed."""
        single = [answer.label for answer in answers if answer and _is_score(answer.label)]
        self._gives_logits |= any(isinstance(score, float) and not 0 <= score <= 1 for score in single)
        return Reply.join([self._one(answer) for answer in answers])

    def _one(self, answer: Answer | None) -> Reply:
        if answer is None:
            return Reply(torch.tensor([MISSING]))
        label, row, ranked = answer
        if row is None and ranked and len(ranked) > 1:
            numbers = {self.number(name): score for name, score in sorted(ranked, key=lambda pair: pair[1])}
            width = min(max(self._count, max(numbers) + 1), 2 * self._count + _MOST_NEW_COLUMNS)
            row = [numbers.get(number, math.nan) for number in range(width)]
        reply = Reply(torch.tensor([DECLINED])) if row is None else Reply.of_scores(torch.tensor([row]))
        if isinstance(label, float) and _is_score(label):
            return Reply(torch.tensor([int(label > (0 if self._gives_logits else 0.5))]))
        return reply if label is None else reply._replace(labels=torch.tensor([self.number(label)]))

    def _per_image(self, output: Any, count: int) -> Any:
        """From one output for the whole batch, or from a tuple or a mapping of several."""
        if isinstance(output, Tensor | np.ndarray):
            found = np.atleast_1d(_array(output))
            return found[None] if count == 1 and len(found) > 1 else found  # A batch of one may be squeezed.
        several = list(output.values()) if isinstance(output, Mapping) else output if isinstance(output, tuple) else []
        arrays = [_array(output) for output in several if isinstance(output, list) or getattr(output, "ndim", 0) > 0]
        batched = [array for array in arrays if len(array) == count]
        # A tuple may also hold a row for each image.
        are_rows = len(several) == count and all(isinstance(array, list) or array.ndim == 1 for array in arrays)
        if batched and (isinstance(output, Mapping) or not are_rows):
            return self._best_output(batched)
        return list(output) if isinstance(output, Iterable) and not isinstance(output, str | Mapping) else [output]

    def _best_output(self, outputs: list[Any]) -> Any:
        """The top few with their scores, or else a score for each class, or else labels. Others may be features."""
        arrays = [output.reshape(len(output), -1) for output in outputs if isinstance(output, np.ndarray)]
        scores, labels = (
            [array for array in arrays if (array.dtype.kind == "f") == floats] for floats in (True, False)
        )
        for values in scores:
            for names in (label_array for label_array in labels if label_array.shape == values.shape):
                return list(zip(names.tolist(), values.tolist(), strict=True))
        fitting = [score_array for score_array in scores if score_array.shape[1] == self._count]
        single = [score_array for score_array in scores if score_array.shape[1] == 1 and self._count == 2]
        return [*fitting, *(output for output in outputs if isinstance(output, list)), *labels, *single, *outputs][0]


def _array(output: Any) -> Any:
    if not isinstance(output, Tensor):
        return output
    output = output.detach().cpu()  # MPS has no float64.
    return (output.double() if output.is_floating_point() else output).numpy()


def _is_score(label: object) -> bool:
    return isinstance(label, float) and not label.is_integer()


def _word(text: str) -> str | int:
    number = whole_number(text)
    return canonical(text) if number is None else number
