# Two small members that learn the generated scenes in a few CPU minutes, with nothing to download.
members:
  oriented-rcnn:
    model: {name: oriented-rcnn, backbone: resnet10t, width: 32, head_width: 128, anchor_size: 4, rois: 64, proposals: 200}
    weights: scratch
    train: {epochs: 4, batch_size: 4, lr: 0.002, warmup_steps: 50, val_every: 4}
  yolov8n:
    model: yolov8
    weights: scratch
    train: {epochs: 7, batch_size: 8, lr: 0.003, warmup_steps: 50, val_every: 4}
