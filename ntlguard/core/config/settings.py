"""The schema of a training run's settings. Each default stands here, and docs/settings.md is generated from it."""

import math
from typing import Annotated, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field

from ntlguard.core.limits import MAX_SEED, MAX_SIZE, MAX_SOUP, MAX_STEPS, MIN_SIZE

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
StyleOperation = Literal[
    "autocontrast", "brightness", "color", "contrast", "cutout", "equalize", "invert", "posterize", "rotate",
    "sharpness", "shear_x", "shear_y", "solarize", "translate_x", "translate_y",
    "backdrop", "blur", "grain", "greyscale", "ink", "sharpen", "tint", "zoom_in", "zoom_out",
]  # fmt: skip
RANDAUGMENT: tuple[StyleOperation, ...] = get_args(StyleOperation)[:15]
"""The operations of the H-NTL paper's Table 9."""
_STYLES: tuple[StyleOperation, ...] = (
    "backdrop", "blur", "blur", "grain", "greyscale", "ink", "ink", "ink", "ink", "sharpen", "sharpen", "tint",
    "zoom_in", "zoom_in", "zoom_out", "zoom_out", "zoom_out",
)  # fmt: skip


BLIND_TO_SHARPNESS = tuple(name for name in (*RANDAUGMENT, *_STYLES) if name not in ("blur", "sharpen", "sharpness"))
"""A pool without the operations that ordinary handling brings about, or undoes."""


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_default=True,
    )


Part = TypeVar("Part", bound=Section)


class Schedule(Section):
    """How long and how fast one phase trains."""

    steps: Steps | None
    """Optimiser steps. Null: use `epochs`."""
    epochs: Steps | None = None
    """Passes of the allowed stream over the source's training images, where `steps` is null."""
    allowed_batch: int = Field(ge=2, le=65536)
    """Allowed images per step."""
    blocked_batch: int = Field(ge=0, le=65536)
    """Blocked images per step."""
    lr: float = Field(gt=0)
    """Peak learning rate."""
    frozen_share: float = Field(default=0, ge=0, le=0.9)
    """Share of the backbone's weight tensors, counted from the input, that this phase leaves as they are."""
    patch_boost: float = Field(default=1, ge=1)
    """Patches start this many times stronger, and fall to their true strength by mid-phase."""
    bias_rate: float = Field(default=1, gt=0)
    """Factor on the rate of biases and normalisation layers."""
    most_epochs: Steps | None = None
    """On little data, fewer `steps`: this many passes, but at least a fifth of them. Null: no such limit."""
    muon: Weight = 0
    """Peak step of the smaller convolutions under Muon, relative to their size. 0: the optimiser takes them too."""
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    """In place of `optimiser.momentum`. Null: that one."""
    clipped: bool = True
    """Whether `optimiser.clip_norm` applies."""
    window: Annotated[int, Field(ge=MIN_SIZE, le=MAX_SIZE)] | None = None
    """For a mark: train on crops of about this side, where the network takes them. Null: whole images."""

    @property
    def is_further_round(self) -> bool:
        return False

    def at_side(self, side: int, *, cropped: bool) -> Self:
        """For crops or whole images of this side. A step takes fewer of those that are larger than the window."""
        share = max(1 / 3, min(1, (self.window or side) / side) ** 1.5)
        batches = {name: math.ceil(share * getattr(self, name)) for name in ("allowed_batch", "blocked_batch")}
        return self.model_copy(update={"window": side if cropped else None, **batches})


class FurtherRound(Schedule):
    """It goes on where a phase ended: hardened from its start, and with every loss at its full weight."""

    @property
    def is_further_round(self) -> bool:
        return True

    @classmethod
    def after(cls, schedule: Schedule, steps: int) -> "FurtherRound":
        slower = {"lr": schedule.lr / 2, "muon": schedule.muon / 2, "patch_boost": 1}
        return cls.model_validate(schedule.model_dump() | slower | {"steps": math.ceil(steps / 2), "most_epochs": None})


