"""From tables to the training runs that they need, each with its settings."""

import copy
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ntlguard.core.config.presets import Preset, merged
from ntlguard.core.config.recipes import Recipe, load_recipe
from ntlguard.core.config.settings import Pool, Settings
from ntlguard.core.kinds import ProtectionKind
from ntlguard.research.reproduction import TABLES
from ntlguard.research.reproduction.nci import PLAIN
from ntlguard.research.reproduction.schema import USUAL_SEEDS, Cell, Run
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.lock import Lock

TRAINING_IMAGES = 8000
HELD_OUT_IMAGES = 1000
OFFICE_HOME_IMAGES = 3000

# The paper trains a lock for a fixed time, and mines no keys.
_FIXED_LOCK = merged(Lock.presets.capped, {"stop": {"images": 0, "rounds": 0}})
_LONG_LOCK: Preset = {
    "disentangle": {"steps": 700, "lr": 0.003, "allowed_batch": 48, "blocked_batch": 16},
    "distil": {"steps": 1800, "lr": 0.002, "blocked_batch": 22},
    "losses": {"taught": 1},
    "augment": {"nudge": 0.2},
    "lock": {"unstamped": 2, "restyled_stamped": 9},
}
# The papers measure without handling, and their pool has changes of sharpness.
_WHOLE_POOL: Preset = {"pool": {"operations": Pool().operations}}
_UNHANDLED: dict[str, Preset] = {
    "target": {"augment": {"jpeg": 0, "resolution": 0}},
    "source-only": {"augment": {"resize": 0.05, "resolution": 0}, **_WHOLE_POOL},
    "lock": {"augment": {"resolution_before": 0}, **_WHOLE_POOL},
}

DIFFERENCES = {
    "any": (
        f"As in H-NTL's paper, a run trains on up to {TRAINING_IMAGES:,} images of each domain ({OFFICE_HOME_IMAGES:,} "
        f"of Office-Home) and is scored on up to {HELD_OUT_IMAGES:,} others. They are not the authors' draw.",
        "Classes are matched by name, so CIFAR-10's frog is not STL-10's monkey, and nine classes are scored.",
        "Hardening is off, and a restriction is neither trained nor checked against changes of sharpness, as in the "
        "papers. So a cell is their own plain measure, and says nothing of what a resize would undo.",
    ),
    "fast": (
        "The `fast` recipe has other networks (five convolutions for digits, a pretrained ResNet-18 otherwise, where "
        "the paper has pretrained VGGs), AdamW, far fewer steps, augmentation, a wider style pool, a warm start, and "
        "H-NTL's added `label` and `commit` losses.",
        "Under the grid, a protecting run sets 400 of its training images aside, and stops once it has taken there.",
    ),
    "paper": ("docs/recipes.md lists where the `paper` recipe departs from the paper.",),
}


@dataclass(frozen=True)
class Setup:
    """What all runs of one reproduction share."""

    recipe: Recipe
    steps: int | None
    seeds: int | None

    def seeds_of(self, run: Run) -> range:
        return range(1, 1 + (self.seeds or (run.variant and run.variant.seeds) or USUAL_SEEDS[run.kind]))


@dataclass(frozen=True)
class Job:
    run: Run
    seed: int
    setup: Setup

    @property
    def name(self) -> str:
        return f"{self.run.name}_seed{self.seed}"

    @cached_property
    def recipe(self) -> Recipe:
        own = self.run.variant.recipe if self.run.variant else None
        return load_recipe(own, None, {}) if own else self.setup.recipe

    @cached_property
    def choices(self) -> dict[str, Any]:
        """What is laid over the recipe, as a config file would be."""
        run, source = self.run, self.run.sources[0]
        chosen: dict[str, Any] = {"method": run.method, "size": run.size, "seed": self.seed}
        chosen |= {"max_steps": self.setup.steps, "hardening": {"start": None}}
        if PROTECTIONS[run.task].kind is not ProtectionKind.NONE:
            chosen["max_images"] = OFFICE_HOME_IMAGES if source == "OP" else TRAINING_IMAGES
            chosen["max_held_out"] = HELD_OUT_IMAGES
        if PROTECTIONS[run.task].kind is ProtectionKind.LOCK:
            chosen["distil"] = {"bias_rate": 1}  # It serves hardening alone.
        if self.recipe.name == "paper" and source in ("VT", "OP"):
            chosen["backbone"] = "vgg19"
        if (self.recipe.name, run.task) == ("fast", "lock"):
            chosen = merged(chosen, copy.deepcopy(_FIXED_LOCK))
        if (self.recipe.name, run.task, run.kind) == ("fast", "lock", "natural"):
            chosen = merged(chosen, copy.deepcopy(_LONG_LOCK))
        if self.recipe.name == "fast":
            chosen = merged(chosen, copy.deepcopy(_UNHANDLED.get(run.task, {})))
        if (self.recipe.name, run.task, run.variant) == ("fast", "adapt", None):
            chosen = merged(chosen, copy.deepcopy(PLAIN))
        if run.variant:
            chosen = merged(chosen, copy.deepcopy(run.variant.settings))
        for section, setting, value in run.changes:
            chosen.setdefault(section, {})[setting] = list(value) if isinstance(value, tuple) else value
        return chosen

    @cached_property
    def settings(self) -> Settings:
        return self.recipe.with_choices(**self.choices).resolve(PROTECTIONS[self.run.task].presets, self.run.kind)

    @property
    def against(self) -> list[str]:
        """Every domain that any table scores this run on, so that it is trained only once."""
        return sorted({cell.on for cell in _every_cell() if cell.run == self.run and cell.on})

    @property
    def work_name(self) -> str:
        """Work that was begun under other settings cannot be used, and is left alone."""
        return f"{self.name}_{hashlib.sha256(self.settings.model_dump_json().encode()).hexdigest()[:8]}"

    @property
    def kin(self) -> list["Job"]:
        """The jobs of any table that have this one's first phase. It is among them."""
        runs = {cell.run for cell in _every_cell() if cell.run.first_phase == self.run.first_phase}
        return [replace(self, run=run) for run in runs]


def _every_cell() -> Iterator[Cell]:
    return (cell for table in TABLES.values() for row in table.rows for cell in row.cells.values())


def jobs_of(cell: Cell, setup: Setup) -> list[Job]:
    return [Job(cell.run, seed, setup) for seed in setup.seeds_of(cell.run)]


def in_order(jobs: Iterable[Job]) -> Sequence[Job]:
    """Each once. The quick ones come first, and every run's first seed before any second."""
    return sorted({job.name: job for job in jobs}.values(), key=lambda job: (job.run.kind, job.seed, job.run.size))
