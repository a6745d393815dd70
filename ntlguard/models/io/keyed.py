"""A model together with the key that goes with it."""

from contextlib import suppress
from pathlib import Path

from torch import Tensor

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.progress import note
from ntlguard.keys.key import Key, read_authorization_key
from ntlguard.keys.patterns import stamp_patch
from ntlguard.models.classifier import Classifier
from ntlguard.models.io.load import load_model
from ntlguard.workspace.folder import Workspace


def open_model(model: PathLike, key: PathLike | None) -> tuple[Classifier, Tensor | None]:
    """The classifier, and the stamp to put on its input."""
    path = as_path(model)
    classifier = load_model(path)
    if key is None:
        mention_lock(path)
        return classifier, None
    secret = read_authorization_key(as_path(key))
    require_same_size(secret, as_path(key), classifier, path)
    return classifier, stamp_patch(secret)


def require_same_size(key: Key, key_path: Path, classifier: Classifier, model: Path) -> None:
    size = classifier.spec.preprocessing.size
    if key.size != size:
        raise InputError(
            f"--key {key_path}: it is for {key.size} px images, and {model} takes {size} px, so it is another model's "
            "key.",
            "Give the key that came with this model.",
        )


def mention_lock(model: Path) -> None:
    """The model file never says that it is locked, but its owner's private folder does."""
    beside = Workspace(model).key
    with suppress(InputError):
        read_authorization_key(beside)
        note(f"No --key was given, so no stamp is added. The authorization key {beside} lies beside this model.")
