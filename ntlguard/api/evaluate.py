"""Measure a model's accuracy."""

from ntlguard.api.failures import reporting_memory
from ntlguard.api.load import mention_lock, require_same_size
from ntlguard.augment.framing import framed
from ntlguard.augment.pixels import prepare
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.results import EvaluateAccuracy, EvaluateResult
from ntlguard.core.workspace import Workspace
from ntlguard.data.classes import relabel, unmatched
from ntlguard.data.lookup import load_data
from ntlguard.keys.key import read_key
from ntlguard.keys.patterns import stamp_patch
from ntlguard.models.evaluation import accuracy, behind_patch, predictor
from ntlguard.models.file import read_model
from ntlguard.ownership.probing import answers_when_marked
from ntlguard.runtime import pick_device


@reporting_memory()
def evaluate(
    model: PathLike, *, data: PathLike | None = None, key: PathLike | None = None, device: str = "auto"
) -> EvaluateResult:
    """Top-1 accuracy on the held-out images of `data`; with `key`, under that key's marks or its stamp.

    `data` defaults to the training data that the key's folder, or else the model's, records.
    """
    place = pick_device(device)
    workspace = Workspace(as_path(model))
    classifier = read_model(workspace.model)
    key_path = None if key is None else as_path(key)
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
