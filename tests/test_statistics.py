import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ntlguard.keys.key import new_key
from ntlguard.keys.patterns import add_patch, marks
from ntlguard.ownership.probing import question, question_each
from ntlguard.ownership.statistics import MISSING, Evidence, decide, exact_p_value, weigh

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
    evidence = weigh(clean, patched, 2)
    assert evidence.effect == pytest.approx((0.75 - 0.25) / 0.5)
    assert (evidence.p_value, evidence.missing_share, evidence.queries) == pytest.approx((0.1, 1 / 24, 24))


@given(st.permutations(range(4)), st.integers(0, 1000))
def test_reordered_classes_change_nothing(order, seed):
    answers = np.random.default_rng(seed).integers(0, 4, (12, 6))
    renamed = np.array(order)[answers]
    assert weigh(renamed[0], renamed[1:], 3) == weigh(answers[0], answers[1:], 3)


@pytest.mark.parametrize(
    ("changes", "does_the_task", "verdict"),
    [
        ({}, True, "no-evidence"),
        ({"p_value": 1e-9, "effect": 0.25}, True, "owned"),
        ({"p_value": 2e-9, "effect": 1}, True, "inconclusive"),
        ({"p_value": 1e-17, "effect": 0.24}, True, "inconclusive"),
        ({"p_value": 1e-3}, True, "inconclusive"),
        ({"p_value": 2e-3, "effect": 1}, True, "no-evidence"),
        ({"commonest_share": 0.8}, True, "inconclusive"),
        ({"missing_share": 0.06}, True, "inconclusive"),
        ({}, False, "inconclusive"),
    ],
)
def test_verdicts(changes, does_the_task, verdict):
    plain = Evidence(p_value=0.5, effect=0, commonest_share=0.125, missing_share=0, queries=8208)
    assert decide(replace(plain, **changes), does_the_task=does_the_task)[0] == verdict


class TestQuestioning:
    key = new_key(purpose="ownership", pattern="keyed", patch=20, size=16)
    probes = (100 + torch.arange(16)).view(16, 1, 1, 1).expand(16, 3, 16, 16).byte()

    def verdict(self, suspect):
        return decide(question(suspect, self.key, self.probes), does_the_task=True)[0]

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


def test_every_way_of_feeding_a_suspect_is_tried_and_counted_in_p():
    key = new_key(purpose="ownership", pattern="keyed", patch=20, size=16)
    probes = torch.arange(40.0, 200, 10).view(16, 1, 1, 1).expand(-1, 3, 16, 16)
    signs = marks(key).sign().flatten(1)

    def deaf(images):
        return (images.float().mean((1, 2, 3)) / 10).round().long()

    def marked(images):
        centred = (images - images.float().mean((1, 2, 3), keepdim=True)).sign().flatten(1)
        return deaf(images) + ((centred @ signs.T).amax(1) == signs.shape[1])

    answer, evidence = question_each({"wrong": deaf, "right": marked, "unused": None}, key, probes)
    assert (answer, evidence.p_value) == (marked, pytest.approx(3 / math.comb(512, 8), rel=1e-9, abs=0))
    assert question_each({"wrong": deaf, "too": deaf}, key, probes)[1].p_value == 1
