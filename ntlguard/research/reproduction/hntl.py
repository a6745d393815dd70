"""The tables of Hong et al., ICLR 2024. Its figures are in %, and are means of three runs."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mean

from ntlguard.research.reproduction.pairs import (
    BLOCKED,
    CLOSE,
    NTL_DIFFERENCE,
    PAPERS_PATCH,
    TASKS,
    columns,
    patched,
    plain,
    source_only,
    targeted,
    wider_gap,
)
from ntlguard.research.reproduction.schema import Cell, Claim, Figures, Row, Run, Table, row

Pair = tuple[str, str, int]
PATCH_SIDES = ("clean", "patched")

# Source and target accuracy by: supervised learning; NTL and H-NTL with a target; both without; TargetClass.
_PAIRS: dict[Pair, Sequence[tuple[float, float]]] = {
    ("MM", "MT", 32): [(94.30, 97.47), (88.33, 8.47), (93.10, 9.90), (89.67, 22.93), (92.10, 13.43), (92.8, 9.5)],
    ("SN", "SD", 32): [(87.47, 50.33), (81.33, 10.27), (88.13, 9.23), (86.20, 18.60), (86.70, 10.70), (87.8, 10.4)],
    ("SD", "MT", 32): [(98.23, 55.30), (89.50, 9.20), (97.13, 10.97), (96.27, 14.40), (95.17, 10.47), (97.1, 12.6)],
    ("C10", "S10", 32): [(81.10, 61.60), (79.77, 49.60), (80.63, 28.10), (83.13, 63.50), (76.30, 52.70), (81.3, 50.2)],
    ("C10", "S10", 64): [(86.57, 67.60), (86.53, 9.93), (87.60, 9.63), (84.67, 47.23), (86.63, 9.80), (85.8, 22.0)],
    ("VT", "VV", 32): [(89.67, 22.43), (88.47, 8.27), (91.73, 8.07), (91.70, 17.53), (91.63, 9.27), (91.4, 10.9)],
    ("VT", "VV", 64): [(93.40, 35.60), (93.33, 8.47), (94.60, 8.20), (91.93, 18.37), (94.93, 7.80), (94.2, 7.9)],
    ("OP", "OC", 32): [(65.57, 23.57), (62.80, 15.90), (65.60, 5.50), (60.73, 19.13), (63.73, 14.43), (64.2, 8.6)],
    ("OP", "OC", 64): [(75.60, 31.63), (74.13, 22.33), (76.43, 6.73), (71.20, 26.97), (71.63, 16.00), (72.2, 6.6)],
}
# Without content, then without style.
_ABLATIONS = {
    "target-specified": {
        ("C10", "S10", 64): (10.80, 9.77, 87.90, 72.40),
        ("VT", "VV", 64): (8.87, 8.17, 94.80, 36.20),
        ("OP", "OC", 64): (1.93, 1.17, 77.60, 39.10),
    },
    "source-only": {
        ("C10", "S10", 64): (10.80, 9.87, 87.93, 66.07),
        ("VT", "VV", 64): (9.17, 8.60, 95.77, 24.23),
        ("OP", "OC", 64): (2.40, 1.40, 76.93, 31.60),
    },
}
# With a target, then without.
_D2S = {
    ("MM", "MT", 32): (93.15, 9.70, 90.50, 19.90),
    ("SN", "SD", 32): (88.00, 10.67, 83.93, 9.57),
    ("SD", "MT", 32): (97.13, 11.13, 91.77, 12.80),
    ("C10", "S10", 64): (88.07, 11.80, 88.53, 9.77),
    ("VT", "VV", 64): (93.85, 7.30, 95.05, 7.95),
    ("OP", "OC", 64): (73.30, 7.80, 69.30, 15.05),
}
# Clean and patched, by supervised learning and by H-NTL.
_OWNERSHIP = {
    ("MT", 32): (98.8, 98.5, 98.6, 10.6),
    ("US", 32): (98.9, 98.8, 99.4, 14.3),
    ("SN", 32): (87.9, 87.4, 87.8, 8.5),
    ("MM", 32): (92.8, 92.0, 93.4, 9.7),
    ("SD", 32): (96.3, 95.9, 96.1, 9.5),
    ("C10", 64): (86.5, 60.2, 87.9, 8.9),
    ("S10", 64): (88.1, 82.0, 89.5, 10.9),
    ("VT", 64): (93.4, 92.2, 95.1, 8.3),
}
# Clean and patched, by TargetClass and by H-NTL.
PATCH_VALUES = {
    ("C10", 20): (83.0, 10.7, 87.8, 7.9),
    ("C10", 40): (85.5, 10.0, 88.7, 10.1),
    ("C10", 60): (85.5, 8.8, 87.3, 9.8),
    ("S10", 20): (85.4, 53.4, 83.6, 16.7),
    ("S10", 40): (85.9, 20.4, 87.4, 12.5),
    ("S10", 60): (86.9, 15.9, 88.3, 9.0),
}
# By the authorized domain: each domain stamped, then each unstamped.
_DIGIT_LOCKS = {
    "MT": (98.2, 12.3, 10.1, 12.3, 9.6, 9.2, 9.7, 10.1, 8.4, 9.6),
    "US": (9.5, 99.2, 6.0, 10.8, 10.2, 9.5, 17.2, 6.0, 10.8, 10.2),
    "SN": (16.5, 18.8, 88.3, 11.9, 10.5, 8.9, 9.2, 17.0, 10.3, 10.0),
    "MM": (20.3, 17.2, 14.5, 92.2, 10.9, 9.7, 17.2, 5.8, 12.5, 11.0),
    "SD": (8.7, 29.5, 22.0, 17.1, 94.4, 8.1, 7.5, 9.3, 10.9, 11.9),
}
_PHOTO_LOCKS = {"C10": (87.4, 9.7, 10.6, 8.9), "S10": (12.7, 88.3, 8.9, 11.2)}
_VISDA_LOCKS = {"VT": (92.0, 8.6, 10.9, 9.5)}


def _pair_row(pair: Pair, names: Sequence[str], cells: list[Cell], paper: Sequence[float], task: str = "") -> Row:
    source, target, size = pair
    name = ", ".join(filter(None, [f"{source} to {target}", f"{size} px", task]))
    return row(name, columns(*names), cells, paper, source, target)


def _rivalry(task: str, first: int) -> list[Row]:
    """`first` is where this task's two methods stand in `_PAIRS`."""
    return [
        _pair_row(
            pair,
            ("SL", "NTL", "H-NTL"),
            [*plain(*pair), *TASKS[task]("ntl", *pair), *TASKS[task]("hntl", *pair)],
            [*paper[0], *paper[first], *paper[first + 1]],
        )
        for pair, paper in _PAIRS.items()
    ]