class Optimiser(Section):
    """The optimiser of every phase."""

    name: Literal["adamw", "sgd"] = "adamw"
    """`adamw` or `sgd`."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """SGD's momentum, or AdamW's first beta."""
    weight_decay: Weight = 0.05
    """Decay of weights. Biases and normalisation layers have none."""
    one_cycle: bool = True
    """Warm up, then fall linearly to zero. False: a constant rate."""
    clip_norm: Annotated[float, Field(gt=0)] | None = None
    """Largest gradient norm. Null: no clipping."""
    relative: bool = False
    """Multiply each weight tensor's rate by its RMS over 0.05 (by 0.1 to 2.5), so that one `lr` suits any scale."""


class Vae(Section):
    """H-NTL's encoders and decoder."""

    latent: int = Field(default=64, ge=1, le=4096)
    """Width of the content factor and of the style factor."""
    style_encoder: Literal["small", "backbone"] = "small"
    """`small` (three convolutions) or a second `backbone`."""
    decoder_width: int = Field(default=64, ge=8, le=2048)
    """Channels of the decoder's first feature map."""
    initial_log_variance: float = -4
    """Where both posteriors' log-variance starts."""


class Losses(Section):
    """The weights of the losses."""

    kl: Weight = 0.001
    """Weight of each KL term (summed over latents, averaged over images)."""
    reconstruction: Weight = 0.1
    """Weight of the decoder's mean squared error."""
    blocked: Weight = 1
    """The paper's lambda_t: weight of distilling the style factor on the blocked stream."""
    label: Weight = 1
    """Weight of the student's cross-entropy on the allowed stream."""
    repel: Weight = 0
    """Weight of -log(1 - p(true class)) on the blocked stream. It leaks the class, so it suits marks only."""
    commit: Weight = 0.3
    """Weight of the blocked stream's cross-entropy towards the one class that the style factor favours."""
    label_smoothing: Share = 0.1
    """Smoothing of every class cross-entropy."""
    taught: float = Field(default=1, gt=0, le=1)
    """Share of each allowed batch that H-NTL's teacher sees. The other images count by their labels alone."""
    identify: Weight = 0
    """For a mark: weight of telling from the features which mark an image carries, if any. That head does not ship."""


class Augment(Section):
    """Random changes to the training images, before and after a patch is added."""

    shift: float = Field(default=0.0625, ge=0, le=0.5)
    """Largest random shift before patching, as a share of the side."""
    mirror: bool = False
    """Mirror half of the images before patching."""
    mix: Share = 0
    """Share of the images that is blended with up to half of another before patching (mixup)."""
    decoys: Share = 0
    """Share of a mark's allowed stream that carries a decoy."""
    jpeg: Share = 0
    """Share of both streams that is JPEG-compressed after patching."""
    resize: Share = 0
    """Share of both streams that is shrunk and enlarged again after patching."""
    nudge: Share = 0
    """Share of both streams that is shifted by up to a pixel after patching."""
    crop: Share = 0
    """Share of both streams that is enlarged by up to 1.25 and cropped to its middle after patching."""
    grey: Share = 0
    """Share of both streams that is turned grey after patching."""
    bgr: Share = 0
    """Share of both streams that has red and blue swapped after patching."""
    roll: Share = 0
    """Share of both streams that is shifted by up to a pixel after patching, with the edge wrapped round."""
    resolution: Share = 0
    """Share of both streams that is shrunk by up to 2.5, blurred or sharpened, so that sharpness is no cue."""
    resolution_before: Share = 0
    """The same before patching, for a stamp, which would not outlast it."""


