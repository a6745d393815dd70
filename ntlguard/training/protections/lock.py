"""A lock: work on the source under the key's stamp, and on nothing else."""

from dataclasses import replace
from typing import Any

import torch

from ntlguard.core.config.presets import DataKind, Preset, Presets, for_any_data, merged
from ntlguard.core.config.settings import BLIND_TO_SHARPNESS, Schedule
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.training import AgainstLock, AuthorizeResult, Check, HandledAccuracy, LockAccuracy
from ntlguard.data.dataset import HeldOut
from ntlguard.data.everyday import Handling, handled, saved_as_jpeg, scaled, shifted
from ntlguard.data.pixels import Labelled, prepare
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import Predictor, behind_patch
from ntlguard.models.metrics import Predictions, accuracy, chance
from ntlguard.models.runtime import Runtime
from ntlguard.training.phases import Batch
from ntlguard.training.protections import checks
from ntlguard.training.protections.advice import advice
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.handling import ORDINARY, stays_blocked
from ntlguard.training.protections.restyled import RestyledSampler
from ntlguard.training.protections.streams import RunInputs, boost
from ntlguard.training.protections.trained import Judgement, Predictors, TrainedRun
from ntlguard.training.protections.wrong_keys import WRONG_KEYS, MinedKeys, best_wrong_keys, queries_to_search
from ntlguard.vault.keys import patterns

# In varied data many a restyled image looks like the source, and blocking it blocks licensees.
# So a lock that needs further rounds keeps only this much of `lock.restyled_stamped`.
LATER_STYLES = 0.15
# Such a lock is short of room. Its labels then weigh at least this much, and its rehearsals this share.
LATER_LABEL, LATER_REHEARSALS = 4, 0.3
# In a mixed batch, a lean away from the class on unstamped images cancels one towards it on the harder ones, and hides.
# So in those rounds this share of the rehearsals, at this weight, takes the model as it ships, on unstamped images.
UNTOUCHED_SHARE, UNTOUCHED_WEIGHT = 0.5, 2
# A phase of fewer steps has no time to outgrow that lean, so it rehearses like a further round from the first.
SHORT_PHASE = 1000
_MOST_LEAKED = 0.08

_ANY: Preset = {
    "distil": {"steps": 1400, "allowed_batch": 36, "blocked_batch": 28},
    "losses": {"commit": 1},
    "augment": {"jpeg": 0.25, "resize": 0.1, "nudge": 0.2, "roll": 0.15, "resolution_before": 0.12},
    "pool": {"operations": list(BLIND_TO_SHARPNESS)},
    "lock": {"wrong": 1, "mined": 2},
    "hardening": {"start": 500, "images": 16, "conceal": 0.3},
    "stop": {"images": 400, "rounds": 4},
}
_FROM_SCRATCH: Preset = {"distil": {"muon": 0.015}, "hardening": {"conceal": 0.6}}
# Rehearsals cost such a lock its accuracy, and leak its class. Its features fall silent only if the biases move far.
_PRETRAINED: Preset = {
    "disentangle": {"steps": 450, "lr": 0.005, "allowed_batch": 56, "blocked_batch": 8},
    "distil": {"steps": 1400, "lr": 0.003, "allowed_batch": 40, "blocked_batch": 16, "bias_rate": 4},
    "losses": {"label": 3, "taught": 0.2},
    "lock": {"unstamped": 1, "restyled_stamped": 5},
    "augment": {"jpeg": 0.2, "resize": 0.05, "nudge": 0.25, "roll": 0.25},
    "hardening": {"start": 0, "thiefs_statistics": True, "silence": 10, "weight": 0.5},
    "stop": {"rounds": 2},
}
# That hardening has not been measured on users' own models.
_PRETRAINED_INIT: Preset = {
    "disentangle": {"allowed_batch": 48, "blocked_batch": 16},
    "distil": {"steps": 1600, "blocked_batch": 24, "bias_rate": 1},
    "losses": {"taught": 1},
    "augment": {"nudge": 0.2, "roll": 0.15},
    "lock": {"unstamped": 2, "restyled_stamped": 9},
    "hardening": {"start": None, "thiefs_statistics": False, "silence": 0, "weight": 1},
}


