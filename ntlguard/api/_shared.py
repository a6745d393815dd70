"""From the flags that several commands have, to what the packages below take."""

from dataclasses import fields
from typing import Any

from ntlguard.api.flags.shared import DescriptionFlags
from ntlguard.models.description import ModelOverrides, describe


def values_for(kind: type[Any], flags: object) -> dict[str, Any]:
    """Return the flags that this dataclass has a field for."""
    return {field.name: getattr(flags, field.name) for field in fields(kind) if hasattr(flags, field.name)}


def description_in(flags: DescriptionFlags, *more: str) -> ModelOverrides:
    """`more` names the flags beside the usual ones that describe the model."""
    return describe(**values_for(DescriptionFlags, flags), **{name: getattr(flags, name) for name in more})
