"""From pixels to fused boxes, by one path for validation, `predict` and `serve`."""
