# LDENet's three parts in all eight combinations, as in its paper. Needs a GPU.
extends: ldenet
tune:
  seeds: 3
  rows:
    YOLOv8:
      members.ldenet.model: {dlcm: false, dysample: false, slide_loss: false, shape_iou: false}
    DLCM:
      members.ldenet.model: {dlcm: true, dysample: false, slide_loss: false, shape_iou: false}
    DySample:
      members.ldenet.model: {dlcm: false, dysample: true, slide_loss: false, shape_iou: false}
    losses:
      members.ldenet.model: {dlcm: false, dysample: false, slide_loss: true, shape_iou: true}
    DLCM and DySample:
      members.ldenet.model: {dlcm: true, dysample: true, slide_loss: false, shape_iou: false}
    DySample and losses:
      members.ldenet.model: {dlcm: false, dysample: true, slide_loss: true, shape_iou: true}
    DLCM and losses:
      members.ldenet.model: {dlcm: true, dysample: false, slide_loss: true, shape_iou: true}
    LDENet:
      members.ldenet.model: {dlcm: true, dysample: true, slide_loss: true, shape_iou: true}
