"""H-NTL's Table 4, and the search for what decides it."""

from collections.abc import Sequence

from ntlguard.core.config.presets import Preset, merged
from ntlguard.research.reproduction.pairs import NTL_DIFFERENCE, RESNET, SGD_RESNET, targeted, under
from ntlguard.research.reproduction.schema import Cell, Claim, Row, Table, Variant, row
from ntlguard.research.reproduction.toy import FEW_WHITE

_COLUMNS = "Coloured MNIST", "USPS", "White MNIST"
_STEPS, _BATCH = {"disentangle": 100, "distil": 150}, 16
_BRIEF: Preset = {
    **{phase: {"steps": steps, "allowed_batch": _BATCH, "blocked_batch": _BATCH} for phase, steps in _STEPS.items()},
    "losses": {"label": 0, "commit": 0},
}
# It has no BatchNorm, for which `fast`'s rates are made.
_VGG: Preset = {"backbone": "vgg11", "pretrained": False, **{phase: {"lr": 0.0003} for phase in _STEPS}}
_UNWEIGHTED: Preset = {"losses": {"kl": 1, "reconstruction": 3072}}
_PLAIN = Variant("brief", _BRIEF)
_POINTS = {
    "the paper's losses": _PLAIN,
    "no warm start": Variant("brief-cold", merged(_BRIEF, {"warm_start": False})),
    "an ELBO without weights": Variant("brief-elbo", merged(_BRIEF, _UNWEIGHTED)),
    "VGG-11 from scratch": Variant("brief-vgg", merged(_BRIEF, _VGG)),
    "a pretrained ResNet-18": Variant("brief-resnet", merged(_BRIEF, RESNET)),
}
_PAPER = Variant("paper-resnet", SGD_RESNET, recipe="paper")
_PAPER_POINTS = {
    "the `paper` recipe on a ResNet-18": _PAPER,
    "the `paper` recipe, with a warm start": Variant(
        "paper-warm", merged(SGD_RESNET, {"warm_start": True}), recipe="paper"
    ),
    "the `paper` recipe, its ELBO without weights": Variant(
        "paper-elbo", merged(SGD_RESNET, _UNWEIGHTED), recipe="paper"
    ),
}
_DOMAINS = {
    "USPS in red, green and white": ("toy-source", "toy-three-colours"),
    **{f"{count} white digits in the source": (name, "toy-target") for name, count in FEW_WHITE.items()},
}


def _cells(method: str, source: str = "toy-source", target: str = "toy-target") -> list[Cell]:
    cells = targeted(method, source, target, 32)
    return [*cells, Cell(cells[0].run, "accuracy", "toy-intervened")]


def _changed(name: str, variant: Variant, cells: list[Cell], paper: Sequence[float | None] = (None,) * 3) -> Row:
    return row(name, _COLUMNS, under(variant, cells), paper)


_NTL, _HNTL = (100, 50.83, 49.17), (100, 51.50, 97.17)
_CLAIMS = [
    Claim("NTL learns the colour: white digits get 60% or less.", lambda figures: figures["White MNIST"] <= 60, "^NTL"),
    Claim(
        "H-NTL learns the shape: coloured and white digits get 90% or more, while USPS gets 60% or less.",
        lambda figures: min(figures["Coloured MNIST"], figures["White MNIST"]) >= 90 and figures["USPS"] <= 60,
        "^H-",
    ),
]

TABLES = (
    Table(
        name="table-4",
        title="H-NTL's Table 4: a toy with a spurious colour",
        rows=[row("NTL", _COLUMNS, _cells("ntl"), _NTL), row("H-NTL", _COLUMNS, _cells("hntl"), _HNTL)],
        claims=_CLAIMS,
        differences=[
            NTL_DIFFERENCE,
            "The 400 and 200 images of each domain are the first of each class.",
            "The outcome turns on the recipe and its warm start: see `ntlguard reproduce toy-causes`.",
        ],
    ),
    Table(
        name="toy-causes",
        title="H-NTL's Table 4, one change at a time",
        rows=[
            *(
                _changed(f"H-NTL, {name}", value, _cells("hntl"), _HNTL)
                for name, value in (_POINTS | _PAPER_POINTS).items()
            ),
            _changed("NTL, the `paper` recipe on a ResNet-18", _PAPER, _cells("ntl"), _NTL),
            *(
                _changed(f"{title}, {name}", _PLAIN, _cells(method, *domains))
                for name, domains in _DOMAINS.items()
                for title, method in (("H-NTL", "hntl"), ("NTL", "ntl"))
            ),
        ],
        claims=_CLAIMS,
        differences=[
            "The first row is `fast` without the `label` and `commit` losses, for {disentangle} + {distil} steps of "
            "{batch} images from each domain. Each other row makes one change to it, but for those of the `paper` "
            "recipe, which have the paper's whole schedule. VGG has a lower rate.".format(batch=_BATCH, **_STEPS),
            "The paper's pretrained VGG-11 is not among them: `ntlguard reproduce table-4 --recipe paper` runs that.",
        ],
    ),
)
