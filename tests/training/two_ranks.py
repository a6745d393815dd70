"""Run by torchrun: the program, watched. Each rank works in a folder of its own, as on a machine of its own."""

import json
import os
import signal
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from ntlguard.cli.app import execute
from ntlguard.formats.tensors import tensor_digest
from ntlguard.training.loop import Loop

RANK = os.environ["RANK"]
FLAGS = ["--size", "16", "--steps", "3", "--json"]
seen = {}
step = Loop._step


def watched(loop, *arguments):
    step(loop, *arguments)
    seen["weights"] = tensor_digest({name: it.detach() for name, it in loop.networks.named_parameters()})
    seen["queue"] = loop.streams.state()["source/queue"][:9].tolist()
    seen["key"] = loop.streams.key.checksum()
    if seen.pop("interrupt", False):
        signal.raise_signal(signal.SIGINT)


def run(*arguments, interrupt=False):
    seen.clear()
    seen["interrupt"] = interrupt
    with redirect_stdout(StringIO()) as printed:
        code = execute([*arguments, *FLAGS])
    return {"code": code, "printed": printed.getvalue(), **seen}


if __name__ == "__main__":
    Loop._step = watched
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(RANK)
    mark = ["train", "--source", "../data.npz", "--patch", "20"]
    again = [*mark, "--key", "model.private/key.json", "--out", "again.safetensors"]
    runs = {
        "mark": run(*mark),
        "refused": run(*mark),
        "stopped": run(*again, interrupt=RANK == "1"),
        "resumed": run(*again, "--resume"),
        "lock": run("authorize", "--domain", "../data.npz"),
        "unlike": run(*mark, "--force", "--seed", RANK),
    }
    Path(f"../{RANK}.json").write_text(json.dumps(runs))
