"""Networks that are no classifiers, such as detectors and embedders. They are built only to measure a mark's cost."""

import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import nn

from ntlguard.core.errors import InputError
from ntlguard.core.limits import MAX_SIZE
from ntlguard.core.progress import muted
from ntlguard.core.spec import Preprocessing
from ntlguard.formats.base import ModelFormat
from ntlguard.formats.pickled_objects import as_plain, attribute
from ntlguard.formats.pytorch import ModuleInMemory, PyTorchFile
from ntlguard.formats.refusals import reading
from ntlguard.formats.tensors import Tensors
from ntlguard.models.code import HOW_TO_NAME, OWN_CODE, Code
from ntlguard.models.description import ModelOverrides
from ntlguard.models.fitting import fit_to
from ntlguard.models.sources import source_of
from ntlguard.models.sources.base import config_in
from ntlguard.models.sources.timm_folder import read_timm_folder
from ntlguard.models.sources.transformers import headless_in

FROM_0_TO_1 = ModelOverrides(mean=(0, 0, 0), std=(1, 1, 1))
_USUAL = ModelOverrides(size=224)
_YOLO_MODELS = ("DetectionModel", "SegmentationModel", "PoseModel")
_ACTIVATION = re.compile(r"(torch\.)?nn\.[A-Z]\w*\([\d., ]*\)")


class Headless(NamedTuple):
    build: Callable[[Tensors], nn.Module]
    """From the file's tensors."""
    preprocessing: Preprocessing


def declared_headless(stored: ModelFormat, flags: ModelOverrides) -> Headless | None:
    """One whose own files say that it is no classifier."""
    if flags.backbone:
        return None
    if isinstance(stored, PyTorchFile):
        return _ultralytics(stored, flags)
    config = config_in(stored.path) if stored.path.is_dir() else {}
    if "architecture" in config and config.get("num_classes") == 0:
        return described_headless(stored, flags.over(read_timm_folder(stored.path, config).described))
    if found := headless_in(stored.path, config):
        return Headless(found[0], flags.over(found[1]).preprocessing())
    return None


def described_headless(stored: ModelFormat, flags: ModelOverrides) -> Headless:
    """A module, or what `--backbone` builds with no classes."""
    if isinstance(stored, ModuleInMemory) and flags.backbone is None:
        flags = ModelOverrides(backbone=OWN_CODE, code=Code.of(stored.module)).over(flags)
    if flags.backbone is None:
        raise InputError(f"{stored.path}: its architecture is unknown.", HOW_TO_NAME)
    source = source_of(flags.backbone)
    said = flags.over(source.published(flags.backbone, "--backbone")).over(_USUAL)
    said = said.over(FROM_0_TO_1) if said.code else said
    with torch.random.fork_rng([]):
        network = source.given(said).build(flags.backbone, len(said.classes or ()), min(said.shape), "--backbone")
    return Headless(partial(_loaded, network, stored.path), said.preprocessing())


def _loaded(network: nn.Module, path: Path, tensors: Tensors) -> nn.Module:
    if misfits := (fitted := fit_to(network, tensors)).misfits(network):
        raise InputError(f"{path}: its weights do not fit the network ({misfits[0]}).", HOW_TO_NAME)
    network.load_state_dict(fitted.tensors, strict=False)
    return network


def _ultralytics(stored: PyTorchFile, flags: ModelOverrides) -> Headless | None:
    """It is built from the list of layers in its checkpoint, which is never loaded as a pickle."""
    whole = stored.checkpoint.value
    saved: Any = attribute(whole, "model") or attribute(whole, "ema")
    if not hasattr(saved, "kind") or saved.kind.module != "ultralytics.nn.tasks" or saved.kind.name not in _YOLO_MODELS:
        return None
    open_image = Image.open
    try:
        with redirect_stdout(sys.stderr):  # stdout holds only the result.
            from ultralytics.nn import modules, tasks
    except ImportError as error:
        raise InputError(
            f"{stored.path}: running it needs ultralytics, which this Python lacks.", "Run: pip install ultralytics"
        ) from error
    Image.open = open_image  # The library puts in one that installs a package when it meets a damaged image.
    with reading(stored.path), torch.random.fork_rng([]), muted("ultralytics"):
        layout = as_plain(attribute(saved, "yaml"))
        # The library evaluates the activation, and calls whatever a layer names.
        names = {layer[2] for layer in layout["backbone"] + layout["head"]} - (set(modules.__all__) - {"TorchVision"})
        others = [name for name in names if not _ACTIVATION.fullmatch(f"{name}()")]
        if others or not _ACTIVATION.fullmatch(layout.get("activation") or "nn.SiLU()"):
            raise InputError(f"{stored.path}: it has layers that are not Ultralytics' own.", HOW_TO_NAME)
        network = getattr(tasks, saved.kind.name)(layout, verbose=False)
    size = attribute(whole, "train_args", "imgsz")
    own = ModelOverrides(size=min(size, MAX_SIZE) if isinstance(size, int) else MAX_SIZE).over(FROM_0_TO_1)
    return Headless(partial(_loaded, network, stored.path), flags.over(own).preprocessing())
