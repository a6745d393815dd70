"""Open a model for use, with a licensee's key if it is locked."""

from torch import nn

from ntlguard.api._command import takes
from ntlguard.api._shared import description_in
from ntlguard.api.flags.use import LoadFlags
from ntlguard.core.files import as_path
from ntlguard.delivery.sealing import unsealed
from ntlguard.formats.base import path_of
from ntlguard.models.keyed import open_model
from ntlguard.models.loaded import Model
from ntlguard.models.runtime import pick_device


@takes(LoadFlags)
def load(flags: LoadFlags) -> Model:
    """Open a model for use, as a `torch.nn.Module` in evaluation mode.

    Returns:
        A module from images to logits, which resizes and normalises by itself.

    Example:
        >>> model = ntlguard.load("authorized.safetensors", key="key.json")
        >>> print(model.classes[model(model.preprocess("cat.jpg")[None]).argmax()])
    """
    place = pick_device(flags.device)
    described = description_in(flags, "size")
    if flags.identity is None:
        return Model(*open_model(flags.path, flags.key, described)).to(place).eval()
    path = path_of(flags.path) if isinstance(flags.path, nn.Module) else as_path(flags.path)
    with unsealed(path, flags.identity, flags.weights) as stored:
        return Model(*open_model(stored, flags.key, described)).to(place).eval()