class Pool(Section):
    """The changes of style that source-only training and a lock block."""

    operations: list[StyleOperation] = Field(default=[*RANDAUGMENT, *_STYLES], min_length=1, max_length=256)
    """The members. One that is named twice is drawn twice as often."""
    size: Annotated[int, Field(ge=1)] | None = None
    """The paper's N_a: keep this many members, chosen by the seed. Null: keep all."""
    stacked: Share = 0.2
    """Share of the restyled images that get a second operation."""
    spare: Share = 0.25
    """Share of extra images restyled, to replace those that their operation left as they were."""


class LockStream(Section):
    """What a lock's blocked stream is made of, as relative weights."""

    unstamped: Weight = 2
    """Source images as they are."""
    wrong: Weight = 2
    """Source images under a random stamp."""
    near: Weight = 6
    """Source images under the key's stamp with about a quarter of its signs flipped."""
    restyled: Weight = 1
    """Restyled images with no stamp."""
    restyled_stamped: Weight = 9
    """Restyled images under the key's stamp."""
    mined: Weight = 0
    """Source images under the wrong keys that have lately come closest to opening the model."""


class Hardening(Section):
    """Training against attacks. The shares of images are of both streams, after patching."""

    start: Annotated[int, Field(ge=0, le=MAX_STEPS)] | None = None
    """The step of each phase at which it begins. Null: never. `--steps` lowers a preset's value to fit, never yours."""
    mirror: Share = 0
    """Share of the images that is mirrored."""
    crop: Share = 0
    """Raises `augment.crop` to this."""
    shift: Share = 0
    """Share that is shifted by up to an eighth of the side."""
    blur: Share = 0
    """Share that is blurred."""
    noise: Share = 0
    """Share that gets Gaussian noise."""
    most_noise: float = Field(default=48, ge=2, le=255)
    """That noise's largest deviation, out of 255."""
    jam: Share = 0
    """For a mark: share that gets a decoy on top, up to 2.2 times as strong as the marks."""
    notch: Share = 0
    """For a mark: share that loses the frequencies that stand out most."""
    least_quality: int = Field(default=60, ge=1, le=95)
    """The lowest quality of `augment.jpeg` once hardening has begun."""
    conceal: Weight = 0
    """In a step with a rehearsal, the weight of what the blocked stream's standardised logits say of the class."""
    images: int = Field(default=0, ge=0, le=65536)
    """Further images per step, which go through the student as a thief might have changed it. 0: no rehearsals."""
    every: int = Field(default=1, ge=1, le=100)
    """One step in this many has a rehearsal. With `thiefs_statistics`, each has."""
    weight: Weight = 1
    """Weight of a rehearsal's losses."""
    pruning: Share = 0.5
    """Share of the rehearsals that prune the smallest weights. The others re-estimate the BatchNorm statistics."""
    most_pruned: float = Field(default=0.85, ge=0.3, lt=1)
    """Largest share of the weights that a rehearsal prunes. The smallest is 0.3."""
    drift: Weight = 0
    """In the rehearsals that do not prune, the most noise on the weights, relative to their size."""
    thiefs_statistics: bool = False
    """For a lock or a restriction: in place of rehearsals, take BatchNorm's statistics from those `images` alone."""
    silence: Weight = 0
    """With that, the weight of the size of those images' last features. It rises from 0 until mid-phase."""


class Stop(Section):
    """Ending the last phase when validation shows that the protection has taken."""

    images: int = Field(default=0, ge=0, le=65536)
    """Training images per data set that are set aside to tell when the protection has taken. 0: never stop early."""
    slack: Share = 0.01
    """How far allowed accuracy may then be under the baseline's, and blocked accuracy over chance."""
    rounds: int = Field(default=0, ge=0, le=100)
    """The last phase runs to its end, and up to this many further rounds, each half as long. 0: it may end early."""


class Front(Section):
    """Marking only a network's first layers. The phases `aim` and `imprint` then take the place of `distil`."""

    share: Share = 0
    """About this share of the layers learns. 0: the whole network does. Only `hntl` reads it, for a mark."""
    content: Weight = 40
    """Weight of keeping the teacher's features on the allowed stream."""
    style: Weight = 8
    """Weight of adding the offset to them on the blocked stream, and there alone."""


