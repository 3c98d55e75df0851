"""What the two-stage detectors share: proposals from anchors, then heads on each proposal's features."""

from typing import Any

from pydantic import PositiveFloat, PositiveInt

from raydet.detectors.architecture import Architecture, Node
from raydet.detectors.mmrotate.parts import PyramidModel, assigner, smooth_l1, unsuppressed

STRIDES = [4, 8, 16, 32, 64]
ROTATED_ALIGN = {"type": "RoIAlignRotated", "output_size": 7, "sampling_ratio": 2, "clockwise": True}
UPRIGHT_ALIGN = {"type": "RoIAlign", "output_size": 7, "sampling_ratio": 0}
BY_HULL = "RBbox2HBboxOverlaps2D"


class TwoStage(PyramidModel):
    anchor_size: PositiveFloat = 8  # in strides of the anchor's level
    head_width: PositiveInt = 1024
    rois: PositiveInt = 512  # sampled from each training image
    proposals: PositiveInt = 2000
    straighten: bool = False  # for upright labels: a slight tilt would widen a long box's hull

    def assemble(
        self, proposer: Node, roi_head: Node, overlaps: list[str], hull: str = BY_HULL, nms_iou: float = 0.7
    ) -> Architecture:
        """Anchors meet objects by the overlap `hull`, and each stage's RoIs by one of `overlaps`."""
        proposals = {
            "nms_pre": self.proposals,
            "max_per_img": self.proposals,
            "nms": {"type": "nms", "iou_threshold": nms_iou, "max_num": self.proposals},
            "min_bbox_size": 0,
        }
        stages = [
            {
                "assigner": assigner(0.5, 0.5, at_least=None, overlap=overlap),
                "sampler": _sampler(self.rois, positive=0.25, add_objects=True),
                "pos_weight": -1,
            }
            for overlap in overlaps
        ]
        network = {
            "type": "mmdet.CascadeRCNN" if len(stages) > 1 else "mmdet.FasterRCNN",
            **self.pyramid(STRIDES),
            "rpn_head": proposer,
            "roi_head": roi_head,
            "train_cfg": {
                "rpn": {
                    "assigner": assigner(0.7, 0.3, at_least=0.3, overlap=hull),
                    "sampler": _sampler(256, positive=0.5, add_objects=False),
                    "allowed_border": -1,
                    "pos_weight": -1,
                },
                "rpn_proposal": proposals,
                "rcnn": stages if len(stages) > 1 else stages[0],
            },
            "test_cfg": {"rpn": proposals, "rcnn": unsuppressed()},
        }
        return Architecture(
            library="mmrotate", network=network | ({"straighten": True} if self.straighten else {})
        )

    def proposer(self, kind: str, coder: Node) -> Node:
        return {
            "type": kind,
            "in_channels": self.width,
            "feat_channels": self.width,
            "anchor_generator": {
                "type": "mmdet.AnchorGenerator",
                "scales": [self.anchor_size],
                "ratios": [0.5, 1, 2],
                "strides": STRIDES,
                "use_box_type": True,
            },
            "bbox_coder": coder,
            "loss_cls": {"type": "mmdet.CrossEntropyLoss", "use_sigmoid": True},
            "loss_bbox": smooth_l1(1 / 9),
        }

    def extractor(self, layer: Node) -> Node:
        return {
            "type": "mmdet.SingleRoIExtractor" if layer is UPRIGHT_ALIGN else "RotatedSingleRoIExtractor",
            "roi_layer": layer,
            "out_channels": self.width,
            "featmap_strides": STRIDES[:4],
        }

    def box_head(self, classes: int, coder: Node, **changes: Any) -> Node:
        return {
            "type": "mmdet.Shared2FCBBoxHead",
            "predict_box_type": "rbox",
            "in_channels": self.width,
            "fc_out_channels": self.head_width,
            "num_classes": classes,
            "reg_class_agnostic": True,
            "reg_predictor_cfg": {"type": "mmdet.Linear"},
            "cls_predictor_cfg": {"type": "mmdet.Linear"},
            "bbox_coder": coder,
            "loss_cls": {"type": "mmdet.CrossEntropyLoss"},
            "loss_bbox": smooth_l1(1),
            **changes,
        }


def _sampler(count: int, positive: float, add_objects: bool) -> Node:
    return {
        "type": "mmdet.RandomSampler",
        "num": count,
        "pos_fraction": positive,
        "add_gt_as_proposals": add_objects,
    }
