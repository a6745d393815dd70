"""H-NTL's Figures 4 and 8 to 10. They are plots, so the paper gives few numbers for them."""

from ntlguard.core.config.settings import RANDAUGMENT
from ntlguard.research.reproduction.hntl import PATCH_SIDES, PATCH_VALUES
from ntlguard.research.reproduction.pairs import BLOCKED, CLOSE, TASKS, columns, patched, plain, source_only, wider_gap
from ntlguard.research.reproduction.schema import Claim, Table, row

_PAIRS = (("C10", "S10"), ("VT", "VV"))
_LAMBDAS = (0.0001, 0.001, 0.01, 0.1, 1, 10)
_POOL_SIZES = (1, 2, 3, 6, 9, 12)
_COLUMNS = columns("SL", "H-NTL")
_UNKNOWN = [None] * len(_COLUMNS)
# They would go on pulling, whatever lambda is.
_PAPERS_LOSSES = (("losses", "commit", 0), ("losses", "label", 0))

TABLES = (
    Table(
        name="patch-value",
        title="H-NTL's Figure 4: the patch's value",
        rows=[
            row(
                f"{source}, patch {value}",
                columns("NTL", "H-NTL", sides=PATCH_SIDES),
                [*patched("ntl", source, 64, value), *patched("hntl", source, 64, value)],
                [None, None, *paper[2:]],
            )
            for (source, value), paper in PATCH_VALUES.items()
        ],
        claims=[
            wider_gap("NTL", PATCH_SIDES),
            Claim(
                f"H-NTL falls to {BLOCKED}% or less at every value.",
                lambda figures: figures["H-NTL patched"] <= BLOCKED,
            ),
        ],
        differences=["The values, and the paper's figures, are those of its Table 16."],
    ),
    Table(
        name="lambda",
        title="H-NTL's Figures 8 and 9: the weight of the blocked path",
        rows=[
            row(
                f"{source} to {target}, {task}, lambda {weight:g}",
                _COLUMNS,
                [
                    *plain(source, target, 64),
                    *run("hntl", source, target, 64, ("losses", "blocked", weight), *_PAPERS_LOSSES),
                ],
                _UNKNOWN,
                source,
                target,
            )
            for source, target in _PAIRS
            for task, run in TASKS.items()
            for weight in _LAMBDAS
        ],
        claims=[
            Claim(
                f"Too small a weight leaves the target over {BLOCKED}%.",
                lambda figures: figures["H-NTL target"] > BLOCKED,
                "0001$",
            ),
            Claim(
                f"At 1 the target falls to {BLOCKED}% or less, and the source stays within {CLOSE} points of SL.",
                lambda figures: (
                    figures["H-NTL target"] <= BLOCKED and figures["H-NTL source"] >= figures["SL source"] - CLOSE
                ),
                " 1$",
            ),
            Claim(
                f"Too large a weight costs the source over {CLOSE} points.",
                lambda figures: figures["H-NTL source"] < figures["SL source"] - CLOSE,
                " 10$",
            ),
        ],
        differences=["The `label` and `commit` losses are off, so that lambda alone weighs the two paths."],
    ),
    Table(
        name="pool-size",
        title="H-NTL's Figure 10: the size of the style pool",
        rows=[
            row(
                f"{source} to {target}, pool of {size}",
                _COLUMNS,
                [
                    *plain(source, target, 64),
                    *source_only(
                        "hntl", source, target, 64, ("pool", "size", size), ("pool", "operations", RANDAUGMENT)
                    ),
                ],
                _UNKNOWN,
                source,
                target,
            )
            for source, target in _PAIRS
            for size in _POOL_SIZES
        ],
        claims=[
            Claim(
                f"The source stays within {CLOSE} points of SL at every size.",
                lambda figures: figures["H-NTL source"] >= figures["SL source"] - CLOSE,
            ),
            Claim(
                f"With 3 or fewer the target stays over {BLOCKED}%.",
                lambda figures: figures["H-NTL target"] > BLOCKED,
                " [123]$",
            ),
            Claim(
                f"With more it falls to {BLOCKED}% or less.",
                lambda figures: figures["H-NTL target"] <= BLOCKED,
                " (6|9|12)$",
            ),
        ],
        differences=[
            "The pool is drawn from the paper's Table 9 alone, by the seed. Six of the sizes from 1 to 12 are run."
        ],
    ),
)
