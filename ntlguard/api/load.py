"""Open a model for use, with a licensee's key if it is locked."""

from ntlguard.core.files import PathLike
from ntlguard.core.memory import reporting_memory
from ntlguard.models.io.keyed import open_model
from ntlguard.models.loaded import Model
from ntlguard.runtime import pick_device


@reporting_memory()
def load(path: PathLike, *, key: PathLike | None = None, device: str = "cpu") -> Model:
    """Open a model for use, as a `torch.nn.Module` in evaluation mode.

    Args:
        path: The model's file.
        key: For a locked model, its authorization key. The module then stamps its own input.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.

    Returns:
        A module from images to logits, which resizes and normalises by itself.

    Example:
        >>> model = ntlguard.load("authorized.safetensors", key="key.json")
        >>> print(model.classes[model(model.preprocess("cat.jpg")[None]).argmax()])
    """
    place = pick_device(device)
    return Model(*open_model(path, key)).to(place).eval()
