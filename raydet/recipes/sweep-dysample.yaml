# DySample's groups and style in LDENet, at CPU size. For GPUs, extend ldenet instead.
extends: smoke-cpu
tune:
  trials: 8
  space:
    members.ldenet.model.dysample_groups: [1, 2, 4, 8]
    members.ldenet.model.dysample_style: [lp, pl]
