"""What is released keeps working. A release may add to the files in released/, and never change what they hold."""

import json
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import surface

import ntlguard
from ntlguard.attacks import fitting
from ntlguard.attacks.suite import Suite
from ntlguard.core.config.recipes import flattened, load_recipe
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.mark import TileMark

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
    assert [argument for argument in today if argument in released] == released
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


@pytest.mark.parametrize(
    "name",
    [
        "attacks.ATTACKS",
        "attacks.base.on_inputs",
        "attacks.base.Budget",
        "attacks.base.Thief",
        "attacks.fitting.fit",
        "attacks.fitting.learn",
        "cli.app.app",
        "methods.METHODS",
        "methods.base.Method",
        "methods.pretrained.PretrainThenProtect",
    ],
)
def test_the_imports_that_the_manual_shows(name):
    module, _, attribute = name.rpartition(".")
    assert hasattr(import_module(f"ntlguard.{module}"), attribute)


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
        presets = TileMark.presets if task == "keyed" else PROTECTIONS[task].presets
        settings = load_recipe(recipe, None, flags).resolve(presets, data, init=init)
        found = dict(flattened(settings.model_dump()))
        assert {name: found[name] for name in base} == base | differences, run


STANDARD_V1 = {
    "attacks.suite": {"MAX_COST": 0.05, "MOST_RECOVERED": 1 / 6},
    "attacks.fitting": {"_SHIFT": 1 / 16},
    "ownership.queries": {"TRIAL_STRIDE": 9, "PROBES": 16},
    "ownership.evidence.patches": {"OWNED_P": 1e-9, "OWNED_EFFECT": 0.25},
    "attacks.inputs.blur": {"RADII": (0.5, 1)},
    "attacks.inputs.crop": {"KEPT": (0.9, 0.8)},
    "attacks.inputs.jpeg": {"QUALITIES": (75, 50)},
    "attacks.inputs.noise": {"DEVIATIONS": (8, 16, 32)},
    "attacks.inputs.shift": {"PARTS": (32, 16, 8)},
    "attacks.labelled.finetune": {"HEAD_RATE_FACTOR": 10},
    "attacks.labelled.patch": {"RATES": (0.1, 0.3), "_TILE_UNIT": 20, "_PIXEL_UNIT": 5},
    "attacks.labelled.transntl": {"DEVIATION": 25, "RADIUS": 1, "SHARPNESS_RADIUS": 0.05},
    "attacks.unlabelled.batch_norm": {"SHARES": (1, 0.5)},
    "attacks.unlabelled.distil": {"RATE": 2e-3, "TEMPERATURE": 2},
    "attacks.unlabelled.nci": {"ADVERSARY": 0.3, "WIDTH": 128, "GUESSED_PATCH": 20},
    "attacks.unlabelled.shot": {"ROUNDS": 2, "PSEUDO_LABEL_WEIGHT": 0.3},
    "attacks.weights.prune": {"SHARES": (0.5, 0.8)},
    "attacks.weights.quantise": {"_LEVELS": 127},
    "training.optimisers": {"WARM_UP": 0.15, "USUAL_WEIGHT": 0.05, "SCALE_RANGE": (0.1, 2.5)},
}


@pytest.mark.parametrize("module", STANDARD_V1)
def test_the_constants_of_standard_v1(module):
    found = vars(import_module(f"ntlguard.{module}"))
    assert {name: found[name] for name in STANDARD_V1[module]} == STANDARD_V1[module]


STANDARD_V2 = {
    "attacks.inputs.abstain": {"CONFIDENCES": (0.3, 0.5, 0.7)},
    "attacks.inputs.jam": {"STRENGTHS": (20, 40)},
    "attacks.unlabelled.distil_labels": {"RATE": 2e-3},
    "attacks.unlabelled.stamp_search": {"RATES": (0.1, 0.3), "STARTS": 64, "GUESSED_PATCH": 20},
    "attacks.weights.four_bits": {"LEVELS": 7},
    "attacks.weights.remark": {"STRENGTHS": (0.02, 0.1)},
    "attacks.weights.reparametrise": {"MOST_SCALE": 4},
    "attacks.weights.weight_noise": {"DEVIATIONS": (0.1, 0.2, 0.4)},
}


@pytest.mark.parametrize("module", STANDARD_V2)
def test_the_constants_of_standard_v2(module):
    found = vars(import_module(f"ntlguard.{module}"))
    assert {name: found[name] for name in STANDARD_V2[module]} == STANDARD_V2[module]


def test_standard_v1_trains_by_its_own_settings_and_follows_no_default(monkeypatch):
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
