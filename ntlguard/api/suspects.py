"""Open a suspect of any kind, together with images as it would see them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import ValidationError

from ntlguard.augment.framing import framed
from ntlguard.augment.pixels import prepare
from ntlguard.core.files import read_start
from ntlguard.core.progress import note
from ntlguard.core.workspace import Workspace
from ntlguard.data.dataset import Dataset
from ntlguard.data.folder import Folder
from ntlguard.models.classifier import ModelSpec, Preprocessing
from ntlguard.models.description import Description, normalisation_flags
from ntlguard.models.diagnosis import CLEARLY_BETTER, SAMPLE_IMAGES, USUAL_NORMALISATIONS
from ntlguard.models.evaluation import Predictor, accuracy_in_any_order, predictor
from ntlguard.models.file import tensor_digest, tensors_of
from ntlguard.models.foreign import open_foreign
from ntlguard.models.weights import is_pickle, is_safetensors
from ntlguard.ownership.callables import Function, asking
from ntlguard.ownership.onnx import OnnxSuspect


@dataclass(frozen=True, kw_only=True)
class Suspect:
    answers: Mapping[str, Predictor]
    """One for each way of feeding it that clean images leave open, by its flags. The likeliest is first."""
    classes: tuple[str, ...]
    data: Dataset
    digest: str | None = None
    """Of its tensors, where they can be seen."""


def owners_model(workspace: Workspace, key: Path) -> Description:
    """The model that was marked, as its run recorded it. A copy is likely to be used in the same way."""
    try:
        return Description.of(ModelSpec.model_validate(workspace.record(key).get("model")))
    except ValidationError:
        return Description()


def open_suspect(
    model: Path | Function,
    flags: Description,
    owners: Description,
    data: Callable[[], Dataset | Folder],
    size: int,
    device: torch.device,
) -> Suspect:
    """`size` is the key's. `data` is called as late as can be, since it may download."""
    if not isinstance(model, Path):
        said = flags.over(owners).over(Description(size=size))
        dataset = framed(data(), said.preprocessing().at(size), most_training=0)
        classes = said.classes or dataset.classes
        return Suspect(answers={"": asking(model, classes)}, classes=classes, data=dataset)
    if _is_onnx(model):
        return _onnx(OnnxSuspect(model), flags, owners, data, size)
    same_backbone = flags.backbone is None or flags.backbone.partition(".")[0] == owners.backbone
    classifier = open_foreign(model, flags, lambda: data().classes, guess=owners if same_backbone else None)
    spec = classifier.spec
    return Suspect(
        digest=tensor_digest(tensors_of(classifier.network)),
        answers={"": predictor(classifier, spec.preprocessing.size, device)},
        classes=spec.classes,
        data=framed(data(), spec.preprocessing.at(size), most_training=0),
    )


def _is_onnx(path: Path) -> bool:
    if path.is_dir():
        return False
    start = read_start(path, 64, "model")
    # A protocol buffer has no mark of its own, but ONNX's begins with its version, as field 1.
    return not is_safetensors(start) and not is_pickle(start) and (path.suffix == ".onnx" or start[:1] == b"\x08")


def _onnx(
    graph: OnnxSuspect, flags: Description, owners: Description, data: Callable[[], Dataset | Folder], size: int
) -> Suspect:
    said = flags.over(Description.of(graph.spec) if graph.spec else owners).over(Description(size=size))
    preprocessing = said.preprocessing()
    unknown = graph.takes_floats and not (graph.spec or flags.mean or flags.std)
    dataset = framed(data(), preprocessing.at(size), most_training=SAMPLE_IMAGES if unknown else 0)
    classes = said.classes or dataset.classes
    choices = _normalisations(graph, said, dataset, size) if unknown else [preprocessing]
    answers = {normalisation_flags(it.mean, it.std): graph.predictor(it, classes) for it in choices}
    if unknown:
        note(f"Feeding {graph.path} with {next(iter(answers))}, the best of the usual choices on clean images.")
    return Suspect(answers=answers, classes=classes, data=dataset)


def _normalisations(graph: OnnxSuspect, said: Description, data: Dataset, size: int) -> list[Preprocessing]:
    """Those that no other clearly beats. A graph may normalise inside. The choice sees no patch."""
    sample = prepare((data.train if len(data.train) else data.test).round_robin(SAMPLE_IMAGES), size)
    usual = (replace(said, mean=mean, std=std).preprocessing() for mean, std in USUAL_NORMALISATIONS)
    scores = {
        choice: accuracy_in_any_order(graph.predictor(choice, data.classes)(sample.images), sample.labels)
        for choice in dict.fromkeys([said.preprocessing(), *usual])
    }
    close = [choice for choice, score in scores.items() if score + CLEARLY_BETTER >= max(scores.values())]
    return sorted(close, key=lambda choice: (choice != said.preprocessing(), -scores[choice]))
