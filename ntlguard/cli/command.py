"""A command, made from the class of its flags."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option
from typer.core import TyperCommand

import ntlguard
from ntlguard.core.launch import rank

if TYPE_CHECKING:
    from ntlguard.core.results.base import Result


# Each names what a verdict or a protection rests on. For the other flags the last one wins, as scripts expect.
_ONCE = {
    "--key", "--lock-key", "--claim", "--rival", "--challenge", "--answers",
    "--data", "--source", "--domain", "--target", "--init",
    "--to", "--customers", "--seal", "--tsa", "--tsa-root",
}  # fmt: skip


class Interrupted(Exception):
    """Ctrl-C, on its way past Typer, which would drop the message."""


class Command(TyperCommand):
    """It refuses a second key, where the parser would drop the first in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple and option.opts[0] in _ONCE:
                ctx.fail(f"{option.opts[0]}: it was given {count} times, and takes one. Run the command once for each")
        return super().parse_args(ctx, args)


def command_for(name: str, flags: type[Any], describe: Callable[[Any], Iterable[str]]) -> Callable[..., None]:
    """Return a function whose signature tells Typer the flags, and which calls the API's function of this name."""

    def command(as_json: bool, **given: Any) -> None:
        chosen = {flag: value for flag, value in given.items() if value is not None}
        _run(lambda: getattr(ntlguard, name)(**chosen), describe, as_json=as_json)

    as_json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
    parameters = [
        *map(_for_typer, signature(flags).parameters.values()),
        Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=as_json),
    ]
    vars(command)["__signature__"], command.__doc__ = Signature(parameters), flags.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _for_typer(declared: Parameter) -> Parameter:
    """The command line gives numbers and switches as such, and all else as text for the API to read."""
    flag, default = declared.annotation.__metadata__[0], None if declared.default == () else declared.default
    kind = next((kind for kind in (bool, int, float) if declared.annotation.__origin__ in (kind, kind | None)), str)
    name = flag.name or "--" + declared.name.replace("_", "-")
    shown = {"metavar": flag.metavar or None, "help": flag.help, "show_default": kind is not bool}
    if kind is bool and default is not False:
        name = f"{name}/--no-{name[2:]}"
    how = Argument(**shown) if flag.argument else Option(name, **shown)
    annotation = Annotated[(list[str] if flag.multiple else kind) | None, how]  # type: ignore[valid-type]
    return Parameter(declared.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _run(call: Callable[[], "Result"], describe: Callable[[Any], Iterable[str]], *, as_json: bool) -> None:
    """Call the API, print its result and exit with its code."""
    from ntlguard.core.progress import console, printable
    from ntlguard.models.runtime import tune_process

    tune_process()
    try:
        result = call()
    except KeyboardInterrupt as interrupt:
        raise Interrupted(str(interrupt)) from None
    if rank() > 0:  # Rank 0 speaks for all, and torchrun would kill it if another rank ended with an error first.
        return
    if as_json:
        print(json.dumps(result.model_dump(mode="json")))
    else:
        console().print("\n".join(printable(line) for line in describe(result)))
    raise Exit(result.exit_code)
