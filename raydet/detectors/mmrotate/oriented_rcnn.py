"""Oriented R-CNN (Xie et al., ICCV 2021). The defaults are the published model's."""

from pydantic import PositiveFloat, PositiveInt

from raydet.detectors.architecture import Architecture
from raydet.detectors.mmrotate.parts import Node, PyramidModel, assigner, box_coder, smooth_l1, unsuppressed

STRIDES = [4, 8, 16, 32, 64]


class OrientedRCNN(PyramidModel):
    anchor_size: PositiveFloat = 8  # in strides of the anchor's level
    head_width: PositiveInt = 1024
    rois: PositiveInt = 512  # sampled from each training image
    proposals: PositiveInt = 2000

    def architecture(self, classes: int, oriented: bool) -> Architecture:
        proposals = {
            "nms_pre": self.proposals,
            "max_per_img": self.proposals,
            "nms": {"type": "nms", "iou_threshold": 0.8, "max_num": self.proposals},
            "min_bbox_size": 0,
        }
        network = {
            "type": "mmdet.FasterRCNN",
            **self.pyramid(STRIDES),
            "rpn_head": self._proposer(),
            "roi_head": self._roi_head(classes),
            "train_cfg": {
                "rpn": {
                    "assigner": assigner(0.7, 0.3, at_least=0.3, overlap="RBbox2HBboxOverlaps2D"),
                    "sampler": _sampler(256, positive=0.5, add_objects=False),
                    "allowed_border": -1,
                    "pos_weight": -1,
                },
                "rpn_proposal": proposals,
                "rcnn": {
                    "assigner": assigner(0.5, 0.5, at_least=None),
                    "sampler": _sampler(self.rois, positive=0.25, add_objects=True),
                    "pos_weight": -1,
                },
            },
            "test_cfg": {"rpn": proposals, "rcnn": unsuppressed()},
        }
        return Architecture(library="mmrotate", network=network)

    def _proposer(self) -> Node:
        return {
            "type": "OrientedRPNHead",
            "in_channels": self.width,
            "feat_channels": self.width,
            "anchor_generator": {
                "type": "mmdet.AnchorGenerator",
                "scales": [self.anchor_size],
                "ratios": [0.5, 1, 2],
                "strides": STRIDES,
                "use_box_type": True,
            },
            "bbox_coder": {
                "type": "MidpointOffsetCoder",
                "angle_version": "le90",
                "target_stds": [1, 1, 1, 1, 0.5, 0.5],
            },
            "loss_cls": {"type": "mmdet.CrossEntropyLoss", "use_sigmoid": True},
            "loss_bbox": smooth_l1(1 / 9),
        }

    def _roi_head(self, classes: int) -> Node:
        return {
            "type": "mmdet.StandardRoIHead",
            "bbox_roi_extractor": {
                "type": "RotatedSingleRoIExtractor",
                "roi_layer": {
                    "type": "RoIAlignRotated",
                    "output_size": 7,
                    "sampling_ratio": 2,
                    "clockwise": True,
                },
                "out_channels": self.width,
                "featmap_strides": STRIDES[:4],
            },
            "bbox_head": {
                "type": "mmdet.Shared2FCBBoxHead",
                "predict_box_type": "rbox",
                "in_channels": self.width,
                "fc_out_channels": self.head_width,
                "num_classes": classes,
                "reg_class_agnostic": True,
                "reg_predictor_cfg": {"type": "mmdet.Linear"},
                "cls_predictor_cfg": {"type": "mmdet.Linear"},
                "bbox_coder": box_coder([0.1, 0.1, 0.2, 0.2, 0.1], angle_version="le90", edge_swap=True),
                "loss_cls": {"type": "mmdet.CrossEntropyLoss"},
                "loss_bbox": smooth_l1(1),
            },
        }


def _sampler(count: int, positive: float, add_objects: bool) -> Node:
    return {
        "type": "mmdet.RandomSampler",
        "num": count,
        "pos_fraction": positive,
        "add_gt_as_proposals": add_objects,
    }
