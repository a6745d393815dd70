"""The NCI paper's experiments on PACS at 112 px, with its own objectives and DomainBed's adversary."""

from collections.abc import Iterator
from dataclasses import replace

from ntlguard.core.config.presets import Preset, merged
from ntlguard.research.reproduction.nci import BEATS_RIVALS, PACS, PLAIN
from ntlguard.research.reproduction.pairs import CLOSE, Change
from ntlguard.research.reproduction.schema import NO_ADVERSARY, Cell, Claim, Figures, Row, Run, Table, Variant, row

_SIZE, _FIRST, _ALIGNED, _INGREDIENT = 112, 40, 80, 20
_DOMAINS = {name.removeprefix("pacs-"): paper for name, paper in PACS.items()}
# No table shows the divergence, whose usual probe would take a fifth of a run.
_QUICK_PROBE: Preset = {"adaptation": {"probe_images": 16}}
_DOMAINBED: Preset = {
    "supervised": {"steps": _FIRST, "allowed_batch": 48},
    "align": {"steps": _ALIGNED, "allowed_batch": 48, "blocked_batch": 16},
    "ingredient": {"steps": _INGREDIENT, "allowed_batch": 48, "blocked_batch": 16},
    "losses": {"label_smoothing": 0},
    "adaptation": {"adversary": 1, "confusion": 0, "width": 256, "shared_support": 0.7},
}
_SETTING = Variant("domainbed", merged(PLAIN, _QUICK_PROBE, _DOMAINBED))
_ALONE = Variant("domainbed-alone", merged(_QUICK_PROBE, _DOMAINBED, {"supervised": {"steps": _FIRST + _ALIGNED}}))
_CONFUSION, _SOUP = ("adaptation", "confusion", 0.5), ("adaptation", "soup", 3)
_GENTLE = "adaptation", "adversary", 0.1
_GENTLY = f"NCI at {_GENTLE[-1]}"
_LABELS = {False: "without its labels", True: "with its labels"}
# Fishr, SDAT and Model Soups, each alone and then with NCI.
_ON_TOP = {
    "photo": (81.19, 84.90, 81.00, 83.80, 81.26, 85.09),
    "art": (80.06, 82.22, 79.95, 82.06, 79.37, 82.56),
    "cartoon": (89.05, 92.00, 88.11, 91.92, 89.76, 92.77),
    "sketch": (79.68, 82.55, 79.32, 82.07, 79.05, 82.62),
}
_BASES = {"Fishr": ("fishr", "fishr-nci", ()), "SDAT": ("sdat", "sdat-nci", ()), "Soup": ("erm", "nci", (_SOUP,))}
_COMPLEMENTS = 5, 25, 50

_DIFFERENCE = (
    "DomainBed's setting is a ResNet-50 at 224 px, for 5,000 steps of 32 images from each domain. "
    f"Here it is a ResNet-18 at {_SIZE} px, for {_FIRST} steps on the sources and {_ALIGNED} of 16 from each domain."
)
_WHY_GENTLE = (
    "An adversary weighs 1, DomainBed's default. In runs this short, NCI's then keeps the class loss from falling. "
    f"So it is also run at {_GENTLE[-1]}, which was chosen in one trial on training images, with Art as the target."
)
_AT_GENTLE = f"NCI's adversary weighs {_GENTLE[-1]}."
_WHY_LABELS = (
    "The paper does not say whether it trains on the target's labels. Its Theorem 2 counts target images as labelled "
    "samples, its Figure 3 compares with having all of them, and its rule for the direction needs them."
)


def _adapted(method: str, target: str, *changes: Change, labelled: bool = True) -> Cell:
    sources = tuple(f"pacs112-{domain}" for domain in _DOMAINS if domain != target)
    run = Run(
        task="adapt",
        method=method,
        sources=sources,
        target=f"pacs112-{target}",
        size=_SIZE,
        changes=changes,
        variant=_SETTING,
        target_labels=labelled,
    )
    return Cell(run, "target")


def _as_users_run_it(target: str) -> Row:
    usual = _adapted("nci", target, labelled=False).run
    # On sketches, seeds differ by more than methods do.
    run = replace(usual, variant=Variant("default", _QUICK_PROBE, seeds=3 if target == "sketch" else None))
    cells = {
        "Start": Cell(run, "before"),
        "ERM": Cell(replace(run, method="erm"), "target"),
        "No adversary": Cell(replace(run, changes=(NO_ADVERSARY,)), "target"),
        "NCI": Cell(run, "target"),
    }
    erm, _, nci = _DOMAINS[target]
    return Row(target, cells, {"ERM": erm, "NCI": nci})


def _rivals() -> Iterator[Row]:
    for labelled, words in _LABELS.items():
        for target, paper in _DOMAINS.items():
            cells = {method: _adapted(method.lower(), target, labelled=labelled) for method in ("ERM", "DANN", "NCI")}
            figures = dict(zip(cells, paper, strict=True))
            cells[_GENTLY] = _adapted("nci", target, _GENTLE, labelled=labelled)
            if not labelled:
                cells["NCI + confusion"] = _adapted("nci", target, _CONFUSION, labelled=False)
            if (target, labelled) == ("sketch", False):
                cells["NCI at 0"] = _adapted("nci", target, NO_ADVERSARY, labelled=False)
            yield Row(f"{target}, {words}", cells, figures)


