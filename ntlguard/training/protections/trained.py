"""A finished run, as a protection's checks see it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from ntlguard.core.results.training import RunResult
from ntlguard.data.dataset import HeldOut
from ntlguard.evidence.base import Evidence
from ntlguard.formats.tensors import tensor_digest, tensors_of
from ntlguard.models.classifier import Classifier
from ntlguard.models.evaluation import Predictor, predictor
from ntlguard.vault.folder import Vault


@dataclass(frozen=True, kw_only=True)
class Predictors:
    model: Predictor
    baseline: Predictor
    least_likely: Predictor
    """The model's lowest-scoring class. A model that only pushes the true class down gives it away here."""

    @classmethod
    def of(cls, model: nn.Module, baseline: nn.Module, size: int, device: torch.device) -> "Predictors":
        own = predictor(model, size, device)
        return cls(
            model=own,
            baseline=own if baseline is model else predictor(baseline, size, device),
            least_likely=predictor(model, size, device, least_likely=True),
        )


@dataclass(frozen=True, kw_only=True)
class TrainedRun:
    """A model that is trained and saved, and not yet judged."""

    vault: Vault
    key: Path | None
    claim: Path | None
    model: Classifier
    baseline: nn.Module
    against: Mapping[str, HeldOut]
    device: torch.device
    started: float

    @cached_property
    def predictors(self) -> Predictors:
        return Predictors.of(self.model, self.baseline, self.model.spec.preprocessing.square, self.device)

    @cached_property
    def digest(self) -> str:
        return tensor_digest(tensors_of(self.model.network))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started


@dataclass(frozen=True)
class Judgement:
    result: RunResult
    evidence: Evidence | None = None
    """The ownership test, where the checks ran one."""
