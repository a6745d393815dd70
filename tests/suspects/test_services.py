"""A web service as the suspect: what is sent, what is paid for, and what is said when it will not answer."""

import base64
import email
import email.utils
import json
import shutil
import socket
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import CPU
from serving import scorer, serving

import ntlguard
from ntlguard.evidence import EVIDENCE
from ntlguard.evidence.base import EvidenceContext
from ntlguard.suspects.base import SuspectConfig
from ntlguard.suspects.function import FunctionSuspect
from ntlguard.vault.keys.patterns import MARKS
from ntlguard.verification.owner import open_owner

TOKEN = "tok-3f9a/c1e7+77"


@pytest.fixture
def key(noised):
    return shutil.copytree(noised.private, Path("marked.private")) / "key.json"


@pytest.fixture(scope="module")
def top_three(noised):
    return as_top_three(scorer(noised.model))


def as_top_three(shares):
    def answer(png):
        scores, places = shares(png).topk(3)
        return [
            {"label": str(place), "score": round(it, 4)}
            for it, place in zip(scores.tolist(), places.tolist(), strict=True)
        ]

    return answer


@pytest.fixture
def waits(monkeypatch):
    found = []
    clock = type("Clock", (), {"monotonic": time.monotonic, "sleep": lambda seconds: found.append(seconds)})
    monkeypatch.setattr("ntlguard.suspects.service.client.time", clock)
    return found


def test_a_busy_service_that_gives_its_top_three(key, top_three, unmarked, waits):
    soon = email.utils.formatdate(time.time() + 500, usegmt=True)
    busy = {5: (429, {}, {"Retry-After": 7}), 9: (503, b"<html>", {}), 20: (503, {}, {"Retry-After": soon})}
    with serving(lambda it: busy.get(len(requests)) or top_three(it.body)) as (address, requests):
        found = ntlguard.verify(address, key=key)
    assert (found.verdict, found.requests, found.requests - len({it.body for it in requests})) == (
        "owned",
        len(requests),
        3,
    )
    assert found.requests < 500 and requests[0].headers["Content-Type"] == "image/png"
    assert [it for it in waits if it] == [7, 0.125, pytest.approx(500, abs=60)]
    innocent = as_top_three(scorer(unmarked.model))
    with serving(lambda it: innocent(it.body)) as (address, requests):
        assert ntlguard.verify(address, key=key, max_queries=250).verdict == "no-evidence"
    assert len(requests) <= 250


def test_an_interrupted_test_asks_nothing_twice_and_a_finished_one_is_not_reused(cli, key, top_three):
    with serving(lambda it: (402, {}, {}) if len(requests) == 90 else top_three(it.body)) as (address, requests):
        stopped = cli("verify", address, "--key", key)
        assert (stopped.code, "89 answers are saved" in stopped.err) == (2, True)
        assert "This may take up to" in stopped.err
        with next(key.parent.glob("answers/*.jsonl")).open("a") as journal:
            journal.write('\n{"image": "cut sh')
        assert cli("verify", address, "--key", key).code == 0
        answered = [it.body for it in requests[:89] + requests[90:]]
        assert len(answered) == len(set(answered))
        assert ntlguard.verify(address, key=key).requests == len(answered)


def test_repeats_count_towards_max_queries_and_the_rate_is_kept(key, top_three, waits):
    with serving(lambda it: top_three(it.body) if len(requests) % 2 else (429, {}, {"Retry-After": 0})) as (
        address,
        requests,
    ):
        found = ntlguard.verify(address, key=key, max_queries=150, rate=0.01)
    assert len(requests) == found.requests == 150
    assert sum(99 < wait <= 100 for wait in waits) == 149


def multipart(request):
    head = f"Content-Type: {request.headers['Content-Type']}\n\n".encode()
    (part,) = email.message_from_bytes(head + request.body).get_payload()
    assert part.get_param("name", header="content-disposition") == "upload"
    return part.get_payload(decode=True)


@pytest.mark.parametrize(
    ("flags", "image", "header", "value"),
    [
        (["--send", "multipart", "--send-field", "upload"], multipart, "Authorization", f"Bearer {TOKEN}"),
        (
            ["--send", "json", "--send-field", "instances.0.b64", "--header", "X-Api-Key: {token}"],
            lambda it: base64.b64decode(json.loads(it.body)["instances"][0]["b64"]),
            "X-Api-Key",
            TOKEN,
        ),
    ],
)
def test_other_requests_and_a_token_that_is_written_nowhere(
    cli, key, top_three, monkeypatch, flags, image, header, value
):
    monkeypatch.setenv("THEIR_KEY", TOKEN)
    with serving(lambda it: {"you": TOKEN, "a": [{"b": top_three(image(it))}], "c": []}) as (address, requests):
        outcome = cli(
            "verify",
            f"{address}?key=secret-query",
            "--key",
            key,
            "--token-env",
            "THEIR_KEY",
            "--reply-field",
            "a.0.b",
            *flags,
            "--json",
        )
    assert (outcome.json["verdict"], requests[0].headers[header]) == ("owned", value)
    written = (
        b"".join(it.read_bytes() for it in Path().rglob("*") if it.is_file()) + (outcome.out + outcome.err).encode()
    )
    assert TOKEN.encode() not in written and b"secret-query" not in written


