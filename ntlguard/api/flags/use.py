"""The flags of the commands that run or show a model."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from ntlguard.api.flags import Flag
from ntlguard.api.flags.shared import BackboneFlag, DataFlag, DeviceFlag, ImagesArgument, ModelArgument, ModelFlags
from ntlguard.core.files import PathLike

if TYPE_CHECKING:
    from ntlguard.formats.locate import ModelLike


@dataclass(frozen=True)
class LoadFlags(ModelFlags):
    """Open a model for use."""

    path: Annotated["ModelLike", Flag("MODEL", "A file, a timm or transformers folder, or a Hub id.")]
    _: KW_ONLY
    key: Annotated[PathLike | None, Flag("FILE", "The authorization key of a locked model.")] = None
    device: DeviceFlag = "cpu"
    identity: Annotated[
        PathLike | None, Flag("FILE", "For a sealed copy: your age or SSH secret key, as a file or as text.")
    ] = None


@dataclass(frozen=True)
class EvaluateFlags(ModelFlags):
    """Measure a model's accuracy on a data set's held-out images."""

    model: ModelArgument
    _: KW_ONLY
    data: DataFlag = None
    key: Annotated[PathLike | None, Flag("FILE", "Add this key's stamp or marks first.")] = None
    device: DeviceFlag = "auto"


@dataclass(frozen=True)
class PredictFlags(ModelFlags):
    """Label image files."""

    model: ModelArgument
    images: ImagesArgument
    _: KW_ONLY
    key: Annotated[
        PathLike | None, Flag("FILE", "Stamp the images with this key. Omit it if they are stamped already.")
    ] = None
    device: DeviceFlag = "auto"


@dataclass(frozen=True)
class StampFlags:
    """Stamp images, so that a locked model works on them."""

    images: ImagesArgument
    _: KW_ONLY
    key: Annotated[PathLike, Flag("FILE", "The authorization key.")]
    out: Annotated[PathLike, Flag("DIR", "Where to write the PNG files. It must be outside the input.")]
    model: Annotated[
        "ModelLike | None", Flag("FILE", "The locked model. Needed if it resizes and crops in its own way.")
    ] = None
    force: Annotated[bool, Flag("", "Replace earlier outputs. An input is never replaced.")] = False


@dataclass(frozen=True)
class ExportFlags(ModelFlags):
    """Write a model in a format that runs without ntlguard."""

    model: ModelArgument
    _: KW_ONLY
    format: Annotated[str, Flag("NAME", "onnx, timm or transformers. Or stamp, for a lock's stamp.")]
    out: Annotated[PathLike, Flag("PATH", "An .onnx file, a folder, or for a stamp also an .npy file.")]
    force: Annotated[bool, Flag("", "Replace an earlier export.")] = False
    key: Annotated[
        PathLike | None, Flag("FILE", "For a stamp, the authorization key. Default: the one beside MODEL.")
    ] = None


@dataclass(frozen=True)
class InspectFlags:
    """Say what a model, a key or a claim is, and draw a run's diagnostics."""

    file: Annotated[PathLike, Flag("FILE", "A model, a key or a claim.", argument=True)]
    _: KW_ONLY
    pictures: Annotated[bool, Flag("", "Draw a run's diagnostics (the default).")] = True
    data: DataFlag = None
    target: Annotated[PathLike | None, Flag("DATA", "The blocked domain. Default: the run's own.")] = None
    out: Annotated[PathLike | None, Flag("DIR", "Where pictures go. Default: the private folder.")] = None
    force: Annotated[bool, Flag("", "Replace the pictures in --out.")] = False
    device: DeviceFlag = "auto"
    backbone: BackboneFlag = None