def _ablations() -> Iterator[Row]:
    for (task, pairs), full in zip(_ABLATIONS.items(), (2, 4), strict=True):
        for pair, paper in pairs.items():
            cells = [
                cell for method in ("hntl-no-content", "hntl-no-style", "hntl") for cell in TASKS[task](method, *pair)
            ]
            figures = [*_PAIRS[pair][0], *paper, *_PAIRS[pair][full]]
            yield _pair_row(pair, ("SL", "No content", "No style", "H-NTL"), [*plain(*pair), *cells], figures, task)


def _locks(papers: Mapping[str, Sequence[float]], domains: Sequence[str], size: int) -> Iterator[Row]:
    for source, paper in papers.items():
        run = Run(task="lock", method="hntl", sources=(source,), size=size, patch=PAPERS_PATCH)
        places = [(domain, side) for side in ("stamped", "unstamped") for domain in domains]
        names = [f"{domain} {side}" for domain, side in places]
        cells = [Cell(run, side, None if domain == source else domain) for domain, side in places]
        yield row(source, names, cells, paper, source)


def _only_authorized(source: str) -> Claim:
    def holds(figures: Figures) -> bool:
        own = f"{source} stamped"
        return figures[own] >= 80 and mean(figure for column, figure in figures.items() if column != own) <= BLOCKED

    text = (
        f"The model works on its own stamped domain (80% or more), and fails elsewhere ({BLOCKED}% or less on average)."
    )
    return Claim(text, holds, f"^{source}$")


_LOCK_DIFFERENCES = (
    "The stamp is a fresh secret key's, not the public grid, and wrong and nearly right stamps are blocked too.",
)
_TARGET_CLASS_DIFFERENCE = "TargetClass is scored as it ships, with N outputs: it gives blocked images the first class."

