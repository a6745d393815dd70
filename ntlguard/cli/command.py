"""A command, made from the class of its flags."""

from collections import Counter
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

import ntlguard
from ntlguard.cli.common import run

# Each names what a verdict or a protection rests on. For the other flags the last one wins, as scripts expect.
_ONCE = {
    "--key", "--lock-key", "--claim", "--rival", "--challenge", "--answers",
    "--data", "--source", "--domain", "--target", "--init",
    "--to", "--customers", "--seal", "--tsa", "--tsa-root",
}  # fmt: skip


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
        run(lambda: getattr(ntlguard, name)(**chosen), describe, as_json=as_json)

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
