"""Classes are matched by name, never by position: STL-10 and CIFAR-10 order theirs differently."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from ntlguard.core.errors import InputError
from ntlguard.data.dataset import Dataset, Split

NO_MATCH = -1

_NUMBER = re.compile(r"[-+]?\d{1,18}([.,]\d{0,30})?(e[-+]?\d{1,2})?", re.IGNORECASE)
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SYNONYMS = {"automobile": "car", "aeroplane": "airplane", "plane": "airplane"} | {
    word: str(digit) for digit, word in enumerate(_DIGITS)
}


def canonical(name: str) -> str:
    plain = re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
    return _SYNONYMS.get(plain, plain)


def whole_number(text: str) -> int | None:
    """Spreadsheets and NumPy write 3 as 3.0, 3,00 or 3.000e+00."""
    value = Fraction(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
    return value.numerator if value is not None and value.denominator == 1 else None


def positions(names: Sequence[str], among: Sequence[str]) -> NDArray[np.int64]:
    """For each name, its index in `among`, or NO_MATCH. An exact spelling wins, so 'a' and 'A' can both be classes."""
    exact = {name: index for index, name in enumerate(among)}
    spelled_alike = set(names)
    loose = {canonical(name): index for name, index in exact.items() if name not in spelled_alike}
    return np.array([exact.get(name, loose.get(canonical(name), NO_MATCH)) for name in names], dtype=np.int64)


def unmatched(names: Sequence[str], among: Sequence[str]) -> list[str]:
    return [name for name, index in zip(names, positions(names, among), strict=True) if index == NO_MATCH]


def relabel(split: Split, names: Sequence[str], onto: Sequence[str], origin: str) -> Split:
    """Renumber labels from `names` to `onto`, and drop the images of classes that `onto` lacks."""
    labels = positions(names, onto)[split.labels]
    kept = np.flatnonzero(labels != NO_MATCH)
    if not len(kept):
        raise InputError(
            f"{origin}: its images' classes ({listing(names)}) share no name with the model's ({listing(onto)}).",
            "Use data of the same classes, or name them alike: in its folders, or its 'classes' array.",
        )
    matched = Split(split.images, labels)
    return matched if len(kept) == len(split) else matched.take(kept)


def renumbered(data: Dataset, onto: Sequence[str], origin: str) -> Dataset:
    train, test = (relabel(split, data.classes, onto, origin) for split in (data.train, data.test))
    return replace(data, classes=tuple(onto), train=train, test=test)


def listing(names: Sequence[str], most: int = 5, *, longest: int = 40) -> str:
    return ", ".join(name[:longest] for name in names[:most]) + (", ..." if len(names) > most else "")
