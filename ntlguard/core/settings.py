"""The schema of a training run's settings. The values live in recipe_files/*.yaml."""

from typing import Annotated, Literal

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


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Schedule(Section):
    """How long and how fast one phase trains."""

    steps: Steps | None
    """Optimiser steps. Null: use `epochs`."""
    epochs: Steps | None
    """Passes of the allowed stream over the source's training images, where `steps` is null."""
    allowed_batch: int = Field(ge=2, le=65536)
    """Allowed images per step."""
    blocked_batch: int = Field(ge=0, le=65536)
    """Blocked images per step."""
    lr: float = Field(gt=0)
    """Peak learning rate."""
    frozen_share: float = Field(ge=0, le=0.9)
    """Share of the backbone's weight tensors, counted from the input, that this phase leaves as they are."""
    patch_boost: float = Field(ge=1)
    """Patches start this many times stronger, and fall to their true strength by mid-phase."""
    bias_rate: float = Field(default=1, gt=0)
    """Factor on the rate of biases and normalisation layers."""


class Optimiser(Section):
    name: Literal["adamw", "sgd"]
    """`adamw` or `sgd`."""
    momentum: float = Field(ge=0, lt=1)
    """SGD's momentum, or AdamW's first beta."""
    weight_decay: Weight
    """Decay of weights; biases and normalisation layers have none."""
    one_cycle: bool
    """Warm up, then fall linearly to zero. False: a constant rate."""
    clip_norm: Annotated[float, Field(gt=0)] | None
    """Largest gradient norm. Null: no clipping."""
    relative: bool
    """Scale each weight tensor's rate by its size, so that one `lr` suits networks whose weights are small or large."""


class Vae(Section):
    latent: int = Field(ge=1, le=4096)
    """Width of the content factor and of the style factor."""
    style_encoder: Literal["small", "backbone"]
    """`small` (three convolutions) or a second `backbone`."""
    decoder_width: int = Field(ge=8, le=2048)
    """Channels of the decoder's first feature map."""
    initial_log_variance: float
    """Where both posteriors' log-variance starts."""


class Losses(Section):
    kl: Weight
    """Weight of each KL term (summed over latents, averaged over images)."""
    reconstruction: Weight
    """Weight of the decoder's mean squared error."""
    blocked: Weight
    """The paper's lambda_t: weight of distilling the style factor on the blocked stream."""
    label: Weight
    """Weight of the student's cross-entropy on the allowed stream."""
    repel: Weight
    """Weight of -log(1 - p(true class)) on the blocked stream. It leaks the class, so it suits marks only."""
    commit: Weight
    """Weight of the blocked stream's cross-entropy towards the one class that the style factor favours."""
    label_smoothing: Share
    """Smoothing of every class cross-entropy."""


class Augment(Section):
    shift: float = Field(ge=0, le=0.5)
    """Largest random shift before patching, as a share of the side."""
    mirror: bool
    """Mirror half of the images before patching."""
    decoys: Share
    """Share of the allowed stream that carries a decoy, in the ownership task."""
    jpeg: Share
    """Share of both streams that is JPEG-compressed after patching."""
    resize: Share
    """Share of both streams that is shrunk and enlarged again after patching."""
    nudge: Share
    """Share of both streams that is shifted by up to a pixel after patching."""
    crop: Share
    """Share of both streams that is enlarged and cropped to its middle after patching."""


class Pool(Section):
    """The style interventions of source-only training and of a lock."""

    operations: list[StyleOperation] = Field(min_length=1, max_length=256)
    """The members. One that is named twice is drawn twice as often."""
    size: Annotated[int, Field(ge=1)] | None
    """The paper's N_a: keep this many members, chosen by the seed. Null: keep all."""
    stacked: Share
    """Share of the restyled images that get a second operation."""
    spare: Share
    """Share of extra images restyled, to replace those that their operation left as they were."""


class Lock(Section):
    """What a lock's blocked stream is made of, as weights."""

    unstamped: Weight
    """Source images as they are."""
    wrong: Weight
    """Source images under a random stamp."""
    near: Weight
    """Source images under the key's stamp with about a quarter of its signs flipped."""
    restyled: Weight
    """Restyled images with no stamp."""
    restyled_stamped: Weight
    """Restyled images under the key's stamp."""


