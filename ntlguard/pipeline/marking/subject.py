"""The model that `mark` was given, as something that runs, and its data."""

from dataclasses import replace

import torch

from ntlguard.core.errors import InputError
from ntlguard.core.spec import ModelSpec
from ntlguard.data.classes import NO_MATCH, listing, positions
from ntlguard.data.dataset import NO_CLASSES, Dataset
from ntlguard.data.folder import Folder
from ntlguard.data.pixels import Labelled
from ntlguard.models.description import Description
from ntlguard.models.io.file import own_spec
from ntlguard.models.io.load import class_names, load_model
from ntlguard.models.io.onnx_session import OnnxSession
from ntlguard.models.io.stored import OnnxFile, StoredModel
from ntlguard.models.metrics import Scored, accuracy, chance, read_by_use
from ntlguard.models.runners import ONNX, OnnxRunner, Runner, TorchRunner
from ntlguard.ownership.marking.sample import Sample

_ONE_ANSWER = 0.98
_ENOUGH_TO_TELL = 20


def open_runner(stored: StoredModel, flags: Description, data: Dataset | Folder | None, device: torch.device) -> Runner:
    def classes() -> tuple[str, ...]:
        return data.classes if data else ()

    if not isinstance(stored, OnnxFile):
        return TorchRunner(load_model(stored, flags, classes, data=data), stored.tensors, device)
    session, own, head = OnnxSession(stored.path), own_spec(stored), stored.graph.head
    fixed = (session.height, session.width) if session.height and session.width else session.height or session.width
    said = flags.over(Description.of(own) if own else Description(size=fixed))
    if head is None:
        raise InputError(f"{stored.path}: it has no last layer with a score for each class.", "Mark it without --data.")
    if said.size is None:
        raise InputError(
            f"{stored.path}: its graph takes images of any size.", "Give the one that it expects as --size."
        )
    names = class_names(len(stored.tensors[head]), said.classes, classes, stored.path, "--classes has")
    try:
        spec = ModelSpec(architecture=ONNX, classes=names, preprocessing=said.preprocessing())
    except ValueError:
        raise InputError(f"{stored.path}: its input or its classes are past the limits.", "Give --size.") from None
    return OnnxRunner(spec, stored.tensors, stored.graph, stored.path)


def fitted(sample: Sample, data: Dataset, runner: Runner) -> tuple[Sample, bool, list[str]]:
    """The sample with the model's own labels, whether those are true ones, and warnings. Refuses data that misfits."""
    kept, classes, outputs = sample.kept, runner.spec.classes, sample.run_kept(runner)
    answers, labels = outputs.logits.argmax(1), torch.from_numpy(positions(data.classes, classes))[kept.labels]
    labelled = data.classes != NO_CLASSES and bool((labels != NO_MATCH).all()) and len(labels.unique()) > 1
    misfit = f"--data {data.name}: it does not fit the model, which"
    check = "Give varied images of the model's own domain, and check --size, --mean and --std."
    is_one_class = len(data.classes) == 1 and accuracy(answers, labels) >= _ONE_ANSWER
    if len(kept) >= _ENOUGH_TO_TELL and chance(answers) >= _ONE_ANSWER and not is_one_class:
        raise InputError(
            f"{misfit} gives nearly every image one answer.", f"{check} A locked model needs --lock-key as well."
        )
    scored = Scored(answers, labels) if labelled else None
    if scored and len(kept) >= _ENOUGH_TO_TELL and not scored.does_the_task and not _renumbered(scored):
        raise InputError(f"{misfit} gets only {scored.accuracy:.1%} of it right.", check)
    warnings = []
    is_renamed = len(data.classes) == len(classes) and Scored(answers, kept.labels).does_the_task
    if len(data.classes) > 1 and not classes[0].isdecimal() and bool((labels == NO_MATCH).all()) and not is_renamed:
        warnings.append(
            f"The classes of {data.name} ({listing(data.classes)}) are not the model's ({listing(classes)}). "
            "The cost that was measured holds only for images like these."
        )
    labelled = bool(scored and scored.does_the_task)
    return (
        replace(sample, kept=Labelled(kept.images, labels if labelled else answers), kept_outputs=outputs),
        labelled,
        warnings,
    )


def _renumbered(scored: Scored) -> bool:
    """Whether the model does the task, with its classes in another order."""
    return Scored(read_by_use(scored.answers, scored.answers, scored.labels), scored.labels).does_the_task
