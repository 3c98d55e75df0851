"""MMRotate's RTMDet head, with its box arithmetic outside `forward` and one loss for all levels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raydet.detectors.mmrotate.library import InstanceData, RotatedRTMDetSepBNHead
from raydet.detectors.protocol import Candidates
from raydet.ops.portable import best_pairs

LARGEST_LOG = 10  # of a distance in strides: beyond any image, and far from overflow


class RTMDetRHead(RotatedRTMDetSepBNHead):
    """Each point of each level predicts class scores, its distances to a box's sides, and the box's angle.

    Unless `oriented`, there are no angle layers and every angle is 0.
    """

    def __init__(self, oriented: bool, **settings: Any) -> None:
        # Levels that share convolutions could not be saved as safetensors.
        super().__init__(share_conv=False, exp_on_reg=True, with_objectness=False, **settings)
        self.oriented = oriented
        if not oriented:
            self.rtm_ang = nn.ModuleList(nn.Identity() for _ in self.rtm_reg)

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """For each level, (B, classes, H, W) logits and (B, 4 or 5, H, W) log distances with any angle."""
        logits, codes = [], []
        for level, feature in enumerate(features):
            for_class = for_box = feature
            for class_conv, box_conv in zip(self.cls_convs[level], self.reg_convs[level], strict=True):
                for_class, for_box = class_conv(for_class), box_conv(for_box)
            logits.append(self.rtm_cls[level](for_class))
            with torch.autocast(feature.device.type, enabled=False):  # bf16 would round a side by up to 1%
                for_box = for_box.to(self.rtm_reg[level].weight.dtype)
                code = self.rtm_reg[level](for_box)
                if self.oriented:
                    code = torch.cat([code, self.rtm_ang[level](for_box)], dim=1)
            codes.append(code)
        return logits, codes

    def loss_by_feat(
        self, logit_maps: list[Tensor], code_maps: list[Tensor], truths: list[InstanceData], *_: object
    ) -> dict[str, Tensor]:
        logits, codes, points = _rows(logit_maps), _rows(code_maps), self._points(logit_maps)
        labels, overlaps, targets = self._assign(logits, codes, points, truths)
        total = overlaps.sum().clamp(min=1)
        class_loss = self.loss_cls(
            logits.flatten(0, 1), (labels.flatten(), overlaps.flatten()), avg_factor=total
        )
        image, point = (overlaps > 0).nonzero(as_tuple=True)
        if len(image) == 0:  # every layer still needs a gradient, for workers to average
            return {"loss_cls": class_loss, "loss_bbox": codes.sum() * 0}
        boxes = self._decode(codes[image, point], points[point])
        box_loss = self.loss_bbox(boxes, targets[image, point], overlaps[image, point], avg_factor=total)
        return {"loss_cls": class_loss, "loss_bbox": box_loss}

    def predict_by_feat(
        self, logit_maps: list[Tensor], code_maps: list[Tensor], **_: object
    ) -> list[InstanceData]:
        points = self._points(logit_maps)
        found = (self._best(*own, points) for own in zip(_rows(logit_maps), _rows(code_maps), strict=True))
        return [InstanceData(bboxes=boxes, labels=labels, scores=scores) for boxes, labels, scores in found]

    def candidates(self, logit_maps: list[Tensor], code_maps: list[Tensor]) -> Candidates:
        """Those of the first image."""
        return self._best(_rows(logit_maps)[0], _rows(code_maps)[0], self._points(logit_maps))

    def _best(self, logits: Tensor, codes: Tensor, points: Tensor) -> Candidates:
        rows, labels, best = best_pairs(logits, self.test_cfg["max_per_img"])
        return self._decode(codes[rows], points[rows]), labels, best.sigmoid()

    @torch.no_grad()
    def _assign(
        self, logits: Tensor, codes: Tensor, points: Tensor, truths: list[InstanceData]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each image's and point's class, its box's IoU with its object, and that object's box."""
        labels = torch.full(logits.shape[:2], self.num_classes, device=logits.device)
        overlaps, targets = logits.new_zeros(labels.shape), logits.new_zeros(*labels.shape, 5)
        for image, truth in enumerate(truths):
            if len(truth) == 0:
                continue
            boxes = self._decode(codes[image], points)
            match = self.assigner.assign(
                InstanceData(scores=logits[image], bboxes=boxes, priors=points), truth
            )
            chosen = match.gt_inds > 0
            labels[image] = match.labels.where(chosen, self.num_classes)
            overlaps[image] = match.max_overlaps.where(chosen, 0)
            targets[image] = truth.bboxes.tensor[match.gt_inds - 1].where(chosen[:, None], 0)
        return labels, overlaps, targets

    def _points(self, maps: list[Tensor]) -> Tensor:
        """(N, 4) x, y, and the strides across and down, for all levels."""
        sizes = [level.shape[2:] for level in maps]
        return torch.cat(self.prior_generator.grid_priors(sizes, device=maps[0].device, with_stride=True))

    def _decode(self, codes: Tensor, points: Tensor) -> Tensor:
        distances = codes[:, :4].clamp(max=LARGEST_LOG).exp() * points[:, 2:3]
        sides = torch.cat([distances, codes[:, 4:]], dim=1) if self.oriented else F.pad(distances, (0, 1))
        return self.bbox_coder.decode(points[:, :2], sides)


def _rows(maps: list[Tensor]) -> Tensor:
    """(B, N, C) from every level's (B, C, H, W)."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1)
