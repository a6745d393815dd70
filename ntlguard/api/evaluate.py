"""Measure a model's accuracy."""

from ntlguard.core.files import PathLike, as_path, optional_path
from ntlguard.core.memory import reporting_memory
from ntlguard.data.classes import relabel, unmatched
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.keys.key import read_key
from ntlguard.keys.patterns import stamp_patch
from ntlguard.models.evaluation import behind_patch, predictor
from ntlguard.models.io.keyed import mention_lock, require_same_size
from ntlguard.models.io.load import load_model
from ntlguard.models.metrics import accuracy
from ntlguard.ownership.queries import answers_when_marked
from ntlguard.results.commands import EvaluateAccuracy, EvaluateResult
from ntlguard.runtime import pick_device
from ntlguard.workspace.folder import Workspace


@reporting_memory()
def evaluate(
    model: PathLike, *, data: PathLike | None = None, key: PathLike | None = None, device: str = "auto"
) -> EvaluateResult:
    """Measure a model's top-1 accuracy on held-out images.

    Args:
        model: The model's file.
        data: A data set's name, a folder or an .npz file. None: the training data that the private folder records.
        key: Add this key's stamp, or its marks, to the images first.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.

    Returns:
        The accuracy, and the data's classes that the model lacks.

    Example:
        >>> print(ntlguard.evaluate("model.safetensors", data="usps").accuracy.top1)
    """
    place = pick_device(device)
    workspace = Workspace(as_path(model))
    classifier = load_model(workspace.model)
    key_path = optional_path(key)
    secret = None if key_path is None else read_key(key_path)
    stamped = secret is not None and secret.purpose == "authorization"
    if secret and key_path and stamped:
        require_same_size(secret, key_path, classifier, workspace.model)
    spec = classifier.spec
    size = secret.size if secret else spec.preprocessing.size
    found = load_data(workspace.recorded_source(key_path) if data is None else data, "--data")
    dataset = framed(found, spec.preprocessing.at(size), most_training=0)
    held_out = relabel(dataset.test, dataset.classes, spec.classes, f"--data {dataset.name}")

    test = prepare(held_out, size)
    answer = predictor(classifier, spec.preprocessing.size, place)
    if secret is None:
        mention_lock(workspace.model)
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
