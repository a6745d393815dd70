"""Each command's flags, declared once. The Python function and the command line are both made from them.

Nothing here imports torch, so that `ntlguard --help` is quick.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flag:
    metavar: str
    help: str
    name: str | None = None
    """On the command line, where that is not the field's."""
    argument: bool = False
    """Whether the command line takes it by position."""
    multiple: bool = False