class Hardening(Section):
    """Training against attacks. The shares of images are of both streams, after patching."""

    start: Annotated[int, Field(ge=0, le=MAX_STEPS)] | None
    """The step of each phase at which it begins: a protection has to take first. Null: never."""
    mirror: Share
    """Share of the images that is mirrored."""
    crop: Share
    """Raises `augment.crop` to this."""
    shift: Share
    """Share that is shifted by up to an eighth of the side."""
    blur: Share
    """Share that is blurred."""
    noise: Share
    """Share that gets Gaussian noise."""
    most_noise: float = Field(ge=2, le=255)
    """Its largest deviation, out of 255."""
    least_quality: int = Field(ge=1, le=95)
    """The lowest quality of `augment.jpeg`, which is otherwise 60."""
    conceal: Weight
    """Weight of what the blocked stream's logits still say of the class, once each is standardised."""
    images: int = Field(ge=0, le=65536)
    """Further images per step, for a rehearsal: they go through the student as a thief might have changed it."""
    weight: Weight
    """Weight of a rehearsal's losses."""
    pruning: Share
    """Share of the rehearsals that prune the smallest weights. The others re-estimate the BatchNorm statistics."""
    most_pruned: float = Field(ge=0.3, lt=1)
    """Largest share of the weights that one of them prunes."""
    drift: Weight
    """In the rehearsals that do not prune, the most noise on the weights, relative to their size."""
    thiefs_statistics: bool
    """For a lock or a restriction: do not rehearse, but normalise every step by the statistics of those `images`."""
    silence: Weight
    """With that, the weight of the mean size of those images' last features."""


class Stop(Section):
    """Ending the last phase early."""

    images: int = Field(ge=0, le=65536)
    """Training images per data set that are set aside to tell when the protection has taken. 0: never stop early."""
    slack: Share
    """How far allowed accuracy may then be under the baseline's, and blocked accuracy over chance."""


class Ntl(Section):
    scale: Weight
    """Factor on the blocked stream's error, and on the distance between the streams."""
    cap: Weight
    """Where each of the two is capped, once scaled."""


class Gan(Section):
    """The generator of `ntl`."""

    share: Share
    """Share of the blocked stream that it replaces. 0: there is no GAN."""
    width: int = Field(ge=8, le=2048)
    """Channels of its first feature map, and width of the discriminator's features."""
    distances: list[Annotated[float, Field(gt=0)]] = Field(min_length=1, max_length=16)
    """How far its copies are pushed from the source, as MMD."""
    directions: int = Field(ge=1, le=16)
    """Copies for each distance."""


class Adaptation(Section):
    adversary: Weight
    """Weight of the encoder's loss against the discriminator. It rises from 0 over the first half of the phase."""
    confusion: Weight
    """Weight of the confusion between classes on the target, for `nci` and `dann`. It rises likewise."""
    width: int = Field(ge=1, le=4096)
    """Width of the discriminator's hidden layers."""
    soup: int = Field(ge=1, le=MAX_SOUP)
    """How many models are trained on from the adapted one, and averaged. 1: none."""
    shared_support: Annotated[float, Field(gt=0, le=1)] | None
    """Share of the training images that every domain keeps. The sources divide the rest. Null: use all images."""


class Pace(Section):
    """What the loop itself reads."""

    max_steps: Steps | None
    """Cap on each phase's steps."""
    checkpoint_seconds: float = Field(ge=0)
    """Time between checkpoints."""
    optimiser: Optimiser


class Settings(Pace):
    method: str
    """A name in `ntlguard.methods.METHODS`, or for `adapt` in `ADAPTERS`."""
    backbone: str
    """`compact`, `vgg11`, `vgg13`, `vgg19`, `timm:NAME` or `torchvision:NAME`."""
    pretrained: bool
    """Start from the backbone's published weights. `compact` has none."""
    size: int = Field(ge=MIN_SIZE, le=MAX_SIZE)
    """Side of the model's input, in pixels."""
    seed: int = Field(ge=0, le=MAX_SEED)
    """Seed of the initial weights, the batches and the augmentation. It never feeds a key."""
    max_images: Annotated[int, Field(ge=2)] | None
    """Train on a random subset of this many images per data set."""
    max_held_out: Annotated[int, Field(ge=16)] | None
    """Measure on a random subset of this many held-out images per data set."""
    precision: Literal["auto", "fp32", "bf16"]
    """`auto`, `fp32` or `bf16`."""
    warm_start: bool
    """Start the student from the content encoder."""
    disentangle: Schedule
    distil: Schedule
    supervised: Schedule
    align: Schedule
    ingredient: Schedule
    generate: Schedule
    vae: Vae
    losses: Losses
    augment: Augment
    pool: Pool
    lock: Lock
    hardening: Hardening
    stop: Stop
    ntl: Ntl
    gan: Gan
    adaptation: Adaptation
