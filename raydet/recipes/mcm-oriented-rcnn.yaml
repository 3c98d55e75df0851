# The improved Oriented R-CNN for wildfires in transmission corridors, by its published schedule. Needs GPUs.
# For the paper's update of the proxies, which merges them, add members.mcm-oriented-rcnn.model.mcm_ema=mean.
# The paper spreads its batch over four: add members.mcm-oriented-rcnn.resources.workers=4.
data: {tile: 1024, tile_overlap: 0.5}
members:
  mcm-oriented-rcnn:
    model: mcm-oriented-rcnn
    train:
      epochs: 50
      batch_size: 4
      optimizer: sgd
      lr: 0.005
      momentum: 0.9
      weight_decay: 0.0001
      clip_norm: 35
      warmup_steps: 500
      warmup_from: 0.3333
      schedule: step
      decay_epochs: [46, 49]
      ema_decay: 0
      augment: {rotation: 15, flip: 0.5, brightness: 0}
