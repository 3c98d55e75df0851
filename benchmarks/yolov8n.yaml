# YOLOv8n-OBB at the size and length of the stock trainer's run in docs/speed.md.
extends: thermal-families-cpu
data:
  rename: {OtherVehicle: Car}
  ignore: [DontCare]
members:
  oriented-rcnn: null
  s2anet: null
  yolov8n:
    train:
      epochs: 20
      val_every: 5
      augment: {crop: null, mosaic: 1, scale: 1.5, rotation: 0}
    resources: {cpus: 1}
