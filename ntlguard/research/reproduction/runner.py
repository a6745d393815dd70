"""Do the runs that a reproduction still lacks. Several processes may work in one folder, and then share them out."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

import ntlguard
from ntlguard.core.config.recipes import flattened
from ntlguard.core.errors import DivergedError
from ntlguard.core.files import write_atomic, writing
from ntlguard.core.progress import note
from ntlguard.core.results.reproduction import TrainedOn, duration
from ntlguard.models.runtime import tune
from ntlguard.research.adaptation import Adaptation
from ntlguard.research.reproduction.jobs import Job, Setup, in_order, jobs_of
from ntlguard.research.reproduction.schema import Row
from ntlguard.research.reproduction.store import Measured, Store
from ntlguard.research.reproduction.supplies import Supplies
from ntlguard.research.reproduction.toy import MADE_FROM, write_toy
from ntlguard.research.segmentation import mcubes
from ntlguard.research.segmentation.experiment import segment
from ntlguard.research.segmentation.stand_in import write_stand_in
from ntlguard.training.pipeline.request import Adapting, Options, Request
from ntlguard.training.pipeline.run import run_training
from ntlguard.training.protections import PROTECTIONS
from ntlguard.vault.folder import Vault
from ntlguard.vault.record import RunRecord

_GO_ON = "Nothing is lost: to go on, run the same command again."


@dataclass(kw_only=True)
class Runner:
    setup: Setup
    store: Store
    supplies: Supplies
    device: torch.device
    diverged: list[str] = field(default_factory=list)
    _scenes: dict[str, list[mcubes.Scenes]] = field(default_factory=dict)

    def lack(self, row: Row, column: str) -> str | None:
        cell = row.cells[column]
        data = filter(None, map(self.supplies.lacks_data, [*row.needs, *cell.data]))
        return next(data, None) or self.supplies.lacks_weights(jobs_of(cell, self.setup)[0])

    def pending(self, rows: Sequence[Row]) -> Sequence[Job]:
        return in_order(
            job
            for row in rows
            for column, cell in row.cells.items()
            for job in jobs_of(cell, self.setup)
            if not ((done := self.store.read(job)) and cell.key in done.figures) and not self.lack(row, column)
        )

    def run(self, job: Job, heading: str) -> bool:
        """False where the run is another process's, or diverged."""
        work = self.store.work / job.work_name
        lock = FileLock(self.store.work / f"{job.name}.lock", timeout=0)
        with writing(work):
            write_atomic(self.store.work / ".gitignore", b"*\n")
            try:
                lock.acquire()
            except Timeout:
                return False
        try:
            against = [name for name in job.against if not self.supplies.lacks_data(name)]
            if (done := self.store.read(job)) and all(
                any(f" on {domain}" in key for key in done.figures) for domain in against
            ):
                return False
            note(heading)
            started = time.monotonic()
            self.store.write(job, self._segment(job, work) if job.run.modality else self._measure(job, against, work))
            shutil.rmtree(work, ignore_errors=True)
            note(f"{job.name} took {duration(time.monotonic() - started)}.")
        except DivergedError as error:
            note(f"{job.name}: {error}")
            self.diverged.append(job.name)
            return False
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_GO_ON) from None
        finally:
            lock.release()
        return True

    def _segment(self, job: Job, work: Path) -> Measured:
        (name,), settings, started = job.run.sources, job.settings, time.monotonic()
        if name not in self._scenes:
            folder = mcubes.find_mcubes() if name == mcubes.NAME else write_stand_in(work)
            self._scenes[name] = [mcubes.read_scenes(folder, split, settings.size) for split in ("train", "test")]
        (train, test), runtime = self._scenes[name], tune(self.device, settings.precision)
        figures = {"miou": segment(train, test, str(job.run.modality), settings, runtime)}
        data = [TrainedOn(name=name, train=len(train), test=len(test))]
        return self._measured(job, figures=figures, data=data, seconds=time.monotonic() - started, bf16=runtime.bf16)

    def _measured(self, job: Job, *, seconds: float, **found: Any) -> Measured:
        settings = dict(flattened(job.settings.model_dump(mode="json")))
        return Measured(
            seconds=round(seconds), settings=settings, version=ntlguard.__version__, device=self.device.type, **found
        )

    def _measure(self, job: Job, against: Sequence[str], work: Path) -> Measured:
        run, vault, protection = job.run, Vault(work / "model.safetensors"), PROTECTIONS[job.run.task]
        where = {name: str(write_toy(name, work)) if name in MADE_FROM else name for name in (*run.data, *against)}
        source, *more = (where[name] for name in run.sources)
        request = Request(
            protection=protection,
            source=source,
            target=where[run.target] if run.target else None,
            against=[where[name] for name in against],
            patch=run.patch,
            adapting=Adapting(more_sources=more, target_labels=run.target_labels) if protection is Adaptation else None,
        )
        options = Options(
            out=vault.model,
            recipe=job.recipe.name,
            device=str(self.device),
            resume=vault.private.exists(),
            choices=job.choices,
            first_phase=self.store.first_phase_of(job),
            how_to_resume=_GO_ON,
        )
        result: dict[str, Any] = run_training(request, options).model_dump()
        figures = {name: value for name, value in result["accuracy"].items() if isinstance(value, float)}
        # A run that had ended before a domain could be had has no report on it.
        reports = {name: result["against"][where[name]] for name in against if where[name] in result["against"]}
        for name, report in reports.items():
            figures |= {
                f"{side} on {name}": report[side] for side in ("accuracy", "stamped", "unstamped") if side in report
            }
        record = RunRecord.read(vault.run, _GO_ON)
        used, most = zip(run.data, record.data.values(), strict=True), job.settings.max_images
        return self._measured(
            job,
            figures=figures,
            data=[
                TrainedOn(name=name, train=min(data.train, most or data.train), test=data.test) for name, data in used
            ],
            seconds=result["seconds"],
            bf16=record.runtime.bf16,
            against={name: report["images"] for name, report in reports.items()},
        )
