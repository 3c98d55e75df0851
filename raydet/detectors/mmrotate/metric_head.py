"""A RoI head that also trains its shared features by MCM-Loss."""

from typing import Any

import torch
from torch import Tensor, nn

from raydet.detectors.mmrotate.library import StandardRoIHead
from raydet.nn.mcm_loss import MCMLoss


class MetricRoIHead(StandardRoIHead):
    def __init__(self, metric: dict[str, Any], metric_weight: float, **options: Any) -> None:
        super().__init__(**options)
        self.projection = nn.Linear(self.bbox_head.fc_cls.in_features, metric["width"], bias=False)
        self.metric, self.metric_weight = MCMLoss(self.bbox_head.num_classes + 1, **metric), metric_weight

    def bbox_loss(self, x: tuple[Tensor, ...], sampling_results: list[Any]) -> dict[str, Any]:
        shared: list[Tensor] = []
        with self.bbox_head.fc_cls.register_forward_pre_hook(lambda _, inputs: shared.extend(inputs)):
            results = super().bbox_loss(x, sampling_results)
        labels = []
        for image in sampling_results:  # each one's RoIs are its objects, then its background
            labels += [image.pos_gt_labels, torch.full_like(image.neg_inds, self.bbox_head.num_classes)]
        # Uncentred, all RoIs point one way. The EMA step then draws every class's proxies there, where the
        # loss is at its highest and has no gradient.
        features = shared[0].float()
        loss = self.metric(self.projection(features - features.mean(dim=0)), torch.cat(labels))
        results["loss_bbox"]["loss_mcm"] = self.metric_weight * loss
        return results
