"""mmdet's assigners without their loops over objects, each turn of which waits for the device."""

import torch
from torch import Tensor

from raydet.detectors.mmrotate.library import AssignResult, DynamicSoftLabelAssigner, MaxIoUAssigner


class MaxIoU(MaxIoUAssigner):
    def assign_wrt_overlaps(self, overlaps: Tensor, gt_labels: Tensor) -> AssignResult:
        """From (objects, candidates) overlaps: each candidate's object from 1, 0 for none, -1 to ignore."""
        if not (overlaps.numel() and self.gt_max_assign_all and isinstance(self.neg_iou_thr, float)):
            return super().assign_wrt_overlaps(overlaps, gt_labels)
        best, nearest = overlaps.max(dim=0)
        chosen = ((best >= 0) & (best < self.neg_iou_thr)).long() - 1
        chosen = torch.where(best >= self.pos_iou_thr, nearest + 1, chosen)
        if self.match_low_quality:  # of the objects that want a candidate, the last has it
            own_best = overlaps.amax(dim=1, keepdim=True)
            wanted = overlaps == own_best.masked_fill(own_best < self.min_pos_iou, torch.nan)
            numbers = torch.arange(1, len(overlaps) + 1, dtype=torch.int32, device=overlaps.device)
            last = (wanted * numbers[:, None]).amax(dim=0)
            chosen = torch.where(last > 0, last, chosen)
        labels = torch.where(chosen > 0, gt_labels[(chosen - 1).clamp(min=0)], -1)
        return AssignResult(len(overlaps), chosen, best, labels)


class DynamicSoftLabel(DynamicSoftLabelAssigner):
    def dynamic_k_matching(self, cost: Tensor, ious: Tensor, _: int, valid: Tensor) -> tuple[Tensor, Tensor]:
        """From (candidates, objects) costs: the chosen ones' IoUs and objects. `valid` keeps only those."""
        most = min(self.topk, len(cost))
        counts = ious.topk(most, dim=0).values.sum(dim=0).int().clamp(min=1)
        within = torch.arange(most, device=cost.device)[:, None] < counts
        wanted = torch.zeros_like(cost, dtype=torch.uint8)
        wanted.scatter_(0, cost.topk(most, dim=0, largest=False).indices, within.byte())
        takers = wanted.sum(dim=1)
        objects = torch.where(takers > 1, cost.argmin(dim=1), wanted.argmax(dim=1))
        valid.masked_scatter_(valid.clone(), takers > 0)
        (chosen,) = takers.nonzero(as_tuple=True)
        return ious[chosen, objects[chosen]], objects[chosen]
