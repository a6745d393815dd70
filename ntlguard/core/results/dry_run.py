"""What a training command returns with `--dry-run`."""

from ntlguard.core.results.base import Record, Result


class Stage(Record):
    name: str
    steps: int | None
    """None for what comes before and after training."""
    seconds: float


class DryRunResult(Result):
    task: str
    method: str
    backbone: str
    size: int
    preset: str
    device: str
    precision: str
    threads: int
    images: int
    held_out: int
    stages: list[Stage]
    estimated_seconds: float
    peak_bytes: int | None
    """Of this process, up to the last timed step. None where the system does not tell."""
    peak_gpu_bytes: int | None
    warnings: list[str]
