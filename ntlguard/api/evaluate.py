"""Measure a model's accuracy."""

from ntlguard.api._command import takes
from ntlguard.api._shared import description_in
from ntlguard.api.flags.use import EvaluateFlags
from ntlguard.core.files import optional_path
from ntlguard.core.results.commands import EvaluateAccuracy, EvaluateResult
from ntlguard.data.classes import relabel, unmatched
from ntlguard.data.framing import framed
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.evidence.patches.queries import answers_when_marked
from ntlguard.formats.locate import locate_model
from ntlguard.formats.stored import open_stored
from ntlguard.models.evaluation import behind_patch, predictor
from ntlguard.models.keyed import mention_lock, require_same_size
from ntlguard.models.load import load_model
from ntlguard.models.metrics import accuracy
from ntlguard.models.runtime import pick_device
from ntlguard.vault.folder import Vault, nearest_record, recorded_source
from ntlguard.vault.keys.key import read_key
from ntlguard.vault.keys.patterns import stamp_patch


@takes(EvaluateFlags)
def evaluate(flags: EvaluateFlags) -> EvaluateResult:
    """Measure a model's top-1 accuracy on held-out images.

    Returns:
        The accuracy, and the data's classes that the model lacks.

    Example:
        >>> print(ntlguard.evaluate("model.safetensors", data="usps").accuracy.top1)
    """
    place = pick_device(flags.device)
    described = description_in(flags, "size")
    stored, key_path = open_stored(locate_model(flags.model), flags.weights), optional_path(flags.key)
    vault, secret = Vault(stored.path), None if key_path is None else read_key(key_path)
    found = load_data(recorded_source(nearest_record(key_path, vault)) if flags.data is None else flags.data, "--data")
    classifier = load_model(stored, described, lambda: found.classes, data=found)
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
