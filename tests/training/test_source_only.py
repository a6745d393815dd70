from pathlib import Path

import numpy as np
import pytest

import ntlguard


@pytest.mark.slow
def test_a_domain_that_training_never_saw_is_blocked(cli, source, digits):
    amber, target = np.array([1, 0.6, 0.2]), "amber.npz"
    coloured = {name: (digits[name][..., None] * amber).astype(np.uint8) for name in ("x_train", "x_test")}
    np.savez(target, **digits | coloured)
    Path("hasty.yaml").write_text("disentangle: {steps: 80}")
    flags = "--size", 16, "--steps", 250, "--config", "hasty.yaml", "--json"
    outcome = cli("train", "--source", source, "--source-only", "--against", target, *flags)
    result, other = outcome.json, outcome.json["against"][target]
    assert (outcome.code, result["task"], result["key"]) == (0, "source-only", None)
    assert result["accuracy"]["allowed"] > 0.9
    assert other["accuracy"] < 0.3 < 0.6 < other["baseline"]
    assert max(other["least_likely"], result["accuracy"]["least_likely"]) < 0.3
    assert ntlguard.evaluate(result["model"], data=target).accuracy.top1 == other["accuracy"]


def test_against_influences_nothing(source, target):
    def run(**against):
        result = ntlguard.train(source, source_only=True, size=16, steps=5, device="cpu", force=True, **against)
        return result.model.read_bytes(), result.accuracy, result.checks

    assert run(against=[target]) == run()


def test_against_does_not_influence_a_lock(digits, target, few_wrong_keys):
    np.savez("few.npz", **digits | {"x_test": digits["x_test"][:10], "y_test": digits["y_test"][:10]})

    def run(**against):
        result = ntlguard.authorize("few.npz", size=16, steps=5, device="cpu", force=True, **against)
        return result.model.read_bytes(), result.accuracy, result.checks

    assert run(against=target) == run()


@pytest.mark.parametrize("command", [("train", "--source-only", "--source"), ("authorize", "--domain")])
def test_a_useless_against_is_refused_before_training(command, digits, refused):
    np.savez("letters.npz", **digits | {"classes": list("abcdefghij")})
    assert "share no name" in refused(*command, "digits", "--against", "letters.npz")
    assert "same data" in refused(*command, "digits", "--against", "DIGITS")
    assert "--against: there is no data set" in refused(*command, "digits", "--against", "mnits")


@pytest.mark.parametrize("other", [("--patch", 20), ("--target", "mnist")])
def test_source_only_is_a_task_of_its_own(other, refused):
    assert "conflict" in refused("train", "--source", "digits", "--source-only", *other)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("pool: {operations: [invert, sepia]}", "cannot be 'sepia'"),
        ("pool: {operations: []}", "pool.operations"),
        ("pool: {operations: [invert], size: 2}", "has only 1"),
        ("lock: {unstamped: 0, wrong: 0, near: 0, restyled: 0, restyled_stamped: 0}", "nothing is blocked"),
    ],
)
def test_a_faulty_pool_or_lock_is_refused(config, cause, refused):
    Path("mine.yaml").write_text(config)
    assert cause in refused("authorize", "--domain", "digits", "--config", "mine.yaml")