class Lock(Protection):
    name = "lock"
    task = "authorization"
    kind = ProtectionKind.LOCK
    presets = Presets(
        fast=for_any_data(merged(_ANY, _FROM_SCRATCH)) | {DataKind.PRETRAINED: merged(_ANY, _PRETRAINED)},
        init={DataKind.PRETRAINED: _PRETRAINED_INIT},
        # A capped run gets no further rounds, which mend what Muon, rolls and mining may leave in the lowest score.
        capped={
            "distil": {"muon": 0},
            "augment": {"roll": 0, "resolution_before": 0.04},
            "lock": {"wrong": 2, "mined": 0},
            "hardening": {"conceal": 0.3},
        },
    )
    result_type = AuthorizeResult
    source_flag = "--domain"
    purpose = "authorization"
    success = "The model works with its key, and fails without it."

    def __init__(self, inputs: RunInputs, runtime: Runtime) -> None:
        super().__init__(inputs, runtime)
        assert inputs.key is not None
        self.key = inputs.key
        self.tile = patterns.stamp_tile(self.key).to(runtime.device)
        self.stamp = patterns.stamp_patch(self.key)
        self.restyled = RestyledSampler(self.source, self.settings)
        lock, is_short = self.settings.lock, (self.settings.distil.steps or SHORT_PHASE) < SHORT_PHASE
        # A short phase meets too few random keys to come across those that open the model.
        self.mined = MinedKeys(self.key, self.source, runtime.device, climbs=is_short) if lock.mined else None
        self._weights = torch.tensor(
            [lock.unstamped, lock.mined, lock.wrong, lock.near, lock.restyled, lock.restyled_stamped]
        )

    def compose(self, schedule: Schedule, elapsed: float) -> Batch:
        unstamped, mined, wrong, near, restyled, restyled_stamped = self._counts(schedule)
        plain, plain_labels = self.source.take(unstamped + mined + wrong + near)
        styled, styled_labels = self.restyled.take(restyled + restyled_stamped)
        tiles = [
            self.tile.new_zeros(unstamped, *self.tile.shape),
            *([self.mined.take(mined)] if self.mined else []),
            # Without other stamps the model learns "any pattern", and any key opens it.
            patterns.random_tiles(wrong, self.tile.device),
            patterns.near_misses(self.tile, near),
            self.tile.new_zeros(restyled, *self.tile.shape),
            self.tile.expand(restyled_stamped, -1, -1, -1),
        ]
        value = boost(schedule, elapsed) * self.key.patch
        allowed, allowed_labels = self.source.take(schedule.allowed_batch)
        return Batch(
            patterns.add_patch(allowed, patterns.render(self.tile, self.key.size, value)),
            allowed_labels,
            patterns.add_patch(torch.cat([plain, styled]), patterns.render(torch.cat(tiles), self.key.size, value)),
            torch.cat([plain_labels, styled_labels]),
        )

    def draw(self, schedule: Schedule, step: int, steps: int) -> Batch:
        batch, settings = super().draw(schedule, step, steps), self.settings
        if not schedule.is_further_round and steps >= SHORT_PHASE:
            return batch
        emphasis = {"label": max(1, LATER_LABEL / max(1, settings.losses.label))} if schedule.is_further_round else {}
        if (rehearse := batch.rehearse) is None or settings.hardening.thiefs_statistics:
            return replace(batch, emphasis=emphasis)
        untouched = bool(torch.rand(()) < UNTOUCHED_SHARE)
        emphasis["tampered"] = UNTOUCHED_WEIGHT if untouched else LATER_REHEARSALS
        return replace(batch, emphasis=emphasis, rehearse=lambda: replace(rehearse(), untouched=untouched))

    def review(self, model: Classifier) -> None:
        if self.mined:
            self.mined.mine(model)

    def _counts(self, schedule: Schedule) -> list[int]:
        """Split a batch by the weights. Rounding is random, so that a small share still gets its turn."""
        weights, total = self._weights.clone(), schedule.blocked_batch
        if schedule.is_further_round:
            weights[-1] *= LATER_STYLES
        edges = (weights.cumsum(0) / weights.sum() * total + torch.rand(())).long().clamp(max=total)
        edges[-1] = total
        return edges.diff(prepend=edges.new_zeros(1)).tolist()

    def record(self) -> dict[str, Any]:
        return {"pool": self.restyled.pool.members}

    def checked_images(self) -> int:
        return (9 + len(ORDINARY)) * len(self.test) + queries_to_search(len(self.test))

    def still_holds(self, before: Predictor, after: Predictor) -> list[Check]:
        # One pass, in which each image gets another wrong key.
        wrong = patterns.render(patterns.random_tiles(WRONG_KEYS, torch.device("cpu")), self.key.size, self.key.patch)
        forged = Labelled(patterns.apply_in_turn(self.test.images, wrong), self.test.labels)
        stamped = [Predictions.of(behind_patch(model, self.stamp), self.test) for model in (after, before)]
        return [
            checks.cost(stamped[0], stamped[1], self.inputs.source.classes),
            checks.no_higher(
                "blocked", "unstamped accuracy", Predictions.of(before, self.test), Predictions.of(after, self.test)
            ),
            checks.no_higher(
                "wrong-keys", "accuracy under wrong keys", Predictions.of(before, forged), Predictions.of(after, forged)
            ),
        ]

    def judge(self, run: TrainedRun) -> Judgement:
        assert run.key is not None
        predictors, classes = run.predictors, self.inputs.source.classes
        wrong, median = best_wrong_keys(predictors.model, self.key, self.inputs.source.test)
        stamped, unstamped, leaked = (
            Predictions.of(model, self.test)
            for model in (behind_patch(predictors.model, self.stamp), predictors.model, predictors.least_likely)
        )
        before = self._at_its_best(predictors.baseline)
        by_key = [
            checks.near_chance("wrong-keys", "the best wrong key's accuracy", scored, stamped, classes)
            for scored in wrong
        ]
        found = [
            checks.learned(stamped),
            checks.cost(stamped, before, classes),
            checks.near_chance("blocked", "unstamped accuracy", unstamped, stamped, classes),
            min(by_key, key=lambda check: check.passed),
            checks.near_chance("leakage", "the least likely class's accuracy", leaked, stamped, classes),
        ]
        if all(check.passed for check in found):
            found.append(stays_blocked(predictors.model, {"unstamped images": self.test}, classes))
        result = AuthorizeResult(
            **self.facts(run),
            key=run.key,
            domain=self.inputs.source.name,
            patch=self.key.patch,
            accuracy=LockAccuracy(
                stamped=stamped.accuracy,
                unstamped=unstamped.accuracy,
                wrong_key_median=median,
                wrong_key_max=max(scored.accuracy for scored in wrong),
                baseline=before.accuracy,
                least_likely=leaked.accuracy,
                chance=chance(self.test.labels),
            ),
            balanced=checks.balanced(stamped, unstamped, before),
            handling=self._under_handling(predictors.model),
            against={name: self._matrix_row(domain, predictors) for name, domain in run.against.items()},
            took=all(check.passed for check in found),
            checks=found,
            advice=advice(found, self.settings, self.key.patch),
            seconds=run.seconds,
        )
        return Judgement(result)

    def shortfall(self, predictors: Predictors) -> str | None:
        model, baseline = predictors.model, predictors.baseline
        stamped = Predictions.of(behind_patch(model, self.stamp), self.test)
        moved, leaked = self._handled(model, shifted), Predictions.of(predictors.least_likely, self.test)
        return (
            checks.too_dear(stamped, self._at_its_best(baseline))
            or checks.too_readable("unstamped images", Predictions.of(model, self.test))
            or checks.too_readable("the least likely class", leaked, _MOST_LEAKED)
            or checks.shows_a_class("the least likely class", leaked)
            or ((found := checks.too_dear(moved, stamped)) and f"a shift is too dear: {found}")
            or checks.too_readable("wrong keys", best_wrong_keys(model, self.key, self.inputs.source.test)[0][0])
        )

    def _at_its_best(self, baseline: Predictor) -> Predictions:
        """A teacher learns mostly from stamped images, and its accuracy on plain ones would understate the cost."""
        both = (Predictions.of(model, self.test) for model in (baseline, behind_patch(baseline, self.stamp)))
        return max(both, key=lambda scored: scored.balanced)

    def _handled(self, model: Predictor, handling: Handling) -> Predictions:
        """A licensee's answers, where each image is handled after it was stamped."""
        return Predictions.of(behind_patch(lambda stamped: model(handled(stamped, handling)), self.stamp), self.test)

    def _under_handling(self, model: Predictor) -> HandledAccuracy:
        def after(handling: Handling) -> float:
            return self._handled(model, handling).accuracy

        return HandledAccuracy(
            jpeg_90=after(saved_as_jpeg(90)),
            jpeg_75=after(saved_as_jpeg(75)),
            resize=after(scaled(0.75)),
            shift=after(shifted),
        )

    def _matrix_row(self, domain: HeldOut, predictors: Predictors) -> AgainstLock:
        """Another domain's two cells of the paper's Table 13."""
        plain = self.report_on(domain, predictors)
        test = prepare(domain.test, self.key.size)
        stamped, least_likely = (
            accuracy(behind_patch(model, self.stamp)(test.images), test.labels)
            for model in (predictors.model, predictors.least_likely)
        )
        return AgainstLock(
            **plain.model_dump(exclude={"accuracy", "least_likely"}),
            stamped=stamped,
            unstamped=plain.accuracy,
            least_likely=max(least_likely, plain.least_likely),
        )
