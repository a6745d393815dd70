"""`ntlguard challenge`."""

import shlex
from collections.abc import Iterator

import ntlguard
from ntlguard.cli.common import row


def describe(result: "ntlguard.ChallengeResult") -> Iterator[str]:
    yield f"Wrote {result.queries:,} queries ({result.size} x {result.size} PNG)."
    yield row("queries", f"{result.folder}  (send each to the suspect as it is, in the order of their names)")
    yield row("answers", f"{result.answers}  (fill in the suspect's labels: names, numbers, or 'none' if it declines)")
    yield row("manifest", f"{result.manifest}  (keep it private: it tells the marks from the controls)")
    yield ""
    yield "Then: " + shlex.join(
        ["ntlguard", "verify", "--challenge", str(result.out), "--answers", str(result.answers)]
    )
    yield "A suspect that logs the queries can learn to dodge the marks, so count on asking only once."
