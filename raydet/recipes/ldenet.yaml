# LDENet for wildfires and smoke, as published. Needs a GPU.
# The paper gives the size, epochs, batch and learning rate. The rest is near Ultralytics' defaults.
members:
  ldenet:
    model: {name: ldenet, size: s, max_side: 640}
    weights: scratch
    train:
      epochs: 300
      batch_size: 48
      optimizer: adamw
      lr: 0.001
      schedule: linear
      augment: {crop: 640, mosaic: 1, scale: 1.5, rotation: 0, flip: 0.5}
