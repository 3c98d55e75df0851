# The improved Oriented R-CNN's three parts, added one at a time as in its paper. Needs GPUs.
extends: mcm-oriented-rcnn
tune:
  seeds: 3
  rows:
    Oriented R-CNN:
      members.mcm-oriented-rcnn.model: {mcm: false, backbone: resnet50, upsampler: nearest}
    with MCM-Loss:
      members.mcm-oriented-rcnn.model: {backbone: resnet50, upsampler: nearest}
    with MCM-Loss and ResNeXt:
      members.mcm-oriented-rcnn.model: {upsampler: nearest}
    with MCM-Loss, ResNeXt and FPN-CARAFE: {}
