"""A command that refuses a second key, where the parser would drop the first in silence."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

# Each names what a verdict or a protection rests on. For the other flags the last one wins, as scripts expect.
_ONCE = {
    "--key", "--lock-key", "--claim", "--rival", "--challenge", "--answers",
    "--data", "--source", "--domain", "--target", "--init",
    "--to", "--customers", "--seal", "--tsa", "--tsa-root",
}  # fmt: skip


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple and option.opts[0] in _ONCE:
                ctx.fail(f"{option.opts[0]}: it was given {count} times, and takes one. Run the command once for each")
        return super().parse_args(ctx, args)
