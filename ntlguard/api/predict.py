"""Label image files."""

from torch import nn

from ntlguard.api._command import takes
from ntlguard.api._shared import description_in
from ntlguard.api.flags.use import PredictFlags
from ntlguard.core.files import as_path
from ntlguard.core.progress import progress
from ntlguard.core.results.commands import Prediction, PredictResult
from ntlguard.data.pictures import find_pictures, read_pictures
from ntlguard.formats.base import path_of
from ntlguard.models.evaluation import batch_size, behind_patch, predictor
from ntlguard.models.key_check import acts_like_a_wrong_key, opens
from ntlguard.models.keyed import open_model, wrong_key
from ntlguard.models.runtime import pick_device
from ntlguard.vault.keys.key import read_key


@takes(PredictFlags)
def predict(flags: PredictFlags) -> PredictResult:
    """Label image files.

    Returns:
        A class name for each file.

    Example:
        >>> for found in ntlguard.predict("model.safetensors", "photos/").predictions:
        ...     print(found.file, found.label)
    """
    place = pick_device(flags.device)
    described = description_in(flags, "size")
    classifier, patch = open_model(flags.model, flags.key, described)
    shape = classifier.spec.preprocessing.shape
    pictures = find_pictures(flags.images)
    pixels, answer = read_pictures(pictures, classifier.spec.preprocessing), predictor(classifier, shape, place)
    if flags.key is not None and patch is not None:
        secret = read_key(as_path(flags.key))
        if not opens(secret, classifier.network) and acts_like_a_wrong_key(classifier, secret, patch, pixels, place):
            raise wrong_key(
                as_path(flags.key), path_of(flags.model) if isinstance(flags.model, nn.Module) else as_path(flags.model)
            )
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
