"""Two rows of H-NTL's tables under the `paper` recipe, cut to what a CPU can run."""

from ntlguard.research.reproduction.pairs import BLOCKED, SGD_RESNET, columns, patched, plain, targeted, under
from ntlguard.research.reproduction.schema import Claim, Table, Variant, row

_EPOCHS = {"supervised": 6, "disentangle": 4, "distil": 6}
_SHORT = Variant(
    "short-paper",
    {**SGD_RESNET, **{phase: {"epochs": epochs} for phase, epochs in _EPOCHS.items()}},
    recipe="paper",
    seeds=1,
)
_TASKS = {
    "MM to MT": ([*plain("MM", "MT", 32), *targeted("hntl", "MM", "MT", 32)], (94.3, 97.47, 93.1, 9.9)),
    "MT under the grid": ([*patched("supervised", "MT", 32), *patched("hntl", "MT", 32)], (98.8, 98.5, 98.6, 10.6)),
}
_LEARNT = 80
_COLUMNS = columns("SL", "H-NTL", sides=("allowed", "blocked"))

TABLES = (
    Table(
        name="paper-recipe",
        title="H-NTL's Tables 1 and 12 under the `paper` recipe",
        rows=[row(task, _COLUMNS, under(_SHORT, cells), paper) for task, (cells, paper) in _TASKS.items()],
        claims=[
            Claim(
                f"H-NTL learns the source, to {_LEARNT}% or more.", lambda figures: figures["H-NTL allowed"] >= _LEARNT
            ),
            Claim(
                f"The blocked images fall to {BLOCKED}% or less.", lambda figures: figures["H-NTL blocked"] <= BLOCKED
            ),
        ],
        differences=[
            "These runs have the `paper` recipe, whichever the command names, with a fifth of its epochs: {supervised} "
            "for SL, and {disentangle} + {distil} for H-NTL. docs/recipes.md lists where that recipe departs from the "
            "paper.".format(**_EPOCHS),
            "The network is torchvision's pretrained ResNet-18, in bf16 where the hardware has it. For the paper's "
            "VGG-11, run `ntlguard reproduce table-1 --recipe paper`.",
        ],
    ),
)
