"""The `ntlguard` program, and the one place where errors become messages and exit codes."""

import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import typer

import ntlguard
from ntlguard.api.flags import ownership, training
from ntlguard.api.flags import use as using
from ntlguard.cli import adapt, audit, authorize, copies, demo, inspect, keys, mark, reproduce, train, use, verify
from ntlguard.cli.command import Command, Interrupted, command_for
from ntlguard.cli.training import or_plan
from ntlguard.core.errors import is_out_of_memory, out_of_memory
from ntlguard.core.launch import rank

app = typer.Typer(
    help="Mark, lock or restrict an image classifier. Start with 'ntlguard demo'.",
    epilog="Exit codes: 0 success or owned, 1 a bug, 2 bad input, 3 a negative result, 4 inconclusive, "
    "5 download, memory or disk failure.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    rich_markup_mode=None,
    # Typer's own tracebacks can show local variables, and one of those is the key.
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, tuple[type[Any], Callable[[Any], Iterable[str]]]] = {
    "demo": (training.DemoFlags, demo.describe),
    "train": (training.TrainFlags, or_plan(train.describe)),
    "verify": (ownership.VerifyFlags, verify.describe),
    "authorize": (training.AuthorizeFlags, or_plan(authorize.describe)),
    "mark": (ownership.MarkFlags, mark.describe),
    "timestamp": (ownership.TimestampFlags, keys.timestamp),
    "issue": (ownership.IssueFlags, copies.issue),
    "releases": (ownership.ReleasesFlags, copies.releases),
    "challenge": (ownership.ChallengeFlags, keys.challenge),
    "audit": (ownership.AuditFlags, audit.describe),
    "adapt": (training.AdaptFlags, or_plan(adapt.describe)),
    "evaluate": (using.EvaluateFlags, use.evaluate),
    "predict": (using.PredictFlags, use.predict),
    "stamp": (using.StampFlags, use.stamp),
    "export": (using.ExportFlags, use.export),
    "keygen": (ownership.KeygenFlags, keys.keygen),
    "inspect": (using.InspectFlags, inspect.describe),
    "reproduce": (training.ReproduceFlags, reproduce.describe),
}
for name, (flags, describe) in _COMMANDS.items():
    app.command(name, cls=Command)(command_for(name, flags, describe))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ntlguard {ntlguard.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def execute(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    as_json = "--json" in arguments
    try:
        return app(list(arguments) or ["--help"], prog_name="ntlguard", standalone_mode=False) or 0
    except typer.TyperException as error:
        cause = f"{error.format_message().rstrip('.')}.".replace("?.", "?")
        return _fail(cause, "See --help.", 2, as_json=as_json)
    except ntlguard.NtlguardError as error:
        return 0 if error.echoed else _fail(error.cause, error.remedy, error.exit_code, as_json=as_json)
    except Interrupted as error:
        return 130 if rank() > 0 else _fail("Interrupted.", str(error), 130, as_json=as_json)
    except Exception as error:
        if is_out_of_memory(error):  # It may run out while a command is still being imported.
            return _fail(out_of_memory().cause, out_of_memory().remedy, out_of_memory().exit_code, as_json=as_json)
        cause = f"A bug in ntlguard ({type(error).__name__})."
        _fail(cause, "Please report it with its traceback.", 1, as_json=as_json)
        raise


def _fail(cause: str, remedy: str, code: int, *, as_json: bool) -> int:
    from ntlguard.core.progress import printable
    from ntlguard.core.results.base import SCHEMA_VERSION

    message = f"{cause} {remedy}".strip()
    print(f"Error: {printable(message)}", file=sys.stderr)
    if as_json:
        fields = {"error": message, "cause": cause, "remedy": remedy, "exit_code": code}
        print(json.dumps({"schema_version": SCHEMA_VERSION, **fields}))
    return code


def main() -> None:
    # OpenMP reads this as torch is imported. Beside busy processes, threads that spin for long starve each other.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack the letters of a class's or a file's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(execute(sys.argv[1:]))
