# A detector of each family for 640x512 thermal images, on two CPU cores. Less accurate than thermal-cpu.
members:
  oriented-rcnn:
    model: {name: oriented-rcnn, backbone: resnet18, width: 64, head_width: 256, anchor_size: 4, rois: 128, proposals: 500}
    train:
      epochs: 30
      lr: 0.001
      val_every: 5
      augment: {crop: 256, mosaic: 0.5, rotation: 0} # most people are labelled upright
  s2anet:
    model: {name: s2anet, backbone: resnet18, width: 64, anchor_size: 2.5, head_norm: true}
    train: {epochs: 14, lr: 0.001, val_every: 14, augment: &crops {crop: 256, mosaic: 0.5}}
  yolov8n:
    model: yolov8
    weights: scratch
    train: {epochs: 26, batch_size: 8, lr: 0.002, val_every: 13, augment: *crops}
