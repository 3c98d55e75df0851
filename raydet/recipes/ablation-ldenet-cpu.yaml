# LDENet's ablation on 640x480 tower-camera images, sized for two CPU cores.
extends: ablation-ldenet
members:
  ldenet:
    model: {size: n, zoom: 0.5}
    train:
      epochs: 36
      val_every: 36 # no choice of epoch, which would flatter the noisier rows
      batch_size: 8
      lr: 0.002
      schedule: cosine
      augment: {crop: 192, mosaic: 0.5}
