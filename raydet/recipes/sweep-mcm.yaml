# MCM-Loss's scale, margin and proxy count, at CPU size. For GPUs, extend mcm-oriented-rcnn instead.
extends: smoke-cpu
tune:
  trials: 16
  space:
    members.mcm-oriented-rcnn.model.mcm_scale: {low: 8.0, high: 64.0, log: true}
    members.mcm-oriented-rcnn.model.mcm_margin: {low: 0.0, high: 0.4}
    members.mcm-oriented-rcnn.model.mcm_proxies: {low: 1, high: 6}
