members:
  rcnn:
    model:
      name: oriented-rcnn
      backbone: test_efficientnet
      width: 8
      head_width: 16
      anchor_size: 4
      rois: 32
      proposals: 50
    weights: scratch
    train:
      epochs: 24
      batch_size: 4
      lr: 0.004
      warmup_steps: 5
      val_every: 12
tune:
  space:
    members.rcnn.train.lr:
    - 0.004
    - 1.0e-06
    - 0.003
    - 0.005
  trials: 3
  grace_percent: 50
  concurrent: 1
