"""`mark` on a model that is protected already, which it must leave so.

A model's file never says how it is protected, so this goes by `--lock-key` and the private folders near it.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ntlguard.core.config.settings import Settings
from ntlguard.core.errors import NtlguardError
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.training import Check
from ntlguard.core.spec import ModelSpec
from ntlguard.data.dataset import Dataset
from ntlguard.data.domains import matched
from ntlguard.data.pixels import Labelled
from ntlguard.models.evaluation import Predictor
from ntlguard.models.runtime import Runtime, seeded
from ntlguard.runners.base import Runner
from ntlguard.training.protections import PROTECTIONS
from ntlguard.training.protections.base import Protection
from ntlguard.training.protections.lock import Lock
from ntlguard.training.protections.streams import RunInputs
from ntlguard.vault.folder import Vault
from ntlguard.vault.keys.key import Key, read_authorization_key, read_key
from ntlguard.vault.record import RunRecord

_IMAGES = 1000
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Protected:
    protection: type[Protection]
    key: Key | None
    key_path: Path | None
    record: RunRecord | None = None

    @property
    def kind(self) -> ProtectionKind:
        return self.protection.kind

    def source(self, spec: ModelSpec) -> Dataset | None:
        with suppress(NtlguardError):
            return self.recorded("source", spec) if self.record else None
        return None

    def recorded(self, role: str, spec: ModelSpec) -> Dataset:
        assert self.record is not None
        return matched(self.record.data[role].name, f"The run's {role}", spec.classes, spec.preprocessing)

    def blocked_sample(self, spec: ModelSpec, source: Dataset) -> Labelled | None:
        """None where the run's target cannot be read. `checks` says so."""
        with suppress(NtlguardError), seeded(0, _CPU):
            return self._rebuilt(spec, source).blocked_sample()
        return None

    def checks(self, runner: Runner, changes: Mapping[str, Tensor], source: Dataset) -> list[Check]:
        """The run's own measurements, before and after."""
        with seeded(0, _CPU):
            return self._rebuilt(runner.spec, source).still_holds(_labels(runner, {}), _labels(runner, changes))

    def _rebuilt(self, spec: ModelSpec, source: Dataset) -> Protection:
        settings = self.record.settings if self.record else Settings(size=spec.preprocessing.size)
        if self.record and self.record.pool:
            pool = settings.pool.model_copy(update={"operations": self.record.pool, "size": None})
            settings = settings.model_copy(update={"pool": pool})
        domains = [
            replace(
                data,
                train=(data.train if len(data.train) else data.test).sample(_IMAGES),
                test=data.test.sample(_IMAGES),
            )
            for data in (source, *([self.recorded("target", spec)] if self.protection.takes_target else []))
        ]
        return self.protection(RunInputs(settings=settings, domains=domains, key=self.key), Runtime(device=_CPU))


def _labels(runner: Runner, changes: Mapping[str, Tensor]) -> Predictor:
    run = runner.with_changes(changes)
    return lambda images: run(images).logits.argmax(1)


def protection_of(records: Iterable[tuple[Vault, RunRecord]], lock_key: Path | None) -> Protected | None:
    for vault, record in records:
        protection = PROTECTIONS.get(record.task)
        method = protection.methods.get(record.settings.method) if protection else None
        if protection and protection.kind is not ProtectionKind.NONE and (method is None or method.protects):
            if lock_key and protection is Lock:
                return Protected(Lock, read_authorization_key(lock_key), lock_key, record)
            return Protected(protection, read_key(vault.key) if protection.purpose else None, vault.key, record)
    return Protected(Lock, read_authorization_key(lock_key), lock_key) if lock_key else None
