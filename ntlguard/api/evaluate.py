"""Measure a model's accuracy."""

from ntlguard.core.files import PathLike, optional_path
from ntlguard.core.memory import reporting_memory
from ntlguard.data.classes import relabel, unmatched
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.keys.key import read_key, remembering_piped_keys
from ntlguard.keys.patterns import stamp_patch
from ntlguard.models.code import Backbone
from ntlguard.models.description import Channels, Classes, Size, describe
from ntlguard.models.evaluation import behind_patch, predictor
from ntlguard.models.io.keyed import mention_lock, require_same_size
from ntlguard.models.io.load import load_model
from ntlguard.models.io.locate import ModelLike, locate_model
from ntlguard.models.io.stored import open_stored
from ntlguard.models.metrics import accuracy
from ntlguard.ownership.queries import answers_when_marked
from ntlguard.results.commands import EvaluateAccuracy, EvaluateResult
from ntlguard.runtime import pick_device
from ntlguard.vault.folder import Vault, nearest_record, recorded_source


@reporting_memory()
@remembering_piped_keys()
def evaluate(
    model: ModelLike,
    *,
    data: PathLike | None = None,
    key: PathLike | None = None,
    device: str = "auto",
    backbone: Backbone | None = None,
    weights: str | None = None,
    size: Size | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    crop: float | None = None,
    interpolation: str | None = None,
    classes: Classes | None = None,
) -> EvaluateResult:
    """Measure a model's top-1 accuracy on held-out images.

    Args:
        model: A file, a timm or transformers folder, a Hub id, or a `torch.nn.Module`.
        data: A data set's name, a folder or a file. None: the training data that the private folder records.
        key: Add this key's stamp, or its marks, to the images first.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        backbone: The architecture of weights that have no metadata, or the code that builds it.
        weights: Which of a checkpoint's sets of weights to take, such as `state_dict_ema`.
        size: The side of that model's input in pixels, or its height and width.
        mean: That model's mean: one value or three, for pixels from 0 to 1.
        std: Its standard deviation, likewise.
        crop: The share of the side that its centre crop keeps, such as 0.875.
        interpolation: How it resizes: `bilinear`, `bicubic` or `nearest`.
        classes: Its class names in order, or a file of them.

    Returns:
        The accuracy, and the data's classes that the model lacks.

    Example:
        >>> print(ntlguard.evaluate("model.safetensors", data="usps").accuracy.top1)
    """
    place = pick_device(device)
    flags = describe(
        backbone=backbone,
        weights=weights,
        size=size,
        mean=mean,
        std=std,
        crop=crop,
        interpolation=interpolation,
        classes=classes,
    )
    stored, key_path = open_stored(locate_model(model), weights), optional_path(key)
    vault, secret = Vault(stored.path), None if key_path is None else read_key(key_path)
    found = load_data(recorded_source(nearest_record(key_path, vault)) if data is None else data, "--data")
    classifier = load_model(stored, flags, lambda: found.classes, data=found)
    stamped = secret is not None and secret.purpose == "authorization"
    if secret and key_path and stamped:
        require_same_size(secret, key_path, classifier.spec, vault.model)
    spec = classifier.spec
    framing = spec.preprocessing.at(secret.size) if secret else spec.preprocessing
    dataset = framed(found, framing, most_training=0)
    held_out = relabel(dataset.test, dataset.classes, spec.classes, f"--data {dataset.name}")

    test = prepare(held_out, framing.shape)
    answer = predictor(classifier, spec.preprocessing.shape, place)
    if secret is None:
        mention_lock(vault.model)
        answers = answer(test.images)
    elif stamped:
        answers = behind_patch(answer, stamp_patch(secret))(test.images)
    else:
        answers = answers_when_marked(answer, secret, test.images)
    return EvaluateResult(
        accuracy=EvaluateAccuracy(top1=accuracy(answers, test.labels)),
        images=len(test),
        skipped_classes=unmatched(dataset.classes, spec.classes),
        patched=secret is not None,
        stamped=stamped,
    )
