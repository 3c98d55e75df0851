data:
  val_share: 0.15
  test_share: 0.15
  split_seed: 0
  rename: {}
  ignore: []
  nms_iou: 0.5
  max_boxes: 300
  tile_overlap: 0.25
  levels: auto
members:
  rcnn:
    model:
      name: oriented-rcnn
      zoom: 1.0
      max_side: 1024
      backbone: test_efficientnet
      width: 8
      head_width: 16
      anchor_size: 4.0
      rois: 32
      proposals: 50
      freeze: false
      upsampler: nearest
    weights: scratch
    frozen: false
    train:
      epochs: 12
      batch_size: 4
      optimizer: adamw
      lr: 0.004
      momentum: 0.9
      warmup_steps: 5
      warmup_from: 0.05
      schedule: cosine
      decay_epochs: []
      ema_decay: 0.999
      precision: auto
      val_every: 6
      seed: 0
      augment:
        near_objects: 0.8
        scale: 1.25
        rotation: 15.0
        flip: 0.5
        flip_vertical: 0.0
        brightness: 0.2
        mosaic: 0.0
    resources:
      workers: 1
ensemble:
  method: auto
  calibrator: auto
  weights: {}
serve:
  members: {}
  deadline: 30.0
  max_pending: 32
