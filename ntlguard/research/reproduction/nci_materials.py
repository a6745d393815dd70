"""The NCI paper's Table 3: material segmentation from one modality. Its figures are those for its U-Net, in %."""

from collections.abc import Sequence

from ntlguard.core.config.presets import merged
from ntlguard.research.reproduction.pairs import CLOSE
from ntlguard.research.reproduction.schema import Cell, Claim, Figures, Row, Run, Table, Variant, row
from ntlguard.research.segmentation import mcubes, stand_in
from ntlguard.research.segmentation.experiment import ORACLE
from ntlguard.research.segmentation.mcubes import MODALITIES

_SCENES = 8
_PAPER = 29.00, 26.02, 23.51, 21.27, 36.93, 31.58, 27.29, 25.63, 37.70
_COLUMNS = [*(f"{name} {how}" for how in ("alone", "by NCI") for name in MODALITIES), "Oracle"]


def _row(name: str, data: str, size: int, steps: int, paper: Sequence[float | None]) -> Row:
    # A step of the U-Net costs about what one of `compact` does, by which its time is estimated.
    settings = {"backbone": "compact", "supervised": {"steps": steps, "allowed_batch": _SCENES, "lr": 0.01}}
    others = {"supervised": {"blocked_batch": _SCENES * (len(MODALITIES) - 1)}, "adaptation": {"adversary": 0.1}}

    def cell(method: str, modality: str) -> Cell:
        variant = Variant("unet", merged(settings, others if method == "nci" else {}), recipe="fast")
        return Cell(
            Run(task="adapt", method=method, sources=(data,), size=size, modality=modality, variant=variant), "miou"
        )

    cells = [*(cell(method, modality) for method in ("erm", "nci") for modality in MODALITIES), cell("erm", ORACLE)]
    return row(name, _COLUMNS, cells, paper)


def _best(figures: Figures, how: str) -> str:
    return max(MODALITIES, key=lambda name: figures[f"{name} {how}"])


TABLES = (
    Table(
        name="nci-table-3",
        title="NCI's Table 3: material segmentation from one modality",
        rows=[
            _row("MCubeS", mcubes.NAME, 256, 2000, _PAPER),
            _row("Generated stand-in", stand_in.NAME, 48, 400, [None] * len(_COLUMNS)),
        ],
        claims=[
            Claim(
                "NCI beats each modality alone.",
                lambda figures: all(figures[f"{name} by NCI"] > figures[f"{name} alone"] for name in MODALITIES),
            ),
            Claim(
                "The modality that does best alone also does best by NCI.",
                lambda figures: _best(figures, "alone") == _best(figures, "by NCI"),
            ),
            Claim(
                f"The best by NCI is within {CLOSE} points of the oracle.",
                lambda figures: figures[f"{_best(figures, 'by NCI')} by NCI"] >= figures["Oracle"] - CLOSE,
            ),
        ],
        differences=[
            "A cell is the mean intersection over union. Its interval counts each scene as one trial, so it is wide.",
            "Of the paper's seven networks there is one, a small U-Net from scratch. The oracle is the same U-Net on "
            "all modalities as channels. NCI's adversary weighs 0.1, and every modality has the labels.",
            "The stand-in is generated: patches of eight materials, whose shades each modality confuses in its own "
            "way. It says nothing of real materials.",
        ],
    ),
)