def _on_top() -> Iterator[Row]:
    names = [base + top for base in _BASES for top in ("", " + NCI")]
    for target, paper in _ON_TOP.items():
        cells = (
            cell
            for alone, with_nci, changes in _BASES.values()
            for cell in (_adapted(alone, target, *changes), _adapted(with_nci, target, _GENTLE, *changes))
        )
        yield row(target, names, cells, paper)


def _gains(base: str) -> Claim:
    return Claim(f"NCI adds to {base}.", lambda figures: figures[f"{base} + NCI"] > figures[base])


def _complementary(source: str) -> Row:
    usual = _adapted("nci", "photo", _GENTLE)
    first = tuple(sorted(usual.run.sources, key=lambda name: not name.endswith(source)))
    variant = Variant(f"half-shared-{source}", merged(_SETTING.settings, {"adaptation": {"shared_support": 0.5}}))
    runs = (
        replace(usual.run, sources=first, variant=variant, changes=(_GENTLE, ("adaptation", "complement", share / 100)))
        for share in _COMPLEMENTS
    )
    names, cells = (
        [*(f"{share}%" for share in _COMPLEMENTS), "Table 1"],
        [*(Cell(run, "target") for run in runs), usual],
    )
    return row(f"From {source}", names, cells, [*[None] * len(_COMPLEMENTS), _DOMAINS["photo"][-1]])


def _direction() -> Row:
    alone = (
        Run(task="none", method="supervised", sources=(f"pacs112-{domain}",), size=_SIZE, variant=_ALONE)
        for domain in _DOMAINS
    )
    cells = [*(Cell(run, "allowed") for run in alone), *(_adapted("nci", domain, _GENTLE) for domain in _DOMAINS)]
    names = [f"{domain} {how}" for how in ("alone", "by NCI") for domain in _DOMAINS]
    return row("PACS", names, cells, [None] * len(cells))


def _best(figures: Figures, how: str) -> str:
    return max(_DOMAINS, key=lambda domain: figures[f"{domain} {how}"])


TABLES = (
    Table(
        name="nci-pacs",
        title=f"NCI's Table 1 on PACS at {_SIZE} px, as `adapt` runs",
        rows=list(map(_as_users_run_it, _DOMAINS)),
        claims=[
            Claim("NCI beats ERM.", lambda figures: figures["NCI"] > figures["ERM"]),
            Claim("NCI's adversary adds to the rest.", lambda figures: figures["NCI"] > figures["No adversary"]),
        ],
        differences=[
            f"These are the defaults of `adapt --size {_SIZE}` on a ResNet-18, without the target's labels. The paper "
            "has a ResNet-50 at 224 px, for 5,000 steps.",
            "Start is the model before it saw the target. No adversary keeps all that `adapt` adds to the paper: "
            "self-training, the confusion loss, and the target in BatchNorm's statistics.",
        ],
    ),
    Table(
        name="nci-domainbed",
        title="NCI's Table 1 with its own objective alone, in short runs",
        rows=list(_rivals()),
        claims=[
            BEATS_RIVALS,
            Claim(f"{_GENTLY} beats both.", lambda figures: figures[_GENTLY] > max(figures["ERM"], figures["DANN"])),
        ],
        differences=[
            _DIFFERENCE,
            _WHY_LABELS,
            _WHY_GENTLE,
            "Only one column has ntlguard's confusion loss, which stands in for missing labels.",
            "NCI at 0 differs from ERM in that the unlabelled target goes through BatchNorm with the sources.",
            "The guard against a collapse is off, so that one shows.",
        ],
    ),
    Table(
        name="nci-table-2",
        title="NCI's Table 2: on top of other methods",
        rows=list(_on_top()),
        claims=list(map(_gains, _BASES)),
        differences=[
            _DIFFERENCE,
            _AT_GENTLE,
            f"The runs use the target's labels. A soup is of three models, each trained on for {_INGREDIENT} steps.",
        ],
    ),
    Table(
        name="nci-figure-3",
        title="NCI's Figure 3: one source complements the half that all domains share",
        rows=[_complementary(source) for source in _DOMAINS if source != "photo"],
        claims=[
            Claim("Accuracy rises from 5% to 50%.", lambda figures: figures["50%"] > figures["5%"]),
            Claim(
                f"At 50% it is within {CLOSE} points of Table 1's.",
                lambda figures: figures["50%"] >= figures["Table 1"] - CLOSE,
            ),
        ],
        differences=[
            _DIFFERENCE,
            _AT_GENTLE,
            "The target is Photo, with its labels. Three of the shares from 5 to 50% are run.",
        ],
    ),
    Table(
        name="nci-direction",
        title="NCI's rule for the direction",
        rows=[_direction()],
        claims=[
            Claim(
                "The domain that does best alone also does best as NCI's target.",
                lambda figures: _best(figures, "alone") == _best(figures, "by NCI"),
            )
        ],
        differences=[
            _DIFFERENCE,
            _AT_GENTLE,
            "The paper shows it in its Table 3, on material segmentation. This is the same rule on PACS.",
        ],
    ),
)
