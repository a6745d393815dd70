"""A suspect's answers, in whatever words it uses, as numbers."""

import re
from collections.abc import Sequence

from ntlguard.data.classes import canonical
from ntlguard.ownership.statistics import MISSING

_NO_ANSWER = {"", "na", "n/a", "#n/a", "nan", "none", "null", "?"}
# A spreadsheet may write 3 as 3.0, or as 3,00.
_WHOLE_NUMBER = re.compile(r"(-?\d{1,18})(?:[.,]0*)?")


class Vocabulary:
    """A class's name or number gives that number. Any other answer gets a new one, past the classes."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._count = len(classes)
        self._exact = {name: number for number, name in enumerate(classes)}
        self._loose = {canonical(name): number for number, name in enumerate(classes)}

    def number(self, answer: object) -> int:
        text = str(answer).strip()
        if text in self._exact:
            return self._exact[text]
        whole = _WHOLE_NUMBER.fullmatch(text)
        word = str(int(whole[1])) if whole else canonical(text)
        if word not in self._loose:
            if word in _NO_ANSWER or word.startswith("-"):
                return MISSING
            is_position = whole and int(word) < self._count
            self._loose[word] = int(word) if is_position else self._count + len(self._loose)
        return self._loose[word]
