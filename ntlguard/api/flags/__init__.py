"""Each command's flags, declared once. The Python function and the command line are both made from them.

Nothing here imports torch, so that `ntlguard --help` is quick.
"""

import functools
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Flags = TypeVar("Flags")
Returned = TypeVar("Returned")


@dataclass(frozen=True)
class Flag:
    metavar: str
    help: str
    name: str | None = None
    """On the command line, where that is not the field's."""
    argument: bool = False
    """Whether the command line takes it by position."""
    multiple: bool = False


def takes(
    kind: Callable[Arguments, Flags],
) -> Callable[[Callable[[Flags], Returned]], Callable[Arguments, Returned]]:
    """Turn a function of these flags into one that takes them as arguments, and list them in its docstring."""

    def decorate(function: Callable[[Flags], Returned]) -> Callable[Arguments, Returned]:
        @functools.wraps(function)
        def command(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
            return function(kind(*arguments, **keywords))

        declared = inspect.signature(kind).parameters.values()
        listed = "".join(f"{one.name}: {one.annotation.__metadata__[0].help}\n" for one in declared)
        section = f"Args:\n{textwrap.indent(listed, '    ')}\nReturns:"
        command.__doc__ = (inspect.getdoc(function) or "").replace("Returns:", section, 1)
        plain = [one.replace(annotation=one.annotation.__origin__) for one in declared]
        vars(command)["__signature__"] = inspect.signature(function).replace(parameters=plain)
        return command

    return decorate
