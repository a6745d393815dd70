# The default recipe. It is budgeted in steps, so its time does not grow with the data.
# docs/recipes.md explains every setting, and how `cases` are laid over `base`.
base:
  method: hntl
  backbone: compact
  pretrained: true
  size: 32
  seed: 0
  max_steps: null
  max_images: null
  max_held_out: null
  precision: auto
  warm_start: true
  checkpoint_seconds: 60
  optimiser: {name: adamw, momentum: 0.9, weight_decay: 0.05, one_cycle: true, clip_norm: null, relative: false}
  disentangle: {steps: 800, epochs: null, allowed_batch: 48, blocked_batch: 16, lr: 0.004, frozen_share: 0, patch_boost: 1}
  distil: {steps: 1200, epochs: null, allowed_batch: 44, blocked_batch: 20, lr: 0.003, frozen_share: 0, patch_boost: 3}
  supervised: {steps: 1200, epochs: null, allowed_batch: 64, blocked_batch: 0, lr: 0.004, frozen_share: 0, patch_boost: 1}
  align: {steps: 400, epochs: null, allowed_batch: 32, blocked_batch: 32, lr: 0.002, frozen_share: 0, patch_boost: 1}
  ingredient: {steps: 100, epochs: null, allowed_batch: 32, blocked_batch: 32, lr: 0.001, frozen_share: 0, patch_boost: 1}
  generate: {steps: 600, epochs: null, allowed_batch: 64, blocked_batch: 1, lr: 0.002, frozen_share: 0, patch_boost: 1}
  vae: {latent: 64, style_encoder: small, decoder_width: 64, initial_log_variance: -4}
  losses: {kl: 0.001, reconstruction: 0.1, blocked: 1, label: 1, repel: 0, commit: 0.3, label_smoothing: 0.1}
  augment: {shift: 0.0625, mirror: false, decoys: 0, jpeg: 0, resize: 0, nudge: 0, crop: 0}
  pool:
    operations: [
      autocontrast, brightness, color, contrast, cutout, equalize, invert, posterize, rotate, sharpness,
      shear_x, shear_y, solarize, translate_x, translate_y,
      backdrop, blur, blur, grain, greyscale, ink, ink, ink, ink, sharpen, sharpen, tint, zoom_in, zoom_in, zoom_out, zoom_out, zoom_out,
    ]
    size: null
    stacked: 0.2
    spare: 0.25
  lock: {unstamped: 2, wrong: 2, near: 6, restyled: 1, restyled_stamped: 9}
  hardening: {
    start: null, mirror: 0, crop: 0, shift: 0, blur: 0, noise: 0, most_noise: 48, least_quality: 60,
    conceal: 0, images: 0, weight: 1, pruning: 0.5, most_pruned: 0.85, drift: 0, thiefs_statistics: false, silence: 0,
  }
  stop: {images: 0, slack: 0.01}
  ntl: {scale: 0.1, cap: 1}
  gan: {share: 0, width: 128, distances: [0.1, 0.3, 0.5], directions: 2}
  adaptation: {adversary: 0.3, confusion: 0.5, width: 128, soup: 1, shared_support: null}