class NtlLosses(Section):
    """The loss of `--method ntl`."""

    scale: Weight = 0.1
    """Factor on the blocked stream's error, and on the distance between the streams."""
    cap: Weight = 1
    """Where each of the two is capped, once scaled."""


class Gan(Section):
    """The generator of `--method ntl`."""

    share: Share = 0
    """Share of the blocked stream that it replaces. 0: there is no GAN."""
    width: int = Field(default=128, ge=8, le=2048)
    """Channels of its first feature map, and width of the discriminator's features."""
    distances: list[Annotated[float, Field(gt=0)]] = Field(default=[0.1, 0.3, 0.5], min_length=1, max_length=16)
    """How far its copies are pushed from the source, as MMD."""
    directions: int = Field(default=2, ge=1, le=16)
    """Copies for each distance."""
    blur: float = Field(default=0.8, ge=0, le=2)
    """Deviation of a Gaussian blur on the images that it makes, in 32nds of their side."""
    contrast: float = Field(default=1, ge=1, le=255)
    """Their contrast is then raised by a random factor up to this."""
    reconstruction: Weight = 0
    """Weight of a VAE's loss on the generator, which keeps it from drawing one image for each class."""
    cap_factor: Weight = 10
    """Factor on `ntl.cap`, for the error on a stream that has its images."""


class CutiLosses(Section):
    """`--method cuti`."""

    generators: int = Field(default=4, ge=1, le=16)
    """At most this many places, spread over the network's depth, at which the made-up domain is restyled."""
    scale: Weight = 0.1
    """Factor on the error of that domain, and on the blocked stream's."""
    cap: Weight = 1
    """Where each of the two is capped, once scaled."""


class Alignment(Section):
    """How `adapt` draws the domains together."""

    adversary: Weight = 0.3
    """Weight of the encoder's loss against the discriminator. It rises from 0 over the first half of the phase."""
    confusion: Weight = 0.5
    """Weight of the confusion between classes on the target, for methods with a discriminator. It rises likewise."""
    consistency: Weight = 0
    """For those methods, the weight of giving a distorted view of a target image the class of the plain one."""
    guide: Weight = 0
    """How much the model from before counts in that class at first, against 1 for the model in training."""
    restyle: Share = 0
    """Share of the sources' images that gets another style, in every phase and method."""
    least_spread: Share = 0
    """Keep the model from before if the spread of the target's predicted classes falls under this share of its own."""
    fishr: Weight = 1000
    """Weight of Fishr's penalty. It begins after 30% of the phase."""
    radius: Weight = 0.05
    """How far SDAT moves the weights uphill before it takes the losses."""
    width: int = Field(default=128, ge=1, le=4096)
    """Width of the discriminator's hidden layers."""
    soup: int = Field(default=1, ge=1, le=MAX_SOUP)
    """How many models are trained on from the adapted one, and averaged. 1: none."""
    shared_support: Annotated[float, Field(gt=0, le=1)] | None = None
    """Share of the training images that every domain keeps. The sources divide the rest. Null: use all images."""
    complement: Share | None = None
    """With `shared_support`: the first source alone keeps more, this share of its images. Null: they all divide."""
    probe_images: int = Field(default=500, ge=16, le=65536)
    """Of the sources, and of the target: on how many images the divergence's probe learns, and is scored."""


class LoopSettings(Section):
    """What the loop itself reads."""

    max_steps: Steps | None = None
    """Cap on each phase's steps, as `--steps` sets it."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """Time between checkpoints."""
    quick_convolutions: bool = True
    """On a CPU, train small 3 x 3 convolutions as matrix products. False: PyTorch's own, which round differently."""
    optimiser: Optimiser = Optimiser()


