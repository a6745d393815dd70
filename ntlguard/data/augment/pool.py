"""The style-intervention pool: changes of style that leave the content alone."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ntlguard.core.config.settings import Pool
from ntlguard.data.augment import randaugment, styles
from ntlguard.data.augment.handling import on_share
from ntlguard.data.geometry import quantise


@dataclass(frozen=True)
class Operation:
    apply: Callable[[Tensor, Tensor], Tensor]
    span: tuple[float, float]
    other_span: tuple[float, float] | None = None
    """Taken for half of the images. The amounts between the two spans would change too little."""

    def __call__(self, images: Tensor) -> Tensor:
        position, coin = torch.rand(2, len(images), device=images.device)
        first, second = (low + (high - low) * position for low, high in (self.span, self.other_span or self.span))
        return quantise(self.apply(images, torch.where(coin < 0.5, first, second)))


OPERATIONS = {
    "autocontrast": Operation(randaugment.autocontrast, (0.7, 1)),
    "brightness": Operation(randaugment.brightness, (0.15, 0.5), (1.8, 2.5)),
    "color": Operation(randaugment.color, (0, 0.2), (2.5, 4)),
    "contrast": Operation(randaugment.contrast, (0.15, 0.5), (1.8, 3)),
    "cutout": Operation(randaugment.cutout, (0.25, 0.5)),
    "equalize": Operation(randaugment.equalize, (0.7, 1)),
    "invert": Operation(randaugment.invert, (0.7, 1)),
    "posterize": Operation(randaugment.posterize, (2, 5)),
    "rotate": Operation(randaugment.rotate, (-30, -10), (10, 30)),
    "sharpness": Operation(randaugment.sharpness, (0, 0.2), (3, 6)),
    "shear_x": Operation(randaugment.shear_x, (-0.3, -0.15), (0.15, 0.3)),
    "shear_y": Operation(randaugment.shear_y, (-0.3, -0.15), (0.15, 0.3)),
    "solarize": Operation(randaugment.solarize, (32, 192)),
    "translate_x": Operation(randaugment.translate_x, (-0.3, -0.1), (0.1, 0.3)),
    "translate_y": Operation(randaugment.translate_y, (-0.3, -0.1), (0.1, 0.3)),
    "backdrop": Operation(styles.backdrop, (60, 255)),
    "blur": Operation(styles.blur, (0.8, 1.6)),
    "grain": Operation(styles.grain, (4, 12)),
    "greyscale": Operation(styles.greyscale, (1, 1)),
    "ink": Operation(styles.ink, (0.7, 3)),
    "sharpen": Operation(styles.sharpen, (2, 6)),
    "tint": Operation(styles.tint, (0.5, 1)),
    "zoom_in": Operation(styles.zoom_in, (1.25, 1.6)),
    "zoom_out": Operation(styles.zoom_out, (1.4, 2)),
}


class StylePool:
    """The paper's pool A. Its members are drawn once per run, and each image's operation afresh on every call."""

    def __init__(self, settings: Pool) -> None:
        members: list[str] = list(settings.operations)
        if settings.size is not None:
            members = [members[index] for index in torch.randperm(len(members))[: settings.size].tolist()]
        self.members = members
        self._stacked = settings.stacked

    def __call__(self, images: Tensor) -> Tensor:
        return on_share(self._once(images), self._stacked, self._once)

    def alike(self, images: Tensor) -> Tensor:
        """All under one member."""
        return OPERATIONS[self.members[int(torch.randint(len(self.members), ()))]](images)

    def _once(self, images: Tensor) -> Tensor:
        # Only the counts are drawn on the host, so a GPU never has to report back.
        counts = torch.randint(len(self.members), (len(images),)).bincount(minlength=len(self.members)).tolist()
        order = torch.randperm(len(images), device=images.device)
        groups = zip(self.members, images[order].split(counts), strict=True)
        restyled = torch.cat([OPERATIONS[name](group) for name, group in groups if len(group)])
        return restyled[order.argsort()]
