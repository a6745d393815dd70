"""Label image files."""

from collections.abc import Sequence

from ntlguard.core.files import PathLike
from ntlguard.core.memory import reporting_memory
from ntlguard.core.progress import progress
from ntlguard.data.pictures import find_pictures, read_pictures
from ntlguard.models.evaluation import batch_size, behind_patch, predictor
from ntlguard.models.io.keyed import open_model
from ntlguard.results.commands import Prediction, PredictResult
from ntlguard.runtime import pick_device


@reporting_memory()
def predict(
    model: PathLike, images: PathLike | Sequence[PathLike], *, key: PathLike | None = None, device: str = "auto"
) -> PredictResult:
    """Label image files.

    Args:
        model: The model's file.
        images: Image files, or folders to search for them.
        key: For a locked model, its authorization key. Leave it out if the images are stamped already.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.

    Returns:
        A class name for each file.

    Example:
        >>> for found in ntlguard.predict("model.safetensors", "photos/").predictions:
        ...     print(found.file, found.label)
    """
    place = pick_device(device)
    classifier, patch = open_model(model, key)
    size = classifier.spec.preprocessing.size
    pictures = find_pictures(images)
    pixels, answer = read_pictures(pictures, classifier.spec.preprocessing), predictor(classifier, size, place)
    if patch is not None:
        answer = behind_patch(answer, patch)
    labels: list[int] = []
    with progress("predicting", len(pixels), brief=True) as advance:
        for batch in pixels.split(batch_size(size)):
            labels += answer(batch).tolist()
            advance(len(batch))
    predictions = [
        Prediction(file=picture.file, label=classifier.spec.classes[label])
        for picture, label in zip(pictures, labels, strict=True)
    ]
    return PredictResult(predictions=predictions, stamped=patch is not None)
