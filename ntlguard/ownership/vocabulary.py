"""A suspect's answers, in whatever words it uses, as numbers."""

import re
from collections.abc import Sequence
from fractions import Fraction

from ntlguard.data.classes import canonical
from ntlguard.ownership.statistics import MISSING

_NO_ANSWER = {"", "na", "n/a", "#n/a", "nan", "none", "null", "?", "#value!", "#div/0!", "#ref!", "#name?"}
# Spreadsheets and NumPy write 3 as 3.0, 3,00 or 3.000e+00.
_NUMBER = re.compile(r"[-+]?\d{1,18}([.,]\d{0,30})?(e[-+]?\d{1,2})?", re.IGNORECASE)


class Position(int):
    """An output's place in a row of scores. It is never a name, even where classes are named by numbers."""


class Vocabulary:
    """A class's name or number gives that number. Any other answer gets a new one, past the classes."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._count = len(classes)
        self._exact = {name: number for number, name in enumerate(classes)}
        self._known: dict[str | int, int] = {_word(name): number for number, name in enumerate(classes)}
        # With classes named 1, 2 and 3, reading 0 as a place would merge it with 1.
        self._numbers_are_names = any(isinstance(word, int) for word in self._known)

    def number(self, answer: object) -> int:
        if isinstance(answer, Position):
            return int(answer)
        text = str(answer).strip()
        if text in self._exact:
            return self._exact[text]
        word = _word(text)
        if word not in self._known:
            if word in _NO_ANSWER or (isinstance(word, int) and word < 0):
                return MISSING
            if isinstance(word, int) and word < self._count and not self._numbers_are_names:
                return word
            self._known[word] = self._count + len(self._known)
        return self._known[word]


def _word(text: str) -> str | int:
    if _NUMBER.fullmatch(text) and (value := Fraction(text.replace(",", "."))).denominator == 1:
        return value.numerator
    return canonical(text)
