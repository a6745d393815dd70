"""The kinds of protection."""

from enum import StrEnum


class ProtectionKind(StrEnum):
    """What a protection does for its owner. The audit's judge and the report's limits follow from it."""

    MARK = "mark"
    """Lets the owner recognise a copy, by secret patches."""
    GRID = "grid"
    """Fails under the paper's public patch, which proves nothing."""
    LOCK = "lock"
    """Works only under the key's stamp."""
    LICENCE = "licence"
    """A lock as a licensee meets it: with the stamp, it works on its own domain only."""
    RESTRICTION = "restriction"
    """Fails outside its own domain."""
    NONE = "none"
