# The calibrated ensemble for electrical equipment in infrared images, as published. Needs a GPU.
# The paper gives 12 epochs and a batch of 2. For the rest it keeps each detector's usual settings.
members:
  oriented-rcnn:
    model: {name: oriented-rcnn, backbone: resnet50}
    train: &twelve-epochs
      epochs: 12
      batch_size: 2
      optimizer: sgd
      lr: 0.005
      warmup_steps: 500
      warmup_from: 0.3333
      schedule: step
      decay_epochs: [8, 11]
      ema_decay: 0
      augment: {scale: 1, rotation: 0, flip: 0.5, flip_vertical: 0.5, brightness: 0}
  s2anet:
    # LSKNet's ImageNet weights are for non-commercial use, and raydet does not fetch them. If you have
    # them, add members.s2anet.weights=PATH. Without them this member starts from scratch, and says so.
    model: {name: s2anet, backbone: lsknet_s}
    train: {<<: *twelve-epochs, optimizer: adamw, lr: 0.0001, weight_decay: 0.05}

ensemble:
  method: soft-nms
  calibrator: linear
  iou: 0.3
