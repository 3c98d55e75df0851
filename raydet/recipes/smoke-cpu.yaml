# The two wildfire papers' detectors and a deeper Oriented R-CNN, for 640x480 tower-camera images on two CPU cores.
# The first member takes one core, and the other two share the second.
members:
  rcnn-resnet50:
    model: &rcnn
      name: oriented-rcnn
      backbone: resnet50
      width: 64
      head_width: 256
      anchor_size: 4
      rois: 128
      proposals: 300
      zoom: 0.6
    train:
      epochs: 18
      lr: 0.0004
      val_every: 6
      augment: {crop: 224, scale: 1.5, mosaic: 0.5}
  mcm-oriented-rcnn:
    model:
      <<: *rcnn
      name: mcm-oriented-rcnn
      backbone: resnet18
      mcm_width: 64
      mcm_balanced: true
    train:
      epochs: 16
      lr: 0.0007
      val_every: 2
      augment: {crop: 256, scale: 1.5, mosaic: 0.5}
  ldenet:
    model: {name: ldenet, size: n, zoom: 0.5}
    weights: scratch
    train:
      epochs: 36
      batch_size: 8
      lr: 0.002
      val_every: 4
      augment: {crop: 192, scale: 1.5, mosaic: 0.5}
