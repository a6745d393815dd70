"""Resolve a run's settings: flags beat the config file, which beats the presets, which beat the defaults."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ntlguard.core.config.file import read_config
from ntlguard.core.config.presets import LARGE, SHARED, DataKind, Preset, Presets, merged
from ntlguard.core.config.settings import Schedule, Settings
from ntlguard.core.errors import InputError, require_choice, suggest

RECIPES = ("fast", "paper")


@dataclass(frozen=True)
class Recipe:
    """`fast` or `paper`, with the user's choices to lay over it."""

    name: str
    chosen: Preset
    origin: str
    """The flag to blame for a faulty setting."""
    extras: tuple[str, ...] = ()
    """Those of `Presets.extras` that suit the run's `--init`."""

    def with_choices(self, **choices: Any) -> "Recipe":
        return replace(self, chosen={**self.chosen, **choices})

    def data_kind(self, data: str, *, init: bool = False) -> DataKind:
        """`data` is `glyphs` or `natural`. Only the flags tell whether natural images get a pretrained network."""
        published = self.chosen.get("pretrained", Settings().pretrained) is True
        pretrained = (init or published) and self.chosen.get("backbone") != "compact"
        return DataKind.PRETRAINED if data == DataKind.NATURAL and pretrained else DataKind(data)

    def preset_name(self, protection: str, kind: DataKind, *, init: bool = False) -> str:
        more = ["init", *self.extras] if init and self.name == "fast" else []
        return "+".join([f"{self.name}/{protection}/{kind}", *more])

    def resolve(self, presets: Presets, data: str = DataKind.GLYPHS, *, init: bool = False) -> Settings:
        kind, layers = self.data_kind(data, init=init), [SHARED, presets]
        tables = (
            [presets_of.paper for presets_of in layers]
            if self.name == "paper"
            else [presets_of.fast for presets_of in layers]
        )
        if init and self.name == "fast":
            tables += [presets_of.init for presets_of in layers]
        if self.name == "fast" and isinstance(size := self.chosen.get("size"), int) and size >= LARGE:
            tables.append(presets.large)
        extras = [
            presets_of.extras.get(name, {}) for name in self.extras for presets_of in layers if self.name == "fast"
        ]
        preset = merged(Settings().model_dump(), *(table.get(kind, {}) for table in tables), *extras)
        settings = self._checked(merged(preset, self.chosen))
        own = presets.capped if settings.max_steps and self.name == "fast" else {}
        return self._checked(merged(preset, _when_capped(settings), own, self.chosen))

    def _checked(self, fields: Preset) -> Settings:
        try:
            settings = Settings.model_validate(fields)
        except ValidationError as error:
            raise self._explained(error) from None
        for name, schedule in settings:
            if isinstance(schedule, Schedule):
                self._check_schedule(name, schedule)
        size, members = settings.pool.size, len(settings.pool.operations)
        if size and size > members:
            raise InputError(
                f"{self.origin}: pool.size is {size}, but pool.operations has only {members}.",
                f"Set pool.size to {members} or less, or to null.",
            )
        if not any(settings.lock.model_dump().values()):
            raise InputError(f"{self.origin}: every weight under 'lock' is 0, so nothing is blocked.", "Raise one.")
        return settings

    def _check_schedule(self, name: str, schedule: Schedule) -> None:
        if (schedule.steps is None) == (schedule.epochs is None):
            raise InputError(f"{self.origin}: {name} needs either 'steps' or 'epochs'.", "Set exactly one of them.")
        if name != "supervised" and not schedule.blocked_batch:
            raise InputError(f"{self.origin}: {name}.blocked_batch is 0, so nothing is blocked.", "Set 1 or more.")

    def _explained(self, error: ValidationError) -> InputError:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            known = [name for name, _ in flattened(Settings().model_dump())]
            misplaced = [full for full in known if full.endswith(f".{name}")]
            hint = f" Did you mean '{misplaced[0]}'?" if misplaced else suggest(name, [*known, *Settings.model_fields])
            return InputError(f"{self.origin}: there is no setting '{name}'.{hint}", "docs/settings.md lists them all.")
        cause = "it should be a section of 'name: value' lines" if problem["type"] == "model_type" else problem["msg"]
        value = problem["input"]
        shown = f"a {type(value).__name__}" if isinstance(value, list | dict) else repr(value)[:60]
        return InputError(
            f"{self.origin}: '{name}' cannot be {shown}: {cause[0].lower()}{cause[1:]}.",
            "Correct it, or remove it for the default.",
        )


def _when_capped(settings: Settings) -> Preset:
    """Under `--steps`, hardening covers at least the last third, and no images are set aside to stop early."""
    cap, start = settings.max_steps, settings.hardening.start
    if cap is None:
        return {}
    # No earlier: a protection that is hardened before it is learnt often fails to take.
    return {"hardening": {"start": start and min(start, 2 * cap // 3)}, "stop": {"images": 0}}


def load_recipe(name: str, config: Path | None, flags: Preset) -> Recipe:
    """Flags that are None were not given. A faulty config file is refused here, before any data is read."""
    require_choice("--recipe", name, RECIPES)
    from_file = Recipe(
        name, read_config(config) if config else {}, f"--config {config}" if config else f"--recipe {name}"
    )
    from_file.resolve(Presets())
    given = {flag: value for flag, value in flags.items() if value is not None}
    return replace(from_file, chosen=merged(from_file.chosen, given))


def flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value, under its dotted name."""
    for name, value in section.items():
        yield from flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]