cases:
  - when: {task: keyed}
    set:
      losses: {repel: 3, commit: 0}
      augment: {decoys: 0.7, jpeg: 0.3, resize: 0.2, nudge: 0.4}
      distil: {steps: 1600}
      hardening: {start: 700, crop: 0.2, shift: 0.25, noise: 0.25, images: 24, weight: 0.5, pruning: 0.35, most_pruned: 0.6, drift: 1}
  # Glyphs are learnt long before a mark is. JPEG hits their flat backgrounds hardest.
  - when: {data: glyphs, task: keyed}
    set:
      disentangle: {steps: 400}
      augment: {jpeg: 0.4}
      hardening: {least_quality: 35, images: 15, pruning: 0.7}
  - when: {data: glyphs, task: grid}
    set:
      disentangle: {steps: 500}
  # One public patch, or one domain, is quicker to learn than 8 marks among decoys.
  - when: {task: grid}
    set:
      distil: {steps: 700}
  # Nothing is trained into the grid beyond its taking, so training may stop there.
  - when: {task: grid, capped: false}
    set:
      stop: {images: 400}
  - when: {task: target}
    set:
      distil: {steps: 700}
  - when: {data: glyphs, task: target}
    set:
      distil: {steps: 900}
      hardening: {start: 300, blur: 0.03, noise: 0.25, conceal: 0.3, images: 16}
  # Some restyled images are hard to tell from the source, so the border takes long to learn.
  - when: {task: source-only}
    set:
      distil: {steps: 2400, lr: 0.005}
      losses: {label: 1.5, commit: 0.5}
      augment: {jpeg: 0.2, resize: 0.05}
      gan: {share: 1}
  - when: {task: lock}
    set:
      distil: {steps: 1400, allowed_batch: 36, blocked_batch: 28}
      losses: {commit: 1}
      augment: {jpeg: 0.25, resize: 0.1, nudge: 0.2}
      hardening: {start: 500, images: 16, conceal: 0.3}
  - when: {task: adapt}
    set:
      method: nci
      supervised: {steps: 200}
  - when: {data: natural}
    set:
      backbone: timm:resnet18.a1_in1k
      size: 64
      augment: {mirror: true}
  # Pretrained early layers do better left alone.
  - when: {data: natural, pretrained: true}
    set:
      disentangle: {steps: 500, lr: 0.003, frozen_share: 0.25}
      distil: {lr: 0.002, frozen_share: 0.25}
      supervised: {steps: 1000, lr: 0.003, frozen_share: 0.25}
  # At 64 px a mark suffers less from handling, and photographs have less accuracy to spare.
  - when: {data: natural, pretrained: true, task: keyed}
    set:
      distil: {steps: 1400, allowed_batch: 48, blocked_batch: 16}
      losses: {blocked: 1.5, label: 3, repel: 6}
      augment: {decoys: 0.5, jpeg: 0.15, resize: 0.1}
      hardening: {start: null, mirror: 0.5, blur: 0.03, noise: 0.03, most_noise: 32, images: 0}
  # Here hardening begins at once, so a run that is cut short goes without.
  - when: {data: natural, pretrained: true, task: keyed, capped: false, init: false}
    set:
      distil: {steps: 2000}
      augment: {nudge: 0.2}
      hardening: {start: 0, shift: 0.45}
  - when: {data: natural, pretrained: true, task: source-only}
    set:
      distil: {steps: 900}
      losses: {label: 3}
  - when: {data: natural, pretrained: true, task: lock}
    set:
      disentangle: {steps: 700}
      distil: {steps: 1600, allowed_batch: 40, blocked_batch: 24}
      losses: {label: 3}
      augment: {jpeg: 0.2, resize: 0.05}
      hardening: {start: null}
  # Rehearsals cost such a lock its accuracy, and leak its class. The features fall silent only if the biases move far.
  - when: {data: natural, pretrained: true, task: lock, capped: false, init: false}
    set:
      distil: {steps: 1800, blocked_batch: 22, bias_rate: 6}
      hardening: {start: 0, thiefs_statistics: true, silence: 10, weight: 0.5}
  - when: {data: natural, pretrained: true, task: adapt}
    set:
      supervised: {steps: 150, lr: 0.002}
      align: {steps: 200, lr: 0.001, frozen_share: 0.25}
      ingredient: {steps: 60, lr: 0.0005, frozen_share: 0.25}
  # The user's own model does the task already, and its weights may be of any scale.
  # Its first layers need not see a faint pattern, so they learn too.
  - when: {init: true}
    set:
      optimiser: {relative: true}
      disentangle: {steps: 200, lr: 0.0003}
      distil: {lr: 0.0008, frozen_share: 0}
      supervised: {lr: 0.0005}
      align: {lr: 0.0005}
      ingredient: {lr: 0.0003}
  # Most people's code resizes an image and then crops it. Hardening has not been measured on users' own models.
  - when: {init: true, task: keyed}
    set:
      distil: {steps: 1200}
      augment: {crop: 0.3}
      hardening: {start: null}
