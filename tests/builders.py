"""Settings, protections and methods, as the pipeline makes them."""

import torch
from fixed_keys import key_of

from ntlguard.core.config.recipes import load_recipe
from ntlguard.data.lookup import load_data
from ntlguard.models.backbones import new_classifier
from ntlguard.models.runtime import Runtime
from ntlguard.training.methods import METHODS
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.streams import RunInputs

CPU = torch.device("cpu")


def settings_of(task="none", data="glyphs", *, recipe="fast", init=False, **flags):
    return load_recipe(recipe, None, flags).resolve(PROTECTIONS[task].presets, data, init=init)


def protection_of(task, settings, *domains, device=CPU, **more):
    """With a fixed key, and on the digits, where it needs them."""
    protection, key = PROTECTIONS[task], None
    if protection.purpose:
        key = key_of(bytes(32), size=settings.size, purpose=protection.purpose)
        key = key.model_copy(update={"pattern": protection.pattern})
    domains = domains or [load_data("digits", "--source")] * (1 + protection.takes_target)
    return protection(RunInputs(settings=settings, domains=domains, key=key, **more), Runtime(device=device))


def method_of(settings, classes="0123456789"):
    student = new_classifier("compact", classes, settings.size, pretrained=False)
    return METHODS[settings.method].create(student, settings)
