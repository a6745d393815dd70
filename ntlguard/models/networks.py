"""The networks that ntlguard defines itself. Their tensor names are part of the model format."""

from torch import Tensor, nn

VGG_STAGES = {"vgg11": (1, 1, 2, 2, 2), "vgg13": (2, 2, 2, 2, 2), "vgg19": (2, 2, 4, 4, 4)}
VGG_STRIDE = 32


def conv_block(inputs: int, outputs: int, *, pool: bool = False, stride: int = 1) -> nn.Sequential:
    # Pooling comes first, so that normalisation and activation see a quarter of the values.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.MaxPool2d(2) if pool else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Compact(nn.Module):
    """Five convolutions: enough for digits, and quick on a CPU."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            conv_block(3, 32, pool=True),
            conv_block(32, 64),
            conv_block(64, 64, pool=True),
            conv_block(64, 128),
            conv_block(128, 128, pool=True),
        )
        self.classifier = nn.Linear(128, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images).mean((2, 3)))


class Vgg(nn.Module):
    """The student of the H-NTL paper's Table 8. `features` is numbered as in the published ImageNet weights."""

    def __init__(self, name: str, classes: int, size: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        inputs = 3
        for convolutions, width in zip(VGG_STAGES[name], (64, 128, 256, 512, 512), strict=True):
            for _ in range(convolutions):
                convolution = nn.Conv2d(inputs, width, 3, padding=1)
                # PyTorch's default lets the signal die out in a deep stack without normalisation.
                nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
                self.features.extend([convolution, nn.ReLU(inplace=True)])
                inputs = width
            self.features.append(nn.MaxPool2d(2))
        self.classifier = nn.Sequential(
            nn.Linear(512 * (size // VGG_STRIDE) ** 2, 256),
            nn.ReLU(inplace=True),
            nn.Dropout(),
            nn.Linear(256, 256),
            nn.ReLU(inplace=True),
            nn.Dropout(),
            nn.Linear(256, classes),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images).flatten(1))
