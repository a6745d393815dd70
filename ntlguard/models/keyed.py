"""A model together with the key that goes with it."""

from contextlib import suppress
from pathlib import Path

from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path
from ntlguard.core.framing import spelled_size
from ntlguard.core.progress import note
from ntlguard.core.spec import ModelSpec
from ntlguard.formats.base import ModelFormat, path_of
from ntlguard.formats.locate import ModelLike, locate_model
from ntlguard.formats.stored import open_stored
from ntlguard.formats.tensors import tensor_digest, tensors_of
from ntlguard.models.classifier import Classifier
from ntlguard.models.description import ModelOverrides
from ntlguard.models.file import own_spec
from ntlguard.models.key_check import opens
from ntlguard.models.load import load_model
from ntlguard.vault.folder import Vault, keys_of
from ntlguard.vault.keys.key import Key, read_authorization_key
from ntlguard.vault.keys.patterns import stamp_patch


def open_model(
    model: ModelLike | ModelFormat, key: PathLike | None, flags: ModelOverrides | None = None
) -> tuple[Classifier, Tensor | None]:
    """The classifier, and the stamp to put on its input."""
    found = model if isinstance(model, ModelFormat) else locate_model(model)
    classifier, path = load_model(found, flags), found.path if isinstance(found, ModelFormat) else path_of(found)
    if key is None:
        mention_lock(path)
        return classifier, None
    secret = read_authorization_key(as_path(key))
    require_same_size(secret, as_path(key), classifier.spec, path)
    require_right_key(secret, as_path(key), classifier, path)
    return classifier, stamp_patch(secret)


def require_right_key(key: Key, key_path: Path, classifier: Classifier, model: Path) -> None:
    """By the lock's check value, or else by its owner's private folder."""
    is_right = opens(key, classifier.network)
    if is_right is None and (own := keys_of([vault := Vault(model)])) and own[0].purpose == key.purpose:
        is_right = own[0] == key or not vault.record_for(model, tensor_digest(tensors_of(classifier.network)))
    if is_right is False:
        raise wrong_key(key_path, model)


def wrong_key(key_path: Path, model: Path) -> InputError:
    return InputError(f"--key {key_path}: this key does not open {model}.", "Give the key that came with this model.")


def spec_of(model: Path | nn.Module) -> ModelSpec:
    """Without building the network where its file says enough, so that a licensee needs no code for it."""
    stored = open_stored(model)
    return own_spec(stored) or load_model(stored).spec


def require_same_size(key: Key, key_path: Path, spec: ModelSpec, model: Path) -> None:
    size = spelled_size(spec.preprocessing.shape)
    if str(key.size) != (str(spec.preprocessing.square) if key.purpose == "ownership" else size):
        raise InputError(
            f"--key {key_path}: it is for {key.size} px images, and {model} takes {size} px, so it is another model's "
            "key.",
            "Give the key that came with this model.",
        )


def mention_lock(model: Path) -> None:
    """The model file never says that it is locked, but its owner's private folder does."""
    beside = Vault(model).key
    with suppress(InputError):
        read_authorization_key(beside)
        note(f"No --key was given, so no stamp is added. The authorization key {beside} lies beside this model.")