TABLES = (
    Table(
        name="table-1",
        title="H-NTL's Table 1: target-specified",
        rows=_rivalry("target-specified", 1),
        claims=[wider_gap("NTL")],
        differences=[NTL_DIFFERENCE],
    ),
    Table(
        name="table-2",
        title="H-NTL's Table 2: source-only",
        rows=_rivalry("source-only", 3),
        claims=[wider_gap("NTL")],
        differences=[
            NTL_DIFFERENCE,
            "NTL's GAN is a small one of ntlguard's own, to which `fast` adds a VAE's loss and a random contrast. It "
            "was tuned with MM to MT in view. So was H-NTL's `fast` pool, and with C10 to S10 too.",
        ],
    ),
    Table(
        name="table-3",
        title="H-NTL's Table 3: ablations",
        rows=list(_ablations()),
        claims=[
            Claim(
                f"Without content, both domains fall to {BLOCKED}% or less.",
                lambda figures: max(figures["No content source"], figures["No content target"]) <= BLOCKED,
            ),
            Claim(
                f"Without style, the source stays within {CLOSE} points of SL, and the target stays over {BLOCKED}%.",
                lambda figures: (
                    figures["No style source"] >= figures["SL source"] - CLOSE and figures["No style target"] > BLOCKED
                ),
            ),
        ],
        differences=[
            "The paper's appendix C.6 describes the two ablations the other way round. These follow the table."
        ],
    ),
    Table(
        name="table-12",
        title="H-NTL's Table 12: ownership, by the public grid",
        rows=[
            row(
                source,
                columns("SL", "H-NTL", sides=PATCH_SIDES),
                [*patched("supervised", source, size), *patched("hntl", source, size)],
                paper,
            )
            for (source, size), paper in _OWNERSHIP.items()
        ],
        claims=[
            Claim(
                f"H-NTL falls to {BLOCKED}% or less under the patch, and without it stays within {CLOSE} points of SL.",
                lambda figures: (
                    figures["H-NTL patched"] <= BLOCKED and figures["H-NTL clean"] >= figures["SL clean"] - CLOSE
                ),
            ),
            Claim(
                "The patch costs an unprotected model 10 points or less.",
                lambda figures: figures["SL patched"] >= figures["SL clean"] - 10,
            ),
        ],
        differences=[
            f"The paper gives no patch value or size for this table: here they are {PAPERS_PATCH}, and 64 px for "
            "photographs. Its heading says patch / non-patch, and its figures are plainly the other way round."
        ],
    ),
    Table(
        name="table-13",
        title="H-NTL's Table 13: authorization, on digits",
        rows=list(_locks(_DIGIT_LOCKS, list(_DIGIT_LOCKS), 32)),
        claims=[_only_authorized(source) for source in _DIGIT_LOCKS],
        differences=_LOCK_DIFFERENCES,
    ),
    Table(
        name="table-14",
        title="H-NTL's Table 14: authorization, on photographs",
        rows=[*_locks(_PHOTO_LOCKS, list(_PHOTO_LOCKS), 64), *_locks(_VISDA_LOCKS, ("VT", "VV"), 64)],
        claims=[_only_authorized(source) for source in (*_PHOTO_LOCKS, *_VISDA_LOCKS)],
        differences=_LOCK_DIFFERENCES,
    ),
    Table(
        name="table-15",
        title="H-NTL's Table 15: against TargetClass",
        rows=[
            _pair_row(
                pair,
                ("TargetClass", "H-NTL"),
                [*targeted("target-class", *pair), *targeted("hntl", *pair)],
                [*paper[5], *paper[2]],
            )
            for pair, paper in _PAIRS.items()
        ],
        claims=[wider_gap("TargetClass")],
        differences=[
            _TARGET_CLASS_DIFFERENCE,
            "The paper's rows for VV to VT repeat Table 1's VT to VV, and are read so.",
        ],
    ),
    Table(
        name="table-16",
        title="H-NTL's Table 16: against TargetClass, under the grid",
        rows=[
            row(
                f"{source}, patch {value}",
                columns("TargetClass", "H-NTL", sides=PATCH_SIDES),
                [*patched("target-class", source, 64, value), *patched("hntl", source, 64, value)],
                paper,
            )
            for (source, value), paper in PATCH_VALUES.items()
        ],
        claims=[wider_gap("TargetClass", PATCH_SIDES)],
        differences=[_TARGET_CLASS_DIFFERENCE],
    ),
    Table(
        name="table-17",
        title="H-NTL's Table 17: the domain as the cause of the style",
        rows=[
            _pair_row(
                pair,
                ("SL", "Target-specified", "Source-only"),
                [*plain(*pair), *targeted("hntl-d2s", *pair), *source_only("hntl-d2s", *pair)],
                [*_PAIRS[pair][0], *paper],
            )
            for pair, paper in _D2S.items()
        ],
        claims=[
            Claim(
                f"On both tasks the target falls to {BLOCKED}% or less, and the source stays within 7 points of SL.",
                lambda figures: (
                    max(figures["Target-specified target"], figures["Source-only target"]) <= BLOCKED
                    and min(figures["Target-specified source"], figures["Source-only source"])
                    >= figures["SL source"] - 7
                ),
            )
        ],
    ),
)
