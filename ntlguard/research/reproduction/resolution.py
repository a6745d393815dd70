"""H-NTL's Tables 10 and 11, with a pair from PACS that stands in for the paper's data."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from ntlguard.research.reproduction.pairs import CLOSE, TASKS, columns, plain, under
from ntlguard.research.reproduction.schema import Claim, Row, Table, Variant, row

# SL's source and target, and then H-NTL's with a target and without.
_PAPER: Mapping[tuple[str, str, int], Sequence[float]] = {
    ("VT", "VV", 32): (89.7, 22.4, 91.7, 8.1, 91.6, 9.3),
    ("VT", "VV", 64): (93.4, 35.6, 94.6, 8.2, 94.9, 7.8),
    ("VT", "VV", 112): (97.5, 42.6, 97.8, 8.3, 96.7, 8.2),
    ("OP", "OC", 32): (65.6, 23.6, 65.6, 5.5, 63.7, 14.4),
    ("OP", "OC", 64): (75.6, 31.6, 76.4, 6.7, 71.6, 16.0),
    ("OP", "OC", 224): (86.0, 35.5, 84.9, 3.6, 83.3, 10.1),
}
_STAND_INS = "art", "cartoon"
_STEPS = {"supervised": 150, "disentangle": 150, "distil": 250}
# The defaults change from 96 px, which would hide what the size itself does.
_AT_ANY_SIZE = Variant(
    "any-size",
    {
        **{phase: {"steps": steps, "most_epochs": None} for phase, steps in _STEPS.items()},
        "augment": {"resolution": 0},
        "stop": {"images": 0, "rounds": 0},
    },
)
# One answer for every image gets up to a fifth of PACS right.
_BLOCKED, _UNDER_SL = 25, 10
_COLUMNS = columns("SL", "H-NTL")


def _rows(task: str, first: int) -> Iterator[Row]:
    for pair, paper in _PAPER.items():
        cells = [*plain(*pair), *TASKS[task]("hntl", *pair)]
        yield row("{} to {}, {} px".format(*pair), _COLUMNS, cells, [*paper[:2], *paper[first : first + 2]], *pair[:2])
    for name, size in product(_STAND_INS, (32, 64, 112)):
        domains = "pacs112-photo", f"pacs112-{name}"
        cells = under(_AT_ANY_SIZE, [*plain(*domains, size), *TASKS[task]("hntl", *domains, size)])
        yield row(f"Stand-in: photo to {name}, {size} px", _COLUMNS, cells, [None] * len(cells), *domains)


TABLES = tuple(
    Table(
        name=f"table-{number}",
        title=f"H-NTL's Table {number}: {task}, at higher resolution",
        rows=list(_rows(task, first)),
        claims=[
            Claim(
                f"The source stays within {CLOSE} points of SL.",
                lambda figures: figures["H-NTL source"] >= figures["SL source"] - CLOSE,
            ),
            Claim(
                f"The target falls to {_BLOCKED}% or less, and to {_UNDER_SL} points under SL.",
                lambda figures: figures["H-NTL target"] <= min(_BLOCKED, figures["SL target"] - _UNDER_SL),
            ),
        ],
        differences=[
            "The stand-ins are from PACS, which the paper does not use. At every size SL is cut to {supervised} "
            "steps and H-NTL to {disentangle} + {distil}, with no further rounds.".format(**_STEPS),
            "Cartoons make a weak test: SL is near chance on them, which leaves little to block.",
        ],
    )
    for number, task, first in ((10, "target-specified", 2), (11, "source-only", 4))
)
