# The improved Oriented R-CNN's ablation on 640x480 tower-camera images, sized for two CPU cores.
extends: ablation-mcm
data: null
members:
  mcm-oriented-rcnn:
    model: {width: 64, head_width: 256, anchor_size: 4, rois: 128, proposals: 300, mcm_width: 64, mcm_balanced: true, zoom: 0.5}
    train:
      epochs: 10
      val_every: 10 # no choice of epoch, which would flatter the noisier rows
      optimizer: adamw
      lr: 0.0004
      weight_decay: null
      warmup_steps: null
      warmup_from: null
      schedule: cosine
      decay_epochs: null
      ema_decay: null
      augment: {crop: 192, scale: 1.5, mosaic: 0.5, brightness: null}
