"""`--dry-run` gives the plan of the real run, and writes nothing."""

import json
from pathlib import Path

import pytest

import ntlguard


@pytest.mark.parametrize(
    ("command", "stages"),
    [
        ("train --source digits --patch 20", ["disentangle", "distil", "marking"]),
        ("authorize --domain digits", ["disentangle", "distil"]),
        ("adapt --source digits --target TARGET --soup 2", ["supervised", "align", "ingredient 1", "ingredient 2"]),
    ],
)
def test_each_command(cli, target, command, stages):
    plan = cli(*command.replace("TARGET", str(target)).split(), "--size", 16, "--steps", 2, "--dry-run", "--json").json
    assert [it["name"] for it in plan["stages"]] == ["reading", *stages, "checks"] and not list(Path().iterdir())
    assert plan["estimated_seconds"] == pytest.approx(sum(it["seconds"] for it in plan["stages"]))
    assert plan["peak_bytes"] > 10**8 and all(it["seconds"] > 0 for it in plan["stages"])


def test_it_is_the_plan_of_the_run(unmarked, source, cli, refused):
    plan = ntlguard.train(source, method="supervised", size=16, steps=100, dry_run=True)
    record = json.loads((unmarked.private / "run.json").read_text())
    assert (plan.preset, plan.images) == (record["preset"], record["data"]["source"]["train"])
    assert [(it.name, it.steps) for it in plan.stages[1:-1]] == [(it["name"], it["steps"]) for it in record["phases"]]
    flags = ("train", "--source", source, "--method", "supervised", "--size", 16, "--dry-run")
    assert "nothing was written" in cli(*flags).out and "--force" in refused(*flags, "--out", unmarked.model)
