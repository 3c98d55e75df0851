# The two wildfire papers' detectors, and the YOLOv8 that LDENet builds on, for 640x480 tower-camera images.
# Sized for two CPU cores: the first member takes one, and the other two share the second.
members:
  mcm-oriented-rcnn:
    model:
      name: mcm-oriented-rcnn
      backbone: resnet18
      width: 64
      head_width: 256
      anchor_size: 4
      rois: 128
      proposals: 300
      mcm_width: 64
      mcm_balanced: true
      zoom: 0.6
    train:
      epochs: 16
      lr: 0.0007
      val_every: 2
      augment: {crop: 256, scale: 1.5, mosaic: 0.5}
  ldenet:
    model: {name: ldenet, size: n, zoom: 0.5}
    weights: scratch
    train: &yolo
      epochs: 36
      batch_size: 8
      lr: 0.002
      val_every: 4
      augment: {crop: 192, scale: 1.5, mosaic: 0.5}
  yolov8n:
    model: {name: yolov8, size: n, zoom: 0.5}
    weights: scratch
    train: *yolo
