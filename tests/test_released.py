"""What is released keeps working. What leaves the files in released/ needs its upgrade step in the changelog."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import surface

import ntlguard
from ntlguard.attacks import fitting
from ntlguard.attacks.suite import Suite
from ntlguard.core.config.recipes import flattened, load_recipe
from ntlguard.training.protections import PROTECTIONS

SURFACE, RECIPES = (
    json.loads((Path(__file__).parent / f"released/{name}.json").read_text()) for name in ("surface", "recipes")
)
STARTS = {
    "default": ({}, False),
    "scratch": ({"pretrained": False}, False),
    "compact": ({"backbone": "compact"}, False),
    "init": ({"backbone": "timm:resnet18"}, True),
    "init-compact": ({"backbone": "compact"}, True),
}


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_flags_stay_and_new_ones_are_optional(command):
    released, today = SURFACE["flags"][command], surface.flags()[command]
    assert {flag: today.get(flag) for flag in released} == released
    assert [flag for flag in today.keys() - released.keys() if today[flag]["required"]] == []


@pytest.mark.parametrize("function", SURFACE["signatures"])
def test_arguments_stay_and_new_ones_are_optional_keywords(function):
    released, today = SURFACE["signatures"][function], surface.signatures()[function]
    assert [argument for argument in released if argument not in today] == []
    assert [name for name, kind, _ in today if kind != "KEYWORD_ONLY"] == [
        name for name, kind, _ in released if kind != "KEYWORD_ONLY"
    ]
    added = [argument for argument in today if argument not in released]
    assert [name for name, kind, default in added if kind != "KEYWORD_ONLY" or "_empty" in default] == []


def test_json_fields_stay():
    today = surface.json_fields()
    lost = {result: set(fields) - set(today[result]) for result, fields in SURFACE["json"].items()}
    assert lost == {result: set() for result in lost}


def test_public_names_stay():
    assert [name for name in SURFACE["names"] if name not in ntlguard.__all__ or not getattr(ntlguard, name)] == []
    errors = ntlguard.NtlguardError, ntlguard.InputError, ntlguard.DivergedError, ntlguard.MachineError
    assert [error.exit_code for error in errors] == [1, 2, 3, 5]


def test_a_loaded_model_has_its_network(unmarked):
    assert "classifier.weight" in ntlguard.load(unmarked.model).network.state_dict()


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_kind_of_run_resolves_to_its_released_settings(recipe):
    """A change here moves published figures. It needs new measurements, and a line in the changelog."""
    runs = dict(RECIPES[recipe])
    base = runs.pop("base")
    for run, differences in runs.items():
        task, data, start = run.split()
        flags, init = STARTS[start]
        presets = PROTECTIONS[task].presets
        settings = load_recipe(recipe, None, flags).resolve(presets, data, init=init)
        found = dict(flattened(settings.model_dump()))
        assert {name: found[name] for name in base} == base | differences, run


def test_the_audit_trains_by_its_own_settings_and_follows_no_default(monkeypatch):
    seen = {}
    monkeypatch.setattr(fitting.Loop, "run", lambda loop, phases: seen.update(loop=loop.settings, phase=phases[0]))
    fitting.fit(SimpleNamespace(suite=Suite(), runtime=SimpleNamespace(device="cpu")), [], None, 7, 0.5)
    loop, schedule = seen["loop"], seen["phase"].schedule
    assert loop.optimiser.model_dump() == {
        "name": "adamw", "momentum": 0.9, "weight_decay": 0.01, "one_cycle": True, "clip_norm": None, "relative": True,
    }  # fmt: skip
    assert schedule.model_dump() == {
        "steps": 7, "epochs": None, "allowed_batch": 32, "blocked_batch": 32, "lr": 0.5,
        "frozen_share": 0, "patch_boost": 1, "bias_rate": 1, "most_epochs": None, "muon": 0, "window": None,
            "momentum": None, "clipped": True,
    }  # fmt: skip
    assert loop.max_steps is None
    for section in (loop, loop.optimiser, schedule):
        assert section.model_fields_set == set(type(section).model_fields)
