"""Resolve a run's settings: flags beat the config file, which beats the recipe."""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from ntlguard.core.errors import InputError, require_choice, suggest
from ntlguard.core.files import read_small
from ntlguard.core.settings import Section, Settings

RECIPES = ("fast", "paper")
_SCHEDULES = ("disentangle", "distil", "supervised", "align", "ingredient", "generate")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # PyYAML keeps the last of two equal keys and says nothing.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text, but that is how learning rates are written.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


@dataclass(frozen=True)
class Recipe:
    """A shipped recipe, with the user's choices to lay over it."""

    base: Mapping[str, Any]
    cases: list[Mapping[str, Any]]
    chosen: Mapping[str, Any]
    origin: str

    def with_choices(self, **choices: Any) -> "Recipe":
        return replace(self, chosen={**self.chosen, **choices})

    def resolve(self, *, data: str, task: str, init: bool = False) -> Settings:
        """`data` is `glyphs` or `natural`. docs/recipes.md lists the tasks."""
        fields = self.base
        for case in self.cases:
            so_far = _merged(fields, self.chosen)
            pretrained = (init or so_far["pretrained"] is True) and so_far["backbone"] != "compact"
            capped = so_far["max_steps"] is not None
            facts = {"data": data, "task": task, "pretrained": pretrained, "init": init, "capped": capped}
            if all(facts[name] == wanted for name, wanted in case["when"].items()):
                fields = _merged(fields, case["set"])
        try:
            settings = Settings.model_validate(_merged(fields, self.chosen))
        except ValidationError as error:
            raise InputError(f"{self.origin}: {_explain(error)}") from None
        self._check_schedules(settings)
        self._check_streams(settings)
        if task in ("keyed", "grid") and settings.hardening.thiefs_statistics:
            raise InputError(
                f"{self.origin}: hardening.thiefs_statistics suits locks and restrictions only. Remove it."
            )
        return settings

    def _check_schedules(self, settings: Settings) -> None:
        for name in _SCHEDULES:
            schedule = getattr(settings, name)
            if (schedule.steps is None) == (schedule.epochs is None):
                raise InputError(f"{self.origin}: {name} needs either 'steps' or 'epochs'. Set exactly one of them.")
            if name != "supervised" and not schedule.blocked_batch:
                raise InputError(f"{self.origin}: {name}.blocked_batch is 0, so nothing is blocked. Set 1 or more.")

    def _check_streams(self, settings: Settings) -> None:
        size, members = settings.pool.size, len(settings.pool.operations)
        if size and size > members:
            raise InputError(
                f"{self.origin}: pool.size is {size}, but pool.operations has only {members}. "
                f"Set pool.size to {members} or less, or to null."
            )
        if not any(settings.lock.model_dump().values()):
            raise InputError(f"{self.origin}: every weight under 'lock' is 0, so nothing is blocked. Raise one.")


def load_recipe(name: str, config: Path | None, flags: Mapping[str, Any]) -> Recipe:
    """Flags that are None were not given. A faulty config file is refused here, before any data is read."""
    require_choice("--recipe", name, RECIPES)
    shipped = yaml.load((files("ntlguard.core") / "recipe_files" / f"{name}.yaml").read_bytes(), _Loader)
    from_file = _read_config(config) if config else {}
    origin = f"--config {config}" if config else f"--recipe {name}"
    Recipe(shipped["base"], shipped["cases"], from_file, origin).resolve(data="glyphs", task="none")
    given = {flag: value for flag, value in flags.items() if value is not None}
    return Recipe(shipped["base"], shipped["cases"], _merged(from_file, given), origin)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        fields = yaml.load(read_small(path, "config file"), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"--config {path}: not valid YAML{line}: {error.problem}. Correct the file.") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"--config {path}: not readable as YAML. Save it as UTF-8 text.") from None
    if fields is None:
        return {}
    if not isinstance(fields, dict):
        raise InputError(f"--config {path}: it holds no settings. Write one 'name: value' per line, as in 'size: 32'.")
    return fields


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    # Setting one of the two budgets of a phase drops the other.
    for given, other in (("steps", "epochs"), ("epochs", "steps")):
        if over.get(given) is not None and other in under:
            merged[other] = None
    for name, value in over.items():
        both_sections = isinstance(value, dict) and isinstance(under.get(name), dict)
        merged[name] = _merged(under[name], value) if both_sections else value
    return merged


def flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value, under its dotted name."""
    for name, value in section.items():
        yield from flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def field_names(section: type[Section] = Settings) -> list[str]:
    """Every setting, as a dotted name."""
    names = []
    for name, field in section.model_fields.items():
        kind = field.annotation
        if isinstance(kind, type) and not get_args(kind) and issubclass(kind, Section):
            names += [f"{name}.{inner}" for inner in field_names(kind)]
        else:
            names.append(name)
    return names


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        known = field_names()
        misplaced = [full for full in known if full.endswith(f".{name}")]
        hint = f" Did you mean '{misplaced[0]}'?" if misplaced else suggest(name, [*known, *Settings.model_fields])
        return f"there is no setting '{name}'.{hint} docs/recipes.md lists them all."
    cause = "it should be a section of 'name: value' lines" if problem["type"] == "model_type" else problem["msg"]
    value = problem["input"]
    shown = f"a {type(value).__name__}" if isinstance(value, list | dict) else repr(value)[:60]
    return f"'{name}' cannot be {shown}: {cause[0].lower()}{cause[1:]}. Correct it, or remove it for the default."
