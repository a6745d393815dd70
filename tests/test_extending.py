"""The code in docs/extending.md runs, and each toy that it registers serves the commands."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from serving import scorer, serving

import ntlguard
from ntlguard import extend

PAGE = (Path(__file__).parent.parent / "docs/extending.md").read_text()
FORMAT, EVIDENCE, PROTOCOL, METHOD, ATTACK, PROTECTION = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def registrations_are_undone():
    names = "FORMATS", "EVIDENCE", "PROTOCOLS", "METHODS", "ATTACKS", "PROTECTIONS"
    before = {name: set(getattr(extend, name)) for name in names}
    yield
    for name in names:
        for added in set(registry := getattr(extend, name)) - before[name]:
            del registry[added]


def test_a_format_is_marked_issued_and_verified(unmarked):
    exec(FORMAT, {})
    np.savez("mine.npz", **{name: it.numpy() for name, it in safetensors.torch.load_file(unmarked.model).items()})
    made = ntlguard.mark("mine.npz", out="marked.npz")
    copy = ntlguard.issue(made.model, to="Acme").copies[0].file
    assert set(np.load(copy)) == set(np.load("mine.npz"))
    assert ntlguard.verify(copy, key=made.key).leaked_by[0].customer == "Acme"
    assert ntlguard.verify("mine.npz", key=made.key).verdict == "no-evidence"


def test_a_kind_of_evidence_is_embedded_claimed_tested_and_reported(unmarked):
    exec(EVIDENCE, {})
    made = ntlguard.mark(unmarked.model, out="marked.safetensors")
    assert made.evidence == ["weights", "biases"]
    found = ntlguard.verify(made.model, evidence=["biases"], report="page.html")
    assert (found.verdict, "Its biases carry your noise." in Path("page.html").read_text()) == ("owned", True)
    assert ntlguard.verify(unmarked.model, key=made.key, evidence=["biases"]).verdict == "no-evidence"


def test_a_protocol_reaches_a_service(noised):
    exec(PROTOCOL, {})
    shares = scorer(noised.model)
    with serving(lambda request: shares(bytes.fromhex(json.loads(request.body)["hex"])).tolist()) as (address, _):
        assert ntlguard.verify(address, key=noised.key, send="hex").verdict == "owned"


@pytest.mark.slow
def test_a_method_an_attack_and_a_protection(capsys):
    exec(METHOD, names := {})
    assert names["result"].accuracy.allowed > 0.8 > 0.5 > names["result"].accuracy.blocked
    exec(ATTACK, names)
    assert capsys.readouterr().out.splitlines()[-1].startswith("posterise at ")
    exec(PROTECTION, names)
    assert capsys.readouterr().out == "True\n"
    assert ntlguard.inspect("positive.safetensors", pictures=False).run.task == "no-negatives"
