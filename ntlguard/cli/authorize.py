"""`ntlguard authorize`."""

import shlex
from collections.abc import Iterator

import ntlguard
from ntlguard.cli import training
from ntlguard.cli.common import row, table


def describe(result: "ntlguard.AuthorizeResult") -> Iterator[str]:
    from ntlguard.training.protections.wrong_keys import WRONG_KEYS

    accuracy, handling = result.accuracy, result.handling
    yield f"The lock {'took' if result.took else 'did NOT take'} ({result.seconds:.0f} s)."
    yield from training.failures(result)
    yield ""
    yield "Accuracy on held-out images. The model should work only on the first domain, stamped."
    cells = [
        (name, (cells.stamped, cells.unstamped, cells.baseline, cells.chance)) for name, cells in result.against.items()
    ]
    own = result.domain, (accuracy.stamped, accuracy.unstamped, accuracy.baseline, accuracy.chance)
    yield from table(("stamped", "unstamped", "baseline", "chance"), [own, *cells])
    yield from training.balanced(result, accuracy.stamped, accuracy.unstamped)
    yield ""
    yield "Without the key"
    yield row(
        "wrong keys", f"{accuracy.wrong_key_max:7.2%}  the best of {WRONG_KEYS}; median {accuracy.wrong_key_median:.2%}"
    )
    yield row("leakage", f"{accuracy.least_likely:7.2%}  unstamped, taking the least likely class")
    yield ""
    yield "With the key, if the stamped image is then handled"
    costs = {"JPEG 90": handling.jpeg_90, "JPEG 75": handling.jpeg_75, "0.75 resize": handling.resize}
    for name, left in (costs | {"1 px shift": handling.shift}).items():
        yield row(name, f"{left:7.2%}  {100 * (left - accuracy.stamped):+.2f} points")
    yield ""
    yield "Files"
    yield row("model", f"{result.model}  ({'ship this' if result.took else 'not protected'})")
    yield row("key", f"{result.key}  (give it to licensees only)")
    if result.report:
        yield row("report", result.report)
    yield row("private", f"{result.private}  (back it up; ship nothing else from it)")
    yield ""
    if result.took:
        command = shlex.join(["ntlguard", "predict", result.model.name, "IMAGES", "--key", result.key.name])
        yield f"A licensee runs: {command}"
    else:
        yield from result.advice
