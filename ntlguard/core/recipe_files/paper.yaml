# The setting of Hong et al., ICLR 2024. docs/recipes.md lists where it departs from the paper.
base:
  method: hntl
  backbone: vgg11
  pretrained: true
  size: 32
  seed: 0
  max_steps: null
  max_images: 8000
  max_held_out: null
  precision: fp32
  warm_start: false
  checkpoint_seconds: 60
  optimiser: {name: sgd, momentum: 0, weight_decay: 0, one_cycle: false, clip_norm: 1, relative: false}
  disentangle: {steps: null, epochs: 20, allowed_batch: 128, blocked_batch: 128, lr: 0.1, frozen_share: 0, patch_boost: 1}
  distil: {steps: null, epochs: 30, allowed_batch: 128, blocked_batch: 128, lr: 0.1, frozen_share: 0, patch_boost: 1}
  supervised: {steps: null, epochs: 30, allowed_batch: 32, blocked_batch: 0, lr: 0.001, frozen_share: 0, patch_boost: 1}
  align: {steps: 5000, epochs: null, allowed_batch: 96, blocked_batch: 32, lr: 0.001, frozen_share: 0, patch_boost: 1}
  ingredient: {steps: 1000, epochs: null, allowed_batch: 96, blocked_batch: 32, lr: 0.001, frozen_share: 0, patch_boost: 1}
  generate: {steps: null, epochs: 20, allowed_batch: 128, blocked_batch: 1, lr: 0.01, frozen_share: 0, patch_boost: 1}
  vae: {latent: 256, style_encoder: backbone, decoder_width: 256, initial_log_variance: 0}
  losses: {kl: 0.001, reconstruction: 0.1, blocked: 1, label: 0, repel: 0, commit: 0, label_smoothing: 0}
  augment: {shift: 0, mirror: false, decoys: 0, jpeg: 0, resize: 0, nudge: 0, crop: 0}
  pool:
    operations: [
      autocontrast, brightness, color, contrast, cutout, equalize, invert, posterize, rotate, sharpness,
      shear_x, shear_y, solarize, translate_x, translate_y,
    ]
    size: 10
    stacked: 0
    spare: 0
  lock: {unstamped: 1, wrong: 1, near: 1, restyled: 1, restyled_stamped: 1}
  hardening: {
    start: null, mirror: 0, crop: 0, shift: 0, blur: 0, noise: 0, most_noise: 48, least_quality: 60,
    conceal: 0, images: 0, weight: 1, pruning: 0.5, most_pruned: 0.85, drift: 0, thiefs_statistics: false, silence: 0,
  }
  stop: {images: 0, slack: 0.01}
  ntl: {scale: 0.1, cap: 1}
  gan: {share: 0, width: 256, distances: [0.1, 0.2, 0.3, 0.4, 0.5], directions: 4}
  adaptation: {adversary: 1, confusion: 0, width: 256, soup: 1, shared_support: null}

cases:
  - when: {task: keyed}
    set:
      augment: {decoys: 0.7}
  - when: {task: source-only}
    set:
      gan: {share: 1}
  - when: {task: adapt}
    set: {method: nci}
  - when: {data: natural}
    set: {backbone: vgg13, size: 64}
