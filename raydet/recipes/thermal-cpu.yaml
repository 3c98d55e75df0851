# Two Oriented R-CNNs for small objects in 640x512 thermal images (HIT-UAV), one on each of two CPU cores.
members:
  rcnn-resnet50:
    model: &model
      name: oriented-rcnn
      backbone: resnet50
      width: 64
      head_width: 256
      anchor_size: 4
      rois: 192 # most of the proposals, so that the hard false alarms are among them
      proposals: 300
    train:
      epochs: 32
      lr: 0.0004
      val_every: 16
      augment: &augment {crop: 224, mosaic: 1, brightness: 0.4, rotation: 0} # most people are labelled upright
  rcnn-resnet18:
    model: {<<: *model, backbone: resnet18, rois: 256}
    train:
      epochs: 42
      lr: 0.0015
      val_every: 14
      augment: {<<: *augment, crop: 256, near_objects: 0.6}