@pytest.mark.parametrize(
    ("reply", "message", "code", "count"),
    [
        ((401, {"error": f"bad token {TOKEN}"}, {}), "401 Unauthorized", 2, 1),
        ((404, b"<html>", {}), "404 Not Found", 2, 1),
        ((422, {"detail": "field required"}, {}), "--send", 2, 1),
        (b"\n<!DOCTYPE html><html>Sign in", "returns HTML", 2, 1),
        ({"status": "ok", "echo": TOKEN}, "--reply-field", 2, 1),
        (b"7" * 2**21, "over 1 MiB", 2, 1),
        ((500, b"", {}), "500", 2, 3),
        ((503, b"", {}), "503", 5, 9),
        ((429, b"", {"Retry-After": 86400}), "1,440 minutes", 5, 1),
        ((307, b"", {"Location": "/predict"}), "without end", 2, 5),
    ],
    ids=lambda it: str(it)[:20],
)
def test_a_service_that_will_not_answer(refused, key, waits, monkeypatch, reply, message, code, count):
    monkeypatch.setenv("NTLGUARD_TOKEN", TOKEN)
    with serving(lambda it: reply) as (address, requests):
        error = refused("verify", address, "--key", key, code=code)
    assert (error.startswith(address), message in error, TOKEN in error, len(requests)) == (True, True, False, count)


def test_a_service_that_is_slow_or_gone(refused, key, waits):
    with serving(lambda it: time.sleep(0.2)) as (address, _):
        assert "--timeout" in refused("verify", address, "--key", key, "--timeout", 0.02, code=5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot be reached" in refused(
            "verify", f"http://127.0.0.1:{closed.getsockname()[1]}", "--key", key, code=5
        )


def test_a_redirect_is_followed_only_on_the_same_host(refused, key, top_three):
    with serving(lambda it: top_three(it.body) if it.path == "/v2" else (308, b"", {"Location": "/v2"})) as (
        address,
        requests,
    ):
        assert ntlguard.verify(address, key=key).verdict == "owned"
        assert [it.path for it in requests].count("/predict") == 1
        requests.clear()
        with serving(lambda it: (307, b"", {"Location": address})) as (other, _):
            assert "another host" in refused("verify", other, "--key", key)
        assert requests == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--send", "xml"], "--send"),
        (["--send-field", "a"], "--send multipart"),
        (["--header", TOKEN], "--header: number 1"),
        (["--token-env", TOKEN], "is not set"),
        (["--header", "Key: {token}"], "NTLGUARD_TOKEN is not set"),
        (["--rate", 0], "--rate"),
    ],
)
def test_flags_that_cannot_be_used(refused, key, noised, flags, message):
    with serving(lambda it: 0) as (address, requests):
        error = refused("verify", address, "--key", key, *flags)
    assert (message in error, TOKEN in error, requests) == (True, False, [])
    assert "only to a service" in refused("verify", noised.model, *flags)


class Metered(FunctionSuspect):
    metered = True


@pytest.fixture
def patches(trained):
    """The patch test on a function that is paid for."""
    owner = open_owner(trained[0] / "model.private/key.json", None, None, ["patches"])
    hints = SuspectConfig(flags=owner.model, owners=owner.model, size=16, classes=tuple, device=CPU)

    def run(function, **changes):
        suspect = Metered(function, replace(hints, **changes))
        return EVIDENCE["patches"].test(
            EvidenceContext(suspect=suspect, key=owner.key, images=owner.images(None)), 1
        ), suspect.asked

    return run


def labeller(path):
    model = ntlguard.load(path)
    return lambda images: model(torch.from_numpy(images).permute(0, 3, 1, 2)).argmax(1)


def test_labels_alone_stop_at_a_proof_or_once_there_is_no_sign(patches, trained, unmarked):
    found, asked = patches(labeller(trained[0] / "model.safetensors"))
    assert found.proves and asked <= 3000
    found, asked = patches(labeller(unmarked.model))
    assert found.p_value > 1e-3 and asked < 5500
    assert patches(labeller(unmarked.model), max_queries=1200)[1] <= 1200


def test_a_service_that_changes_over_time_does_not_set_the_marks_apart(patches, unmarked):
    """It answers at random for a while. Had the marks been asked earlier than some controls, they would stand out."""
    honest, chance, asked = labeller(unmarked.model), np.random.default_rng(0), [0]

    def warming_up(images):
        asked[0] += len(images)
        return chance.integers(10, size=len(images)) if 200 < asked[0] < 1000 else honest(images)

    found, _ = patches(warming_up)
    assert found.p_value > 1e-6 and abs(np.mean(found.scores[:MARKS]) - np.mean(found.scores)) < 1.8
