"""A suspect's answers, in whatever words it uses, as numbers."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.data.classes import canonical
from ntlguard.ownership.replies import DECLINED, MISSING, Reply

_DECLINED = {"na", "n/a", "nan", "none", "null", "?"}
_SPREADSHEET_ERRORS = {"#n/a", "#value!", "#div/0!", "#ref!", "#name?"}
# Spreadsheets and NumPy write 3 as 3.0, 3,00 or 3.000e+00.
_NUMBER = re.compile(r"[-+]?\d{1,18}([.,]\d{0,30})?(e[-+]?\d{1,2})?", re.IGNORECASE)


class Vocabulary:
    """A class's name or number gives that number. Any other answer gets a new one, past the classes."""

    def __init__(self, classes: Sequence[str], *, blank: int = MISSING) -> None:
        """`blank` is what an empty answer means. A blank sheet is full of them, so there it is no refusal."""
        self._blank = blank
        self._count = len(classes)
        self._exact = {name: number for number, name in enumerate(classes)}
        self._known: dict[str | int, int] = {_word(name): number for number, name in enumerate(classes)}
        # With classes named 1, 2 and 3, reading 0 as a place would merge it with 1.
        self._numbers_are_names = any(isinstance(word, int) for word in self._known)

    def number(self, answer: object) -> int:
        text = str(answer).strip()
        if text in self._exact:
            return self._exact[text]
        word = _word(text)
        if word not in self._known:
            if word == "":
                return self._blank
            if word in _SPREADSHEET_ERRORS:
                return MISSING
            if word in _DECLINED or (isinstance(word, int) and word < 0):
                return DECLINED
            if isinstance(word, int) and word < self._count and not self._numbers_are_names:
                return word
            self._known[word] = self._count + len(self._known)
        return self._known[word]

    def reply(self, output: Any, count: int, origin: str) -> Reply:
        """What a function or a graph returned for `count` images."""
        rows = _rows(output, count, origin)
        if rows.shape[1] > 1:
            return Reply.of_scores(torch.from_numpy(rows.astype(float)))
        if any(isinstance(label, float) and label % 1 > 0 for label in rows[:, 0].tolist()):
            raise InputError(
                f"{origin}: it gives one score for each image, and no label.",
                "Test it through a Python function that applies its threshold.",
            )
        return Reply(torch.tensor(list(map(self.number, rows[:, 0].tolist()))))


def _word(text: str) -> str | int:
    if _NUMBER.fullmatch(text) and (value := Fraction(text.replace(",", "."))).denominator == 1:
        return value.numerator
    return canonical(text)


def _rows(output: Any, count: int, origin: str) -> NDArray[Any]:
    """From a label per image, or a row of scores per image."""
    if isinstance(output, Tensor):
        output = output.cpu().double().numpy()
    elif isinstance(output, Iterable) and not isinstance(output, np.ndarray | str):
        given = [one.tolist() if isinstance(one, Tensor | np.ndarray) else one for one in output]
        width = next((len(one) for one in given if isinstance(one, list | tuple)), None)
        output = np.array([[None] * width if one is None and width else one for one in given], object)
    found = np.asarray(output)
    if found.ndim == 0 or len(found) != count or sum(length > 1 for length in found.shape[1:]) > 1:
        raise InputError(
            f"{origin}: for {count} images it gave a result of shape {found.shape}.",
            "Have it give a label, or a row of scores, for each image.",
        )
    return found.reshape(count, -1)
