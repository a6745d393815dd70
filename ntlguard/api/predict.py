"""Label image files."""

from collections.abc import Sequence

from torch import nn

from ntlguard.core.files import PathLike, as_path
from ntlguard.core.memory import reporting_memory
from ntlguard.core.progress import progress
from ntlguard.data.pictures import find_pictures, read_pictures
from ntlguard.keys.key import read_key, remembering_piped_keys
from ntlguard.models.code import Backbone
from ntlguard.models.description import Channels, Classes, Size, describe
from ntlguard.models.evaluation import batch_size, behind_patch, predictor
from ntlguard.models.io.keyed import open_model, wrong_key
from ntlguard.models.io.locate import ModelLike
from ntlguard.models.io.stored import path_of
from ntlguard.models.key_check import acts_like_a_wrong_key, opens
from ntlguard.results.commands import Prediction, PredictResult
from ntlguard.runtime import pick_device


@reporting_memory()
@remembering_piped_keys()
def predict(
    model: ModelLike,
    images: PathLike | Sequence[PathLike],
    *,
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
) -> PredictResult:
    """Label image files.

    Args:
        model: A file, a timm or transformers folder, a Hub id, or a `torch.nn.Module`.
        images: Image files, or folders to search for them.
        key: For a locked model, its authorization key. Leave it out if the images are stamped already.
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
        A class name for each file.

    Example:
        >>> for found in ntlguard.predict("model.safetensors", "photos/").predictions:
        ...     print(found.file, found.label)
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
    classifier, patch = open_model(model, key, flags)
    shape = classifier.spec.preprocessing.shape
    pictures = find_pictures(images)
    pixels, answer = read_pictures(pictures, classifier.spec.preprocessing), predictor(classifier, shape, place)
    if key is not None and patch is not None:
        secret = read_key(as_path(key))
        if not opens(secret, classifier.network) and acts_like_a_wrong_key(classifier, secret, patch, pixels, place):
            raise wrong_key(as_path(key), path_of(model) if isinstance(model, nn.Module) else as_path(model))
        answer = behind_patch(answer, patch)
    labels: list[int] = []
    with progress("predicting", len(pixels), brief=True) as advance:
        for batch in pixels.split(batch_size(shape, place)):
            labels += answer(batch).tolist()
            advance(len(batch))
    predictions = [
        Prediction(file=picture.file, label=classifier.spec.classes[label])
        for picture, label in zip(pictures, labels, strict=True)
    ]
    return PredictResult(predictions=predictions, stamped=patch is not None)
