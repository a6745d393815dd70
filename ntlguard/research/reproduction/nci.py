"""Table 1 of the paper on non-commutative invariance. Its figures are in %."""

from collections.abc import Iterator

from ntlguard.core.config.presets import Preset
from ntlguard.research.reproduction.schema import Cell, Claim, Row, Run, Table, row

_COLUMNS = ("ERM", "DANN", "NCI")
_SHARED_SUPPORT = ("adaptation", "shared_support", 0.7)
BEATS_RIVALS = Claim(
    "NCI beats both ERM and DANN.", lambda figures: figures["NCI"] > max(figures["ERM"], figures["DANN"])
)
PACS = {
    "pacs-photo": (81.33, 78.86, 83.40),
    "pacs-art": (77.60, 75.32, 81.55),
    "pacs-cartoon": (88.76, 90.37, 91.05),
    "pacs-sketch": (78.30, 80.66, 81.37),
}
_BENCHMARKS = (
    PACS,
    {
        "officehome-art": (49.15, 47.31, 50.02),
        "officehome-clipart": (45.66, 46.15, 47.90),
        "officehome-product": (54.32, 54.79, 56.00),
        "officehome-real": (60.60, 58.17, 63.50),
    },
)
# With the objectives that `adapt` has beyond the paper's taken out, all but the confusion loss.
PLAIN: Preset = {
    "supervised": {"steps": 150, "allowed_batch": 64, "lr": 0.002},
    "align": {"steps": 200, "allowed_batch": 32, "blocked_batch": 32, "lr": 0.001},
    "adaptation": {"adversary": 0.3, "confusion": 0.5, "consistency": 0, "restyle": 0, "least_spread": 0},
}


def _rows() -> Iterator[Row]:
    for domains in _BENCHMARKS:
        for target, paper in domains.items():
            sources = tuple(domain for domain in domains if domain != target)
            runs = (
                Run(
                    task="adapt",
                    method=column.lower(),
                    sources=sources,
                    target=target,
                    size=64,
                    changes=(_SHARED_SUPPORT,),
                )
                for column in _COLUMNS
            )
            yield row(target, _COLUMNS, [Cell(run, "target") for run in runs], paper)


TABLES = (
    Table(
        name="nci-table-1",
        title="NCI's Table 1: adaptation from the other three domains",
        rows=list(_rows()),
        claims=[BEATS_RIVALS],
        differences=[
            "The paper follows DomainBed's setting. Here the images are 64 px and the runs are far shorter.",
            "Under `fast`, DANN and NCI have the confusion loss, which the paper has not, and no self-training.",
            "The table's eight other methods are not implemented. Its first Office-Home column is headed Photo, and is "
            "read as Art.",
        ],
    ),
)
