"""Run any model with changed tensors, and compare its answers. A new task is a `ModelTask`, and a line here."""

from ntlguard.core.spec import ModelSpec
from ntlguard.runners.detection import Detection
from ntlguard.runners.embedding import NearestNeighbour
from ntlguard.runners.tasks import Classification, ModelTask

TASKS: dict[str, ModelTask] = {
    "classification": Classification(),
    "detection": Detection(),
    "embedding": NearestNeighbour(),
}


def task_of(spec: ModelSpec) -> ModelTask:
    """The last that was registered goes first."""
    return next(task for task in reversed(TASKS.values()) if task.accepts(spec))
