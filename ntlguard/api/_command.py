"""What makes a function of flags into a public one."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from ntlguard.core.errors import is_out_of_memory, out_of_memory
from ntlguard.vault.keys.key import remembering_piped_keys

Arguments = ParamSpec("Arguments")
Flags = TypeVar("Flags")
Returned = TypeVar("Returned")


def takes(kind: Callable[Arguments, Flags]) -> Callable[[Callable[[Flags], Returned]], Callable[Arguments, Returned]]:
    """Turn a function of these flags into one that takes them as arguments, and list them in its docstring."""

    def decorate(function: Callable[[Flags], Returned]) -> Callable[Arguments, Returned]:
        @functools.wraps(function)
        def command(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
            with _reporting_memory(), remembering_piped_keys():
                return function(kind(*arguments, **keywords))

        declared = inspect.signature(kind).parameters.values()
        listed = "".join(f"{one.name}: {one.annotation.__metadata__[0].help}\n" for one in declared)
        section = f"Args:\n{textwrap.indent(listed, '    ')}\nReturns:"
        command.__doc__ = (inspect.getdoc(function) or "").replace("Returns:", section, 1)
        plain = [one.replace(annotation=one.annotation.__origin__) for one in declared]
        vars(command)["__signature__"] = inspect.signature(function).replace(parameters=plain)
        return command

    return decorate


@contextmanager
def _reporting_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise out_of_memory() from error
