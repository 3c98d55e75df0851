"""mmcv's compiled operators, in PyTorch, one per module. `raydet.ops.mmcv.install` hands them to MMRotate.

Boxes follow `raydet.boxes.geometry`, with any side order and angle. Under autocast, boxes and sampling
positions stay in float32 or wider.
"""