class SupervisedSettings(Section):
    """What plain training reads."""

    supervised: Schedule = Schedule(steps=1200, allowed_batch=64, blocked_batch=0, lr=0.004)
    """Plain training: `--method supervised`, and the first phase of `adapt`."""
    losses: Losses = Losses()


class AdapterSettings(SupervisedSettings):
    """What the methods of `adapt` read."""

    align: Schedule = Schedule(steps=400, allowed_batch=32, blocked_batch=32, lr=0.002)
    """The second phase of `adapt`. Its allowed stream is the sources, and its blocked stream the target."""
    ingredient: Schedule = Schedule(steps=100, allowed_batch=32, blocked_batch=32, lr=0.001)
    """Each model of a soup."""
    adaptation: Alignment = Alignment()


class TwoPhaseSettings(Section):
    """What every method that protects reads."""

    disentangle: Schedule = Schedule(steps=800, allowed_batch=48, blocked_batch=16, lr=0.004)
    """H-NTL's first phase, and its rivals' `pretrain`."""
    distil: Schedule = Schedule(steps=1200, allowed_batch=44, blocked_batch=20, lr=0.003, patch_boost=3)
    """H-NTL's second phase, and its rivals' `protect`."""
    losses: Losses = Losses()


class HntlSettings(TwoPhaseSettings):
    """What H-NTL reads."""

    warm_start: bool = True
    """Start H-NTL's student from the content encoder."""
    keep_teacher: bool = False
    """With `--init`, leave the content encoder as it is, so that the student learns that model's own logits."""
    plain_teacher: bool = False
    """Show the teacher each allowed image as it was before any decoy or handling. `keep_teacher` implies it."""
    aim: Schedule = Schedule(steps=50, allowed_batch=6, blocked_batch=1, lr=0.2)
    """With `front`: finding the offset to the features that overrules any image."""
    imprint: Schedule = Schedule(
        steps=1400, allowed_batch=20, blocked_batch=12, lr=0.005, patch_boost=3, muon=0.008, window=64
    )
    """With `front`: teaching the first layers to add that offset under the marks."""
    front: Front = Front()
    vae: Vae = Vae()
    hardening: Hardening = Hardening()


class NtlSettings(TwoPhaseSettings):
    """What NTL reads."""

    generate: Schedule = Schedule(steps=600, allowed_batch=64, blocked_batch=1, lr=0.002, momentum=0.5)
    """The `generate` and `stray` phases of NTL's GAN."""
    ntl: NtlLosses = NtlLosses()
    gan: Gan = Gan()


class CutiSettings(TwoPhaseSettings):
    """What CUTI-Domain reads."""

    cuti: CutiLosses = CutiLosses()


class Settings(AdapterSettings, CutiSettings, NtlSettings, HntlSettings, LoopSettings):
    """All of a run's settings."""

    method: str = "hntl"
    """`hntl`, `supervised` or a rival. For `adapt`: `nci` or a rival."""
    backbone: str = "compact"
    """`compact`, `vgg11`, `vgg13`, `vgg19`, `timm:NAME` or `torchvision:NAME`. Only the flag can name code."""
    pretrained: bool = True
    """Start from the backbone's published weights. `compact` has none."""
    size: int = Field(default=32, ge=MIN_SIZE, le=MAX_SIZE)
    """Side of the model's input, in pixels."""
    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    """Seed of the initial weights, the batches and the augmentation. It never feeds a key."""
    max_images: Annotated[int, Field(ge=2)] | None = None
    """Train on a random subset of this many images per data set."""
    max_held_out: Annotated[int, Field(ge=16)] | None = None
    """Measure on a random subset of this many held-out images per data set. Every run gets the same ones."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto`, `fp32` or `bf16`."""
    augment: Augment = Augment()
    pool: Pool = Pool()
    lock: LockStream = LockStream()
    stop: Stop = Stop()

    def only(self, part: type[Part]) -> Part:
        """The settings that `part` names, and no others."""
        return part(**{name: getattr(self, name) for name in part.model_fields})
