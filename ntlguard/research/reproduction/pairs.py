"""The runs and the claims that H-NTL's tables have in common."""

from dataclasses import replace
from typing import Any

from ntlguard.research.reproduction.schema import Cell, Claim, Figures, Run, Variant

PAPERS_PATCH = 20
# The paper says "random accuracy" and "comparable". These are the numbers that stand for its words, in %.
BLOCKED = 20
CLOSE = 2

NTL_DIFFERENCE = "NTL is written from its description, and gets as many steps as H-NTL. Its loss was not tuned."
RESNET = {"backbone": "timm:resnet18.a1_in1k"}
# For the `paper` recipe. Like the paper's VGG, and unlike that one, it was trained by SGD.
SGD_RESNET = {"backbone": "timm:resnet18.tv_in1k", "precision": "auto"}

Change = tuple[str, str, Any]


def columns(*methods: str, sides: tuple[str, str] = ("source", "target")) -> list[str]:
    return [f"{method} {side}" for method in methods for side in sides]


def patched(method: str, source: str, size: int, patch: int = PAPERS_PATCH) -> list[Cell]:
    run = Run(task="grid", method=method, sources=(source,), size=size, patch=patch)
    return [Cell(run, "allowed"), Cell(run, "blocked")]


def plain(source: str, target: str, size: int) -> list[Cell]:
    """Supervised training never sees the blocked stream, so Table 12's run serves every table."""
    clean = patched("supervised", source, size)[0]
    return [clean, Cell(clean.run, "accuracy", target)]


def targeted(method: str, source: str, target: str, size: int, *changes: Change) -> list[Cell]:
    run = Run(task="target", method=method, sources=(source,), target=target, size=size, changes=changes)
    return [Cell(run, "allowed"), Cell(run, "blocked")]


def source_only(method: str, source: str, target: str, size: int, *changes: Change) -> list[Cell]:
    run = Run(task="source-only", method=method, sources=(source,), size=size, changes=changes)
    return [Cell(run, "allowed"), Cell(run, "accuracy", target)]


def under(variant: Variant, cells: list[Cell]) -> list[Cell]:
    return [replace(cell, run=replace(cell.run, variant=variant)) for cell in cells]


TASKS = {"target-specified": targeted, "source-only": source_only}


def wider_gap(rival: str, sides: tuple[str, str] = ("source", "target")) -> Claim:
    def gap(figures: Figures, method: str) -> float:
        return figures[f"{method} {sides[0]}"] - figures[f"{method} {sides[1]}"]

    return Claim(
        f"H-NTL's gap between {sides[0]} and {sides[1]} accuracy is wider than {rival}'s.",
        lambda figures: gap(figures, "H-NTL") > gap(figures, rival),
    )
