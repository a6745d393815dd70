"""What `ntlguard.load` returns."""

import torch
from PIL import Image
from torch import Tensor, nn

from ntlguard.core.errors import InputError
from ntlguard.core.files import PathLike, as_path
from ntlguard.data.framing import fit, frame, with_margin
from ntlguard.data.geometry import quantise
from ntlguard.data.images import KINDS, UnreadableImage, as_rgb, decode
from ntlguard.models.classifier import Classifier, Normalise
from ntlguard.vault.keys.patterns import add_patch

# Resizing filters overshoot a little. Normalised input overshoots by far more.
_FLOAT_RANGE = (-0.3, 1.3)


class Model(nn.Module):
    """Maps a batch of images to logits. It resizes, stamps and normalises by itself.

    Attributes:
        classes: The class names, in the order of the logits.
        preprocessing: The input's `size`, `interpolation`, `resize`, `keep_aspect`, `mean` and `std`.
        network: The bare network, which takes normalised images.
    """

    stamp: Tensor | None

    def __init__(self, classifier: Classifier, stamp: Tensor | None) -> None:
        super().__init__()
        self.network = classifier.network
        self._wiring = classifier.wiring
        self.normalise = Normalise(classifier.spec.preprocessing)
        self.classes = list(classifier.spec.classes)
        self.preprocessing = classifier.spec.preprocessing
        # Not persistent, so that a saved state_dict holds nothing of the key.
        self.register_buffer("stamp", stamp, persistent=False)

    def preprocess(self, image: Image.Image | PathLike) -> Tensor:
        """A Pillow image or an image file as a tensor from 0 to 1. It can serve as a data set's transform."""
        try:
            pixels = as_rgb(image) if isinstance(image, Image.Image) else decode(as_path(image))
        except UnreadableImage as error:
            raise InputError(f"Cannot read {image} ({error}).", f"Give a {KINDS} file.") from None
        view = torch.from_numpy(fit(pixels, self.preprocessing)).permute(2, 0, 1) / 255
        return with_margin(view, self.preprocessing).contiguous()

    def forward(self, images: Tensor) -> Tensor:
        """`images` is N x 3 x H x W, or N x 1 x H x W: uint8, or floats from 0 to 1. Do not normalise them."""
        if images.ndim != 4 or images.shape[1] not in (1, 3):
            raise InputError(
                f"images: the shape is {tuple(images.shape)}.",
                "Give a batch, N x 3 x H x W, as in model.preprocess(image)[None].",
            )
        pixels = images.float()
        if images.is_floating_point():
            if not (pixels.clamp(*_FLOAT_RANGE) == pixels).all():
                raise InputError("images: floats must lie from 0 to 1.", "Do not normalise them: the model does.")
            pixels = quantise(255 * pixels)
        pixels = frame(pixels, self.preprocessing).expand(-1, 3, -1, -1)
        if self.stamp is not None:
            pixels = add_patch(pixels, self.stamp)
        inputs = self.normalise(pixels).to(self.normalise.mean.dtype)
        return self._wiring.by_class(self.network, inputs.contiguous(memory_format=torch.channels_last))
