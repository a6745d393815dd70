import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from fixed_keys import key_of
from hypothesis import given
from hypothesis import strategies as st

from ntlguard.evidence.combine import decide
from ntlguard.evidence.patches.detect import PatchEvidence, exact_p_value, score_answers
from ntlguard.evidence.patches.queries import Answers, query_suspect
from ntlguard.suspects.replies import DECLINED, MISSING
from ntlguard.vault.keys.patterns import add_patch, marks

SCORES = st.lists(st.integers(0, 16), min_size=4, max_size=10)


def test_reference_values():
    assert exact_p_value([5, 3, 4, 3, 1, 0, 0, 0], 2) == Fraction(3, 28)
    assert exact_p_value([7] * 512, 8) == 1
    assert exact_p_value([16] * 8 + [0] * 504, 8) == Fraction(1, math.comb(512, 8))


@given(SCORES, st.integers(1, 4))
def test_the_p_value_equals_brute_force(scores, count):
    sums = [sum(subset) for subset in itertools.combinations(scores, count)]
    assert exact_p_value(scores, count) == Fraction(sum(s >= sum(scores[:count]) for s in sums), len(sums))


@given(SCORES)
def test_p_is_no_smaller_than_uniform_when_any_pair_could_be_the_marks(scores):
    values = []
    for pair in itertools.combinations(range(len(scores)), 2):
        order = [*pair, *(i for i in range(len(scores)) if i not in pair)]
        values.append(exact_p_value([scores[i] for i in order], 2))
    for level in values:
        assert Fraction(sum(p <= level for p in values), len(values)) <= level


def test_effect_and_missing_answers():
    clean = np.array([0, 0, 1, 2])
    patched = np.array([[5, 5, 5, 5], [5, 5, MISSING, 2], [0, 0, 1, 5], [0, 0, 1, 5], [0, 0, 1, 2]])
    evidence = score_answers(Answers(clean, patched), 2)
    assert evidence.effect == pytest.approx((0.75 - 0.25) / 0.5)
    assert (evidence.p_value, evidence.missing, evidence.queries) == pytest.approx((0.1, 1, 24))


def answers_with(*, marks=None, controls=None, clean=None):
    """Each probe has a class of its own, but for the rows that are given one answer throughout."""
    table = np.tile(np.arange(16), (513, 1))
    for rows, answer in ((slice(8), marks), (slice(8, 512), controls), (512, clean)):
        if answer is not None:
            table[rows] = answer
    return Answers.of(table.flatten())


@pytest.mark.parametrize(
    ("changes", "verdict", "words"),
    [
        ({}, "no-evidence", "like any other patch"),
        ({"marks": 99}, "owned", "reacts"),
        ({"marks": DECLINED}, "owned", "reacts"),
        ({"marks": 99, "controls": DECLINED}, "owned", "reacts"),
        ({"marks": DECLINED, "controls": DECLINED}, "inconclusive", "Too many answers are missing"),
        ({"marks": MISSING}, "inconclusive", "cluster under the marks"),
        ({"clean": MISSING}, "inconclusive", "the same answer"),
        ({"marks": 3, "controls": 3, "clean": 3}, "inconclusive", "the same answer"),
    ],
)
def test_declining_is_an_answer_and_a_gap_is_none(changes, verdict, words):
    found, reason = decide(score_answers(answers_with(**changes)), does_the_task=True)
    assert (found, words in reason) == (verdict, True)


def test_reading_refusals_in_two_ways_doubles_p():
    plain, declining = (score_answers(answers_with(marks=answer)).p_value for answer in (99, DECLINED))
    assert declining == 2 * plain


@given(st.lists(st.lists(st.sampled_from([0, 1, DECLINED, MISSING]), min_size=3, max_size=3), min_size=5, max_size=6))
def test_p_stays_valid_whatever_a_suspect_declines(rows):
    clean, *patched = map(np.array, rows)
    values = []
    for pair in itertools.combinations(range(len(patched)), 2):
        order = [*pair, *(i for i in range(len(patched)) if i not in pair)]
        values.append(score_answers(Answers(clean, np.array(patched)[order]), 2).p_value)
    for level in values:
        assert sum(p <= level for p in values) / len(values) <= level + 1e-12


@given(st.permutations(range(4)), st.integers(0, 1000))
def test_reordered_classes_change_nothing(order, seed):
    answers = np.random.default_rng(seed).integers(0, 4, (12, 6))
    renamed = np.array(order)[answers]
    assert score_answers(Answers(renamed[0], renamed[1:]), 3) == score_answers(Answers(answers[0], answers[1:]), 3)


@pytest.mark.parametrize(
    ("changes", "does_the_task", "verdict"),
    [
        ({}, True, "no-evidence"),
        ({"p_value": 1e-9, "effect": 0.25}, True, "owned"),
        ({"p_value": 2e-9, "effect": 1}, True, "inconclusive"),
        ({"p_value": 1e-17, "effect": 0.24}, True, "inconclusive"),
        ({"p_value": 1e-3}, True, "inconclusive"),
        ({"p_value": 2e-3, "effect": 1}, True, "no-evidence"),
        ({"warnings": ("Too many answers are missing.",)}, True, "inconclusive"),
        ({}, False, "inconclusive"),
    ],
)
def test_verdicts(changes, does_the_task, verdict):
    plain = PatchEvidence(p_value=0.5, effect=0, missing=0, queries=8208, scores=())
    assert decide(replace(plain, **changes), does_the_task=does_the_task)[0] == verdict


class TestQuestioning:
    key = key_of(bytes(32), size=16)
    probes = (100 + torch.arange(16)).view(16, 1, 1, 1).expand(16, 3, 16, 16).byte()

    def verdict(self, suspect):
        return decide(score_answers(query_suspect(suspect, self.key, self.probes)), does_the_task=True)[0]

    @staticmethod
    def label(images):
        return images.mean((1, 2, 3)).round().long() - 100

    def test_a_suspect_that_knows_the_marks_is_owned(self):
        marked = torch.cat([add_patch(self.probes, mark) for mark in marks(self.key)])
        known = {image.numpy().tobytes() for image in marked}

        def suspect(images):
            return self.label(images) + torch.tensor([image.numpy().tobytes() in known for image in images])

        assert self.verdict(suspect) == "owned"

    def test_a_suspect_that_every_patch_breaks_is_not_accused(self):
        assert self.verdict(lambda images: self.label(images) + (images.std((1, 2, 3)) > 0)) == "no-evidence"

    def test_a_suspect_whose_first_answers_differ_is_not_accused(self):
        asked = itertools.count()

        def suspect(images):
            return self.label(images) + torch.tensor([next(asked) < 128 for _ in images])

        assert self.verdict(suspect) != "owned"


@pytest.mark.parametrize(("commonest", "missing", "warnings"), [(12, 410, 0), (13, 410, 1), (12, 411, 1)])
def test_the_thresholds_of_the_warnings(commonest, missing, warnings):
    table = np.tile(np.where(np.arange(16) < commonest, 0, np.arange(16)), (513, 1))
    table[512 - missing : 512, 0] = MISSING
    assert len(score_answers(Answers.of(table.flatten())).warnings) == warnings
