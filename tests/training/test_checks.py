"""A protection that failed is never called a success."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ntlguard
from ntlguard.models.metrics import Predictions
from ntlguard.training.protections import checks

CLASSES = [f"class {number}" for number in range(1000)]


def scored(counts, answer):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return Predictions(answer(labels), labels)


def perfect(labels):
    return labels


def constant(label):
    return lambda labels: torch.full_like(labels, label)


def blocked(counts, answer, allowed=perfect):
    return checks.near_chance("blocked", "it", scored(counts, answer), scored(counts, allowed), CLASSES)


COUNTS = st.lists(st.integers(1, 300), min_size=2, max_size=12)


@given(COUNTS, st.integers(0, 999), st.integers(0, 100))
def test_a_model_that_answers_alike_with_and_without_its_key_never_takes(counts, seed, skill):
    def answer(labels):
        generator = torch.Generator().manual_seed(seed)
        return torch.where(torch.rand(len(labels), generator=generator) < skill / 100, labels, 0)

    assert not (checks.learned(scored(counts, answer)).passed and blocked(counts, answer, answer).passed)


@given(COUNTS, st.integers(0, 12))
def test_one_answer_to_everything_is_blocked_and_has_learnt_nothing(counts, label):
    assert blocked(counts, constant(label)).passed
    assert not checks.learned(scored(counts, constant(label))).passed


def test_the_bar_on_97_to_3_is_60_percent():
    check = blocked([97, 3], perfect)
    assert (check.passed, "100.0%, balanced by class; it must be at most 60.0%" in check.detail) == (False, True)
    assert not checks.cost(scored([97, 3], constant(0)), scored([97, 3], perfect), CLASSES).passed


def test_one_class_that_stays_readable_fails_and_is_named():
    check = blocked([20] * 20, lambda labels: torch.where(labels == 7, 7, 0))
    assert (check.passed, "'class 7'" in check.detail) == (False, True)


def test_one_class_that_is_lost_fails_and_is_named():
    counts = [20] * 50
    check = checks.cost(scored(counts, lambda it: torch.where(it == 7, 0, it)), scored(counts, perfect), CLASSES)
    assert (check.passed, "'class 7' fell from 100.0% to 0.0%" in check.detail) == (False, True)


@pytest.mark.parametrize("counts", [[1] * 1000, [2] * 100, [100] * 10])
@pytest.mark.parametrize("seed", range(5))
def test_lucky_guesses_fail_no_class(counts, seed):
    generator = torch.Generator().manual_seed(seed)
    assert blocked(counts, lambda labels: torch.randint(len(counts), labels.shape, generator=generator)).passed


@pytest.fixture
def unbalanced(digits):
    """97 zeros and 3 ones are held out. The second file is the same in another tint."""
    zeros, ones = (digits["x_train"][digits["y_train"] == label] for label in (0, 1))
    images = {
        "x_train": np.concatenate([zeros[:40], ones[:40]]),
        "x_test": np.concatenate([zeros[40:137], ones[40:43]]),
    }
    labels = {"y_train": [0] * 40 + [1] * 40, "y_test": [0] * 97 + [1] * 3}
    np.savez("skewed.npz", **images, **labels)
    np.savez("dimmer.npz", **{name: (0.9 * it).astype(np.uint8) for name, it in images.items()}, **labels)
    return ["--method", "supervised", "--backbone", "compact", "--size", 16, "--steps", 30]


@pytest.mark.parametrize(
    "command",
    [
        "authorize --domain skewed.npz",
        "train --source skewed.npz --target dimmer.npz",
        "train --source skewed.npz --patch 20 --pattern grid",
    ],
)
def test_an_unprotected_model_does_not_pass_on_97_to_3(command, unbalanced, cli, few_wrong_keys):
    outcome = cli(*command.split(), *unbalanced, "--json")
    passed = {check["name"]: check["passed"] for check in outcome.json["checks"]}
    assert (outcome.code, passed["learned"], passed["blocked"]) == (3, True, False)
    assert outcome.json["balanced"]["chance"] == 0.5
    audit = ntlguard.audit(outcome.json["model"], attacks="quantise", quick=True)
    assert (audit.exit_code, audit.max_recovered) == (3, pytest.approx(0.5 + 0.5 / 6))


def test_plain_accuracies_that_mislead_stand_beside_the_balanced_ones(unbalanced, cli):
    outcome = cli("train", "--source", "skewed.npz", "--target", "dimmer.npz", *unbalanced[:-1], 1)
    assert re.search(r"by class +allowed \S+%, blocked \S+%, baseline \S+%, chance 50.0%", outcome.out)


@pytest.mark.parametrize("command", ["authorize --domain", "train --source-only --source", "train --patch 20 --source"])
def test_held_out_images_of_one_class_are_refused(command, digits, refused):
    np.savez("one.npz", **digits | {"y_test": 0 * digits["y_test"]})
    assert "all of one class" in refused(*command.split(), "one.npz")


def test_a_plain_model_that_learnt_nothing_gets_a_warning_and_no_failure(cli, source):
    outcome = cli("train", "--source", source, "--method", "supervised", "--size", 16, "--steps", 1)
    assert (outcome.code, "failed" in outcome.out, "has not learnt the task" in outcome.out) == (0, False, True)


@pytest.mark.parametrize(
    ("part", "config", "words"),
    [
        ("train", "", "1 of its 10 classes with no training image"),
        (None, "max_images: 4", "classes with no training image"),
        ("test", "", "1 of its 10 classes with no held-out image"),
    ],
)
def test_a_class_that_a_split_lacks_is_named_before_training(digits, cli, part, config, words):
    np.savez("data.npz", **digits | ({f"y_{part}": np.minimum(digits[f"y_{part}"], 8)} if part else {}))
    Path("mine.yaml").write_text(config)
    flags = "--patch", 20, "--pattern", "grid", "--size", 16, "--steps", 1, "--config", "mine.yaml", "--json"
    outcome = cli("train", "--source", "data.npz", *flags)
    assert words in outcome.json["warnings"][0]
    assert outcome.err.index(words) < outcome.err.index("Training")


def test_one_readable_class_earns_a_further_round():
    labels = torch.arange(10).repeat(18)
    assert checks.shows_a_class("it", Predictions(torch.zeros_like(labels), labels)) is None
    leaking = Predictions(torch.where(labels == 9, 9, 0) * (torch.arange(180) < 120), labels)
    assert checks.too_readable("it", leaking, 0.08) is None and checks.shows_a_class("it", leaking)
